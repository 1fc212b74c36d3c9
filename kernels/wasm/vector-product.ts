import { binary } from "../../engine/backend/codegen/wasm/arithmetic.ts";
import { loadCompact, storeContiguous } from "../../engine/backend/codegen/wasm/elements.ts";
import { add, divide, multiply, op, remainder, subtract } from "../../engine/backend/codegen/wasm/expression.ts";
import { constantValue, LANES } from "../../engine/backend/codegen/wasm/value.ts";
import { bind, walk } from "../../engine/backend/codegen/wasm/walk.ts";
import { emitEpilogue } from "./blocked-product.ts";
import { storesMayCollide } from "./loops.ts";
import { activeValue } from "./pack.ts";
import type { Format } from "./panels.ts";
import {
  bindAt,
  defineStage,
  groupWalk,
  lengthOf,
  type Product,
  type Side,
  type SizedProduct,
  takeBlock,
  ungrouped,
  within,
} from "./product.ts";
import { divideWork, forEachTask, padTo, type Schedule, type Target } from "./template.ts";

const BLOCK_COLUMNS = 1024;
const STEPS_AT_ONCE = 4;
/** Its sums are running totals, which lose too much beyond this. */
const DEEPEST = 2 ** 14;

function build(target: Target, product: Product, format: Format, vector: Side, matrix: Side): void {
  const { loop, dot } = product;
  const columns = ungrouped(matrix.axes);
  const accumulate = defineStage(target, product, "accumulate", ({ emitter, batch, spans, address }) => {
    const { f, extents } = emitter;
    const [axis] = product.depthAxes;
    const row = bindAt(f, batch, groupWalk(emitter, ungrouped(vector.axes)), spans[0].begin);
    const columnWalk = within(f, groupWalk(emitter, columns, { vector: true, padding: LANES }), spans[1]);
    f.for(0, spans[1].count, LANES, (column) =>
      storeContiguous(
        f,
        format.dtype,
        { base: add(address, multiply(column, format.bytes)), offset: 0 },
        constantValue("i32", 0),
      ),
    );
    const step = f.variable(0);
    for (const count of [STEPS_AT_ONCE, 1]) {
      f.while(op("i32.le_s", step, subtract(extents[axis], count)), () => {
        const steps = Array.from({ length: count }, (_, shift) => bind(f, row, axis, step, shift));
        walk(f, steps, columnWalk, (scopes, column) =>
          emitter.on(dot, () => {
            const sums = { base: f.let(add(address, multiply(column, format.bytes))), offset: 0 };
            const terms = scopes.map((scope) =>
              binary(f, "mul", emitter.value(scope, vector.ref), activeValue(emitter, scope, matrix.ref)),
            );
            const total = [...terms, loadCompact(f, format.dtype, sums, 1)].reduce((sum, term) =>
              binary(f, "add", sum, term),
            );
            storeContiguous(f, format.dtype, sums, total);
          }),
        );
        f.increase(step, count);
      });
    }
  });
  const finish = defineStage(target, product, "epilogue", (stage) =>
    emitEpilogue(stage, product, format, { axes: vector.axes, padding: 1 }, columns),
  );
  forEachTask(target, (f, task, scratch) => {
    const args = target.argumentsOf(f);
    const rows = f.let(lengthOf(args, loop, vector.axes));
    const row = { begin: f.let(remainder(task, rows)), count: 1 };
    const [span, batch] = takeBlock(
      f,
      divide(task, rows),
      f.let(lengthOf(args, loop, matrix.axes, LANES)),
      args.parameter(0),
    );
    for (const stage of [accumulate, finish]) f.do(stage(batch, row, span, scratch));
  });
}

/** A vector times a matrix that is contiguous along the result. It streams through the matrix, adding up its rows. */
export function planVectorProduct(sized: SizedProduct, format: Format, threads: number): Schedule | undefined {
  const { product } = sized;
  const { sides, depthAxes, batchAxes } = product;
  const swapped = sized.length(sides[0].axes) > sized.length(sides[1].axes);
  const [vector, matrix] = swapped ? sides.toReversed() : sides;
  const [depth, columns] = [sized.length(depthAxes), sized.length(matrix.axes, LANES)];
  if (depthAxes.length !== 1 || depth < 32 || depth > DEEPEST || sized.length(matrix.axes.slice(-1)) < 64)
    return undefined;
  if (sized.scatterCost(matrix.cone, matrix.axes) > 0) return undefined;
  const block = padTo(columns / padTo(columns / BLOCK_COLUMNS, columns >= 128 * threads ? threads : 1), 4 * LANES);
  const work = divideWork(
    sized.length(batchAxes) * sized.length(vector.axes) * Math.ceil(columns / block),
    3 * block * depth,
  );
  const dispatch = {
    ...work,
    title: "vector times matrix",
    variant: String(swapped),
    parallel: work.parallel && !storesMayCollide(product.loop),
    scratchBytes: block * format.bytes,
    parameters: [block],
    build: (target: Target) => build(target, product, format, vector, matrix),
  };
  return { dispatches: [dispatch] };
}
