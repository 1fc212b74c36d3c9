/** Finds the values that a function may read, or leave for others to read, after a compiled graph has run. */
import type { AnyNode, Program } from "acorn";
import { fullAncestor } from "acorn-walk";

interface FunctionFacts {
  readonly locals: Set<string>;
  /** Where its first call of a `step` method ends. That changes the weights, so nothing can be computed again after it. */
  stepEnd: number;
  /** Where each name is last read. */
  readonly lastReads: Map<string, number>;
}

const ADDERS = new Set(["push", "unshift", "set"]);
const NEVER_TENSORS = /Literal$|Function|^Class|^BinaryExpression$|^UnaryExpression$/;

const methodOf = (node: AnyNode): string | undefined =>
  node.type === "CallExpression" &&
  node.callee.type === "MemberExpression" &&
  node.callee.property.type === "Identifier"
    ? node.callee.property.name
    : undefined;

/** The variables that an assignment to `target` writes, or writes into. `this` and the like have no name. */
function namesIn(target: AnyNode | null): string[] {
  if (!target) return [];
  if (target.type === "Identifier") return [target.name];
  if (target.type === "MemberExpression") return namesIn(target.object);
  if (target.type === "ArrayPattern") return target.elements.flatMap(namesIn);
  if (target.type === "ObjectPattern") return target.properties.flatMap(namesIn);
  if (target.type === "Property") return namesIn(target.value);
  if (target.type === "AssignmentPattern") return namesIn(target.left);
  return target.type === "RestElement" ? namesIn(target.argument) : [""];
}

/** What a node puts into which variables. */
function storesOf(node: AnyNode): [target: AnyNode, values: readonly AnyNode[]] | undefined {
  if (node.type === "VariableDeclarator" && node.init) return [node.id, [node.init]];
  if (node.type === "AssignmentExpression") return [node.left, [node.right]];
  if (node.type !== "CallExpression" || !ADDERS.has(methodOf(node) ?? "")) return undefined;
  return [node.callee, node.arguments.map((value) => (value.type === "SpreadElement" ? value.argument : value))];
}

export function escapingValues(tree: Program): Set<AnyNode> {
  const functions = new Map<AnyNode, FunctionFacts>();
  const stores: [FunctionFacts, target: AnyNode, values: readonly AnyNode[]][] = [];
  const factsOf = (owner: AnyNode): FunctionFacts => {
    const params = "params" in owner ? owner.params.flatMap(namesIn) : [];
    const facts = functions.get(owner) ?? { locals: new Set(params), stepEnd: Infinity, lastReads: new Map() };
    functions.set(owner, facts);
    return facts;
  };
  fullAncestor(tree, (node, _state, ancestors) => {
    const owners = ancestors
      .slice(0, -1)
      .filter(({ type }) => type.includes("Function"))
      .map(factsOf);
    const facts = owners.at(-1);
    if (!facts) return;
    if (node.type === "Identifier") for (const { lastReads } of owners) lastReads.set(node.name, node.start);
    if (node.type === "VariableDeclarator") for (const name of namesIn(node.id)) facts.locals.add(name);
    if (methodOf(node) === "step") facts.stepEnd = Math.min(facts.stepEnd, node.end);
    const stored = storesOf(node);
    if (stored) stores.push([facts, ...stored]);
  });
  const escaping = stores.filter(([{ locals, stepEnd, lastReads }, target]) =>
    namesIn(target).some(
      (name) => !locals.has(name) || (target.start < stepEnd && (lastReads.get(name) ?? 0) > stepEnd),
    ),
  );
  return new Set(escaping.flatMap(([, , values]) => values.filter(({ type }) => !NEVER_TENSORS.test(type))));
}
