/** Makes random programs with views, writes, broadcasting, reductions, dtypes, changing shapes and gradients. */
import { Random } from "../../../../kernels/testing/random.ts";
import * as torch from "../../../index.ts";
import {
  type Argument,
  type Input,
  makeInputs,
  type RandomProgram,
  runProgram,
  runStep,
  type Step,
} from "./programs.ts";

interface Picker {
  readonly random: Random;
  readonly x: Argument;
  readonly rank: number;
  other(): Argument;
  dim(): number;
  size(dim: number): Argument;
}

/** `rounds` marks inexact results, and `sharp` the operators that would turn a rounding error into a large one. */
type Maker = (pick: Picker) => Step & { rounds?: boolean; sharp?: boolean };

const number = ({ random }: Picker): number => random.pick([-1, 2, 3, 0.5, -0.25]);
const operand = (pick: Picker): Argument => (pick.random.chance(0.25) ? number(pick) : pick.other());
const dims = ({ random, rank }: Picker): number[] => random.shuffled(Array.from({ length: rank }, (_, dim) => dim));

const VIEWS: Maker[] = [
  (p) => ({ op: "transpose", args: [p.x, p.dim(), p.dim()] }),
  (p) => ({ op: "permute", args: [p.x, dims(p)] }),
  (p) => ({ op: "unsqueeze", args: [p.x, p.dim()] }),
  (p) => ({ op: "select", args: [p.x, p.dim(), p.random.integer(-1, 1)] }),
  (p) => ({ op: "narrow", args: [p.x, p.dim(), p.random.integer(0, 1), p.random.integer(1, 2)] }),
  (p) => ({
    op: "slice",
    args: [p.x, p.dim(), p.random.integer(0, 2), p.random.pick([null, -1]), p.random.integer(1, 2)],
  }),
  (p) => ({
    op: "reshape",
    args: [p.x, p.random.pick([[-1], [2, -1], [-1, 2], [-1, p.size(p.dim())], [p.size(p.dim()), -1], [2, -1, 2]])],
  }),
  (p) => ({ op: "diagonal", args: [p.x, p.random.integer(-1, 1), p.dim(), p.dim()] }),
  (p) => ({ op: "expand", args: [p.x, [2, ...dims(p).map(() => -1)]] }),
  (p) => ({ op: p.random.pick(["detach", "contiguous", "clone"]), args: [p.x] }),
];

const WRITES: Maker[] = [
  (p) => ({ op: p.random.pick(["add_", "mul_", "sub_"]), args: [p.x, operand(p)] }),
  (p) => ({ op: "copy_", args: [p.x, p.other()], sharp: true }),
  (p) => ({ op: "fill_", args: [p.x, number(p)] }),
  (p) => ({ op: p.random.pick(["zero_", "neg_"]), args: [p.x] }),
  (p) => ({ op: "relu_", args: [p.x], sharp: true }),
  (p) => ({ op: "tanh_", args: [p.x], rounds: true }),
];

const COMPUTATIONS: Maker[] = [
  (p) => ({ op: p.random.pick(["add", "sub", "mul"]), args: [p.x, operand(p)] }),
  (p) => ({ op: p.random.pick(["add", "mul"]), args: [p.x, p.other()] }),
  (p) => ({ op: p.random.pick(["maximum", "minimum", "gt", "eq"]), args: [p.x, p.other()], sharp: true }),
  (p) => ({ op: p.random.pick(["relu", "abs", "floor"]), args: [p.x], sharp: true }),
  (p) => ({ op: p.random.pick(["tanh", "sigmoid", "sin"]), args: [p.x], rounds: true }),
  (p) => ({ op: "masked_fill", args: [p.x, p.other(), number(p)] }),
  (p) => ({ op: "torch.where", args: [p.other(), p.x, p.other()] }),
  (p) => ({ op: "sum", args: [p.x, dims(p).slice(0, p.random.integer(1, 2)), p.random.chance(0.6)] }),
  (p) => ({ op: "mean", args: [p.x, p.dim(), p.random.chance(0.6)], rounds: true }),
  (p) => ({ op: p.random.pick(["amax", "argmax"]), args: [p.x, p.dim(), p.random.chance(0.6)], sharp: true }),
  (p) => ({ op: p.random.pick(["softmax", "log_softmax"]), args: [p.x, p.dim()], rounds: true }),
  (p) => ({ op: "cumsum", args: [p.x, p.dim()] }),
  (p) => ({ op: "matmul", args: [p.x, p.other()] }),
  (p) => ({ op: "msort", args: [p.x], sharp: true, noGrad: true }),
  (p) => ({
    op: p.random.pick(["remainder", "floor_divide"]),
    args: [p.x, p.random.pick([3, -7, 60000])],
    sharp: true,
    noGrad: true,
  }),
  (p) => ({ op: "flip", args: [p.x, [p.dim()]] }),
  (p) => ({ op: "roll", args: [p.x, 1, p.dim()] }),
  (p) => ({ op: "tril", args: [p.x] }),
  (p) => ({ op: p.random.pick(["torch.cat", "torch.stack"]), args: [[p.x, p.other()], p.dim()] }),
  (p) => ({ op: p.random.pick(["float", "float", "long", "int", "bool", "half"]), args: [p.x], sharp: true }),
];

