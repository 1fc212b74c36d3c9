import { invariant } from "../core/errors.ts";
import {
  BUILTINS,
  type Expr,
  type Statement,
  type ThreadProgram,
  expressionsOf,
  isVectorType,
  visitExpressions,
} from "./thread.ts";

/** Throws if a name is used outside its scope, if types disagree, or if something constant is written. */
export function verifyThreadProgram(program: ThreadProgram): void {
  const globals = [
    ...Object.keys(BUILTINS),
    ...program.uniforms.map(({ name }) => `uniforms.${name}`),
    ...program.arrays.map(({ name }) => name),
  ];

  function verifyExpression(expr: Expr, names: ReadonlySet<string>): void {
    if (expr.op === "name") {
      invariant(names.has(expr.name) || expr.name.split(".")[0] in BUILTINS, `${expr.name} is not in scope`);
    } else if (expr.op === "element") {
      invariant(names.has(expr.array), `there is no workgroup array ${expr.array}`);
    } else if (expr.op === "binary" && expr.operator !== "<<" && expr.operator !== ">>") {
      invariant(expr.x.type === expr.y.type, `${expr.operator} is applied to ${expr.x.type} and ${expr.y.type}`);
    } else if (expr.op === "load") {
      invariant(expr.buffer in program.buffers, `there is no buffer ${expr.buffer}`);
    }
    if ("index" in expr && expr.index)
      invariant(!isVectorType(expr.index.type), `an index has the type ${expr.index.type}`);
  }

  function verifyBody(body: readonly Statement[], outer: Iterable<string>, inLoop: boolean): void {
    const names = new Set(outer);
    for (const statement of body) {
      for (const root of expressionsOf(statement)) visitExpressions(root, (expr) => verifyExpression(expr, names));
      switch (statement.op) {
        case "let":
        case "var":
          invariant(!names.has(statement.name), `${statement.name} is declared twice`);
          names.add(statement.name);
          break;
        case "assign": {
          const { target, value } = statement;
          const root = target.op === "lane" ? target.x : target;
          invariant(root.op === "element" || (root.op === "name" && root.mutable), "a constant is assigned to");
          invariant(target.type === value.type, `a ${value.type} is assigned to a ${target.type}`);
          break;
        }
        case "store":
          invariant(program.buffers[statement.buffer]?.writable, `buffer ${statement.buffer} is not writable`);
          break;
        case "if":
          invariant(statement.condition.type === "bool", `a condition has the type ${statement.condition.type}`);
          verifyBody(statement.body, names, inLoop);
          verifyBody(statement.otherwise, names, inLoop);
          break;
        case "for":
          verifyBody(statement.body, [...names, statement.name], true);
          break;
        case "break":
        case "continue":
          invariant(inLoop, `${statement.op} is outside a loop`);
      }
    }
  }

  verifyBody(program.body, globals, false);
}
