/** Writes one traced call as a Python function, folding single uses into expressions and repeated layers into loops. */
import { memoize } from "../core/cache.ts";
import { SizeScope } from "../core/size.ts";
import { isPlainObject } from "../core/tree.ts";
import { express } from "../host/index.ts";
import type { Module } from "../torch/nn/module.ts";
import { memberOf } from "../torch/nn/fields.ts";
import { ByMode, FixedSize, Varying } from "./axes.ts";
import type { Functions } from "./functions.ts";
import { HELPERS, printOperation } from "./operators.ts";
import { access, containerName, keysOf } from "./paths.ts";
import { indent, literal, namer } from "./python.ts";
import { type Context, type Item, type ModuleCall, Value, valuesIn } from "./trace.ts";

/** What a function needs from the classes around it. */
export interface Surroundings {
  readonly functions: Functions;
  /** Defines the method that this call runs, and gives its name. */
  methodFor(call: ModuleCall): string;
  /** The name of the buffer that holds a constant in this module. */
  constantName(module: Module, value: Value): string;
}

interface Statement {
  /** The tree of what it gives. */
  readonly result: unknown;
  /** Values stand in it as `«id»` until they have names. */
  readonly text: string;
  readonly hint: string;
  readonly context: Context;
  readonly folds: boolean;
  /** For the call of one of a list's modules. */
  readonly element?: { readonly list: string; readonly index: number; readonly length: number };
}

const MAX_FOLDED = 84;
/** Operators that say nothing about their result, and parameters that do say something about their argument. */
const NAMELESS =
  /^(add|sub|mul|div|view|reshape|flatten|transpose|permute|unsqueeze|expand|contiguous|clone|dropout|type)$/;
const ROLES = /^(query|key|value|attn_mask|mask|target|condition|index)$/;
const token = ({ id }: Value): string => `«${id}»`;
const snakeCase = (name: string): string => name.replace(/(?<=[a-z])(?=[A-Z])/g, "_").toLowerCase();

function annotation(tree: unknown): string {
  if (tree instanceof Value) return "Tensor";
  if (Array.isArray(tree)) return `tuple[${tree.map(annotation).join(", ") || "()"}]`;
  if (isPlainObject(tree))
    return `dict[str, ${[...new Set(Object.values(tree).map(annotation))].sort((a, b) => Number(a === "None") - Number(b === "None")).join(" | ") || "None"}]`;
  return { number: "float", boolean: "bool", string: "str" }[typeof tree as string] ?? "None";
}

export class BodyWriter {
  readonly parameters: string[];
  private readonly statements: Statement[] = [];
  private readonly names = new Map<Value, string>();
  private readonly roles = new Map<Value, string>();
  private readonly uses = new Map<Value, number>();
  private readonly folded = new Map<Value, string>();
  private readonly sizes = new Map<string, string>();
  private readonly name = namer(["batch", "length", "device", ...Object.keys(HELPERS)]);
  private readonly takes: readonly Value[];

  /** `self` is what the function calls the module. */
  constructor(
    private readonly around: Surroundings,
    private readonly call: ModuleCall,
    private readonly self: string,
    hints: ReadonlyMap<Value, string>,
  ) {
    this.takes = around.functions.interfaceOf(call).takes;
    for (const value of this.takes) this.names.set(value, this.name(hints.get(value) ?? "shared"));
    this.parameters = [...this.names.values()];
  }

