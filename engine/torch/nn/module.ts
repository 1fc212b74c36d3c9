import { type DType, isFloat } from "../../core/dtype.ts";
import { check, StateError } from "../../core/errors.ts";
import { isObserved, position } from "../../core/events.ts";
import { modes } from "../../host/index.ts";
import { handOut } from "../tensor/blocks.ts";
import { parseTo, type ToOptions } from "../tensor/convert.ts";
import { addHook } from "../tensor/hooks.ts";
import {
  checkGiven,
  describeValue,
  type DeviceLike,
  keep,
  keywords,
  no_grad,
  type RemovableHandle,
  Tensor,
} from "../tensor/index.ts";
import { asUserCode, isBuiltIn, isLibraryScope } from "../tensor/scope.ts";
import { stepListener } from "../tensor/step-listener.ts";
import { type BackwardHook, type BackwardPreHook, type ForwardHook, type ForwardPreHook, Hooks } from "./calling.ts";
import { fieldsOf, joinPath, type Named, withoutRepeats } from "./fields.ts";
import { Buffer, Parameter } from "./parameter.ts";
import { type IncompatibleKeys, type LoadOptions, loadState, type StateDict } from "./state-dict.ts";

interface Bookkeeping {
  /** The fields that are buffers, and whether each is saved. */
  readonly buffers: Map<string, boolean>;
  /** The fields that are parameters, also while they hold null. */
  readonly parameters: Set<string>;
  /** Set while the library puts a stand-in in a field. */
  isUnguarded: boolean;
  readonly hooks: Hooks;
  /** The module without its proxy, which is faster to read. */
  readonly bare: Module;
  /** The fields of a container that hold its items, until a field is added, dropped or given another kind of value. */
  items?: string[];
  /** Whether a field has held a list or the like, which a tensor can join with no assignment. */
  hasCollections: boolean;
  /** Its fields, until one is assigned or deleted. Listing those of a function is slow. */
  fields: readonly Named<unknown>[] | undefined;
}

export const BOOKS = Symbol("bookkeeping");
type Naming = { prefix?: string; recurse?: boolean; remove_duplicate?: boolean };
type Listing = [prefix?: string | Naming, recurse?: boolean, remove_duplicate?: boolean];
const NAMING = ["prefix", "recurse", "remove_duplicate"] as const;
type HookOrder = [prepend?: boolean | { prepend?: boolean }];

const prepends = (order: HookOrder): boolean | undefined =>
  keywords<{ prepend: boolean }>("a hook", ["prepend"], order).prepend;

const entryOf = <T extends (...args: never[]) => unknown>(hook: T): T => ((...args) => hook(...args)) as T;

const isModule = (value: unknown): value is Module => value instanceof Module;
const isParameter = (value: unknown): value is Parameter => value instanceof Parameter;

const kindOf = (value: unknown): unknown => (isModule(value) ? Module : value instanceof Tensor && Tensor);

/** Registers what is assigned to a field, and refuses what would silently leave the `state_dict`. Gives what to hold. */
function admit(module: Module, name: string, given: unknown): unknown {
  const { parameters, buffers } = module[BOOKS];
  const value = module.converted(name, given);
  if (isParameter(value)) {
    parameters.add(name);
    buffers.delete(name);
  } else if (value !== null && value !== undefined) {
    const refusal = (role: string, remedy: string) => (): string =>
      `${module.constructor.name}: cannot assign ${describeValue(value)} as ${role} "${name}", which ${remedy}`;
    check(
      !parameters.has(name),
      refusal(
        "parameter",
        "would not be trained or saved: assign new nn.Parameter(…) or null, or write to it in place under no_grad",
      ),
      "TypeError",
    );
    check(!buffers.has(name) || value instanceof Tensor, refusal("buffer", "takes a tensor or null"), "TypeError");
    if (value instanceof Buffer) buffers.set(name, value.persistent);
  }
  return value;
}

