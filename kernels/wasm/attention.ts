import {
  add,
  divide,
  divideUp,
  type Int,
  minimum,
  multiply,
  remainder,
  toExpr,
} from "../../engine/backend/codegen/wasm/expression.ts";
import { rangeOf } from "../../engine/core/dtype.ts";
import type { KernelOfKind } from "../../engine/ir/kernel.ts";
import type { Ref } from "../../engine/ir/loop.ts";
import {
  type AttentionSizes,
  attentionScratch,
  attentionSizes,
  CpuHead,
  type Tile,
  TILE_KEYS,
  TILE_QUERIES,
} from "./attention-head.ts";
import { type InlineLoop, permuted, shifted, type View } from "./inline-loop.ts";
import type { Span } from "./product.ts";
import { type Dispatch, divideWork, forEachTask, type Planner, type Target } from "./template.ts";

/** A forward task takes this many queries of a head, which share one copy of its keys and values. */
const TASK_QUERIES = 8 * TILE_QUERIES;

const transposed = (view: View): View => permuted(view, 1, 0);

/** Gives whether a tile adds to a product's sums. Under a block mask any tile may be the first, so they start as zeros. */
function startSums(head: CpuHead, sums: View, width: number): (keys: Span) => Int {
  if (head.flex) head.pointwise([TILE_QUERIES, width], (loop) => loop.store(sums, loop.constant(0)));
  return (keys) => (head.flex ? 1 : keys.begin);
}

/** An online softmax: each tile of keys rescales what the earlier ones have summed. */
function buildForward(target: Target, kernel: KernelOfKind<"attention">, sizes: AttentionSizes): void {
  const { keyWidth, valueWidth } = sizes;
  forEachTask(target, (f, task, scratch) => {
    const parts = f.let(divideUp(target.argumentsOf(f).size(kernel.query.sizes[2]), TASK_QUERIES));
    const head = new CpuHead(f, target, kernel, sizes, f.let(divide(task, parts)), scratch);
    const begin = f.let(multiply(remainder(task, parts), TASK_QUERIES));
    const end = f.let(minimum(add(begin, TASK_QUERIES), head.length ?? head.queries));
    const key = head.stagedFor([begin, end], kernel.key, keyWidth);
    const value = head.stagedFor([begin, end], kernel.value, valueWidth);
    const query = head.matrix(keyWidth, TILE_QUERIES);
    const scores = transposed(head.matrix(TILE_KEYS, TILE_QUERIES));
    const sums = head.matrix(TILE_QUERIES, valueWidth);
    const [peak, shift, decay, total] = [0, 1, 2, 3].map(() => head.perQuery());

    head.forEachTileOfQueries(begin, end, (queries) => {
      const rowsOf = (view: View): View => shifted(f, view, queries.begin);
      head.copy([keyWidth, queries.count], transposed(rowsOf(head.view(kernel.query))), query);
      head.pointwise([TILE_QUERIES], (loop) => {
        loop.store(peak, loop.constant(-Infinity));
        loop.store(total, loop.constant(0));
      });
      const goesOn = startSums(head, sums, valueWidth);
      head.forEachTileOfKeys(queries, head.visibleKeys(add(queries.begin, queries.count)), (keys, isFull) => {
        const tile = { queries, keys, order: [0, 1], isFull };
        head.product(shifted(f, key, keys.begin), query, transposed(scores), [keys.count, queries.count, keyWidth], 0);
        head.reduction(queries.count, keys.count, "parallel", (loop) => {
          const score = head.score(loop, loop.load(scores), tile);
          const before = loop.load(peak);
          const highest = loop.binary("max", before, loop.reduce("max", score));
          const finite = loop.select(loop.binary("eq", highest, loop.constant(-Infinity)), loop.constant(0), highest);
          loop.store(scores, score);
          loop.store(peak, highest);
          loop.store(shift, finite);
          loop.store(decay, loop.unary("exp", loop.binary("sub", before, finite)));
        });
        head.reduction(queries.count, keys.count, "parallel", (loop) => {
          const weight = loop.unary("exp", loop.binary("sub", loop.load(scores), loop.load(shift)));
          loop.store(scores, head.dropout(loop, tile)(weight));
          loop.store(
            total,
            loop.binary("add", loop.binary("mul", loop.load(total), loop.load(decay)), loop.reduce("sum", weight)),
          );
        });
        f.if(toExpr(goesOn(keys)), () =>
          head.pointwise([queries.count, valueWidth], (loop) =>
            loop.store(sums, loop.binary("mul", loop.load(sums), loop.load(decay))),
          ),
        );
        head.product(
          scores,
          shifted(f, value, keys.begin),
          sums,
          [queries.count, valueWidth, keys.count],
          goesOn(keys),
        );
      });
      head.pointwise([queries.count], (loop) => {
        const sum = loop.load(total);
        const hidden = loop.binary("eq", sum, loop.constant(0));
        const logSum = loop.binary("add", loop.load(shift), loop.unary("log", sum));
        loop.store(
          rowsOf(head.view(kernel.logSumExp)),
          loop.select(hidden, loop.constant(head.flex ? -Infinity : Infinity), logSum),
        );
        loop.store(decay, loop.select(hidden, loop.constant(0), loop.binary("div", loop.constant(1), sum)));
      });
      head.pointwise([queries.count, valueWidth], (loop) =>
        loop.store(rowsOf(head.view(kernel.output)), loop.binary("mul", loop.load(sums), loop.load(decay))),
      );
    });
  });
}