  /** All that follows the function's name. */
  write(): string[] {
    const { functions } = this.around;
    const { result } = functions.interfaceOf(this.call);
    const items = functions.bodyOf(this.call).flatMap((item) => this.opened(item));
    for (const value of [...items.flatMap((item) => functions.reads(item)), ...valuesIn(result)])
      this.uses.set(value, (this.uses.get(value) ?? 0) + 1);
    for (const item of items) this.add(item);
    const last = this.statements.at(-1);
    const isLast =
      last &&
      !last.element &&
      this.withBlock(last.context) === "" &&
      result !== null &&
      this.print(last.result) === this.print(result);
    if (!isLast) this.fold(valuesIn(result), this.call.context, 0);
    const returned = isLast ? (this.statements.pop() as Statement).text : this.print(result);
    const lines = this.lines(returned);
    const head = [
      this.self === "self" ? "self" : "model: nn.Module",
      ...this.parameters.map((name) => `${name}: Tensor`),
    ];
    const sizes = [...this.sizes]
      .filter(([name]) => lines.some((line) => new RegExp(`\\b${name}\\b`).test(line)))
      .map(([name, source]) => `${name} = ${source}`);
    return [
      `(${head.join(", ")}) -> ${annotation(result)}:`,
      ...indent([...sizes, ...lines, ...(lines.length === 0 ? ["pass"] : [])]),
    ];
  }

  /** A Sequential stays one call if each of its modules takes just the one before's result. If not, its calls become ours. */
  private opened(item: Item): Item[] {
    if (item.kind === "operation" || !item.body || !containerName(item.module)) return [item];
    const { functions } = this.around;
    const body = functions.bodyOf(item);
    const { takes, result } = functions.interfaceOf(item);
    let carried: unknown = takes.length === 1 ? takes[0] : null;
    const isChain = body.every((child) => {
      const reads = functions.reads(child);
      const passes = child.kind === "module" && reads.length === 1 && reads[0] === carried && this.isPlainCall(child);
      carried = child.kind === "module" && child.body ? functions.interfaceOf(child).result : child.result;
      return passes;
    });
    return isChain && carried === result && body.length === keysOf(item.module).length
      ? [item]
      : body.flatMap((child) => this.opened(child));
  }

  private isPlainCall(call: ModuleCall): boolean {
    if (!call.body) return call.args.length === 1;
    return containerName(call.module) ? this.opened(call)[0] === call : this.around.methodFor(call) === "forward";
  }

  /** Takes the statements that only these values' one use needs off the end, last argument first. */
  private fold(values: readonly Value[], context: Context, length: number): void {
    let total = length;
    for (const value of values.toReversed()) {
      const last = this.statements.at(-1);
      if (
        !last?.folds ||
        last.result !== value ||
        this.uses.get(value) !== 1 ||
        this.withBlock(last.context) !== this.withBlock(context)
      )
        continue;
      if ((total += last.text.length) > MAX_FOLDED) return;
      this.folded.set(value, last.text);
      this.statements.pop();
    }
  }

  private add(item: Item): void {
    const { functions } = this.around;
    const { context } = item;
    if (item.kind === "operation") {
      const printer = { leaf: (leaf: unknown) => this.leaf(leaf), device: () => this.device() };
      if (!item.mutates) this.fold(functions.reads(item), context, printOperation(item, printer).length);
      const isNew = valuesIn(item.result).some((value) => !functions.reads(item).includes(value));
      const name = item.record.name.replace(/.*\.(scaled_dot_product_)?/, "");
      const hint = NAMELESS.test(name) ? "hidden" : name;
      for (const [role, arg] of Object.entries(item.args))
        if (arg instanceof Value && ROLES.test(role)) this.roles.set(arg, role);
      this.statements.push({
        result: isNew ? item.result : null,
        text: printOperation(item, printer),
        hint,
        context,
        folds: !item.mutates,
      });
      return;
    }
    const path = functions.paths.within(this.call.module).get(item.module) ?? "";
    const target = access(this.self, this.call.module, path);
    const index = /\[(\d+)\]$/.exec(target);
    const holder = path
      .split(".")
      .slice(0, -1)
      .reduce((parent: object, key) => memberOf(parent, key) as object, this.call.module);
    const element = index
      ? { list: target.slice(0, index.index), index: Number(index[1]), length: keysOf(holder).length }
      : undefined;
    const method = item.body && !containerName(item.module) ? this.around.methodFor(item) : "forward";
    if (!element) this.fold(functions.reads(item), context, target.length + 8 * functions.reads(item).length);
    const given = item.body ? functions.reads(item) : item.args;
    const options = given.at(-1);
    const args = isPlainObject(options)
      ? [
          ...given.slice(0, -1).map((arg) => this.print(arg)),
          ...Object.entries(options).flatMap(([key, arg]) => (arg === undefined ? [] : [`${key}=${this.print(arg)}`])),
        ]
      : given.map((arg) => this.print(arg));
    const result = item.body ? functions.interfaceOf(item).result : item.result;
    const isNew = valuesIn(result).some((value) => !functions.reads(item).includes(value));
    const text = `${target}${method === "forward" ? "" : `.${method}`}(${args.join(", ")})`;
    this.statements.push({
      result: isNew ? result : null,
      text,
      hint: element || path === "" || /drop/.test(path) ? "hidden" : snakeCase(path.replace(/.*\./, "")),
      context,
      folds: !element && isNew,
      element,
    });
  }