const MAX_ELEMENTS = 600;
const MAX_MAGNITUDE = 256;

function makeInput(random: Random): Input {
  const dtype = random.pick([
    "float32",
    "float32",
    "float32",
    "float32",
    "float32",
    "float32",
    "int64",
    "int64",
    "int64",
    "int32",
    "int8",
    "bool",
    "float16",
    "float16",
  ] as const);
  const shape = random.pick([
    ["n", "m"],
    ["n", "m"],
    ["m", "n"],
    ["m"],
    ["n", 1],
    [2, "n", "m"],
    [4, "m"],
    ["n", 4],
    ["m", "m"],
    [],
  ]);
  return {
    shape,
    dtype,
    requiresGrad: dtype.startsWith("float") && random.chance(0.5),
    transposed: random.chance(0.2),
    factor: dtype === "int64" && random.chance(0.7) ? random.pick([3_000_000_019, 2 ** 32, 2 ** 50 + 1]) : undefined,
  };
}

const references = (arg: Argument): number[] =>
  Array.isArray(arg) ? arg.flatMap(references) : typeof arg === "object" && arg && "value" in arg ? [arg.value] : [];

/** Each step is tried at every size, and dropped if it fails or grows too large. Call it with the CPU as the default device. */
async function draft(seed: number, random: Random): Promise<RandomProgram> {
  const inputs = Array.from({ length: random.integer(1, 4) }, () => makeInput(random));
  const runs = Array.from({ length: 3 }, () => ({
    n: random.pick([1, 2, 3, 4, 6, 8]),
    m: random.pick([2, 3, 4, 5, 8, 12]),
  }));
  const steps: Step[] = [];
  const rebuild = (): torch.Tensor[][] =>
    runs.map((sizes) => steps.reduce((values, step) => [...values, runStep(step, values)], makeInputs(inputs, sizes)));
  let trials = rebuild();
  const inexact = new Set<number>();
  const length = random.integer(3, 16);
  for (let attempt = 0; steps.length < length && attempt < 80; attempt++) {
    const count = trials[0].length;
    const recent = (): number =>
      random.chance(0.6) ? Math.max(count - random.integer(1, 3), 0) : random.integer(0, count - 1);
    const subject = recent();
    const rank = trials[0][subject].ndim;
    const isWrite = random.chance(0.2);
    const isView = !isWrite && random.chance(0.35);
    const { rounds, sharp, ...made } = random.pick(isWrite ? WRITES : isView ? VIEWS : COMPUTATIONS)({
      random,
      rank,
      x: { value: subject },
      other: () => ({ value: recent() }),
      dim: () => random.integer(0, Math.max(rank - 1, 0)),
      size: (dim) => ({ size: [subject, dim] }),
    });
    // In PyTorch a view made under no_grad claims to require grad, though no gradient passes it.
    const step: Step = !isView && random.chance(0.08) ? { ...made, noGrad: true } : made;
    const used = references([...step.args]);
    const shares = (a: number, b: number): boolean => trials.some((values) => values[a].storage === values[b].storage);
    const isInexact = used.some((value) => [...inexact].some((other) => shares(value, other)));
    // PyTorch leaves a write from overlapping memory undefined.
    if ((sharp && isInexact) || (isWrite && used.slice(1).some((value) => shares(value, subject)))) continue;
    try {
      const results = trials.map((values) => runStep(step, values));
      for (const result of results) {
        const values = Array.from<number | bigint, number>(await result.array(), Number);
        const limit = result.is_floating_point() ? MAX_MAGNITUDE : Infinity;
        if (values.length > MAX_ELEMENTS || values.some((value) => !(Math.abs(value) <= limit)))
          throw new torch.ArgumentError("too large");
        if (
          values.some((value) => !Number.isInteger(value * 1024)) ||
          rounds ||
          isInexact ||
          result.dtype === "float16"
        )
          inexact.add(count);
      }
      results.forEach((result, run) => trials[run].push(result));
      steps.push(step);
    } catch (error) {
      if (!(error instanceof torch.BrazierError)) throw error;
      inexact.delete(count);
      if (isWrite) trials = rebuild();
    }
  }
  const count = inputs.length + steps.length;
  const some = (): number => random.integer(Math.min(inputs.length, count - 1), count - 1);
  const overwritesInput = trials.some((values) => inputs.some((_, index) => values[index].storage.version > 0));
  const outputs = [count - 1, ...Array.from({ length: random.integer(0, 2) }, some)];
  return {
    seed,
    inputs,
    steps,
    outputs,
    leaked: !overwritesInput && random.chance(0.3) ? [some()] : [],
    runs: [...runs, runs[0]],
  };
}

/** A program that runs in eager mode, its backward pass included. */
export async function generateProgram(seed: number): Promise<RandomProgram> {
  const random = new Random(seed);
  for (;;) {
    const program = await draft(seed, random);
    try {
      await runProgram(program);
      return program;
    } catch (error) {
      // Most often, a write has changed a tensor that the backward pass needs.
      if (!(error instanceof torch.StateError)) throw error;
    }
  }
}
