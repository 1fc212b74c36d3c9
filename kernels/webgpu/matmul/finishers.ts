/** The dispatches after a product's own, which add up what its workgroups have left in scratch memory. */
import { separateSums } from "../../../engine/ir/operand-reductions.ts";
import type { Profile } from "../profiles.ts";
import { roundUp, type Stage } from "../template.ts";
import { buildMoments, buildSplitSumWithMoments, SUM_TILE } from "./moments.ts";
import { buildTotal, totalledSide } from "./operand-total.ts";
import { partialSumCount, tileCount } from "./plan.ts";
import type { Problem } from "./problem.ts";
import { buildSplitSum, Product } from "./product.ts";

const SUM_THREADS = 64;

/** A product's own dispatch, before it has any scratch memory. */
export interface Main {
  readonly problem: Problem;
  readonly stage: Stage;
  readonly splits: number;
  /** See `sharersOf`. It is 0 where no operand is added up. */
  readonly sharers?: number;
  /** Its tile, and in how many steps the results leave that. */
  readonly block?: { readonly rows: number; readonly columns: number; readonly steps: number };
}

/** Three rounds of stages: the main one with its scratch memory, the sums, and the moments. */
export function withFinishers(main: Main, temporary: (words: number) => number, profile: Profile): Stage[][] {
  const { problem, stage, splits, sharers = 0 } = main;
  const { form, batch, rows, columns, firstRef } = problem;
  const [productLoop, sumsLoop] = separateSums(problem.loop);
  const [scratch, parameters]: Record<string, number>[] = [{}, { splits }];
  const finisher = (
    label: string,
    workgroups: number,
    build: (product: Product) => void,
    loop = productLoop,
  ): Stage => ({
    label: `matmul: ${label}`,
    variant: [form, sharers],
    threads: SUM_THREADS,
    workgroups: Math.ceil(workgroups),
    parameters,
    scratch,
    firstRef,
    build: (builder) => build(new Product(builder, loop, form)),
  });
  const [sums, moments]: Stage[][] = [[], []];
  if (form.momentSide !== undefined) {
    const block = splits > 1 ? { ...SUM_TILE, steps: 1 } : main.block!;
    const [channels, positions] = form.momentSide === 0 ? [batch * rows, columns] : [batch * columns, rows];
    const parts =
      form.momentSide === 0 ? 4 * Math.ceil(columns / block.columns) : block.steps * Math.ceil(rows / block.rows);
    Object.assign(parameters, { positions, parts, part_stride: roundUp(parts, 4) });
    scratch.moments = temporary(3 * channels * parameters.part_stride);
    moments.push({ ...finisher("mean and variance", channels, buildMoments, sumsLoop), threads: profile.threads });
  }
  if (splits > 1) {
    scratch.partial_sums = temporary(partialSumCount(problem, splits) * (form.int64 ? 2 : 1));
    sums.push(
      moments.length > 0
        ? finisher("sum of splits", tileCount(problem, SUM_TILE), buildSplitSumWithMoments)
        : finisher("sum of splits", partialSumCount(problem, 1) / 4 / SUM_THREADS, buildSplitSum),
    );
  }
  if (sharers > 0) {
    const count = batch * (totalledSide(form) === 0 ? rows : columns);
    scratch.partial_totals = temporary(splits * sharers * count);
    sums.push(finisher("sum of an operand", count / SUM_THREADS, (product) => buildTotal(product, sharers), sumsLoop));
  }
  return [[{ ...stage, parameters: { ...stage.parameters, ...parameters }, scratch, firstRef }], sums, moments];
}
