import { largestDifference } from "../core/compare.ts";
import { invariant } from "../core/errors.ts";
import recordings from "./fixtures/gpt.json" with { type: "json" };
import type { AttentionProblem, ConvProblem, GptProblem, MatmulProblem, Problem } from "./problems.ts";
import { countOf, hash, outputSide, precisionOf } from "./problems.ts";
import type { Inputs } from "./workload.ts";

// What each problem must give: by plain loops in double precision, or for the GPT as recorded from PyTorch.

interface Expected {
  readonly count: number;
  at(position: number): number;
}

function sum(count: number, term: (i: number) => number): number {
  let total = 0;
  for (let i = 0; i < count; i++) total += term(i);
  return total;
}

function unravel(position: number, shape: readonly number[]): number[] {
  return shape.map((size, axis) => Math.floor(position / countOf(shape.slice(axis + 1))) % size);
}

function matmul({ batch = 1, m, n, k, transposed }: MatmulProblem, { a, b }: Inputs): Expected {
  const at = (position: number): number => {
    const [item, row, column] = unravel(position, [batch, m, n]);
    const left = (i: number): number => a.data[item * m * k + (transposed === "a" ? i * m + row : row * k + i)];
    const right = (i: number): number => b.data[item * k * n + (transposed === "b" ? column * k + i : i * n + column)];
    return sum(k, (i) => left(i) * right(i));
  };
  return { count: batch * m * n, at };
}

function attention({ shape, backward }: AttentionProblem, { q, k, v, grad }: Inputs): Expected {
  const [, , length, width] = shape;
  const at = (position: number): number => {
    const [head, row, column] = unravel(position, [shape[0] * shape[1], length, width]);
    const start = (i: number): number => (head * length + i) * width;
    const products = (x: ArrayLike<number>, y: ArrayLike<number>): number[] =>
      Array.from({ length: row + 1 }, (_, j) => sum(width, (e) => x[start(row) + e] * y[start(j) + e]));
    const weights = products(q.data, k.data).map((score) => Math.exp(score / Math.sqrt(width)));
    const average = (term: (j: number) => number): number =>
      sum(row + 1, (j) => weights[j] * term(j)) / sum(row + 1, (j) => weights[j]);
    if (!backward) return average((j) => v.data[start(j) + column]);
    const gradWeights = products(grad.data, v.data);
    const mean = average((j) => gradWeights[j]);
    return average((j) => (gradWeights[j] - mean) * k.data[start(j) + column]) / Math.sqrt(width);
  };
  return { count: countOf(shape), at };
}

function convolution(problem: ConvProblem, { x, w, grad }: Inputs): Expected {
  const { batch, channels, side, stride, groups, gradient } = problem;
  const [out, group] = [outputSide(problem), channels / groups];
  const firstOfGroup = (channel: number): number => channel - (channel % group);
  const reader =
    (data: ArrayLike<number>, size: number) =>
    (image: number, channel: number, row: number, column: number): number => {
      const inside = [row, column].every((i) => Number.isInteger(i) && i >= 0 && i < size);
      return inside ? data[((image * channels + channel) * size + row) * size + column] : 0;
    };
  const pixel = reader(x.data, side);
  const overWindow = (term: (member: number, r: number, s: number) => number): number =>
    sum(group, (member) => sum(3, (r) => sum(3, (s) => term(member, r, s))));
  const shape = gradient === "w" ? w.shape : gradient === "x" ? x.shape : [batch, channels, out, out];

  const at = (position: number): number => {
    if (gradient === "w") {
      const [filter, member, r, s] = unravel(position, shape);
      const term = (image: number, i: number, j: number): number =>
        grad.data[((image * channels + filter) * out + i) * out + j] *
        pixel(image, firstOfGroup(filter) + member, i * stride + r - 1, j * stride + s - 1);
      return sum(batch, (image) => sum(out, (i) => sum(out, (j) => term(image, i, j))));
    }
    const [image, channel, i, j] = unravel(position, shape);
    const first = firstOfGroup(channel);
    const weight = (filter: number, member: number, r: number, s: number): number =>
      w.data[(filter * group + member) * 9 + r * 3 + s];
    if (!gradient)
      return overWindow(
        (c, r, s) => weight(channel, c, r, s) * pixel(image, first + c, i * stride + r - 1, j * stride + s - 1),
      );
    const gradAt = reader(grad.data, out);
    return overWindow(
      (f, r, s) =>
        weight(first + f, channel - first, r, s) * gradAt(image, first + f, (i + 1 - r) / stride, (j + 1 - s) / stride),
    );
  };
  return { count: countOf(shape), at };
}

