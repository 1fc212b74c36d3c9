/** The one operator through which the ranks of a group exchange data. It compiles and differentiates like any other. */
import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import * as S from "../../core/size.ts";
import { defineOp } from "../../ops/define.ts";
import * as p from "../../ops/parameters.ts";
import { bindAll, cat, definePrimitive, fullLike, graphInput, trace, type Value } from "../../ops/prims/index.ts";
import { operator, type Tensor } from "../tensor/index.ts";
import { gradientPlacement, Partial, type Placement, Shard } from "./placement.ts";
import { chunkOf } from "./spec.ts";

/** What a group holds: one plain tensor, copies, terms of a reduction, or shards. */
type Holding = readonly [kind: "one" | "copies" | "sum" | "max" | "min" | "shards", dim?: number, blocks?: number];
type Move = readonly [from: Holding, to: Holding];

interface Transfer {
  readonly ranks: number;
  readonly forward: Move;
  readonly backward: Move;
}

const inBlocks = (x: Value, dim: number, blocks: number): Value =>
  x.reshape(x.sizes.toSpliced(dim, 1, blocks, x.size(dim) / blocks));
const joinBlocks = (x: Value, dim: number): Value =>
  x.reshape(x.sizes.toSpliced(dim, 2, S.mul(x.sizes[dim], x.sizes[dim + 1])));

function combine(values: readonly Value[], [kind, dim = 0, blocks = 1]: Holding): Value {
  if (kind !== "shards")
    return values.reduce((a, b) => (kind === "max" ? a.maximum(b) : kind === "min" ? a.minimum(b) : a.add(b)));
  if (blocks === 1) return cat(values, dim);
  const parts = values.map((x) => inBlocks(x, dim, blocks));
  return joinBlocks(cat(parts, dim + 1), dim);
}

function shardOf(whole: Value, [, dim = 0, blocks = 1]: Holding, ranks: number, rank: number): Value {
  check(whole.size(dim) % blocks === 0, () => `a size of ${whole.size(dim)} is not ${blocks} equal blocks`);
  const { start, length } = chunkOf(whole.size(dim) / blocks, ranks, rank);
  if (blocks === 1) return whole.slice(dim, start, length);
  return joinBlocks(inBlocks(whole, dim, blocks).slice(dim + 1, start, length), dim);
}

function move(values: readonly Value[], ranks: number, [from, to]: Move): Value[] {
  const [source, target] = [from[0], to[0]];
  if (source === target && source !== "shards") return [...values];
  const alone = (rank: number): Value[] => values.map((x, at) => (at === rank ? x : fullLike(x, 0)));
  if (source === "shards" && target === "sum") return range(ranks).map((rank) => combine(alone(rank), from));
  const combined = source === "copies" ? undefined : combine(values, from);
  return range(target === "one" ? 1 : ranks).map((rank) => {
    const whole = combined ?? values[rank];
    if (target === "shards") return shardOf(whole, to, ranks, rank);
    return target === "sum" && rank > 0 ? fullLike(whole, 0) : whole;
  });
}

const transferPrimitive = definePrimitive<Transfer>({
  name: "collective",
  infer: (inputs, { ranks, forward }) => trace(() => move(inputs.map(graphInput), ranks, forward)).outputs,
  decompose: (inputs, { ranks, forward }) => move(inputs, ranks, forward),
  vjp: ({ outputs, grads, attrs: { ranks, forward, backward } }): Value[] => {
    const filled = outputs.map((output, rank) => grads[rank] ?? fullLike(output, 0));
    return bindAll(transferPrimitive, filled, { ranks, forward: backward, backward: forward });
  },
});

defineOp({
  name: "collective",
  doc: "Moves data between the simulated ranks of one group.",
  params: {
    locals: p.tensors,
    ranks: p.int,
    forward: p.literal<Move>("unknown"),
    backward: p.literal<Move>("unknown"),
  },
  only: "internal",
  decompose: ({ locals, ...transfer }) => bindAll(transferPrimitive, locals, transfer),
});

const collective = operator<(locals: readonly Tensor[], ranks: number, ...moves: Move[]) => Tensor[]>("collective");

/** Null stands for one plain tensor. */
function holdingOf(placement: Placement | null): Holding {
  if (placement instanceof Shard) return ["shards", placement.dim, placement.split_factor];
  if (placement instanceof Partial) return [placement.reduce_op === "avg" ? "sum" : placement.reduce_op];
  return [placement ? "copies" : "one"];
}

/** Fresh tensors for the ranks of one group. The backward pass is the same move between the gradients' placements. */
export function transfer(
  locals: readonly Tensor[],
  ranks: number,
  from: Placement | null,
  to: Placement | null,
): Tensor[] {
  const [source, target] = [from, to].map((placement) => holdingOf(placement && gradientPlacement(placement)));
  return collective(locals, ranks, [holdingOf(from), holdingOf(to)], [target, source]);
}