/** Only a proxy can see an assignment, since the fields of a class are defined over any setter. */
const WATCHER: ProxyHandler<Module> = {
  defineProperty(module, name, descriptor) {
    const old: unknown = Reflect.getOwnPropertyDescriptor(module, name)?.value;
    if (typeof name === "string" && "value" in descriptor && !module[BOOKS].isUnguarded)
      descriptor.value = admit(module, name, descriptor.value);
    const { value }: { value?: unknown } = descriptor;
    if (value instanceof Tensor) modes().holders?.add(module);
    else if (typeof value === "object" && value !== null && typeof Reflect.get(value, 0) !== "number") {
      module[BOOKS].hasCollections = true;
      modes().holders?.add(module);
    }
    if (kindOf(old) !== kindOf(value)) module[BOOKS].items = undefined;
    module[BOOKS].fields = undefined;
    return Reflect.defineProperty(module, name, descriptor);
  },
  deleteProperty(module, name) {
    module[BOOKS].items = module[BOOKS].fields = undefined;
    module[BOOKS].parameters.delete(name as string);
    module[BOOKS].buffers.delete(name as string);
    return Reflect.deleteProperty(module, name);
  },
};

/** A getter may give another value each time, so the fields of a module that has one are never kept. */
function fieldsIn(books: Bookkeeping): readonly Named<unknown>[] {
  if (books.fields) return books.fields;
  const fields = Object.entries(books.bare);
  if (fields.every(([name]) => !Reflect.getOwnPropertyDescriptor(books.bare, name)?.get)) books.fields = fields;
  return fields;
}

/** Every path to every module; a module that holds its own ancestor is not followed. */
function walk(module: Module, prefix: string, above: readonly Module[] = []): Named<Module>[] {
  const children = fieldsOf(module, isModule).filter(([, child]) => child !== module && !above.includes(child));
  return [
    [prefix, module],
    ...children.flatMap(([name, child]) => walk(child, joinPath(prefix, name), [...above, module])),
  ];
}

/** The paths of the modules under the outermost one that is running, while somebody observes. */
let paths: Map<Module, string> | undefined;

declare module "../../host/index.ts" {
  interface Observer {
    callModule(module: Module, args: readonly unknown[], run: () => unknown): unknown;
  }
}

/** Whether a call runs only the library's code, as far as the module's children. */
function isPristine(books: Bookkeeping): boolean {
  const { bare, hooks } = books;
  if (!isBuiltIn(bare.constructor) || !isBuiltIn(bare.forward) || hooks.count > 0) return false;
  return fieldsIn(books).every(([, field]) => typeof field !== "function" || isModule(field) || isBuiltIn(field));
}

function invoke(module: Module, books: Bookkeeping, args: unknown[]): unknown {
  const { observer, scope } = modes();
  if (isLibraryScope(scope) && !isPristine(books)) return asUserCode(args, () => invoke(module, books, args));
  const listener = observer ?? stepListener;
  const result = listener.callModule
    ? listener.callModule(module, args, () => run(module, books, args))
    : run(module, books, args);
  // `forward` may have assigned another tensor to a buffer's field.
  for (const name of books.buffers.keys()) {
    const buffer: unknown = Reflect.get(books.bare, name);
    if (buffer instanceof Tensor && buffer.scope) keep(buffer);
  }
  return result;
}

function run(module: Module, books: Bookkeeping, args: unknown[]): unknown {
  const { capture, holders } = modes();
  if (books.hasCollections) holders?.add(books.bare);
  if (!capture?.callModule) return runHooked(module, books, args);
  return capture.callModule(module, args, () => runHooked(module, books, args));
}

function runHooked(module: Module, { hooks, bare }: Bookkeeping, args: unknown[]): unknown {
  if (!isObserved()) return hooks.run(module, bare.forward, args);
  const [outerPaths, outerPath] = [paths, position.module];
  paths ??= new Map(module.named_modules().map(([name, child]) => [child, name]));
  position.module = paths.get(module) ?? outerPath;
  try {
    return hooks.run(module, bare.forward, args);
  } finally {
    [paths, position.module] = [outerPaths, outerPath];
  }
}

export interface Module {
  /** Runs `forward`, and the hooks. */
  (...args: Parameters<this["forward"]>): ReturnType<this["forward"]>;
}

/** The base of all layers and models. Fields that hold parameters or modules register themselves. */
export class Module {
  declare training: boolean;
  /** @internal */
  declare readonly [BOOKS]: Bookkeeping;

