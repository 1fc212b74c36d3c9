/** Compares the derivatives that autograd gives with finite differences. */
import { BrazierError, check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { columnOf, listOf } from "../../core/tree.ts";
import { Generator } from "../../host/index.ts";
import { jacfwd } from "../func/jacobians.ts";
import { checkFunction } from "../func/transform.ts";
import { handOut } from "../tensor/blocks.ts";
import { rand_like, stack } from "../tensor/generated/torch.ts";
import { keywords, Tensor } from "../tensor/index.ts";
import { gradientsOf, jacobianRows, tensorList, type Tensors } from "./autograd-functional.ts";
import { enable_grad } from "./autograd.ts";

export class GradcheckError extends BrazierError {
  override name = "GradcheckError";
}

export interface GradcheckOptions {
  /** The step of the finite differences. The default, 1e-6, needs float64. */
  eps?: number;
  atol?: number;
  rtol?: number;
  /** With false, a mismatch gives false in place of an error. */
  raise_exception?: boolean;
  /** Also checks `torch.func.jvp`. */
  check_forward_ad?: boolean;
}

type SecondOptions = GradcheckOptions & { grad_outputs?: Tensors | null };
type Inputs = Tensor | readonly unknown[];
type Checked = (...inputs: never[]) => Tensors;
const OPTIONS = ["eps", "atol", "rtol", "raise_exception", "check_forward_ad"] as const;
const isVariable = (input: unknown): input is Tensor => input instanceof Tensor && input.requires_grad;
const resultsOf = (name: string, fn: Checked, args: readonly unknown[]): Tensor[] =>
  tensorList(name, "the result", fn(...(args as never[]))).filter((output) => output.is_floating_point());

/**
 * For each output, the [output elements, input elements] matrix of central differences. The input is moved in place,
 * so that a function which reaches it by another way, such as a module's parameter, sees the change.
 */
function differences(evaluate: () => Tensor[], input: Tensor, eps: number): Tensor[] {
  const columns = range(input.numel()).map((position) => {
    let [element, rest] = [input.detach(), position];
    for (const size of input.shape.toReversed())
      [element, rest] = [element.select(-1, rest % size), Math.floor(rest / size)];
    const original = element.clone();
    const at = (step: number): Tensor[] => {
      element.copy_(original.add(step));
      return evaluate().map((output) => output.detach().flatten().clone());
    };
    try {
      const [above, below] = [at(eps), at(-eps)];
      return above.map((output, index) => output.sub(below[index]).div(2 * eps));
    } finally {
      element.copy_(original);
    }
  });
  return columns[0].map((_, index) => stack(columnOf(columns, index), 1));
}

interface Comparison {
  readonly label: string;
  readonly analytical: Tensor;
  readonly numerical: Tensor;
}

function compareAll(fn: Checked, args: unknown[], { eps = 1e-6, check_forward_ad }: GradcheckOptions): Comparison[] {
  const call = (given: unknown[]): Tensor[] => resultsOf("gradcheck", fn, given);
  const variables = args.filter(isVariable).filter((input) => input.numel() > 0);
  const reverse = call(args).map((output) => jacobianRows(output, variables));
  const withVariables = (...own: Tensor[]): Tensor[] =>
    call(args.map((arg) => own[variables.indexOf(arg as Tensor)] ?? arg));
  const forward = check_forward_ad ? jacfwd(withVariables, { argnums: range(variables.length) })(...variables) : [];
  return variables.flatMap((input, column) =>
    differences(() => call(args), input, eps).flatMap((numerical, row) => {
      const label = `output ${row} with respect to input ${args.indexOf(input)}`;
      const inReverse = { label, analytical: reverse[row][column], numerical };
      if (!forward[row]) return [inReverse];
      return [inReverse, { label: `${label}, in forward mode`, analytical: forward[row][column], numerical }];
    }),
  );
}

async function verify(comparisons: readonly Comparison[], options: GradcheckOptions): Promise<boolean> {
  const { atol = 1e-5, rtol = 1e-3, raise_exception = true } = options;
  for (const { label, analytical, numerical } of comparisons) {
    const [got, want] = await Promise.all([analytical.array(), numerical.array()]);
    const wrong = want.findIndex((value, index) => !(Math.abs(got[index] - value) <= atol + rtol * Math.abs(value)));
    if (wrong < 0) continue;
    if (!raise_exception) return false;
    const [, width] = numerical.shape;
    const advice =
      analytical.dtype === "float64" ? "" : "; in less than float64, finite differences need a larger eps and atol";
    throw new GradcheckError(
      `Jacobian mismatch for ${label}: at row ${Math.floor(wrong / width)} and column ${wrong % width}, ` +
        `finite differences give ${want[wrong]}, but autograd gives ${got[wrong]}${advice}`,
    );
  }
  return true;
}

/** Checks the first derivatives in every input that requires grad. */
export function gradcheck(func: Checked, inputs: Inputs, options: GradcheckOptions = {}): Promise<boolean> {
  checkFunction("gradcheck", func);
  const settings = keywords<GradcheckOptions>("gradcheck", OPTIONS, [options]);
  check(listOf(inputs).some(isVariable), "gradcheck: at least one input must be a tensor that requires grad");
  const comparisons = enable_grad(() => compareAll(func, listOf(inputs), settings));
  return handOut(verify(comparisons, settings));
}

/** Checks the derivatives of the backward pass, in the inputs and in `grad_outputs`, which are random by default. */
export function gradgradcheck(func: Checked, inputs: Inputs, options?: SecondOptions): Promise<boolean>;
export function gradgradcheck(
  func: Checked,
  inputs: Inputs,
  grad_outputs: Tensors | null,
  options?: GradcheckOptions,
): Promise<boolean>;
export function gradgradcheck(func: Checked, inputs: unknown, ...rest: unknown[]): Promise<boolean> {
  checkFunction("gradgradcheck", func);
  const { grad_outputs, ...options } = keywords<SecondOptions>("gradgradcheck", ["grad_outputs", ...OPTIONS], rest);
  check(!options.check_forward_ad, "gradgradcheck: check_forward_ad belongs to gradcheck");
  const args = listOf(inputs);
  const call = (): Tensor[] => resultsOf("gradgradcheck", func, args);
  const generator = new Generator().manual_seed(0);
  const seeds = grad_outputs
    ? tensorList("gradgradcheck", "grad_outputs", grad_outputs)
    : call().map((output) => rand_like(output, { generator }).mul(2).sub(1).requires_grad_());
  const backward = (): Tensor[] => gradientsOf(call(), args.filter(isVariable), seeds, { create_graph: true });
  return gradcheck(backward, [...args, ...seeds], options);
}
