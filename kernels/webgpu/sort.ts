import { isFloat } from "../../engine/core/dtype.ts";
import { identityOf } from "../../engine/backend/codegen/gpu/operations.ts";
import type { KernelOfKind } from "../../engine/ir/kernel.ts";
import type { Expr } from "../../engine/ir/thread.ts";
import * as e from "../../engine/ir/thread-expressions.ts";
import type { GpuCapabilities, Recipe } from "../../engine/backend/runtime/webgpu/shader.ts";
import type { Profile } from "./profiles.ts";
import { RecipeBuilder, type TemplateBuilder, nextPowerOfTwo, wordsOf } from "./template.ts";

type SortKernel = KernelOfKind<"sort">;

/** Elements for each thread, in a block and in a merge. */
const BLOCK_RUN = 4;
const MERGE_RUN = 8;
const LAST_KEY = 2 ** 31 - 1;

const keyDType = ({ buffers, input }: SortKernel): "int32" | "int64" =>
  buffers[input.buffer].dtype === "int64" ? "int64" : "int32";

/** An integer that rises in the order that is wanted. */
function keyOf(builder: TemplateBuilder, kernel: SortKernel, value: Expr): Expr {
  let key = value;
  if (isFloat(kernel.buffers[kernel.input.buffer].dtype)) {
    const bits = builder.let("bits", e.bitcast(value, "i32"));
    const magnitude = builder.let("magnitude", e.and(bits, LAST_KEY));
    key = e.select(e.gt(magnitude, 0x7f800000), LAST_KEY, e.select(e.lt(bits, 0), e.neg(magnitude), magnitude));
  }
  return kernel.descending ? e.not(key) : key;
}

/** Writes an element's sorted place: as the kernel's result, or with its key for the next merge. */
function emit(
  builder: TemplateBuilder,
  kernel: SortKernel,
  last: boolean,
  [row, place, key, position]: readonly Expr[],
): void {
  if (last) return builder.write(kernel.output, [row, place], e.convert(position, "int64"));
  const at = builder.let("at", e.add(e.mul(row, builder.extent(kernel.input.sizes[1])), place));
  builder.store(builder.scratch("next_keys", keyDType(kernel), "write"), at, key);
  builder.store(builder.scratch("next_positions", "int32", "write"), at, position);
}

/** A bitonic network over segments of `2^levels` elements. Positions break ties, which makes it stable. */
function buildBlockSort(builder: TemplateBuilder, kernel: SortKernel, last: boolean): void {
  const { thread, threads } = builder;
  const size = threads * BLOCK_RUN;
  const [rows, length] = kernel.input.sizes.map((extent) => builder.extent(extent));
  const levels = builder.parameter("levels");
  const segment = builder.let("segment", e.shl(1, levels));
  const keyType = keyDType(kernel) === "int64" ? "int64" : "i32";
  const [keys, positions] = [builder.shared("keys", keyType, size), builder.shared("positions", "i32", size)];
  const forEachCell = (visit: (cell: Expr, row: Expr, place: Expr, inside: Expr) => void): void =>
    builder.for("cell", thread, size, threads, (cell) => {
      const index = e.add(e.mul(builder.linearGroup, e.shr(size, levels)), e.shr(cell, levels));
      const [row, part] = builder.unravel(index, [rows, builder.parameter("segments")]);
      const place = builder.let("place", e.add(e.mul(part, segment), e.and(cell, e.sub(segment, 1))));
      visit(cell, row, place, builder.let("inside", e.and(e.lt(row, rows), e.lt(place, length))));
    });

  forEachCell((cell, row, place, inside) => {
    const key = keyOf(builder, kernel, builder.read(kernel.input, [row, place], inside));
    builder.assign(keys.at(cell), e.select(inside, key, identityOf("min", keyType)));
    builder.assign(positions.at(cell), place);
  });
  builder.barrier();
  builder.for("level", 0, levels, 1, (level) =>
    builder.for("round", 0, e.add(level, 1), 1, (round) => {
      const distance = builder.let("distance", e.shl(1, e.sub(level, round)));
      // The first round of a level pairs mirror images, so that every comparison is in the rising direction.
      const flip = builder.let("flip", e.select(e.eq(round, 0), e.sub(e.mul(distance, 2), 1), distance));
      builder.for("pair", thread, size / 2, threads, (pair) => {
        const low = builder.let("low", e.sub(e.mul(pair, 2), e.and(pair, e.sub(distance, 1))));
        const cells = [low, builder.let("high", e.xor(low, flip))];
        const [key, position] = [keys, positions].map((array) => cells.map((at) => builder.let("held", array.at(at))));
        builder.if(e.or(e.gt(key[0], key[1]), e.and(e.eq(key[0], key[1]), e.gt(position[0], position[1]))), () =>
          cells.forEach((at, side) => {
            builder.assign(keys.at(at), key[1 - side]);
            builder.assign(positions.at(at), position[1 - side]);
          }),
        );
      });
      builder.barrier();
    }),
  );
  forEachCell((cell, row, place, inside) =>
    builder.if(inside, () => emit(builder, kernel, last, [row, place, keys.at(cell), positions.at(cell)])),
  );
}

