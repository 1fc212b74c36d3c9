import { check, IndexError } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { isPlainObject } from "../../core/tree.ts";
import { describeValue, Tensor } from "../tensor/index.ts";
import { Module } from "./module.ts";
import { Parameter } from "./parameter.ts";

/** A module from one tensor to another: what a container holds, unless its type says more. */
export interface Block extends Module {
  forward(input: Tensor, ...rest: never[]): Tensor;
}

type Entries<T> = Readonly<Record<string, T>> | Iterable<readonly [string, T]>;

const entriesOf = <T>(entries: Entries<T>): (readonly [string, T])[] =>
  Symbol.iterator in entries ? [...entries] : Object.entries(entries);

/** Holds its items as fields, so that they register themselves, and remembers their order. */
abstract class Container<T> extends Module {
  private _order: string[] = [];

  /** In order. As in PyTorch, an item that is assigned to a field, or deleted, counts too. */
  protected get _keys(): string[] {
    const names = new Set([...this._order, ...Object.keys(this)]);
    return [...names].filter((name) => Object.hasOwn(this, name) && this.isItem(Reflect.get(this, name)));
  }

  protected isItem(value: unknown): boolean {
    return value instanceof Module;
  }

  override get length(): number {
    return this._keys.length;
  }

  /** Checks an item, and gives what to hold for it. */
  protected accept(item: T): T {
    const remedy = (): string => (Object(item).prototype instanceof Module ? ": make one with `new`" : "");
    check(
      item instanceof Module,
      () => `${this.constructor.name} holds modules, but got ${describeValue(item)}${remedy()}`,
    );
    return item;
  }

  protected put(key: string, item: T): void {
    this._order = this._keys;
    const isNew = !this._order.includes(key);
    check(
      !isNew || /^\d+$/.test(key) || !(key in this),
      () => `${this.constructor.name} has a member "${key}" of its own: choose another name`,
    );
    this.setField(key, this.accept(item));
    if (isNew) this._order.push(key);
  }

  /** @internal JavaScript lists names such as "10" first and by value, but an optimizer's saved state goes by position. */
  override fieldEntries(): [string, unknown][] {
    const names = new Set([...this._order, ...Object.keys(this)]);
    return [...names].map((name) => [name, Reflect.get(this, name)]);
  }

  protected contents(): T[] {
    return this._keys.map((key) => Reflect.get(this, key) as T);
  }

  protected replaceAll(entries: Iterable<readonly [string, T]>): void {
    for (const key of this._keys) Reflect.deleteProperty(this, key);
    for (const [key, item] of entries) this.put(key, item);
  }

  override add_module<M extends Module | null>(name: string, module: M): M {
    this.put(name, module as unknown as T);
    return module;
  }
}

const MAX_INDEX = 128;
const numbered = <T>(items: Iterable<T>): [string, T][] => [...items].map((item, index) => [String(index), item]);

abstract class List<T> extends Container<T> implements Iterable<T> {
  [index: number]: T;

  // Where no item has the index as its name. Otherwise `layers[-1] = head` would make a field, and replace nothing.
  static {
    for (const index of range(2 * MAX_INDEX, -MAX_INDEX)) {
      Object.defineProperty(this.prototype, index, {
        get(this: List<unknown>) {
          return this.contents().at(index);
        },
        set(this: List<unknown>, item: unknown) {
          this.put(this._keys[this.place(index)], item);
        },
      });
    }
  }

  [Symbol.iterator](): Iterator<T> {
    return this.contents().values();
  }

  private place(index: number, limit = this.length): number {
    if (!Number.isInteger(index) || index < -this.length || index >= limit) {
      throw new IndexError(`index ${index} is out of range for a ${this.constructor.name} of length ${this.length}`);
    }
    return index < 0 ? index + this.length : index;
  }

  /** `index` may be negative. */
  at(index: number): T {
    return this.contents()[this.place(index)];
  }

  map<R>(fn: (item: T, index: number) => R): R[] {
    return this.contents().map(fn);
  }

  forEach(fn: (item: T, index: number) => unknown): void {
    this.contents().forEach(fn);
  }

  reduce<R>(fn: (result: R, item: T, index: number) => R, start: R): R {
    return this.contents().reduce(fn, start);
  }

  /** Python's `enumerate`. */
  entries(): IterableIterator<[index: number, item: T]> {
    return this.contents().entries();
  }

  append(item: T): this {
    this.put(String(this.length), item);
    return this;
  }

  extend(items: Iterable<T>): this {
    for (const item of [...items]) this.append(item);
    return this;
  }

  insert(index: number, item: T): this {
    this.replaceAll(numbered(this.contents().toSpliced(this.place(index, this.length + 1), 0, this.accept(item))));
    return this;
  }

  pop(index = -1): T {
    const items = this.contents();
    const [item] = items.splice(this.place(index), 1);
    this.replaceAll(numbered(items));
    return item;
  }
}

// A bundler renames a class that names itself in its body, and the name is printed.
const sequential = (modules: ReadonlyMap<string, Module>): Sequential => new Sequential(modules);
const moduleList = <T extends Module>(modules: readonly T[]): ModuleList<T> => new ModuleList(modules);

