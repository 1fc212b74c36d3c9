/** A graph that runs without the function that it came from. */
import { BoundedCache, memoize } from "../../core/cache.ts";
import { ArgumentError, check } from "../../core/errors.ts";
import { evaluate, type Size } from "../../core/size.ts";
import { childrenOf, leavesOf, mapLeaves } from "../../core/tree.ts";
import { Executable, type GraphCache, modes } from "../../host/index.ts";
import { printType } from "../../ir/graph.ts";
import { compileWithShortcut, type Shortcut } from "../compile/compile.ts";
import { describeValue, isTensor, type Tensor } from "../tensor/index.ts";
import type { Graph } from "./graph.ts";
import { interpret } from "./interpret.ts";
import { printCode } from "./print-graph.ts";

/** A size that may change between calls. */
export class Dim {
  /** Any size; one that is tied to no other. */
  static readonly AUTO = "auto";
  readonly min: number;
  readonly max: number;

  constructor(
    readonly name: string,
    { min = 0, max = Infinity }: { min?: number; max?: number } = {},
  ) {
    [this.min, this.max] = [min, max];
  }
}

/** The key under which a module holds the program that it runs. */
export const PROGRAM = Symbol("program");

export interface ProgramInterface {
  readonly name: string;
  /** The leaves of the example arguments: null for a tensor, and otherwise the value that was traced. */
  readonly leaves: readonly ({ readonly value: unknown } | null)[];
  /** Where each leaf lies among the arguments, such as `0.mask`. */
  readonly paths: readonly string[];
  readonly symbols: readonly SizeSymbol[];
  /** For the values of the symbols, joined: whether the function did what the graph says. */
  readonly checked: Map<string, boolean>;
  /** Finds that out, with shapes alone, while the function is at hand. Undefined if it no longer runs. */
  verify?(values: readonly number[]): boolean | undefined;
}

export interface SizeSymbol {
  readonly dim: Dim;
  /** The placeholder and the dimension that it is read from. */
  readonly input: number;
  readonly axis: number;
  readonly example: number;
  /** Whether the user has given it a largest value, and so vouches for its whole range. */
  readonly isDeclared: boolean;
}

export function holdsAt({ checked, verify }: ProgramInterface, values: readonly number[]): boolean | undefined {
  const holds = checked.get(values.join()) ?? verify?.(values);
  if (holds !== undefined) checked.set(values.join(), holds);
  return holds;
}

/** With no function to ask, a size must have been checked, or be declared. A declaration that has failed counts for nothing. */
function checkSizes(face: ProgramInterface, values: readonly number[]): void {
  const { name, symbols, checked } = face;
  const holds = holdsAt(face, values);
  const isCovered = (key: string): boolean =>
    key.split(",").every((size, at) => symbols[at].isDeclared || Number(size) === values[at]);
  if (holds ?? (![...checked.values()].includes(false) && [...checked.keys()].some(isCovered))) return;
  const sizes = symbols.map(({ dim }, at) => `${dim.name} = ${values[at]}`).join(" and ");
  throw new ArgumentError(
    holds === false
      ? `${name} does other work where ${sizes} than its graph does: export it at that size, or use torch.compile`
      : `the graph of ${name} was never checked where ${sizes}. Before jit.save, call it at that size, or declare the ` +
          'sizes for which it holds: dynamic_shapes: [{ 0: new torch.export.Dim("batch", { max: 1024 }) }]',
  );
}

export interface ExportedProgram<A extends unknown[] = Tensor[], R = Tensor> {
  (...args: A): R;
  readonly graph: Graph;
  /** @internal */
  readonly face: ProgramInterface;
  /** The graph as TypeScript. */
  readonly code: string;
  /** The parameters, buffers and constants that it holds. They are the module's own, unless it is frozen. */
  readonly state_dict: Record<string, Tensor>;
  /** The limits of each symbolic size. */
  readonly range_constraints: Record<string, { min: number; max: number }>;
  module(): ExportedProgram<A, R>;
  /** The same program with another graph over the same placeholders. */
  with_graph(graph: Graph): ExportedProgram<A, R>;
  /** Builds its kernels ahead. */
  warmup(...args: A): Promise<void>;
}

/** In the order of `leavesOf`. */
export function pathsOf(tree: unknown, path?: string): string[] {
  const below = ([key, child]: [unknown, unknown]): string[] =>
    pathsOf(child, path === undefined ? `${key}` : `${path}.${key}`);
  return childrenOf(tree)?.flatMap(below) ?? [path ?? ""];
}

