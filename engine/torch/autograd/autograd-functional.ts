/** `torch.autograd.functional`: derivatives of a function by ordinary autograd, which the function may use too. */
import { check, StateError } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { columnOf, listOf } from "../../core/tree.ts";
import { jacfwd, jacrev } from "../func/jacobians.ts";
import { checkFunction } from "../func/transform.ts";
import { stack } from "../tensor/generated/torch.ts";
import { checkGiven, isTensor, keywords, type Tensor } from "../tensor/index.ts";
import { enable_grad, grad, set_grad_enabled } from "./autograd.ts";

export type Tensors = Tensor | readonly Tensor[];
type TensorFunction<R extends Tensors = Tensors> = (...inputs: Tensor[]) => R;
type Like<T extends Tensors, E = Tensor> = T extends Tensor ? E : E[];

export interface ProductOptions {
  /** Makes the results differentiable. */
  create_graph?: boolean;
  /** Throws if an output does not depend on an input, in place of giving zeros. */
  strict?: boolean;
}

export interface JacobianOptions extends ProductOptions {
  /** Computes all rows at once, with `torch.func`. */
  vectorize?: boolean;
  strategy?: "reverse-mode" | "forward-mode";
}

export function tensorList(name: string, role: string, given: unknown): Tensor[] {
  const list = listOf(given);
  checkGiven(list.every(isTensor), `${name}: ${role} must be a tensor or an array of tensors`, given);
  return list;
}

const like = <T>(model: unknown, list: T[]): T | T[] => (Array.isArray(model) ? list : list[0]);
const zerosLike = (tensor: Tensor): Tensor => tensor.new_zeros(tensor.shape);

/** Like `autograd.grad`, for outputs that may be constants. The graph stays. */
export function gradientsOf(
  outputs: readonly Tensor[],
  inputs: readonly Tensor[],
  seeds: readonly Tensor[],
  { create_graph, strict }: ProductOptions = {},
): Tensor[] {
  const isLive = (_: Tensor, index: number): boolean => outputs[index].requires_grad;
  const options = { grad_outputs: seeds.filter(isLive), retain_graph: true, create_graph, allow_unused: true };
  const found = outputs.some(isLive) ? grad(outputs.filter(isLive), inputs, options) : [];
  return inputs.map((input, index) => {
    if (strict && !found[index])
      throw new StateError(`the output does not depend on input ${index}; pass { strict: false } to get zeros`);
    return found[index] ?? zerosLike(input);
  });
}

/** For each input, its block of the Jacobian of `output`, with one backward pass for each row. */
export function jacobianRows(output: Tensor, inputs: readonly Tensor[], options?: ProductOptions): Tensor[] {
  const rows = range(output.numel()).map((row) => {
    const seed = output.new_zeros([output.numel()]);
    seed.select(0, row).fill_(1);
    return gradientsOf([output], inputs, [seed.view(output.shape)], options);
  });
  return inputs.map((input, index) => {
    const shape = [...output.shape, ...input.shape];
    return rows.length === 0 ? input.new_zeros(shape) : stack(columnOf(rows, index)).reshape(shape);
  });
}

interface Evaluation {
  readonly inputs: Tensor[];
  readonly outputs: Tensor[];
  /** The function's result, with a history only under `create_graph`. */
  readonly value: Tensors;
}

function evaluate(name: string, fn: TensorFunction, given: Tensors, { create_graph }: ProductOptions): Evaluation {
  checkFunction(name, fn);
  const inputs = tensorList(name, "the inputs", given).map((input) =>
    create_graph && input.requires_grad ? input.view(input.shape) : input.detach().requires_grad_(),
  );
  const result = fn(...inputs);
  const outputs = tensorList(name, "the result", result);
  return { inputs, outputs, value: like(result, create_graph ? outputs : outputs.map((output) => output.detach())) };
}

function vectorsFor(name: string, v: Tensors | null | undefined, tensors: readonly Tensor[]): Tensor[] {
  check(
    v || (tensors.length === 1 && tensors[0].numel() === 1),
    () => `${name}: v may be left out only where it would have one element`,
  );
  const vectors = v ? tensorList(name, "v", v) : [tensors[0].new_ones(tensors[0].shape)];
  const shapes = (list: readonly Tensor[]): string => list.map(({ shape }) => `[${shape.join(", ")}]`).join(", ");
  check(
    shapes(vectors) === shapes(tensors),
    () => `${name}: v must have the shapes ${shapes(tensors)}, not ${shapes(vectors)}`,
  );
  return vectors;
}

/** The backward pass is linear in its seeds, so its own backward pass is the product with the Jacobian. */
function forwardProduct(outputs: Tensor[], inputs: Tensor[], vectors: Tensor[], options: ProductOptions): Tensor[] {
  const seeds = outputs.map((output) => zerosLike(output).requires_grad_());
  return gradientsOf(gradientsOf(outputs, inputs, seeds, { ...options, create_graph: true }), seeds, vectors, options);
}

