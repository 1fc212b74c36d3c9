/** A module's tensor that is computed from others each time that it is read. */
import { memoize } from "../../core/cache.ts";
import { check } from "../../core/errors.ts";
import { keywords } from "../../core/signature.ts";
import { modes } from "../../host/index.ts";
import { withBlock } from "../tensor/blocks.ts";
import { describeValue, keep, no_grad, Tensor } from "../tensor/index.ts";
import { ModuleDict, ModuleList } from "./containers.ts";
import { BOOKS, checkModule, type Module } from "./module.ts";
import { Parameter } from "./parameter.ts";

declare module "../../host/index.ts" {
  interface Modes {
    /** Inside `cached`, the tensors that have been computed. */
    readonly parametrized?: Map<Module, Tensor>;
  }
}

/** `right_inverse` gives what `forward` would turn into this value. Without it, the value itself is taken. */
export type Parametrization = Module & { right_inverse?(value: Tensor): Tensor | readonly Tensor[] };

/** The parametrizations of one tensor, and what they start from: `original`, or `original0`, `original1` and so on. */
export class ParametrizationList extends ModuleList<Parametrization> {
  declare original: Tensor;
  private readonly sources: string[];

  constructor(modules: Iterable<Parametrization>, original: Tensor) {
    super(modules);
    const start = this.inverted(original);
    const isOne = start instanceof Tensor;
    // An optimizer may hold the original already.
    if (isOne && start !== original) original.data = start;
    const tensors = isOne ? [original] : start;
    this.sources = tensors.map((_, at) => (isOne ? "original" : `original${at}`));
    tensors.forEach((tensor, at) => {
      if (!(original instanceof Parameter)) return void this.register_buffer(this.sources[at], tensor);
      this.register_parameter(this.sources[at], isOne ? original : new Parameter(tensor, original.requires_grad));
    });
  }

  /** @internal */
  get originals(): Tensor[] {
    return this.sources.map((name) => Reflect.get(this, name) as Tensor);
  }

  private inverted(value: Tensor): Tensor | readonly Tensor[] {
    const undo = (x: Tensor | readonly Tensor[], each: Parametrization): typeof x =>
      each.right_inverse?.(x as Tensor) ?? x;
    return no_grad(() => [...this].reduceRight(undo, value));
  }

  /** Changes the originals so that the tensor gets this value. */
  right_inverse(value: Tensor): void {
    const lacking = [...this].find((each) => !each.right_inverse);
    check(!lacking, () => `${lacking?.constructor.name} has no right_inverse, so its tensor cannot be assigned to`);
    const values = [this.inverted(value)].flat();
    this.originals.forEach((original, at) => (original.data = values[at].detach()));
  }

  override forward(): Tensor {
    const [first, ...rest] = [...this] as Module[];
    return rest.reduce((x, each) => each(x), first(...this.originals)) as Tensor;
  }
}

const listsOf = (module: Module): ModuleDict<ParametrizationList> | undefined => {
  const lists: unknown = Reflect.get(module, "parametrizations");
  return lists instanceof ModuleDict ? lists : undefined;
};
const listOf = (module: Module, name: string): ParametrizationList | undefined =>
  listsOf(module)?.has(name) ? listsOf(module)?.get(name) : undefined;

export const is_parametrized = (module: Module, tensor_name?: string | null): boolean =>
  tensor_name ? listOf(module, tensor_name) !== undefined : Boolean(listsOf(module)?.length);

/** The class stays as it was here. */
export const type_before_parametrizations = (module: Module): unknown => module.constructor;

/** Makes each parametrized tensor a property. None is enumerable, so walking the fields computes nothing. */
export function exposeParametrized(module: Module): void {
  for (const name of listsOf(module)?.keys() ?? []) {
    Object.defineProperty(module, name, {
      configurable: true,
      enumerable: false,
      get(this: Module): Tensor {
        const [list, { parametrized }] = [listOf(this, name) as Module, modes()];
        return parametrized ? memoize(parametrized, list, () => keep(list())) : list();
      },
      set(this: Module, value: Tensor): void {
        listOf(this, name)?.right_inverse(value);
      },
    });
  }
}

/** Computes each parametrized tensor only once while `body` runs. */
export const cached = <T>(body: () => T): T =>
  withBlock("cached", { parametrized: modes().parametrized ?? new Map() }, body);

/** From now on, `module[tensor_name]` is `parametrization` of what it was. `unsafe` lets its shape and dtype change. */
export function register_parametrization<M extends Module>(
  module: M,
  tensor_name: string,
  parametrization: Parametrization,
  options: { unsafe?: boolean } = {},
): M {
  const callee = "register_parametrization";
  const { unsafe } = keywords<typeof options>(callee, ["unsafe"], [options]);
  checkModule(callee, module);
  checkModule(callee, parametrization);
  const [known, before] = [listOf(module, tensor_name), Reflect.get(module, tensor_name) as unknown];
  const isHeld = known || before instanceof Parameter || module[BOOKS].buffers.has(tensor_name);
  check(
    isHeld && before instanceof Tensor,
    `${callee}: ${module.constructor.name} has no parameter or buffer "${tensor_name}"`,
    "ValueError",
  );
  parametrization.train(module.training);
  const [type, kept] = [describeValue(before), before.detach()];
  const list = known ?? new ParametrizationList([parametrization], before);
  const after = unsafe ? type : describeValue(no_grad(() => (known ? parametrization(before) : list.forward())));
  if (after !== type && !known) before.data = kept;
  check(after === type, `${callee}: it turns ${type} into ${after}, which needs { unsafe: true }`, "ValueError");
  if (known) return (known.append(parametrization), module);
  Reflect.deleteProperty(module, tensor_name);
  (listsOf(module) ?? module.add_module("parametrizations", new ModuleDict<ParametrizationList>([]))).set(
    tensor_name,
    list,
  );
  exposeParametrized(module);
  return module;
}

/** Makes the tensor a plain one again, with its present value or, without `leave_parametrized`, its original's. */
export function remove_parametrizations<M extends Module>(
  module: M,
  tensor_name: string,
  ...rest: [leave_parametrized?: boolean | { leave_parametrized?: boolean }]
): M {
  const callee = "remove_parametrizations";
  const { leave_parametrized = true } = keywords<{ leave_parametrized: boolean }>(callee, ["leave_parametrized"], rest);
  const list = listOf(module, tensor_name);
  check(list, `${callee}: "${tensor_name}" is not parametrized`, "ValueError");
  const [first, ...others] = list.originals;
  check(leave_parametrized || others.length === 0, `${callee}: "${tensor_name}" has no single original`, "ValueError");
  const value = leave_parametrized ? no_grad(() => list.forward()) : first;
  if (others.length === 0 && value !== first) first.data = value;
  Reflect.deleteProperty(module, tensor_name);
  listsOf(module)?.pop(tensor_name);
  if (!is_parametrized(module)) Reflect.deleteProperty(module, "parametrizations");
  if (!(first instanceof Parameter)) module.register_buffer(tensor_name, others.length === 0 ? first : value);
  else module.register_parameter(tensor_name, others.length === 0 ? first : new Parameter(value, first.requires_grad));
  return module;
}