/** Passes its input through its modules in turn. They may be named: `new Sequential({ conv, relu })`. */
export class Sequential extends List<Block> {
  constructor(...modules: Module[] | [named: Readonly<Record<string, Module>> | ReadonlyMap<string, Module>]) {
    super();
    const [first] = modules;
    check(!Array.isArray(first), "Sequential holds modules, which it takes one by one: new nn.Sequential(...modules)");
    const isNamed = modules.length === 1 && (isPlainObject(first) || first instanceof Map);
    this.replaceAll(isNamed ? entriesOf(first as Entries<Block>) : numbered(modules as Block[]));
  }

  /** Python's `modules[start:end]`. It shares the modules and keeps their names, so index it with `at`. */
  slice(start?: number, end?: number): Sequential {
    return sequential(new Map(this._keys.slice(start, end).map((key) => [key, Reflect.get(this, key) as Module])));
  }

  override forward(input: Tensor): Tensor {
    let output = input;
    for (const module of this.contents()) output = module(output);
    return output;
  }
}

/** A list of modules. */
export class ModuleList<T extends Module = Block> extends List<T> {
  constructor(modules: Iterable<T> = []) {
    super();
    check(Symbol.iterator in Object(modules), "ModuleList takes one array of modules");
    this.extend(modules);
  }

  /** Python's `modules[start:end]`; it shares the modules. */
  slice(start?: number, end?: number): ModuleList<T> {
    return moduleList(this.contents().slice(start, end));
  }

  /** @internal Neighbours that print alike share a line. */
  override childLines(): string[] {
    const texts = this.map((module) => module.toString());
    const starts = range(texts.length).filter((index) => texts[index] !== texts[index - 1]);
    return starts.map((start, run) => {
      const count = (starts[run + 1] ?? texts.length) - start;
      return count === 1
        ? `(${start}): ${texts[start]}`
        : `(${start}-${start + count - 1}): ${count} x ${texts[start]}`;
    });
  }
}

function asParameter(item: unknown): Parameter {
  check(item instanceof Tensor, () => `expected a parameter, but got ${describeValue(item)}`);
  return item instanceof Parameter ? item : new Parameter(item);
}

const describeParameters = (module: Module): string[] =>
  module
    .named_parameters()
    .map(([name, { dtype, shape }]) => `(${name}): Parameter containing: [torch.${dtype} of size ${shape.join("x")}]`);

/** A list of parameters. A plain tensor becomes one. */
export class ParameterList extends List<Parameter> {
  constructor(values: Iterable<Tensor> = []) {
    super();
    this.extend(values);
  }

  protected override isItem(value: unknown): boolean {
    return value instanceof Tensor;
  }

  protected override accept(item: Tensor): Parameter {
    return asParameter(item);
  }

  /** @internal */
  override childLines(): string[] {
    return describeParameters(this);
  }
}

class Dictionary<T> extends Container<T> implements Iterable<string> {
  constructor(entries: Entries<T> = {}) {
    super();
    this.update(entries);
  }

  [Symbol.iterator](): Iterator<string> {
    return this.keys().values();
  }

  has(key: string): boolean {
    return this._keys.includes(key);
  }

  get(key: string): T {
    check(this.has(key), () => `${this.constructor.name} has no "${key}", only ${this._keys.join(", ")}`);
    return Reflect.get(this, key) as T;
  }

  set(key: string, item: T): this {
    this.put(key, item);
    return this;
  }

  update(entries: Entries<T>): void {
    for (const [key, item] of entriesOf(entries)) this.put(key, item);
  }

  keys(): string[] {
    return this._keys;
  }

  values(): T[] {
    return this.contents();
  }

  items(): [key: string, item: T][] {
    return this._keys.map((key) => [key, this.get(key)]);
  }

  pop(key: string): T {
    const item = this.get(key);
    this.replaceAll(this.items().filter(([name]) => name !== key));
    return item;
  }

  clear(): void {
    this.replaceAll([]);
  }
}

/** The entries that it was made with are also its fields, each with its own type. */
interface DictionaryClass<Item> {
  new <E extends Record<string, Item> = Record<never, Item>>(
    entries?: E,
  ): Dictionary<[keyof E] extends [never] ? Item : E[keyof E]> & E;
  new <T extends Item>(entries: Iterable<readonly [string, T]>): Dictionary<T>;
  new (entries: Iterable<readonly [string, Item]>): Dictionary<Item extends Module ? Block : Item>;
}

/** Modules by name: `dict.name` or `dict.get(name)`. */
export const ModuleDict = class ModuleDict extends Dictionary<Module> {} as DictionaryClass<Module>;
export type ModuleDict<T extends Module = Block> = Dictionary<T>;

/** Parameters by name: `dict.name` or `dict.get(name)`. A plain tensor becomes a parameter. */
export const ParameterDict = class ParameterDict extends Dictionary<Parameter> {
  protected override isItem(value: unknown): boolean {
    return value instanceof Tensor;
  }

  protected override accept(item: Tensor): Parameter {
    return asParameter(item);
  }

  override childLines(): string[] {
    return describeParameters(this);
  }
} as DictionaryClass<Tensor>;
export type ParameterDict = Dictionary<Parameter>;
