/** Random programs of tensor methods as plain data, so that PyTorch can run the same ones. */
import * as torch from "../../../index.ts";

/** An earlier value, one of its sizes, or a plain argument. */
export type Argument =
  { value: number } | { size: [value: number, dim: number] } | number | boolean | string | null | Argument[];

export interface Step {
  /** A method of the first argument, or `torch.` and a function. */
  readonly op: string;
  readonly args: readonly Argument[];
  readonly noGrad?: boolean;
}

export interface Input {
  /** A string names one of a run's changing sizes. */
  readonly shape: readonly (number | string)[];
  readonly dtype: torch.dtype;
  readonly requiresGrad: boolean;
  readonly transposed: boolean;
  /** Its integers are multiplied by this, so that they pass 2^31. */
  readonly factor?: number;
}

/** The values are the inputs and then each step's result. */
export interface RandomProgram {
  readonly seed: number;
  readonly inputs: readonly Input[];
  readonly steps: readonly Step[];
  readonly outputs: readonly number[];
  /** Values that are not returned, but read afterwards. */
  readonly leaked: readonly number[];
  readonly runs: readonly Record<string, number>[];
}

/** Quarters in [-2, 2], so that sums and products are exact and ties are real. */
const pattern = (count: number, salt: number): number[] =>
  Array.from({ length: count }, (_, i) => (((i * 7 + salt * 5 + ((i * i) % 11)) % 17) - 8) / 4);

export function makeInputs(inputs: readonly Input[], sizes: Record<string, number>): torch.Tensor[] {
  return inputs.map(({ shape, dtype, requiresGrad, transposed, factor }, index) => {
    const known = shape.map((size) => (typeof size === "string" ? sizes[size] : size));
    const values = torch.tensor(
      pattern(
        known.reduce((a, b) => a * b, 1),
        index,
      ),
    );
    const typed = dtype === "bool" ? values.gt(0) : values.to(dtype);
    if (factor) typed.mul_(BigInt(factor));
    const laidOut = transposed ? typed.view(known.toReversed()).T : typed.view(known);
    return laidOut.detach().requires_grad_(requiresGrad);
  });
}

export function runStep({ op, args, noGrad }: Step, values: readonly torch.Tensor[]): torch.Tensor {
  const resolve = (arg: Argument): unknown => {
    if (Array.isArray(arg)) return arg.map(resolve);
    // Python reads a whole number as an int.
    if (Number.isInteger(arg)) return BigInt(arg as number);
    if (typeof arg !== "object" || arg === null) return arg;
    return "value" in arg ? values[arg.value] : values[arg.size[0]].size(arg.size[1]);
  };
  const given = args.map(resolve);
  const call = (): torch.Tensor =>
    op.startsWith("torch.")
      ? Reflect.get(torch, op.slice(6))(...given)
      : Reflect.apply(Reflect.get(given[0] as object, op), given[0], given.slice(1));
  return noGrad ? torch.no_grad(call) : call();
}

export interface Outcome {
  readonly shape: number[];
  readonly dtype: string;
  readonly values: (number | string)[];
}

async function outcomeOf(tensor: torch.Tensor): Promise<Outcome> {
  return {
    shape: tensor.shape,
    dtype: tensor.dtype,
    values: Array.from<number | bigint, number | string>(await tensor.array(), (value) =>
      Math.abs(Number(value)) <= Number.MAX_SAFE_INTEGER ? Number(value) : String(value),
    ),
  };
}

/** For each run: the outputs, the leaked values, the inputs afterwards, and their gradients. */
export async function runProgram(program: RandomProgram, compile?: torch.CompileOptions): Promise<Outcome[][]> {
  let values: torch.Tensor[] = [];
  const body = (...inputs: torch.Tensor[]): torch.Tensor[] => {
    values = [...inputs];
    for (const step of program.steps) values.push(runStep(step, values));
    return program.outputs.map((index) => values[index]);
  };
  const fn = compile ? torch.compile(body, compile) : body;
  const results: Outcome[][] = [];
  for (const sizes of program.runs) {
    const inputs = makeInputs(program.inputs, sizes);
    const seen = [...fn(...inputs), ...program.leaked.map((index) => values[index])];
    const roots = seen.filter((tensor) => tensor.requires_grad);
    const cotangents = roots.map((root, index) =>
      torch
        .tensor(pattern(root.numel(), index + 3))
        .view(root.shape)
        .to(root.dtype),
    );
    if (roots.length > 0) torch.autograd.backward(roots, cotangents);
    const grads = inputs
      .filter((input) => input.requires_grad && input.is_leaf)
      .map((input) => input.grad ?? torch.zeros_like(input));
    results.push(await Promise.all([...seen, ...inputs, ...grads].map(outcomeOf)));
  }
  return results;
}

/** The first difference, in words. Rounding is allowed for in proportion to the largest value of the tensor. */
export function findDifference(program: RandomProgram, actual: Outcome[][], expected: Outcome[][]): string | undefined {
  const usesHalves = /float16|"half"/.test(JSON.stringify(program));
  for (const [run, outcomes] of expected.entries()) {
    if (actual[run].length !== outcomes.length)
      return `run ${run} gives ${actual[run].length} tensors, not ${outcomes.length}`;
    const scale = Math.max(
      1,
      ...outcomes
        .filter(({ dtype }) => dtype.includes("float"))
        .flatMap(({ values }) => values.map((value) => (typeof value === "number" ? Math.abs(value) : 0))),
    );
    for (const [index, want] of outcomes.entries()) {
      const got = actual[run][index];
      const where = `run ${run}, tensor ${index}`;
      if (got.dtype !== want.dtype || got.shape.join() !== want.shape.join())
        return `${where} is ${got.dtype}[${got.shape}], not ${want.dtype}[${want.shape}]`;
      const tolerance = want.dtype.includes("float") ? scale * (usesHalves ? 4e-3 : 2e-5) : -1;
      const wrong = want.values.findIndex(
        (value, at) => value !== got.values[at] && !(Math.abs(Number(value) - Number(got.values[at])) <= tolerance),
      );
      if (wrong >= 0) return `${where}, element ${wrong} is ${got.values[wrong]}, not ${want.values[wrong]}`;
    }
  }
  return undefined;
}
