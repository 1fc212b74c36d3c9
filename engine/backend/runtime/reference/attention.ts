import { invariant } from "../../../core/errors.ts";
import type { AttentionProblem, KernelOfKind } from "../../../ir/kernel.ts";
import { type Arguments, forEachPoint, type View, viewOf } from "../interpreter/memory.ts";
import { randomBits } from "../interpreter/philox.ts";

const rowOf = (view: View, b: number, h: number, i: number): number[] =>
  Array.from({ length: view.shape[3] }, (_, e) => Number(view.load(b, h, i, e)));
const rowsOf = (view: View, b: number, h: number): number[][] =>
  Array.from({ length: view.shape[2] }, (_, i) => rowOf(view, b, h, i));
const storeRows = (view: View, b: number, h: number, rows: number[][]): void =>
  rows.forEach((row, i) => row.forEach((x, e) => view.store([b, h, i, e], x)));

const dot = (x: number[], y: number[]): number => x.reduce((sum, value, i) => sum + value * y[i], 0);
const transpose = (x: number[][]): number[][] => x[0].map((_, j) => x.map((row) => row[j]));
function multiply(x: number[][], y: number[][]): number[][] {
  const columns = transpose(y);
  return x.map((row) => columns.map((column) => dot(row, column)));
}

interface Head {
  readonly query: number[][];
  readonly key: number[][];
  readonly value: number[][];
  readonly scale: number;
  readonly scores: number[][];
  /** What dropout multiplies each probability by. */
  readonly kept: number[][];
}

function forEachHead(
  problem: AttentionProblem,
  launch: Arguments,
  visit: (b: number, h: number, head: Head) => void,
): void {
  const [queries, keys, values] = [problem.query, problem.key, problem.value].map((x) => viewOf(x, launch));
  invariant(!problem.flex, "flex_attention is checked against plain operators");
  const bias = problem.bias && viewOf(problem.bias, launch);
  const [batches, heads, length] = queries.shape;
  const scalars = launch.scalars.map(Number);
  const { dropout } = problem;
  const scale = Math.fround(scalars[problem.scale]);
  forEachPoint([batches, heads], ([b, h]) => {
    const keyHead = Math.floor(h / (heads / keys.shape[1]));
    const [query, key, value] = [rowsOf(queries, b, h), rowsOf(keys, b, keyHead), rowsOf(values, b, keyHead)];
    const score = (i: number, j: number): number => {
      const added = bias ? Number(bias.load(b, h, i, j)) : 0;
      if ((problem.causal && j > i) || (bias?.dtype === "bool" && added === 0)) return -Infinity;
      return scale * dot(query[i], key[j]) + (bias?.dtype === "bool" ? 0 : added);
    };
    const keep = (i: number, j: number): number => {
      if (!dropout) return 1;
      const position = ((b * heads + h) * length + i) * key.length + j;
      const bits = randomBits(scalars[dropout.seedLow], scalars[dropout.seedHigh], scalars[dropout.offset], position);
      return (bits >>> 8) / 2 ** 24 >= dropout.rate ? 1 / (1 - dropout.rate) : 0;
    };
    const [scores, kept] = [score, keep].map((at) => query.map((_, i) => key.map((_, j) => at(i, j))));
    visit(b, h, { query, key, value, scale, scores, kept });
  });
}

export function runAttention(problem: AttentionProblem, launch: Arguments): void {
  const [output, logSumExp] = [problem.output, problem.logSumExp].map((x) => viewOf(x, launch));
  forEachHead(problem, launch, (b, h, { value, scores, kept }) => {
    const weights = scores.map((row, i) => {
      const top = row.reduce((x, y) => Math.max(x, y));
      const total = top === -Infinity ? Infinity : top + Math.log(row.reduce((sum, x) => sum + Math.exp(x - top), 0));
      logSumExp.store([b, h, i], total);
      return row.map((x, j) => Math.exp(x - total) * kept[i][j]);
    });
    storeRows(output, b, h, multiply(weights, value));
  });
}

export function runAttentionBackward(problem: KernelOfKind<"attention_backward">, launch: Arguments): void {
  const logSumExp = viewOf(problem.logSumExp, launch);
  forEachHead(problem, launch, (b, h, { query, key, value, scale, scores, kept }) => {
    const [output, gradOutput] = [problem.output, problem.gradOutput].map((x) => rowsOf(viewOf(x, launch), b, h));
    const probabilities = scores.map((row, i) => row.map((x) => Math.exp(x - Number(logSumExp.load(b, h, i)))));
    const weights = probabilities.map((row, i) => row.map((p, j) => p * kept[i][j]));
    const gradScores = probabilities.map((row, i) => {
      const mean = dot(gradOutput[i], output[i]);
      return row.map((p, j) => p * (dot(gradOutput[i], value[j]) * kept[i][j] - mean));
    });
    const scaled = gradScores.map((row) => row.map((x) => x * scale));
    storeRows(viewOf(problem.gradQuery, launch), b, h, multiply(scaled, key));
    storeRows(viewOf(problem.gradKey, launch), b, h, multiply(transpose(scaled), query));
    storeRows(viewOf(problem.gradValue, launch), b, h, multiply(transpose(weights), gradOutput));
    if (problem.gradBias) storeRows(viewOf(problem.gradBias, launch), b, h, gradScores);
  });
}