  constructor() {
    const bare = ((...args: unknown[]) => invoke(self, books, args)) as unknown as this;
    Reflect.deleteProperty(bare, "name");
    Reflect.deleteProperty(bare, "length");
    Object.setPrototypeOf(bare, new.target.prototype);
    const books: Bookkeeping = {
      buffers: new Map(),
      parameters: new Set(),
      isUnguarded: false,
      hooks: new Hooks(),
      bare,
      items: undefined,
      hasCollections: false,
      fields: undefined,
    };
    const self: this = new Proxy<this>(Object.assign(bare, { training: true, [BOOKS]: books }), WATCHER);
    return self;
  }

  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- So that a value typed as `nn.Module` can be called.
  forward(..._args: any[]): any {
    throw new StateError(`${this.constructor.name} has no forward method`);
  }

  /** Makes a field that is saved and moved with the module, but not trained. Returns the tensor, to type the field. */
  register_buffer<T extends Tensor | null>(
    name: string,
    tensor: T,
    persistent: boolean | { persistent?: boolean } = true,
  ): T {
    check(tensor === null || tensor instanceof Tensor, () => `register_buffer: "${name}" must be a tensor or null`);
    this[BOOKS].buffers.set(name, typeof persistent === "object" ? (persistent.persistent ?? true) : persistent);
    return this.setField(name, tensor && keep(tensor)) as T;
  }

  register_parameter<T extends Parameter | null>(name: string, param: T): T {
    check(
      param === null || param instanceof Parameter,
      () => `register_parameter: "${name}" must be a Parameter or null`,
    );
    this[BOOKS].parameters.add(name);
    return this.setField(name, param);
  }

  add_module<T extends Module | null>(name: string, module: T): T {
    check(module === null || module instanceof Module, () => `add_module: "${name}" must be a Module or null`);
    return this.setField(name, module);
  }

  register_module<T extends Module | null>(name: string, module: T): T {
    return this.add_module(name, module);
  }

  /** @internal */
  setField<T>(name: string, value: T): T {
    check(name !== "" && !name.includes("."), () => `a name must not be empty or contain ".", but got "${name}"`);
    Object.defineProperty(this, name, { value, writable: true, enumerable: true, configurable: true });
    return value;
  }

  /** @internal What a field holds when `value` is assigned to it. */
  converted(_name: string, value: unknown): unknown {
    return value;
  }

  /** @internal Puts any value in a field, which stays a parameter or a buffer if it was one. */
  substitute(name: string, value: unknown): void {
    this[BOOKS].isUnguarded = true;
    try {
      Reflect.set(this, name, value);
    } finally {
      this[BOOKS].isUnguarded = false;
    }
  }

  /** @internal In the order in which they were set, as far as that is known. */
  fieldEntries(): readonly Named<unknown>[] {
    return fieldsIn(this[BOOKS]);
  }

  /** @internal The field that holds what has this name in a path. */
  fieldFor(name: string): string {
    return name;
  }

  named_children(): Named<Module>[] {
    return withoutRepeats(fieldsOf(this, isModule));
  }

  children(): Module[] {
    return this.named_children().map(([, child]) => child);
  }

  named_modules(options: Omit<Naming, "recurse"> = {}): Named<Module>[] {
    return this.collect(
      (module) => [["", module]],
      keywords("named_modules", ["prefix", "remove_duplicate"], [options]),
    );
  }

  modules(): Module[] {
    return this.named_modules().map(([, module]) => module);
  }

  private ownBuffers(onlyPersistent = false): Named<Tensor>[] {
    return [...this[BOOKS].buffers].flatMap(([name, persistent]): Named<Tensor>[] => {
      const value: unknown = Reflect.get(this, name);
      return value instanceof Tensor && (persistent || !onlyPersistent) ? [[name, value]] : [];
    });
  }

  private collect<T>(own: (module: Module) => Named<T>[], options: Naming): Named<T>[] {
    const { prefix = "", recurse = true, remove_duplicate = true } = options;
    const modules: Named<Module>[] = recurse ? walk(this, prefix) : [[prefix, this]];
    const all = modules.flatMap(([path, each]) =>
      own(each).map(([name, value]): Named<T> => [joinPath(path, name), value]),
    );
    return remove_duplicate ? withoutRepeats(all) : all;
  }

  /** A parameter that is shared appears once, unless `remove_duplicate` is false. */
  named_parameters(...args: Listing): Named<Parameter>[] {
    return this.collect((module) => fieldsOf(module, isParameter), keywords("named_parameters", NAMING, args));
  }

