import { invariant } from "../core/errors.ts";
import type { GptConfig } from "./gpt.ts";
import type { HostTensor, Inputs } from "./workload.ts";

export type Precision = "float32" | "float16";

/** `a @ b`. A transposed operand is stored the other way round. */
export interface MatmulProblem {
  readonly kind: "matmul";
  readonly dtype: Precision;
  readonly m: number;
  readonly n: number;
  readonly k: number;
  readonly batch?: number;
  readonly transposed?: "a" | "b";
}

/** Causal, on `q`, `k` and `v` of `shape`. Backward computes all three gradients of `grad`, and gives the query's. */
export interface AttentionProblem {
  readonly kind: "attention";
  readonly dtype: Precision;
  readonly shape: readonly [batch: number, heads: number, length: number, width: number];
  readonly backward?: boolean;
  /** Whether it is also timed without a fused kernel. */
  readonly againstMath?: boolean;
}

/** A 3 x 3 convolution of `x` by `w`, with padding 1, or one gradient of it, given `grad`. */
export interface ConvProblem {
  readonly kind: "conv";
  readonly batch: number;
  /** In and out. */
  readonly channels: number;
  readonly side: number;
  readonly stride: number;
  readonly groups: number;
  readonly gradient?: "x" | "w";
}

/** Softmax along the rows of `x`, or a copy of it. */
export interface StreamProblem {
  readonly kind: "softmax" | "copy";
  readonly shape: readonly [rows: number, columns: number];
}

/** The logits of `tokens`, or training steps toward `targets`, whose first losses are the result. */
export interface GptProblem {
  readonly kind: "gpt";
  readonly config: GptConfig;
  readonly batch: number;
  readonly train: boolean;
  /** `float16` means autocast. */
  readonly dtype: Precision;
}

export type Problem = MatmulProblem | AttentionProblem | ConvProblem | StreamProblem | GptProblem;

/** AdamW's other settings are PyTorch's defaults. */
export const LEARNING_RATE = 1e-3;
export const CHECKED_STEPS = 3;

export const countOf = (shape: readonly number[]): number => shape.reduce((product, size) => product * size, 1);
export const precisionOf = (problem: Problem): Precision => ("dtype" in problem ? problem.dtype : "float32");
export const outputSide = ({ side, stride }: ConvProblem): number => Math.floor((side - 1) / stride) + 1;

/** MurmurHash3's finalizer. scripts/record/bench.py has the same, to give PyTorch the same inputs. */
export function hash(seed: number, position: number): number {
  let x = (position + Math.imul(seed, 0x9e3779b1)) | 0;
  x = Math.imul(x ^ (x >>> 16), 0x85ebca6b);
  x = Math.imul(x ^ (x >>> 13), 0xc2b2ae35);
  return (x ^ (x >>> 16)) >>> 0;
}

/** Uniform within `spread` of `centre`. With 11 bits and the default range, every value is exact in float16. */
export function uniform(
  shape: readonly number[],
  seed: number,
  { bits = 24, spread = 1, centre = 0 } = {},
): HostTensor {
  const data = new Float32Array(countOf(shape));
  const step = 2 ** (1 - bits);
  for (let i = 0; i < data.length; i++) data[i] = centre + spread * ((hash(seed, i) >>> (32 - bits)) * step - 1);
  return { shape, data };
}

function gptInputs({ config: { layers, width, block, vocabulary, bias, tied }, batch }: GptProblem): Inputs {
  invariant(tied, "the GPT workloads have a tied head");
  const layer = {
    ln_1: [width],
    c_attn: [3 * width, width],
    c_proj: [width, width],
    ln_2: [width],
    c_fc: [4 * width, width],
    c_out: [width, 4 * width],
  };
  const shapes: Record<string, number[]> = { wte: [vocabulary, width], wpe: [block, width] };
  for (let i = 0; i < layers; i++) for (const [name, shape] of Object.entries(layer)) shapes[`h.${i}.${name}`] = shape;
  shapes.ln_f = [width];
  const ids = (seed: number): HostTensor => ({
    shape: [batch, block],
    data: Int32Array.from({ length: batch * block }, (_, i) => hash(seed, i) % vocabulary),
  });
  const weights = Object.entries(shapes).map(([name, shape], i) => [
    `${name}.weight`,
    uniform(shape, i + 3, shape.length === 1 ? { centre: 1, spread: 0.125 } : { spread: 0.0625 }),
  ]);
  const biases = Object.entries(shapes).flatMap(([name, [rows]], i) =>
    bias && i >= 2 ? [[`${name}.bias`, uniform([rows], i + 1000, { spread: 0.0625 })]] : [],
  );
  return { tokens: ids(1), targets: ids(2), ...Object.fromEntries([...weights, ...biases]) };
}

function inputShapes(problem: Exclude<Problem, GptProblem>): Record<string, readonly number[]> {
  switch (problem.kind) {
    case "matmul": {
      const { m, n, k, transposed } = problem;
      const batch = problem.batch ? [problem.batch] : [];
      return {
        a: [...batch, ...(transposed === "a" ? [k, m] : [m, k])],
        b: [...batch, ...(transposed === "b" ? [n, k] : [k, n])],
      };
    }
    case "attention":
      return { q: problem.shape, k: problem.shape, v: problem.shape, ...(problem.backward && { grad: problem.shape }) };
    case "conv": {
      const { batch, channels, side, groups, gradient } = problem;
      const grad = [batch, channels, outputSide(problem), outputSide(problem)];
      return { x: [batch, channels, side, side], w: [channels, channels / groups, 3, 3], ...(gradient && { grad }) };
    }
    default:
      return { x: problem.shape };
  }
}

export function inputsOf(problem: Problem): Inputs {
  if (problem.kind === "gpt") return gptInputs(problem);
  const bits = precisionOf(problem) === "float16" ? 11 : 24;
  return Object.fromEntries(
    Object.entries(inputShapes(problem)).map(([name, shape], i) => [name, uniform(shape, i + 1, { bits })]),
  );
}

export function costOf(problem: Problem): { flops?: number; bytes?: number } {
  const elementBytes = precisionOf(problem) === "float16" ? 2 : 4;
  switch (problem.kind) {
    case "matmul": {
      const { m, n, k, batch = 1 } = problem;
      return { flops: 2 * batch * m * n * k, bytes: elementBytes * batch * (m * k + k * n + m * n) };
    }
    case "attention":
      // The causal half of two products, or of five.
      return { flops: (problem.backward ? 5 : 2) * countOf(problem.shape) * problem.shape[2] };
    case "conv": {
      const { batch, channels, side, groups } = problem;
      const [outputs, window] = [batch * channels * outputSide(problem) ** 2, (9 * channels) / groups];
      return { flops: 2 * outputs * window, bytes: 4 * (outputs + batch * channels * side ** 2 + channels * window) };
    }
    case "gpt": {
      const { layers, width, block, vocabulary } = problem.config;
      const perToken = 2 * width * (layers * (12 * width + block) + vocabulary);
      return { flops: (problem.train ? 3 : 1) * problem.batch * block * perToken };
    }
    default:
      return { bytes: 8 * countOf(problem.shape) };
  }
}