function slopes(name: string, { inputs, outputs }: Omit<Evaluation, "value">, { strict }: ProductOptions): Tensor[] {
  checkGiven(
    outputs.length === 1 && outputs[0].numel() === 1,
    `${name}: the function must return one element`,
    outputs,
  );
  return gradientsOf(outputs, inputs, [outputs[0].new_ones(outputs[0].shape)], { create_graph: true, strict });
}

type Product<By extends "input" | "output"> = <I extends Tensors, R extends Tensors>(
  func: TensorFunction<R>,
  inputs: I,
  v?: Tensors | null | (ProductOptions & { v?: Tensors }),
  options?: ProductOptions,
) => [R, Like<By extends "input" ? I : R>];

function defineProduct<By extends "input" | "output">(
  name: string,
  by: By,
  compute: (evaluation: Evaluation, v: Tensors | undefined, options: ProductOptions) => Tensor[],
): Product<By> {
  const product = (fn: TensorFunction, inputs: Tensors, ...rest: unknown[]): unknown => {
    const { v, ...options } = keywords<ProductOptions & { v: Tensors }>(name, ["v", "create_graph", "strict"], rest);
    return enable_grad(() => {
      const evaluation = evaluate(name, fn, inputs, options);
      return [evaluation.value, like(by === "input" ? inputs : evaluation.value, compute(evaluation, v, options))];
    });
  };
  return product as Product<By>;
}

/** The function's result, and `v` times its Jacobian. */
export const vjp = defineProduct("vjp", "input", ({ inputs, outputs }, v, options) =>
  gradientsOf(outputs, inputs, vectorsFor("vjp", v, outputs), options),
);

/** The function's result, and its Jacobian times `v`. */
export const jvp = defineProduct("jvp", "output", ({ inputs, outputs }, v, options) =>
  forwardProduct(outputs, inputs, vectorsFor("jvp", v, inputs), options),
);

/** The function's result, and `v` times its Hessian. */
export const vhp = defineProduct("vhp", "input", (call, v, options) =>
  gradientsOf(slopes("vhp", call, options), call.inputs, vectorsFor("vhp", v, call.inputs), options),
);

/** The function's result, and its Hessian times `v`. */
export const hvp = defineProduct("hvp", "input", (call, v, options) =>
  forwardProduct(slopes("hvp", call, options), call.inputs, vectorsFor("hvp", v, call.inputs), options),
);

function vectorized(fn: TensorFunction, given: Tensors, { create_graph, strict, strategy }: JacobianOptions): unknown {
  check(!strict, "strict cannot be combined with vectorize");
  const inputs = tensorList("jacobian", "the inputs", given);
  const argnums = Array.isArray(given) ? range(inputs.length) : 0;
  return set_grad_enabled(create_graph ?? false, () =>
    (strategy === "forward-mode" ? jacfwd(fn, { argnums }) : jacrev(fn, { argnums }))(...inputs),
  );
}

/** Block `[i][j]` has the shape of output `i` followed by that of input `j`. A single tensor has no such index. */
export function jacobian<I extends Tensors, R extends Tensors>(
  func: TensorFunction<R>,
  inputs: I,
  options?: JacobianOptions,
): Like<R, Like<I>>;
export function jacobian(fn: TensorFunction, given: Tensors, ...rest: unknown[]): unknown {
  const options = keywords<JacobianOptions>("jacobian", ["create_graph", "strict", "vectorize", "strategy"], rest);
  if (options.vectorize) return vectorized(fn, given, options);
  check(options.strategy !== "forward-mode", "jacobian: forward mode needs { vectorize: true }");
  return enable_grad(() => {
    const { inputs, outputs, value } = evaluate("jacobian", fn, given, options);
    const blocks = outputs.map((output) => like(given, jacobianRows(output, inputs, options)));
    return like(value, blocks);
  });
}

export type HessianOptions = Omit<JacobianOptions, "strategy"> & {
  outer_jacobian_strategy?: JacobianOptions["strategy"];
};

/** The second derivatives of a function with one element as its result. */
export function hessian<I extends Tensors>(
  func: TensorFunction<Tensor>,
  inputs: I,
  options?: HessianOptions,
): Like<I, Like<I>>;
export function hessian(fn: TensorFunction<Tensor>, given: Tensors, ...rest: unknown[]): unknown {
  checkFunction("hessian", fn);
  const names = ["create_graph", "strict", "vectorize", "outer_jacobian_strategy"] as const;
  const { outer_jacobian_strategy: strategy, ...options } = keywords<HessianOptions>("hessian", names, rest);
  const slopeOf: TensorFunction = (...inputs) => {
    const asScalar: TensorFunction = (...own) => fn(...own).reshape([]);
    if (options.vectorize) return vectorized(asScalar, like(given, inputs), { create_graph: true }) as Tensors;
    return like(
      given,
      slopes("hessian", { inputs, outputs: tensorList("hessian", "the result", fn(...inputs)) }, options),
    );
  };
  return jacobian(slopeOf, given, { ...options, strategy });
}