  parameters(recurse: boolean | { recurse?: boolean } = true): Parameter[] {
    return this.named_parameters(typeof recurse === "object" ? recurse : { recurse }).map(([, parameter]) => parameter);
  }

  named_buffers(...args: Listing): Named<Tensor>[] {
    return this.collect((module) => module.ownBuffers(), keywords("named_buffers", NAMING, args));
  }

  buffers(recurse: boolean | { recurse?: boolean } = true): Tensor[] {
    return this.named_buffers(typeof recurse === "object" ? recurse : { recurse }).map(([, buffer]) => buffer);
  }

  private lookUp<T>(entries: readonly Named<T>[], kind: string, target: string): T {
    const found = entries.find(([name]) => name === target);
    check(found, () => `${this.constructor.name} has no ${kind} "${target}"`);
    return found[1];
  }

  get_submodule(target: string): Module {
    return this.lookUp(walk(this, ""), "submodule", target);
  }

  set_submodule(target: string, module: Module): void {
    const dot = target.lastIndexOf(".");
    this.get_submodule(target.slice(0, Math.max(dot, 0))).add_module(target.slice(dot + 1), module);
  }

  get_parameter(target: string): Parameter {
    return this.lookUp(this.named_parameters({ remove_duplicate: false }), "parameter", target);
  }

  get_buffer(target: string): Tensor {
    return this.lookUp(this.named_buffers({ remove_duplicate: false }), "buffer", target);
  }

  private savedTensors(prefix = ""): Map<string, Tensor> {
    const saved = (module: Module): Named<Tensor>[] => [...fieldsOf(module, isParameter), ...module.ownBuffers(true)];
    const entries = this.collect(saved, { remove_duplicate: false });
    return new Map(entries.map(([name, tensor]) => [prefix + name, tensor]));
  }

  /** The parameters and persistent buffers by name. The tensors share their elements with the module's. */
  state_dict(options: { prefix?: string; keep_vars?: boolean } = {}): StateDict {
    const { prefix, keep_vars } = keywords<typeof options>("state_dict", ["prefix", "keep_vars"], [options]);
    return Object.fromEntries(
      [...this.savedTensors(prefix)].map(([name, tensor]) => [name, keep_vars ? tensor : tensor.detach()]),
    );
  }

  /** @internal For a module that takes its sizes from what is loaded into it. */
  beforeLoad?(saved: (name: string) => unknown): void;

  /** Copies the tensors in. If it throws, the module is unchanged. */
  load_state_dict(
    state_dict: Readonly<StateDict> | ReadonlyMap<string, Tensor>,
    ...rest: [strict?: boolean | LoadOptions, assign?: boolean]
  ): IncompatibleKeys {
    const options = keywords<LoadOptions>("load_state_dict", ["strict", "assign"], rest);
    for (const [path, module] of walk(this, ""))
      module.beforeLoad?.((name) =>
        state_dict instanceof Map ? state_dict.get(joinPath(path, name)) : Object(state_dict)[joinPath(path, name)],
      );
    return loadState(this.constructor.name, this.savedTensors(), state_dict, options);
  }

  /** Calls `fn` on every submodule, children first, and then on this one. */
  apply(fn: (module: Module) => unknown): this {
    for (const child of this.children()) child.apply(fn);
    fn(this);
    return this;
  }

  train(...args: [mode?: boolean | { mode: boolean }]): this {
    const { mode = true } = keywords<{ mode: boolean }>("train", ["mode"], args);
    check(typeof mode === "boolean", "train: mode must be true or false");
    this.training = mode;
    for (const child of this.children()) child.train(mode);
    return this;
  }

  eval(): this {
    return this.train(false);
  }

  requires_grad_(requires_grad: boolean | { requires_grad: boolean } = true): this {
    for (const parameter of this.parameters()) parameter.requires_grad_(requires_grad);
    return this;
  }

  zero_grad(set_to_none: boolean | { set_to_none?: boolean } = true): void {
    const drops = typeof set_to_none === "object" ? (set_to_none.set_to_none ?? true) : set_to_none;
    for (const parameter of this.parameters())
      parameter.grad = drops ? null : (parameter.grad?.detach().zero_() ?? null);
  }