  private print(tree: unknown): string {
    return literal(tree, (leaf) => this.leaf(leaf));
  }

  private leaf(leaf: unknown): string | undefined {
    const { module } = this.call;
    if (leaf instanceof Varying) return this.size(leaf.series);
    if (leaf instanceof ByMode) {
      const [training, otherwise] = module.training ? [leaf.traced, leaf.flipped] : [leaf.flipped, leaf.traced];
      if (typeof training === "boolean") return `${training ? "" : "not "}${this.self}.training`;
      return `${literal(training)} if ${this.self}.training else ${literal(otherwise)}`;
    }
    if (!(leaf instanceof Value)) return undefined;
    if (leaf.born >= 0 || this.takes.includes(leaf)) return this.folded.get(leaf) ?? token(leaf);
    const path = this.around.functions.paths.within(module).get(leaf.tensor);
    return path === undefined
      ? `${this.self}.${this.around.constantName(module, leaf)}`
      : access(this.self, module, path);
  }

  private device(): string | undefined {
    const [state] = this.call.module.named_parameters();
    if (this.takes.length > 0) this.sizes.set("device", `${this.parameters[0]}.device`);
    else if (state) this.sizes.set("device", `${access(this.self, this.call.module, state[0])}.device`);
    return this.sizes.has("device") ? "device" : undefined;
  }

  /** A number that follows the sizes, in terms of those of the function's own arguments. */
  private size(series: readonly number[]): string {
    const { trace } = this.around.functions;
    const sources = new Map<string, { name: string; source: string; series: number[] }>();
    this.takes.forEach((value, at) =>
      value.shape.forEach((_, dim) => {
        const own = trace.seriesOf(value, dim);
        if (own.every((size) => size === own[0])) return;
        const name =
          trace.axes.find((axis) => axis.series.join() === own.join())?.name ?? `${this.parameters[at]}_size_${dim}`;
        memoize(sources, own.join(), () => ({ name, source: `${this.parameters[at]}.shape[${dim}]`, series: own }));
      }),
    );
    const [scope, symbols] = [new SizeScope(), [...sources.values()]];
    const size = express(
      series,
      symbols.map((symbol) => ({ size: scope.symbol(symbol.series.at(-1) ?? 0, 0), series: symbol.series })),
    );
    if (size === undefined)
      throw new FixedSize(`a size in ${this.call.module.constructor.name} does not follow from its arguments`);
    return String(size)
      .replace(/ ?([*+]) ?/g, " $1 ")
      .replace(/\bs(\d+)/g, (_, index: string) => {
        const { name, source } = symbols[Number(index)];
        this.sizes.set(name, source);
        return name;
      });
  }

