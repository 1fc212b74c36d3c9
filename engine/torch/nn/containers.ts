import { check, IndexError } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { isPlainObject } from "../../core/tree.ts";
import { checkGiven, describeValue, Tensor } from "../tensor/index.ts";
import { memberOf, type Named } from "./fields.ts";
import { BOOKS, Module } from "./module.ts";
import { Parameter } from "./parameter.ts";

/** A module from one tensor to another: what a container holds, unless its type says more. */
export interface Block extends Module {
  forward(input: Tensor, ...rest: never[]): Tensor;
}

type Entries<T> = Readonly<Record<string, T>> | Iterable<readonly [string, T]>;

const entriesOf = <T>(entries: Entries<T>): (readonly [string, T])[] =>
  Symbol.iterator in entries ? [...entries] : Object.entries(entries);

const isIndex = (name: string): boolean => /^\d+$/.test(name);

/** Holds its items as fields, so that they register themselves, and remembers their order. */
abstract class Container<T> extends Module {
  private _order: string[] = [];

  /** The fields that hold items, in order. As in PyTorch, an item that is assigned to a field, or deleted, counts too. */
  protected get _fields(): string[] {
    return (this[BOOKS].items ??= [...new Set([...this._order, ...Object.keys(this)])].filter((field) =>
      this.holds(field),
    ));
  }

  /** The names of the items. */
  protected get _keys(): string[] {
    return this.fieldEntries().flatMap(([name, value]) => (this.isItem(value) ? [name] : []));
  }

  protected isItem(value: unknown): boolean {
    return value instanceof Module;
  }

  override get length(): number {
    return this._fields.length;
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

  /** @internal A tensor that is assigned to a list or a dictionary of parameters becomes one. */
  override converted(_name: string, value: unknown): unknown {
    return this.isItem(value) ? this.accept(value as T) : value;
  }

  protected holds(field: string): boolean {
    return Object.hasOwn(this, field) && this.isItem(Reflect.get(this, field));
  }

  protected put(key: string, item: T): void {
    const [fields, isNew] = [this._fields, !this.holds(key)];
    check(
      !isNew || isIndex(key) || !(key in this),
      () => `${this.constructor.name} has a member "${key}" of its own: choose another name`,
    );
    this.setField(key, this.accept(item));
    if (isNew) fields.push(key);
    this[BOOKS].items = this._order = fields;
  }

  /** @internal JavaScript lists names such as "10" first and by value, but an optimizer's saved state goes by position. */
  override fieldEntries(): Named<unknown>[] {
    const fields = new Map(super.fieldEntries());
    return [...new Set([...this._order, ...fields.keys()])].map((field) => [field, fields.get(field)]);
  }

  protected contents(): T[] {
    return this._fields.map((field) => Reflect.get(this, field) as T);
  }

  protected replaceAll(entries: Iterable<readonly [string, T]>): void {
    for (const field of this._fields) Reflect.deleteProperty(this, field);
    for (const [key, item] of entries) this.put(key, item);
  }

  override add_module<M extends Module | null>(name: string, module: M): M {
    this.put(name, module as unknown as T);
    return module;
  }
}

const numbered = <T>(items: Iterable<T>): [string, T][] => [...items].map((item, index) => [String(index), item]);

abstract class List<T> extends Container<T> implements Iterable<T> {
  [index: number]: T;

  /** Brackets work from `-reach` to `reach`, which stays well ahead of the longest list. */
  private static reach = 0;

  static {
    this.extendReach(128);
  }

  /** For where no item has the index as its name. Otherwise `layers[-1] = head` would make a field, and replace nothing. */
  private static extendReach(reach: number): void {
    for (const distance of range(reach - this.reach, this.reach)) {
      for (const index of [distance, -1 - distance]) {
        Object.defineProperty(this.prototype, index, {
          get(this: List<unknown>) {
            return index >= -this.length && index < this.length ? this.at(index) : undefined;
          },
          set(this: List<unknown>, item: unknown) {
            this.put(this._keys[this.place(index)], item);
          },
        });
      }
    }
    this.reach = reach;
  }

  protected override put(key: string, item: T): void {
    super.put(key, item);
    if (2 * this.length > List.reach) List.extendReach(2 * List.reach);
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
    return Reflect.get(this, this._fields[this.place(index)]) as T;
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
  /** The field for each name that is a number. It is the item's position, so that an index never finds a name. */
  private _places = new Map<string, string>();

  constructor(...modules: Module[] | [named: Readonly<Record<string, Module>> | ReadonlyMap<string, Module>]) {
    super();
    const [first] = modules;
    check(!Array.isArray(first), "Sequential holds modules, which it takes one by one: new nn.Sequential(...modules)");
    const isNamed = modules.length === 1 && (isPlainObject(first) || first instanceof Map);
    this.replaceAll(isNamed ? entriesOf(first as Entries<Block>) : numbered(modules as Block[]));
  }

  protected override put(key: string, item: Block): void {
    const field = this._places.get(key) ?? (isIndex(key) ? String(this.length) : key);
    super.put(field, item);
    if (isIndex(key)) this._places.set(key, field);
  }

  protected override replaceAll(entries: Iterable<readonly [string, Block]>): void {
    this._places.clear();
    super.replaceAll(entries);
  }

  /** @internal */
  override fieldFor(name: string): string {
    return this._places.get(name) ?? name;
  }

  /** @internal */
  override fieldEntries(): Named<unknown>[] {
    const names = new Map([...this._places].map(([name, field]) => [field, name]));
    return super.fieldEntries().map(([field, value]) => [names.get(field) ?? field, value]);
  }

  /** Python's `modules[start:end]`. It shares the modules and keeps their names. */
  slice(start?: number, end?: number): Sequential {
    return sequential(new Map(this._keys.slice(start, end).map((key) => [key, memberOf(this, key) as Module])));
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
  checkGiven(item instanceof Tensor, "expected a parameter", item);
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
    return this.holds(key);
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
