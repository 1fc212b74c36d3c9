/** Lines that mean one thing in Python and another in JavaScript. */
import type TypeScript from "typescript";
import type { Warning } from "./conditions.ts";

/** An operator whose result is a float only if one of its arguments is. */
const PROMOTING =
  /^(arange|add|r?sub|subtract|mul|multiply|pow|remainder|fmod|floor_divide|clamp|clip|clamp_m(in|ax))$/;
/** A receiver that was made by one of these is known to hold floats. */
const MAKES_FLOATS = /^(float|half|double|bfloat16|div|randn?|mean|exp|log|sqrt|sin|cos|tanh|sigmoid|softmax)$/;
const REGISTERS_HOOK = /^register_(\w+_)?hook$/;

export function findPitfalls(ts: typeof TypeScript, program: TypeScript.Program, fileName: string): Warning[] {
  const checker = program.getTypeChecker();
  const warnings: Warning[] = [];
  const warn = (node: TypeScript.Node, messageText: string): unknown =>
    warnings.push({ start: node.getStart(), length: node.getWidth(), messageText });
  const methodOf = (node: TypeScript.Node): TypeScript.PropertyAccessExpression | undefined =>
    ts.isCallExpression(node) && ts.isPropertyAccessExpression(node.expression) ? node.expression : undefined;
  const typeOf = (node: TypeScript.Node): string | undefined => checker.getTypeAtLocation(node).getSymbol()?.name;
  const bare = (node: TypeScript.Node): TypeScript.Node =>
    ts.isParenthesizedExpression(node)
      ? bare(node.expression)
      : ts.isPrefixUnaryExpression(node)
        ? bare(node.operand)
        : node;
  const isFraction = (node: TypeScript.Node): boolean =>
    ts.isNumericLiteral(node) && !Number.isInteger(Number(node.text));

  const isWholeWithPoint = (node: TypeScript.Node): boolean =>
    ts.isNumericLiteral(node) && /^\d[\d_]*\.0*$/.test(node.getText());
  const warnOfQuotient = (node: TypeScript.Node): unknown =>
    warn(
      node,
      `JavaScript reads ${node.getText()} as an int, so a block of integers is divided with no fraction. Use .to(tl.float32), or drop the point.`,
    );

  function holdsFloats(node: TypeScript.Node): boolean {
    const method = methodOf(node);
    return isFraction(node) || (method !== undefined && MAKES_FLOATS.test(method.name.text));
  }

  function checkNumbers(call: TypeScript.CallExpression, method: TypeScript.PropertyAccessExpression): void {
    const args = call.arguments.map(bare);
    if (typeOf(call) !== "Tensor" || [method.expression, ...args].some(holdsFloats) || /\bdtype\b/.test(call.getText()))
      return;
    for (const arg of args.filter(isWholeWithPoint)) {
      const effect = method.name.text === "arange" ? "this gives int64" : "an integer tensor stays one";
      warn(
        arg,
        `JavaScript reads ${arg.getText()} as an int, so ${effect}. Use .float() for floats, or drop the point.`,
      );
    }
  }

  function checkHook(hook: TypeScript.Node | undefined): void {
    const body = hook && ts.isArrowFunction(hook) && bare(hook.body);
    if (!body || !ts.isBinaryExpression(body)) return;
    const { kind } = body.operatorToken;
    if (kind >= ts.SyntaxKind.FirstAssignment && kind <= ts.SyntaxKind.LastAssignment && !isPlain(body))
      warn(body, "An arrow returns what it assigns, and a hook's result replaces the value. Put braces around it.");
  }
  const isPlain = (node: TypeScript.Node): boolean =>
    (checker.getTypeAtLocation(node).flags &
      (ts.TypeFlags.NumberLike | ts.TypeFlags.StringLike | ts.TypeFlags.BooleanLike)) !==
    0;

  const visit = (node: TypeScript.Node): void => {
    const method = methodOf(node);
    if (method && ts.isCallExpression(node)) {
      const name = method.name.text;
      if (PROMOTING.test(name)) checkNumbers(node, method);
      if (name === "div" && typeOf(node) === "Block") node.arguments.filter(isWholeWithPoint).forEach(warnOfQuotient);
      if (REGISTERS_HOOK.test(name) && !name.includes("accumulate")) checkHook(node.arguments[0]);
    }
    ts.forEachChild(node, visit);
  };
  const source = program.getSourceFile(fileName);
  if (source) visit(source);
  return warnings;
}