/** The leaves of the arguments, in the order of the example's. */
function argumentsFor({ name, leaves, paths }: ProgramInterface, args: readonly unknown[]): unknown[] {
  const [found, places] = [leavesOf(args), pathsOf(args)];
  check(
    found.length === leaves.length,
    () => `${name} was exported with ${leaves.length} arguments, but got ${found.length}`,
  );
  // The keys of an object may come in any order.
  const given = paths.map((path, index) => {
    const at = places[index] === path ? index : places.indexOf(path);
    check(at >= 0, () => `${name} was exported with the argument ${path}, but got ${places.join(", ")}`);
    return found[at];
  });
  leaves.forEach((leaf, index) =>
    check(
      leaf ? Object.is(leaf.value, given[index]) : isTensor(given[index]),
      () =>
        `argument ${paths[index]} of ${name} was exported as ${leaf ? describeValue(leaf.value) : "a tensor"}, but is ${describeValue(given[index])}`,
    ),
  );
  return given;
}

export function bindInputs(
  face: ProgramInterface,
  graph: Graph,
  args: readonly unknown[],
): { inputs: Tensor[]; symbols: number[] } {
  const { name, symbols } = face;
  const inputs = argumentsFor(face, args).filter(isTensor);
  const values = symbols.map(({ dim, input, axis }) => {
    const size = inputs[input].shape[axis];
    check(
      !(size < dim.min || size > dim.max),
      () => `${dim.name} of ${name} must be in [${dim.min}, ${dim.max}], where its graph holds, but is ${size}`,
    );
    return size;
  });
  graph.nodes
    .filter((node) => node.op === "placeholder")
    .forEach(({ types: [type] }, index) => {
      const { dtype, shape } = inputs[index];
      check(
        dtype === type.dtype && shape.join() === type.sizes.map((size: Size) => evaluate(size, values)).join(),
        () =>
          `tensor ${index} of ${name} was exported as ${printType(type)}, but is ${printType({ dtype, sizes: shape })}: name the sizes that change in dynamic_shapes`,
      );
    });
  if (values.length > 0) checkSizes(face, values);
  return { inputs, symbols: values };
}

const MAX_EXECUTABLES = 256;
const TENSOR = Symbol("tensor");

interface Direct {
  readonly executable: Executable;
  /** The result, with `TENSOR` for each of its tensors. */
  readonly outline: unknown;
}

/** The first call with tensors of some types follows the graph under `compile`. Later ones run its plan directly. */
function runningDirectly(face: ProgramInterface, state: ReadonlySet<Tensor>): Shortcut {
  const known = new WeakMap<GraphCache, BoundedCache<string, Direct>>();
  return (args, cache, viaBody) => {
    const { grad, settings, observer, batching } = modes();
    const inputs = argumentsFor(face, args).filter(isTensor);
    if (observer || batching || inputs.some((input) => input.storage.provider ?? state.has(input))) return viaBody()[0];
    let key = `${grad} ${JSON.stringify(settings)}`;
    for (const { dtype, geometry } of inputs) key += ` ${dtype}${geometry.id}`;
    const executables = memoize(known, cache, () => new BoundedCache<string, Direct>(MAX_EXECUTABLES));
    const direct = executables.get(key);
    const tensors = direct?.executable.run(inputs);
    if (tensors) return mapLeaves(direct?.outline, (leaf) => (leaf === TENSOR ? tensors.shift() : leaf));
    const [result, { only }] = viaBody();
    const executable = only && Executable.of(only, inputs, leavesOf(result).filter(isTensor));
    if (executable)
      executables.set(key, { executable, outline: mapLeaves(result, (leaf) => (isTensor(leaf) ? TENSOR : leaf)) });
    return result;
  };
}

export function exportedProgram<A extends unknown[], R>(graph: Graph, face: ProgramInterface): ExportedProgram<A, R> {
  const run = (...args: A): R => interpret(graph, bindInputs(face, graph, args)) as R;
  const named = Object.defineProperty(run, "name", { value: face.name });
  const attributes = graph.nodes.filter((node) => node.op === "get_attr");
  const shortcut = runningDirectly(face, new Set(attributes.map(({ tensor }) => tensor)));
  const program = compileWithShortcut(named, {}, shortcut) as unknown as ExportedProgram<A, R>;
  const members = {
    graph,
    face,
    get code() {
      return printCode(graph);
    },
    state_dict: Object.fromEntries(attributes.map(({ target, tensor }) => [target, tensor])),
    range_constraints: Object.fromEntries(
      face.symbols.map(({ dim: { min, max } }, index) => [`s${index}`, { min, max }]),
    ),
    module: () => program,
    with_graph: (other: Graph) => exportedProgram(other, face),
    toString: () => printCode(graph),
  };
  return Object.defineProperties(program, Object.getOwnPropertyDescriptors(members));
}