function expectedOf(problem: Exclude<Problem, GptProblem>, inputs: Inputs): Expected {
  if (problem.kind === "matmul") return matmul(problem, inputs);
  if (problem.kind === "attention") return attention(problem, inputs);
  if (problem.kind === "conv") return convolution(problem, inputs);
  const { data } = inputs.x;
  const columns = problem.shape[1];
  const softmax = (position: number): number =>
    Math.exp(data[position]) / sum(columns, (i) => Math.exp(data[position - (position % columns) + i]));
  return { count: data.length, at: problem.kind === "copy" ? (position) => data[position] : softmax };
}

/** Some elements of a result, each as its position and value. */
export type Samples = readonly (readonly number[])[];

/** A check that the samples are met, and that all is finite. */
export function checkSamples(count: number, samples: Samples, tolerance: number): (result: ArrayLike<number>) => void {
  const expected = samples.map(([, value]) => value);
  return (result) => {
    if (result.length !== count) throw new Error(`the result has ${result.length} elements, not ${count}`);
    for (let i = 0; i < count; i++) if (!Number.isFinite(result[i])) throw new Error(`element ${i} is ${result[i]}`);
    const actual = samples.map(([position]) => result[position]);
    checkElements(expected, actual, tolerance, (index) => samples[index][0]);
  };
}

function checkElements(
  expected: ArrayLike<number>,
  actual: ArrayLike<number>,
  tolerance: number,
  positionOf = (index: number): number => index,
): void {
  const worst = largestDifference({ dtype: "float32", values: expected }, { dtype: "float32", values: actual });
  if (!worst || worst.error <= tolerance) return;
  const [got, want] = [actual, expected].map((values) => values[worst.index].toPrecision(6));
  throw new Error(`element ${positionOf(worst.index)} is ${got}, not ${want}`);
}

const SAMPLES = 128;

/** The first and the last element, and others at random. */
export function sample({ count, at }: Expected): Samples {
  const positions = [0, count - 1, ...Array.from({ length: SAMPLES - 2 }, (_, i) => hash(0, i + 1) % count)];
  return positions.map((position) => [position, at(position)]);
}

export function checkerOf(problem: Problem, inputs: Inputs): (result: ArrayLike<number>) => void {
  const half = precisionOf(problem) === "float16";
  if (problem.kind !== "gpt") {
    const expected = expectedOf(problem, inputs);
    return checkSamples(expected.count, sample(expected), half ? 4e-3 : 1e-4);
  }
  const { layers, heads, width, block, vocabulary } = problem.config;
  const sizes = [layers, heads, width, block, vocabulary, problem.batch].join();
  const recorded = recordings.find((recording) => recording.sizes.join() === sizes);
  invariant(recorded, `scripts/record/bench.py has not recorded a GPT of the sizes ${sizes}`);
  if (!problem.train) return checkSamples(problem.batch * block * vocabulary, recorded.logits, half ? 2e-2 : 2e-4);
  return checkSamples(recorded.losses.length, [...recorded.losses.entries()], half ? 1e-3 : 1e-4);
}

/** For jobs too large for plain loops: each variant's result must be finite, and agree with the first variant's. */
export function agreement(tolerance: number): (result: ArrayLike<number>) => void {
  let first: ArrayLike<number> | undefined;
  return (result) => {
    first ??= result;
    checkSamples(first.length, [], tolerance)(result);
    checkElements(first, result, tolerance);
  };
}
