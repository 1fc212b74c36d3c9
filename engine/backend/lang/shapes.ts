/** Operations that move a block's elements. But for `trans`, each is one `take`. */
import { type BlockShape, elementCount, sameShape } from "../../ir/block.ts";
import { Block, type BlockLike, axisOf, checkElementCount, integerRef, printShape } from "./block.ts";
import { arange, blockOf, broadcast_to, checkShape, where } from "./math.ts";
import { currentBuilder, demand, describe } from "./trace.ts";

/** For each axis, the positions along it, in a block that has size 1 along the others. */
export const coordinates = (shape: BlockShape): Block[] =>
  shape.map((size, axis) =>
    shape.reduce((block, _, other) => (other === axis ? block : block.unsqueeze(other)), arange(0, size)),
  );

const flatten = (point: readonly BlockLike[], shape: BlockShape): Block =>
  point.reduce<Block>(
    (sum, at, axis) => sum.add(blockOf("take", at).mul(elementCount(shape.slice(axis + 1)))),
    blockOf("take", 0),
  );

function taken(x: Block, index: Block, shape: BlockShape): Block {
  checkElementCount(shape);
  if (x.shape.length === 0) return broadcast_to(x, shape);
  const positions = broadcast_to(index, shape).ref;
  return new Block(currentBuilder().value({ op: "take", x: x.ref, index: positions }, x.type, [...shape]));
}

/** A block of `shape` whose element at each point is that of `x` at the point that `source` gives. */
export const moved = (x: Block, shape: BlockShape, source: (point: Block[]) => readonly BlockLike[]): Block =>
  taken(x, flatten(source(coordinates(shape)), x.shape), shape);

const wrapped = (what: string, index: BlockLike, size: number): Block =>
  new Block(integerRef(what, index)).and(size - 1);

/** The elements at these row-major positions, which wrap around. */
export function take(x: Block, positions: BlockLike): Block {
  const index = wrapped("take's positions", positions, elementCount(blockOf("take", x).shape));
  return taken(x, index, index.shape);
}

/** As `torch.gather`: `index` has the result's shape, and says where each element lies along `axis`. It wraps around. */
export function gather(x: Block, index: Block, axis: number): Block {
  const along = axisOf("gather", axis, blockOf("gather", x).shape.length);
  const at = wrapped("gather's index", index, x.shape[along]);
  const fits = sameShape(at.shape, x.shape.with(along, at.shape[along]));
  demand(fits, () => `gather's index has the shape ${printShape(at.shape)}, which does not fit ${printShape(x.shape)}`);
  return moved(x, at.shape, (point) => point.with(along, at));
}

export function reshape(x: Block, shape: BlockShape): Block {
  checkShape("reshape", shape);
  const own = blockOf("reshape", x).shape;
  demand(
    elementCount(own) === elementCount(shape),
    () => `reshape cannot turn ${printShape(own)} into ${printShape(shape)}`,
  );
  // New axes of size 1 move nothing.
  let widened = blockOf("reshape", x);
  for (const [axis, size] of shape.entries())
    if (size === 1 && widened.shape.length < shape.length && axis <= widened.shape.length && widened.shape[axis] !== 1)
      widened = widened.unsqueeze(axis);
  return sameShape(widened.shape, shape) ? widened : taken(x, flatten(coordinates(shape), shape), shape);
}

/** Axis `i` of the result is axis `order[i]` of `x`. */
export function permute(x: Block, order: readonly number[]): Block {
  const { ref, type, shape } = blockOf("permute", x);
  const isOrder = Array.isArray(order) && sameShape(order.toSorted(), [...shape.keys()]);
  demand(isOrder, () => `permute takes an order of the ${shape.length} axes, but got ${describe(order)}`);
  if (order.every((axis, at) => axis === at)) return new Block(ref);
  if (shape.length === 2)
    return new Block(currentBuilder().value({ op: "transpose", x: ref }, type, shape.toReversed()));
  return moved(
    x,
    order.map((axis) => shape[axis]),
    (point) => shape.map((_, axis) => point[order.indexOf(axis)]),
  );
}

/** Swaps the last two axes. */
export function trans(x: Block): Block {
  const { shape } = blockOf("trans", x);
  demand(shape.length >= 2, () => `trans takes a block of two axes or more, but got the shape ${printShape(shape)}`);
  return permute(x, [...shape.keys()].toSpliced(-2, 2, shape.length - 1, shape.length - 2));
}

export function flip(x: Block, axis = -1): Block {
  const along = axisOf("flip", axis, blockOf("flip", x).shape.length);
  return moved(x, x.shape, (point) => point.with(along, point[along].xor(x.shape[along] - 1)));
}

/** Stacks two blocks along a new last axis. */
export function join(a: BlockLike, b: BlockLike): Block {
  const [first, second] = [a, b].map((each) => blockOf("join", each).unsqueeze(-1));
  return where(arange(0, 2).eq(0), first, second);
}

/** The opposite of `join`. */
export function split(x: Block): [Block, Block] {
  const { shape } = blockOf("split", x);
  demand(shape.at(-1) === 2, () => `split needs a last size of 2, but got the shape ${printShape(shape)}`);
  return [
    moved(x, shape.slice(0, -1), (point) => [...point, 0]),
    moved(x, shape.slice(0, -1), (point) => [...point, 1]),
  ];
}

/** Along the last axis, elements of `a` and `b` take turns. */
export function interleave(a: Block, b: Block): Block {
  const joined = join(a, b);
  return reshape(joined, [...joined.shape.slice(0, -2), elementCount(joined.shape.slice(-2))]);
}

/** Joins two blocks of one shape along an axis. */
export function cat(a: Block, b: Block, axis = 0): Block {
  const joined = join(a, b);
  const along = axisOf("cat", axis, joined.shape.length - 1);
  const size = joined.shape[along];
  const shape = joined.shape.slice(0, -1).with(along, 2 * size);
  return moved(joined, shape, (point) => [...point.with(along, point[along].rem(size)), point[along].idiv(size)]);
}