/** Merges pairs of sorted runs. A thread finds where its outputs begin in both by bisection, then walks. */
function buildMerge(builder: TemplateBuilder, kernel: SortKernel, last: boolean): void {
  const [rows, length] = kernel.input.sizes.map((extent) => builder.extent(extent));
  const run = builder.parameter("run");
  const own = e.add(e.mul(builder.linearGroup, builder.threads), builder.thread);
  const [row, part] = builder.unravel(own, [rows, builder.let("parts", e.ceilDiv(length, MERGE_RUN))]);
  builder.if(e.ge(row, rows), () => builder.jump("return"));
  const [keys, positions] = [
    builder.scratch("keys", keyDType(kernel), "read"),
    builder.scratch("positions", "int32", "read"),
  ];
  const at = (place: Expr): Expr => e.add(e.mul(row, length), e.min(place, e.sub(length, 1)));
  const first = builder.let("first", e.mul(part, MERGE_RUN));
  const start = builder.let("start", e.sub(first, e.rem(first, e.mul(run, 2))));
  const middle = builder.let("middle", e.min(e.add(start, run), length));
  const end = builder.let("end", e.min(e.add(middle, run), length));
  // The next places in the two runs always add up to this.
  const diagonal = builder.let("diagonal", e.add(first, middle));

  const left = builder.var("left", e.max(start, e.sub(diagonal, end)));
  const bound = builder.var("bound", e.min(first, middle));
  builder.for("attempt", 0, 32, 1, () => {
    builder.if(e.ge(left, bound), () => builder.jump("break"));
    const probe = builder.let("probe", e.shr(e.add(left, bound), 1));
    builder.if(
      e.le(builder.load(keys, at(probe)), builder.load(keys, at(e.sub(diagonal, probe, 1)))),
      () => builder.assign(left, e.add(probe, 1)),
      () => builder.assign(bound, probe),
    );
  });
  const right = builder.var("right", e.sub(diagonal, left));
  builder.for("place", first, e.min(e.add(first, MERGE_RUN), length), 1, (place) => {
    const [x, y] = [left, right].map((side) => builder.let("key", builder.load(keys, at(side))));
    const fromLeft = builder.let("from_left", e.and(e.lt(left, middle), e.or(e.ge(right, end), e.le(x, y))));
    const position = builder.load(positions, at(e.select(fromLeft, left, right)));
    emit(builder, kernel, last, [row, place, e.select(fromLeft, x, y), position]);
    builder.assign(left, e.add(left, e.convert(fromLeft, "i32")));
    builder.assign(right, e.add(right, e.convert(e.not(fromLeft), "i32")));
  });
}

/** A merge sort over blocks that are sorted in workgroup memory. Short rows share a workgroup. */
export function sortRecipe(
  kernel: SortKernel,
  sizes: readonly number[],
  capabilities: GpuCapabilities,
  { threads }: Profile,
): Recipe {
  const recipe = new RecipeBuilder(kernel, sizes, capabilities);
  const [rows, length] = recipe.shapeOf(kernel.input);
  const segment = Math.min(nextPowerOfTwo(length), threads * BLOCK_RUN);
  const segments = Math.ceil(length / segment);
  const pair = (needed: boolean): number[] =>
    needed ? [wordsOf(keyDType(kernel)), 1].map((words) => recipe.temporary(rows * length * words)) : [];
  let [current, next] = [pair(segments > 1), pair(segments > 2)];
  recipe.add({
    label: "sort: blocks",
    variant: segments === 1,
    threads,
    workgroups: Math.ceil((rows * segments * segment) / (threads * BLOCK_RUN)),
    parameters: { levels: Math.log2(segment), segments },
    scratch: { next_keys: current[0], next_positions: current[1] },
    build: (builder) => buildBlockSort(builder, kernel, segments === 1),
  });
  for (let run = segment; run < length; run *= 2) {
    const last = 2 * run >= length;
    recipe.add({
      label: last ? "sort: last merge" : "sort: merge",
      variant: last,
      threads,
      workgroups: Math.ceil((rows * Math.ceil(length / MERGE_RUN)) / threads),
      parameters: { run },
      scratch: { keys: current[0], positions: current[1], next_keys: next[0], next_positions: next[1] },
      build: (builder) => buildMerge(builder, kernel, last),
    });
    [current, next] = [next, current];
  }
  return recipe.finish();
}