/** A task is a whole head, so that no two add to the same gradient. */
function buildBackward(target: Target, kernel: KernelOfKind<"attention_backward">, sizes: AttentionSizes): void {
  const { keyWidth, valueWidth } = sizes;
  forEachTask(target, (f, task, scratch) => {
    const head = new CpuHead(f, target, kernel, sizes, task, scratch);
    const key = head.staged(head.view(kernel.key), head.keys, keyWidth);
    const value = head.staged(head.view(kernel.value), head.keys, valueWidth);
    const [gradKey, gradValue] = [keyWidth, valueWidth].map((width) => {
      const sums = head.matrix(head.keys, width);
      head.pointwise([head.keys, width], (loop) => loop.store(sums, loop.constant(0)));
      return sums;
    });
    const [weights, gradScores] = [0, 1].map(() => head.matrix(TILE_KEYS, TILE_QUERIES));
    const gradQuery = head.matrix(TILE_QUERIES, keyWidth);
    const mean = head.perQuery();

    head.forEachTileOfQueries(0, head.queries, (queries) => {
      const rowsOf = (view: View): View => shifted(f, view, queries.begin);
      const [[query, queryColumns], [grad, gradColumns]] = (
        [
          [kernel.query, keyWidth],
          [kernel.gradOutput, valueWidth],
        ] as const
      ).map(([operand, width]) => {
        const rows = head.staged(rowsOf(head.view(operand)), queries.count, width, TILE_QUERIES);
        const columns = head.matrix(width, TILE_QUERIES);
        head.copy([width, queries.count], transposed(rows), columns);
        return [rows, columns];
      });
      head.reduction(queries.count, valueWidth, "reduce", (loop) => {
        const sum = loop.reduce(
          "sum",
          loop.binary("mul", loop.load(grad), loop.load(rowsOf(head.view(kernel.output)))),
        );
        const ofLog = kernel.gradLogSumExp && permuted(rowsOf(head.view(kernel.gradLogSumExp)), 0, -1);
        loop.store(mean, ofLog ? loop.binary("sub", sum, loop.load(ofLog)) : sum);
      });
      /** The gradient of a tile's scores, and its weights. */
      const differentiate = (loop: InlineLoop, tile: Tile, adds = false): Ref[] => {
        const load = (view: View): Ref => loop.load(permuted(transposed(view), ...tile.order));
        let logSum = load(permuted(rowsOf(head.view(kernel.logSumExp)), -1, 0));
        if (head.flex) logSum = loop.binary("max", logSum, loop.constant(rangeOf(sizes.dtype)[0]));
        const product = load(weights);
        const probability = loop.unary("exp", loop.binary("sub", head.score(loop, product, tile), logSum));
        const drop = head.dropout(loop, tile);
        const gradient = loop.binary(
          "mul",
          probability,
          loop.binary("sub", drop(load(gradScores)), load(transposed(mean))),
        );
        if (!head.flex) return [gradient, drop(probability)];
        const score = loop.binary("mul", product, head.scale(loop));
        return [head.flex.gradient(loop, [score, probability, gradient], tile, adds), probability];
      };
      const visible = kernel.gradBias ? head.keys : head.visibleKeys(add(queries.begin, queries.count));
      const goesOn = startSums(head, gradQuery, keyWidth);
      head.forEachTileOfKeys(queries, visible, (keys, isFull) => {
        const tile = { queries, keys, order: [1, 0], isFull };
        const keysOf = (view: View): View => shifted(f, view, keys.begin);
        head.product(keysOf(key), queryColumns, weights, [keys.count, queries.count, keyWidth], 0);
        head.product(keysOf(value), gradColumns, gradScores, [keys.count, queries.count, valueWidth], 0);
        if (head.flex?.adds)
          head.reduction(queries.count, keys.count, "parallel", (loop) =>
            differentiate(loop, { ...tile, order: [0, 1] }, true),
          );
        head.pointwise([keys.count, queries.count], (loop) => {
          const [gradScore, weight] = differentiate(loop, tile);
          loop.store(weights, weight);
          loop.store(gradScores, loop.binary("mul", gradScore, head.scale(loop)));
          if (kernel.gradBias) loop.store(head.tileOf(kernel.gradBias, tile), gradScore);
        });
        head.product(weights, grad, keysOf(gradValue), [keys.count, valueWidth, queries.count], 1);
        head.product(gradScores, query, keysOf(gradKey), [keys.count, keyWidth, queries.count], 1);
        head.product(
          transposed(gradScores),
          keysOf(key),
          gradQuery,
          [queries.count, keyWidth, keys.count],
          goesOn(keys),
        );
      });
      head.copy([queries.count, keyWidth], gradQuery, rowsOf(head.view(kernel.gradQuery)));
    });
    head.copy([head.keys, keyWidth], gradKey, head.view(kernel.gradKey));
    head.copy([head.keys, valueWidth], gradValue, head.view(kernel.gradValue));
  });
}

export function attentionPlanner(kernel: KernelOfKind<"attention" | "attention_backward">): Planner {
  return (slots) => {
    const sizes = attentionSizes(kernel, slots);
    const { heads, queries, keys, keyWidth, valueWidth } = sizes;
    const forward = kernel.kind === "attention";
    const parts = forward ? Math.ceil(queries / TASK_QUERIES) : 1;
    const taskCost = (queries / parts) * keys * ((keyWidth + valueWidth) * (forward ? 0.5 : 1) + 20);
    const dispatch: Dispatch = {
      ...divideWork(heads * parts, taskCost),
      // All heads may add to the gradient of one captured element.
      ...(kernel.flex?.gradient?.body.some(({ op }) => op === "store") && { parallel: false }),
      title: forward ? "attention" : "attention backward",
      variant: `${keyWidth},${valueWidth}`,
      scratchBytes: attentionScratch(sizes, forward ? 1 : 2),
      build: (target) => (forward ? buildForward(target, kernel, sizes) : buildBackward(target, kernel, sizes)),
    };
    return { dispatches: [dispatch] };
  };
}
