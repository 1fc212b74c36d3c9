import type TypeScript from "typescript";

export interface Warning {
  readonly start: number;
  readonly length: number;
  readonly messageText: string;
}

const MESSAGES: Readonly<Record<string, string>> = {
  Tensor: "A tensor is an object, so this condition is always true. Read its value: await tensor.item().",
  Block: "A block is an object, so this condition is always true. Use tl.when, tl.where, a.and(b) or a.not().",
  Promise: "A promise is an object, so this condition is always true. An await is missing.",
};

/** Finds tensors and promises that are used as conditions. One that may be null is a fair test, and is left alone. */
export function findObjectConditions(ts: typeof TypeScript, program: TypeScript.Program, fileName: string): Warning[] {
  const checker = program.getTypeChecker();
  const warnings = new Map<TypeScript.Node, Warning>();
  const { AmpersandAmpersandToken: AND, BarBarToken: OR, ExclamationToken: NOT } = ts.SyntaxKind;
  const isLogical = (node: TypeScript.Node): node is TypeScript.BinaryExpression =>
    ts.isBinaryExpression(node) && (node.operatorToken.kind === AND || node.operatorToken.kind === OR);

  const test = (node: TypeScript.Expression | undefined): void => {
    if (!node) return;
    if (ts.isParenthesizedExpression(node)) return test(node.expression);
    if (isLogical(node)) return test(node.right);
    // The types say that an index always finds something, but it need not.
    if (ts.isElementAccessExpression(node)) return;
    const name = checker.getTypeAtLocation(node).getSymbol()?.name ?? "";
    // Models have classes of that name too.
    if (name === "Block" && !checker.getTypeAtLocation(node).getProperty("xor")) return;
    if (!Object.hasOwn(MESSAGES, name)) return;
    warnings.set(node, { start: node.getStart(), length: node.getWidth(), messageText: MESSAGES[name] });
  };
  const visit = (node: TypeScript.Node): void => {
    if (ts.isIfStatement(node) || ts.isWhileStatement(node) || ts.isDoStatement(node)) test(node.expression);
    else if (ts.isConditionalExpression(node) || ts.isForStatement(node)) test(node.condition);
    else if (ts.isPrefixUnaryExpression(node) && node.operator === NOT) test(node.operand);
    else if (isLogical(node)) test(node.left);
    ts.forEachChild(node, visit);
  };
  const source = program.getSourceFile(fileName);
  if (source) visit(source);
  return [...warnings.values()];
}