  private withBlock({ grad, autocast }: Context): string {
    const outer = this.call.context;
    const modes = grad === outer.grad ? [] : [`torch.${grad ? "enable_grad" : "no_grad"}()`];
    if (autocast !== outer.autocast)
      modes.push(
        `torch.autocast(${this.device() ? "device.type" : '"cpu"'}, ${autocast ? `torch.${autocast}` : "enabled=False"})`,
      );
    return modes.length > 0 ? `with ${modes.join(", ")}:` : "";
  }

  /** Names the values. A result takes the name of an argument of its shape that nothing needs any more. */
  private lines(returned: string): string[] {
    const { values } = this.around.functions.trace;
    const texts = [...this.statements.map(({ text }) => text), returned];
    const mentioned = texts.map((text) => [...text.matchAll(/«(\d+)»/g)].map(([, id]) => values[Number(id)]));
    const lastMention = new Map(mentioned.flatMap((all, at) => all.map((value) => [value, at] as const)));
    const named = (text: string): string =>
      text.replace(/«(\d+)»/g, (_, id: string) => this.names.get(values[Number(id)]) ?? "_");
    const assignments = this.statements.map(({ result, text, hint, element }, at) => {
      const source = named(text);
      const isNeeded = (value: Value): boolean => (lastMention.get(value) ?? -1) > at;
      if (!valuesIn(result).some(isNeeded)) return source;
      if (result instanceof Value) {
        const fits = (value: Value): boolean =>
          value.dtype === result.dtype && (element !== undefined || value.shape.join() === result.shape.join());
        const spent = mentioned[at].find(
          (value) => !isNeeded(value) && fits(value) && /^\w+$/.test(this.names.get(value) ?? ""),
        );
        const role = this.roles.get(result);
        this.names.set(result, (spent && !role ? this.names.get(spent) : undefined) ?? this.name(role ?? hint));
      } else if (!Array.isArray(result) || !result.every((item) => item === null || item instanceof Value)) {
        return `${this.nameTree(result, this.name("output"))} = ${source}`;
      } else
        for (const value of valuesIn(result).filter(isNeeded))
          memoize(this.names, value, () =>
            this.name(this.roles.get(value) ?? (hint === "split" || hint === "chunk" ? "part" : hint)),
          );
      const targets = [result]
        .flat()
        .map((value) => (value instanceof Value && isNeeded(value) ? this.names.get(value) : "_"));
      return `${Array.isArray(result) && targets.length === 1 ? `(${targets[0]},)` : targets.join(", ")} = ${source}`;
    });

    const lines: string[] = [];
    let block = "";
    for (let at = 0; at < assignments.length; at++) {
      const { element, context } = this.statements[at];
      const asLayer = (offset: number): string | undefined =>
        assignments[at + offset]?.replace(`${element?.list}[${offset}]`, "layer");
      const isAlike = (_: unknown, offset: number): boolean =>
        asLayer(offset) === asLayer(0) &&
        this.withBlock(this.statements[at + offset].context) === this.withBlock(context);
      const loops = element?.index === 0 && element.length > 1 && Array.from({ length: element.length }).every(isAlike);
      const own = loops ? [`for layer in ${element.list}:`, `    ${asLayer(0)}`] : [assignments[at]];
      if (loops) at += element.length - 1;
      if (block !== (block = this.withBlock(context)) && block) lines.push(block);
      lines.push(...(block ? indent(own) : own));
    }
    return returned === "None" ? lines : [...lines, `return ${named(returned)}`];
  }

  /** Lets each tensor of a nested result be known by its subscripts. */
  private nameTree(tree: unknown, text: string): string {
    if (tree instanceof Value) memoize(this.names, tree, () => text);
    else if (Array.isArray(tree)) tree.forEach((item, at) => this.nameTree(item, `${text}[${at}]`));
    else if (isPlainObject(tree))
      for (const [key, item] of Object.entries(tree)) this.nameTree(item, `${text}[${JSON.stringify(key)}]`);
    return text;
  }
}
