/** Distinct elements and slices. */
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import { along, argsort, full, pad, positions, scan, scatter, type Value } from "./prims/index.ts";
import { type Arguments, defineOp, type Result } from "./define.ts";
import { gatherAlong, selectAt } from "./gathers.ts";
import * as p from "./parameters.ts";
import { countTrue, flat, runningCount, truePositions } from "./positions.ts";
import { existingDim } from "./views.ts";

/** Whether each element starts a run of equal ones in its row. */
const startsRun = (rows: Value): Value => rows.ne(pad(rows, 1, 1, -1)).or(positions(rows.sizes, 1).eq(0));

/** Merges each pair of rows into one row of ranks that orders the columns as the pair did. */
function mergeKeys(keys: Value): Value {
  const count = Math.ceil(keys.size(0) / 2);
  const even = pad(keys, 0, 0, 2 * count - keys.size(0));
  const [major, minor] = [0, 1].map((start) => even.slice(0, start, count, 2));
  const byMinor = argsort(minor, 1);
  const order = gatherAlong(byMinor, 1, argsort(gatherAlong(major, 1, byMinor), 1));
  const starts = startsRun(gatherAlong(major, 1, order)).or(startsRun(gatherAlong(minor, 1, order)));
  return scatter(full(order.sizes, 0, "int32"), along(order, 1), scan(starts.to("int32"), 1, "sum"));
}

interface Runs {
  /** The tensor, flattened unless it has a `dim`. */
  readonly x: Value;
  readonly axis: number;
  /** The order that brings equal slices together, unless they stay where they are. */
  readonly order: Value | null;
  readonly starts: Value;
}

function findRuns(input: Value, dim: number | null, consecutive: boolean): Runs {
  const [x, axis] = dim === null ? [flat(input.detach()), 0] : [input.detach(), existingDim(input, dim)];
  const length = x.sizes[axis];
  if (S.equal(length, 0)) return { x, axis, order: null, starts: full([0], 0, "bool") };
  check(!x.isEmpty, () => `shape ${S.show(x.sizes)} has a dimension of size 0 other than dim`);
  let keys = x.movedim(axis, -1).reshape([S.product(x.sizes.toSpliced(axis, 1)), length]);
  if (consecutive) return { x, axis, order: null, starts: startsRun(keys).amax([0]) };
  while (keys.size(0) > 1) keys = mergeKeys(keys);
  const order = argsort(keys, 1);
  return { x, axis, order: flat(order), starts: flat(startsRun(gatherAlong(keys, 1, order))) };
}

const options = { return_inverse: p.flag(false), return_counts: p.flag(false), dim: p.optional(p.int) };

function distinct(args: Arguments<typeof options> & { input: Value }, count: number, consecutive: boolean): Result {
  const { x, axis, order, starts } = findRuns(args.input, args.dim, consecutive);
  const firsts = truePositions(starts, count);
  const results = [selectAt(x, axis, order ? selectAt(order, 0, firsts) : firsts)];
  const run = runningCount(starts).sub(1);
  if (args.return_inverse) {
    const inverse = order ? scatter(full(run.sizes, 0, "int32"), [order], run) : run;
    results.push(inverse.to("int64").reshape(args.dim === null ? args.input.sizes : inverse.sizes));
  }
  if (args.return_counts) {
    results.push(scatter(full([count], 0, "int32"), [run], full(run.sizes, 1, "int32"), "sum").to("int64"));
  }
  return results.length === 1 ? results[0] : results;
}

defineOp({
  name: "unique",
  doc: "The distinct elements, or slices along `dim`, in order.",
  params: { input: p.tensor, sorted: p.flag(true), ...options },
  returns: "Tensor & Tensor[]",
  measure: ({ input, dim }) => countTrue(findRuns(input, dim, false).starts),
  decompose: (args, [count]) => distinct(args, count, false),
});

defineOp({
  name: "unique_consecutive",
  doc: "Keeps the first of each run of equal elements, or of equal slices along `dim`.",
  params: { input: p.tensor, ...options },
  returns: "Tensor & Tensor[]",
  measure: ({ input, dim }) => countTrue(findRuns(input, dim, true).starts),
  decompose: (args, [count]) => distinct(args, count, true),
});
