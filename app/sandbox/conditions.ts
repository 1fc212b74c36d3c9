/** Finds the conditions that test what a call gave. Others, such as `if (this.bias)`, ask whether something is there. */
import type { AnyNode, Program } from "acorn";
import { full } from "acorn-walk";

export interface Condition {
  /** The name of the function or method that was called. */
  readonly callee: string;
  /** False for a variable that holds the call's result. */
  readonly isDirect: boolean;
}

function calleeOf(node: AnyNode | null | undefined): string | undefined {
  if (node?.type !== "CallExpression") return undefined;
  const name = node.callee.type === "MemberExpression" && !node.callee.computed ? node.callee.property : node.callee;
  return name.type === "Identifier" ? name.name : "";
}

/** For each name, the callee that gives it its first value, if calls give it all of them. Scopes are not told apart. */
function calleesByVariable(tree: Program): Map<string, string | undefined> {
  const values = new Map<AnyNode, AnyNode | null | undefined>();
  const bound: (AnyNode & { name: string })[] = [];
  full(tree, (node, _, type) => {
    if (node.type === "VariableDeclarator") values.set(node.id, node.init);
    if (node.type === "AssignmentExpression") values.set(node.left, node.right);
    if (node.type === "Identifier" && type === "VariablePattern") bound.push(node);
  });
  const callees = new Map<string, string | undefined>();
  for (const target of bound) {
    const callee = calleeOf(values.get(target));
    if (!callees.has(target.name) || callee === undefined) callees.set(target.name, callee);
  }
  return callees;
}

export function computedConditions(tree: Program): Map<AnyNode, Condition> {
  const variables = calleesByVariable(tree);
  const found = new Map<AnyNode, Condition>();
  const test = (node: AnyNode | null | undefined): void => {
    if (node?.type === "LogicalExpression" && node.operator !== "??") return [node.left, node.right].forEach(test);
    const isDirect = node?.type !== "Identifier";
    const callee = isDirect
      ? calleeOf(node?.type === "ChainExpression" ? node.expression : node)
      : variables.get(node.name);
    if (node && callee !== undefined) found.set(node, { callee, isDirect });
  };
  full(tree, (node) => {
    if ("test" in node && node.type !== "SwitchCase") test(node.test);
    else if (node.type === "UnaryExpression" && node.operator === "!") test(node.argument);
    else if (node.type === "LogicalExpression" && node.operator === "&&") test(node.left);
  });
  return found;
}
