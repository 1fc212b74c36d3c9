import { sameShape } from "../../ir/block.ts";
import { Block, checkElementCount, commonType, printShape, refOf } from "./block.ts";
import { range, variable } from "./control.ts";
import { sum, where, zeros } from "./math.ts";
import { coordinates, moved } from "./shapes.ts";
import { currentBuilder, demand } from "./trace.ts";

/** Up to this many terms, a product that the devices' own cannot do is written out as one block. */
const MOST_TERMS = 4096;

/** For integers, float64, and sizes below 4. */
function bySums(x: Block, y: Block, start: Block): Block {
  const [[rows, depth], [, columns]] = [x.shape, y.shape];
  if (rows * depth * columns <= MOST_TERMS) return start.add(sum(x.unsqueeze(2).mul(y.unsqueeze(0)), 1));
  const total = variable(start);
  for (const k of range(depth))
    total.set(
      total.add(moved(x, [rows, 1], ([row]) => [row, k]).mul(moved(y, [1, columns], ([, column]) => [k, column]))),
    );
  return total.get();
}

function inBatches(x: Block, y: Block, start: Block): Block {
  const total = variable(start);
  for (const batch of range(x.shape[0])) {
    const [left, right] = [x, y].map((block) => moved(block, block.shape.slice(1), (point) => [batch, ...point]));
    total.set(total.add(where(coordinates(start.shape)[0].eq(batch), dot(left, right), 0)));
  }
  return total.get();
}

/** The matrix product, added to `accumulator`. Blocks of three axes are batches of matrices. Half floats multiply in float32. */
export function dot(x: Block, y: Block, accumulator?: Block): Block {
  const type = commonType("dot", [x, y, accumulator ?? 0], "i32");
  const [left, right] = [x, y].map((each) => new Block(refOf(each, type)));
  const rank = left.shape.length;
  const fits = (rank === 2 || rank === 3) && sameShape(right.shape.slice(0, -1), left.shape.toSpliced(-2, 1));
  demand(
    fits,
    () => `dot takes the shapes [M, K] and [K, N], but got ${printShape(left.shape)} and ${printShape(right.shape)}`,
  );
  const shape = left.shape.with(-1, right.shape[rank - 1]);
  checkElementCount(shape);
  const start = new Block(refOf(accumulator ?? zeros(shape, left.dtype), type));
  demand(
    sameShape(start.shape, shape),
    () => `dot's accumulator has the shape ${printShape(start.shape)}, not ${printShape(shape)}`,
  );
  if (rank === 3) return inBatches(left, right, start);
  if (type !== "f32" || Math.min(...right.shape) < 4) return bySums(left, right, start);
  return new Block(
    currentBuilder().value({ op: "dot", x: left.ref, y: right.ref, accumulator: start.ref }, type, shape),
  );
}
