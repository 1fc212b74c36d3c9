/** Decides which values get a buffer. All others are computed again inside each loop that reads them. */
import { ELEMENT_BYTES, isHalf } from "../core/dtype.ts";
import { hint } from "../core/size.ts";
import { type Graph, isUnpacked, type Node, primitiveNamed, type Value } from "../ops/prims/index.ts";
import { usersOf } from "./rewrite.ts";

/** Costs, where an addition is 1, past which a value is stored: if read twice, if broadcast, and in any case. */
const MAX_SHARED_COST = 8;
const MAX_BROADCAST_COST = 16;
const MAX_COST = 160;
/** In place of the first, for what is gathered from far smaller tensors, as the messages along a graph's edges are. */
const MAX_GATHERED_COST = 48;
/** Views cost nothing to run, but lowering recurses through them. */
const VIEW_COST = 0.25;

export const isView = (node: Node): boolean => primitiveNamed(node.op).restride !== undefined;

function isWidening({ op, inputs, outputs }: Node): boolean {
  return (
    op === "cast" &&
    ELEMENT_BYTES[inputs[0].dtype] < 4 &&
    !isHalf(outputs[0].dtype) &&
    ELEMENT_BYTES[outputs[0].dtype] === 4
  );
}

/** Where its result is shared, it is its input that is worth storing. */
const passesThrough = (node: Node): boolean => isView(node) || isWidening(node);

/** Work that a matrix product can do as it loads an operand, though it loads each element many times. */
export const isLoaderWork = (node: Node): boolean =>
  passesThrough(node) ||
  node.op === "pad" ||
  node.op === "flip" ||
  (node.op === "and" && node.inputs[1].known !== undefined);

/** A product reads an operand once for each tile of the other's outer axis. Up to this length, those are few. */
const FEW_REUSES = 256;
const MAX_PROLOGUE_COST = 6;

function isSeldomReused(operand: Value, product: Node): boolean {
  const [left, right, result] = [...product.inputs, ...product.outputs].map(({ numel }) => hint(numel));
  return product.op === "dot" && Math.sqrt(left * right * result) <= FEW_REUSES * hint(operand.numel);
}

export function needsMemory(node: Node): boolean {
  const { reads } = primitiveNamed(node.op);
  return reads === "loader" || reads === "memory";
}

/** What computing one element takes. */
interface Expression {
  readonly cost: number;
  readonly loads: ReadonlySet<Value>;
  readonly gathers?: boolean;
}

export interface MaterializeOptions {
  /** The outputs that are computed, and any other values that must be stored. */
  readonly outputs: readonly Value[];
  readonly maxLoads: number;
  /** Without it, every node but a view or a constant has a kernel of its own. */
  readonly fuse: boolean;
  /** Whether a product may do arithmetic as it loads. That depends on sizes, which an eager kernel should not. */
  readonly prologues: boolean;
}

export function chooseStored(graph: Graph, { outputs, maxLoads, fuse, prologues }: MaterializeOptions): Set<Value> {
  const stored = new Set<Value>([...graph.inputs, ...outputs]);
  const users = usersOf(graph.nodes);
  const readCounts = new Map<Value, number>();
  for (const value of graph.nodes.toReversed().flatMap((node) => node.outputs)) {
    const reads = (user: Node): number => (passesThrough(user) ? Math.max(readCounts.get(user.outputs[0]) ?? 0, 1) : 1);
    readCounts.set(
      value,
      users(value).reduce((count, user) => count + reads(user), 0),
    );
  }

  const expressions = new Map<Value, Expression>();
  const expressionOf = (value: Value): Expression =>
    stored.has(value) ? { cost: 0, loads: new Set([value]) } : (expressions.get(value) as Expression);
  const combine = (node: Node): Expression => {
    const parts = [...new Set(node.inputs)].map(expressionOf);
    const own = primitiveNamed(node.op).cost ?? 1;
    return {
      cost: parts.reduce((cost, part) => cost + part.cost, own || (parts.length > 0 ? VIEW_COST : 0)),
      loads: new Set(parts.flatMap((part) => [...part.loads])),
      gathers: node.op === "gather" || parts.some((part) => part.gathers),
    };
  };
  const behind = (value: Value, skips: (node: Node) => boolean): Value => {
    let source = value;
    while (!stored.has(source) && skips(source.node)) source = source.node.inputs[0];
    return source;
  };

  const fitsLoader = (value: Value, product: Node): boolean =>
    fuse && !stored.has(value) && readCounts.get(value) === 1 && isSeldomReused(value, product);

  /** Under autocast at a small batch, storing a weight's half-precision copy would cost more than the product. */
  const isRoundedOnLoad = (value: Value, product: Node): boolean =>
    value.node.op === "cast" &&
    isHalf(value.dtype) &&
    fitsLoader(value, product) &&
    stored.has(behind(value.node.inputs[0], isView));

  /** Only work on the graph's inputs: any other is done once, and so more cheaply, by the kernel before it. */
  const isPrologue = (value: Value, product: Node): boolean => {
    if (!prologues || value.dtype !== "float32" || !fitsLoader(value, product)) return false;
    const { cost, loads, gathers } = expressionOf(value);
    return (
      cost <= MAX_PROLOGUE_COST && !gathers && loads.size <= 2 && [...loads].every(({ node }) => node.op === "input")
    );
  };

  for (const node of graph.nodes) {
    if (node.op === "input") continue;
    const { reads, lower } = primitiveNamed(node.op);
    const [output] = node.outputs;
    for (const input of node.inputs) {
      let source = behind(input, reads === "loader" ? isLoaderWork : isView);
      if (reads === "loader" && isRoundedOnLoad(source, node)) source = behind(source.node.inputs[0], isView);
      if (reads !== "memory" && isUnpacked(source.node)) continue;
      const { cost, loads } = expressionOf(source);
      if (reads === "memory" && source.node.op !== "scalar") stored.add(source);
      else if (reads === "loader" && (loads.size > 0 || cost > 1) && !isPrologue(source, node)) stored.add(source);
      else if (cost > MAX_BROADCAST_COST && source.ndim > 0 && 2 * hint(input.numel) <= hint(output.numel) && !lower)
        stored.add(source);
    }
    // The pieces of a concatenation are separate loops, so their loads do not add up.
    let expression = combine(node);
    while (expression.loads.size > maxLoads && node.op !== "cat" && reads !== "memory") {
      const widest = node.inputs.reduce((a, b) => (expressionOf(b).loads.size > expressionOf(a).loads.size ? b : a));
      if (expressionOf(widest).loads.size <= 1) break;
      stored.add(widest);
      expression = combine(node);
    }
    if (lower) {
      for (const result of node.outputs) stored.add(result);
      continue;
    }
    expressions.set(output, expression);
    if (isUnpacked(node)) continue;
    const largeLoads = [...expression.loads].filter((load) => hint(load.numel) >= hint(output.numel)).length;
    const isShared = (readCounts.get(output) ?? 0) > 1 && !passesThrough(node) && hint(output.numel) > 1;
    const expands =
      expression.gathers && [...expression.loads].every((load) => 2 * hint(load.numel) <= hint(output.numel));
    const isWorthStoring =
      isShared && (expression.cost > (expands ? MAX_GATHERED_COST : MAX_SHARED_COST) || largeLoads > 1);
    const standsAlone = !fuse && !isView(node) && expression.loads.size > 0;
    if (isWorthStoring || standsAlone || expression.cost > MAX_COST) stored.add(output);
  }
  return stored;
}
