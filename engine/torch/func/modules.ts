/** Modules as functions of their parameters. */
import { memoize } from "../../core/cache.ts";
import { check } from "../../core/errors.ts";
import { memberOf, overwrite } from "../nn/fields.ts";
import { checkModule } from "../nn/module.ts";
import { withModes } from "../tensor/blocks.ts";
import { stack } from "../tensor/generated/torch.ts";
import { checkGiven, keywords, Tensor } from "../tensor/index.ts";

type Named = readonly (readonly [name: string, tensor: Tensor])[];
export type TensorsByName = Record<string, Tensor>;
type State = Readonly<TensorsByName> | ReadonlyMap<string, Tensor>;

/** What these functions need of `nn.Module`. */
export interface ModuleLike<A extends unknown[] = never[], R = unknown> {
  forward(...args: A): R;
  readonly training: boolean;
  named_parameters(options?: { remove_duplicate?: boolean }): Named;
  named_buffers(options?: { remove_duplicate?: boolean }): Named;
}

function merge(states: readonly State[]): Map<string, Tensor> {
  const merged = new Map<string, Tensor>();
  for (const [name, tensor] of states.flatMap((state) => (state instanceof Map ? [...state] : Object.entries(state)))) {
    checkGiven(tensor instanceof Tensor, `functional_call: "${name}" must be a tensor`, tensor);
    check(!merged.has(name), () => `functional_call: "${name}" is given twice`);
    merged.set(name, tensor);
  }
  return merged;
}

/** Gives the names that share a tensor in the module the same replacement. */
function tie(own: Named, given: Map<string, Tensor>): void {
  const replacements = new Map<Tensor, string>();
  for (const [name, tensor] of own.filter(([candidate]) => given.has(candidate))) {
    const first = replacements.get(tensor) ?? name;
    check(
      given.get(first) === given.get(name),
      () =>
        `functional_call: "${first}" and "${name}" are tied, but got different tensors; pass { tie_weights: false } to untie them`,
    );
    replacements.set(tensor, first);
  }
  for (const [name, tensor] of own)
    if (replacements.has(tensor)) given.set(name, given.get(replacements.get(tensor) as string) as Tensor);
}

/** A view of `tensor` in the class of `original`, so that the module still counts it among its parameters. */
function standIn(tensor: Tensor, original: Tensor): Tensor {
  const prototype = Object.getPrototypeOf(original) as object;
  if (prototype === Tensor.prototype || prototype === Object.getPrototypeOf(tensor)) return tensor;
  const view = withModes({ grad: true }, () => tensor.expand(tensor.shape));
  return Object.setPrototypeOf(view, prototype) as Tensor;
}

export interface FunctionalCallOptions {
  /** Passed to `forward` as its last argument. */
  kwargs?: object | null;
  /** Whether weights that the module shares stay shared. True by default. */
  tie_weights?: boolean;
  /** Whether the names must be exactly the module's parameters and buffers. */
  strict?: boolean;
}

/** Calls the module with other parameters and buffers in the place of its own. An array in `args` is spread. */
export function functional_call<A extends unknown[], R>(
  module: ModuleLike<A, R>,
  parameter_and_buffer_dicts: State | readonly State[],
  args?: A | A[0],
  options?: FunctionalCallOptions,
): R {
  checkModule("functional_call", module);
  const names = ["kwargs", "tie_weights", "strict"] as const;
  const {
    kwargs,
    tie_weights = true,
    strict,
  } = keywords<FunctionalCallOptions>("functional_call", names, [options ?? {}]);
  const given = merge([parameter_and_buffer_dicts].flat());
  const repeats = { remove_duplicate: false };
  const own = [...module.named_parameters(repeats), ...module.named_buffers(repeats)];
  if (tie_weights) tie(own, given);
  const places = [...given].map(([name, tensor]) => {
    const path = name.split(".");
    const field = path.pop() as string;
    const holder = path.reduce<object | undefined>((at, part) => at && (memberOf(at, part) as object), module);
    return { name, tensor, holder: holder ?? {}, field, original: holder && (Reflect.get(holder, field) as unknown) };
  });
  const known = places.filter(({ original }) => original instanceof Tensor || original === null);
  if (strict) {
    const missing = own.map(([name]) => name).filter((name) => !given.has(name));
    const unexpected = places.filter((place) => !known.includes(place)).map(({ name }) => name);
    check(
      missing.length + unexpected.length === 0,
      () => `functional_call: missing keys [${missing.join(", ")}], unexpected keys [${unexpected.join(", ")}]`,
    );
  }
  const standIns = new Map<Tensor, Tensor>();
  try {
    for (const { holder, field, tensor, original } of known) {
      const value = original instanceof Tensor ? memoize(standIns, tensor, () => standIn(tensor, original)) : tensor;
      overwrite(holder, field, value);
    }
    const positional = Array.isArray(args) ? args : args === undefined ? [] : [args];
    return (module as unknown as (...given: unknown[]) => R)(...positional, ...(kwargs ? [kwargs] : []));
  } finally {
    for (const { holder, field, original } of known) overwrite(holder, field, original);
  }
}

function stackByName(states: readonly Named[]): TensorsByName {
  const names = (state: Named): string => state.map(([name]) => name).join();
  check(
    states.every((state) => names(state) === names(states[0])),
    "stack_module_state: the modules must have parameters and buffers of the same names",
  );
  const stacked = states[0].map(([name, first], index) => {
    const tensor = withModes({ grad: false }, () => stack(states.map((state) => state[index][1])));
    return [name, tensor.requires_grad_(first.requires_grad)];
  });
  return Object.fromEntries(stacked) as TensorsByName;
}

/** Copies the parameters and the buffers of like modules into new leaves, with the modules along dimension 0. */
export function stack_module_state(models: readonly ModuleLike[]): [params: TensorsByName, buffers: TensorsByName] {
  check(Array.isArray(models) && models.length > 0, "stack_module_state: expected an array of at least one module");
  for (const model of models) {
    checkModule("stack_module_state", model);
    check(model.constructor === models[0].constructor, "stack_module_state: the modules must be of one class");
    check(
      model.training === models[0].training,
      "stack_module_state: the modules must all be in train mode, or all in eval mode",
    );
  }
  return [
    stackByName(models.map((model) => model.named_parameters())),
    stackByName(models.map((model) => model.named_buffers())),
  ];
}