  private heldTensors(): Tensor[] {
    return [...this.parameters().flatMap((each) => (each.grad ? [each, each.grad] : [each])), ...this.buffers()];
  }

  /** Everything is converted before anything is replaced, so that a failure leaves the module as it was. */
  private replaceTensors(tensors: readonly Tensor[], converted: readonly Tensor[]): this {
    tensors.forEach((tensor, index) => {
      if (converted[index] === tensor) return;
      tensor.data = converted[index];
      converted[index].dispose();
    });
    return this;
  }

  private convertTensors(convert: (tensor: Tensor) => Tensor): this {
    const tensors = this.heldTensors();
    const converted = no_grad(() => tensors.map(convert));
    return this.replaceTensors(tensors, converted);
  }

  /** Moves parameters and buffers to a GPU, or converts the floating point ones. For the way back, use `await cpu()`. */
  to(target: DeviceLike | DType | Tensor | ToOptions, ...rest: (DType | boolean | ToOptions)[]): this {
    const options = parseTo([target, ...rest]);
    check(
      !options.dtype || isFloat(options.dtype),
      () => `a module can be converted only to a floating point dtype, not ${options.dtype}`,
    );
    return this.convertTensors((tensor) =>
      tensor.to({ device: options.device, dtype: tensor.is_floating_point() ? options.dtype : null }),
    );
  }

  /** Gives parameters and buffers new memory on a device, and copies nothing: the way out of the "meta" device. */
  to_empty(options: { device: DeviceLike | null }): this {
    const { device } = keywords<typeof options>("to_empty", ["device"], [options]);
    return this.convertTensors((tensor) => tensor.new_empty(tensor.shape, { device }));
  }

  cpu(): Promise<this> {
    const tensors = this.heldTensors();
    const moving = Promise.all(no_grad(() => tensors.map((tensor) => tensor.cpu())));
    return handOut(moving.then((moved) => this.replaceTensors(tensors, moved)));
  }

  cuda(): this {
    return this.to("webgpu");
  }
  float(): this {
    return this.to("float32");
  }
  double(): this {
    return this.to("float64");
  }
  half(): this {
    return this.to("float16");
  }
  bfloat16(): this {
    return this.to("bfloat16");
  }

  /** @internal Whether a call does more than run `forward`. */
  hasHooks(): boolean {
    return this[BOOKS].hooks.count > 0;
  }

  /** @internal For a module that takes the place of `original`. */
  takeHooksOf(original: Module): void {
    this[BOOKS].hooks.addAll(original[BOOKS].hooks);
  }

  register_forward_pre_hook<A = Tensor[]>(hook: ForwardPreHook<A>, ...order: HookOrder): RemovableHandle {
    return addHook(this[BOOKS].hooks.beforeForward, hook, entryOf(hook), prepends(order));
  }

  register_forward_hook<R = Tensor, A = Tensor[]>(hook: ForwardHook<R, A>, ...order: HookOrder): RemovableHandle {
    return addHook(this[BOOKS].hooks.afterForward, hook, entryOf(hook), prepends(order));
  }

  register_full_backward_pre_hook(hook: BackwardPreHook, ...order: HookOrder): RemovableHandle {
    return addHook(this[BOOKS].hooks.beforeBackward, hook, entryOf(hook), prepends(order));
  }

  register_full_backward_hook(hook: BackwardHook, ...order: HookOrder): RemovableHandle {
    return addHook(this[BOOKS].hooks.afterBackward, hook, entryOf(hook), prepends(order));
  }

  /** The settings that the printed form shows between the parentheses. */
  extra_repr(): string {
    return "";
  }

  /** @internal The lines for the children, which a container may shorten. */
  childLines(): string[] {
    return fieldsOf(this, isModule).map(([name, child]) => `(${name}): ${child.toString()}`);
  }

  toString(): string {
    const [extra, children] = [this.extra_repr(), this.childLines()];
    if (children.length === 0 && !extra.includes("\n")) return `${this.constructor.name}(${extra})`;
    const body = [...(extra ? [extra] : []), ...children].join("\n").replaceAll("\n", "\n  ");
    return `${this.constructor.name}(\n  ${body}\n)`;
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return this.toString();
  }
}

export function checkModule(caller: string, module: unknown): asserts module is Module {
  checkGiven(module instanceof Module, `${caller}: expected a module`, module);
}
