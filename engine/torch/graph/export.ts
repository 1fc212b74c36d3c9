/** `torch.export`: traces a function into a graph. */
import { check, StateError } from "../../core/errors.ts";
import { denseGeometry } from "../../core/geometry.ts";
import { evaluate, type Size, SizeScope, SymbolicSize } from "../../core/size.ts";
import { leavesOf } from "../../core/tree.ts";
import { aliasOf, blankTensor, express, modes, realize } from "../../host/index.ts";
import { type Callable, nameOf, originalOf } from "../compile/compile.ts";
import { withModes } from "../tensor/blocks.ts";
import { isTensor, keywords, type Tensor } from "../tensor/index.ts";
import { Dim, type ExportedProgram, exportedProgram, pathsOf, type SizeSymbol } from "./exported-program.ts";
import { firstDifference, mergeNumbers, recordNearby, type Step } from "./generalize.ts";
import { type CallNode, eliminateDeadCode } from "./graph.ts";
import { record } from "./record.ts";

type Place = Pick<SizeSymbol, "dim" | "input" | "axis">;
type DimSpec = Dim | string | null | undefined;

export interface ExportOptions {
  /** For each tensor among the arguments: its changing dimensions, as `{ 0: batch }` or `[batch, null]`. Equal names are equal sizes. */
  dynamic_shapes?: readonly (Readonly<Record<number, DimSpec>> | readonly DimSpec[] | null | undefined)[] | null;
}

/** For each tensor and axis, the symbol that it is; and the symbols. */
function findSymbols(
  tensors: readonly Tensor[],
  specs: ExportOptions["dynamic_shapes"],
): [Place[], (number | undefined)[][]] {
  check(
    !specs || (Array.isArray(specs) && specs.length <= tensors.length),
    () => `dynamic_shapes must be an array with an entry for each of the ${tensors.length} tensors`,
  );
  const symbols: Place[] = [];
  specs?.forEach((spec, input) => {
    const stray = Object.keys(spec ?? {}).find((axis) => !(axis in tensors[input].shape));
    check(!stray, () => `dynamic_shapes names the axis ${stray} of tensor ${input}, which it does not have`);
  });
  const uses = tensors.map(({ shape }, input) =>
    shape.map((size, axis) => {
      const spec = specs?.[input]?.[axis];
      if (!spec) return undefined;
      const dim = spec instanceof Dim ? spec : new Dim(spec === Dim.AUTO ? `size ${axis} of tensor ${input}` : spec);
      check(
        size >= dim.min && size <= dim.max,
        () => `${dim.name} must be in [${dim.min}, ${dim.max}], but is ${size} in the example arguments`,
      );
      const known = symbols.findIndex((symbol) => symbol.dim.name === dim.name);
      if (known < 0) return symbols.push({ dim, input, axis }) - 1;
      const first = tensors[symbols[known].input].shape[symbols[known].axis];
      check(first === size, () => `${dim.name} is both ${first} and ${size} in the example arguments`);
      return known;
    }),
  );
  return [symbols, uses];
}

const FAR_SIZES = [4096, 512, 64];

/** A symbol's `Dim`, cut down to the sizes around the example at which the graph still holds. `holdsAt` is undefined where the function throws. */
function narrow(dim: Dim, example: number, holdsAt: (size: number) => boolean | undefined): Dim {
  const limitAmong = (sizes: readonly number[]): number | undefined => {
    for (let bad of sizes) {
      const holds = holdsAt(bad);
      if (holds) break;
      if (holds === undefined) continue;
      let good = example;
      while (Math.abs(bad - good) > 1) {
        const middle = Math.floor((good + bad) / 2);
        if (holdsAt(middle)) good = middle;
        else bad = middle;
      }
      return good;
    }
    return undefined;
  };
  const smaller = [Math.max(dim.min, 2), example >> 1].filter((size) => size >= Math.max(dim.min, 2));
  const larger = [...FAR_SIZES, 2 * example + 1].map((size) => Math.min(size, dim.max)).sort((a, b) => b - a);
  return new Dim(dim.name, {
    min: limitAmong(smaller.filter((size) => size < example)) ?? dim.min,
    max: limitAmong([...new Set(larger)].filter((size) => size > example)) ?? dim.max,
  });
}

/** Gives the function that runs a step under the modes of now, and with a module's training flags as they are now. */
function stateOfNow(fn: Callable): <T>(step: () => T) => T {
  const { grad, settings, device } = modes();
  const modules = (fn as { modules?(): { training: boolean }[] }).modules?.() ?? [];
  const flagsNow = (): boolean[] => modules.map(({ training }) => training);
  const assign = (flags: readonly boolean[]): void => modules.forEach((module, at) => (module.training = flags[at]));
  const flags = flagsNow();
  return (step) => {
    const later = flagsNow();
    assign(flags);
    try {
      return withModes({ grad, settings, device, capture: undefined, batching: undefined, observer: undefined }, step);
    } finally {
      assign(later);
    }
  };
}

/** Runs the body now, with no work on the device, and gives a graph that runs without it. Numbers and flags are fixed as they are now. */
export function exportProgram<A extends unknown[], R>(
  model: (...args: A) => R,
  args: Readonly<A>,
  options: ExportOptions = {},
): ExportedProgram<A, R> {
  check(
    typeof model === "function" && Array.isArray(args),
    "export: expected a function or a module, and an array of example arguments",
  );
  const fn = originalOf(model as Callable);
  const tensors = leavesOf(args).filter(isTensor);
  for (const tensor of tensors) realize(tensor, "it was given to export");
  const { dynamic_shapes } = keywords<ExportOptions>("export", ["dynamic_shapes"], [options]);
  const [symbols, uses] = findSymbols(tensors, dynamic_shapes);
  const example = symbols.map(({ input, axis }) => tensors[input].shape[axis]);
  const scope = new SizeScope();
  const symbolic = example.map((size) => scope.symbol(size, 0));
  const sizesOf = (input: number): Size[] =>
    tensors[input].shape.map((size, axis) => symbolic[uses[input][axis] ?? -1] ?? size);

  const { graph, steps } = record(fn, args, aliasOf);
  // Nothing runs, so these tensors need no elements.
  const recordAt = (values: readonly number[]): readonly Step[] =>
    record(fn, args, ({ storage: { device, dtype } }, input) =>
      blankTensor(device, dtype, denseGeometry(sizesOf(input).map((size) => evaluate(size, values)))),
    ).steps;
  const refuse = (what: string): never => {
    throw new StateError(`${nameOf(fn)} cannot be exported with these dynamic_shapes: ${what}`);
  };

  const ranges = symbols.map(({ dim }, index) => ({ ...dim, example: example[index] }));
  const nearby = recordNearby(ranges, recordAt);
  const recordings = nearby.map(({ recording }) => recording);
  for (const recording of recordings) {
    const difference = firstDifference(steps, recording);
    if (difference) refuse(`${difference.args === null ? "" : "the code around "}${difference.name} depends on them`);
  }
  const terms = symbolic.map((size, index) => ({
    size,
    series: [...nearby.map(({ sizes }) => sizes[index]), example[index]],
  }));
  mergeNumbers(steps, recordings, (series, { name }) => {
    if (series.every((value) => Object.is(value, series[0]))) return series[0];
    const size = series.every(Number.isInteger) ? express(series as number[], terms) : undefined;
    return size ?? refuse(`a number passed to ${name} depends on them in a way that cannot be followed`);
  });
  graph.nodes.forEach((node, index) => {
    if (node.op === "call_function") node.args = steps[index].args as CallNode["args"];
    else if (node.op === "placeholder") Object.assign(node, { types: [{ ...node.types[0], sizes: sizesOf(index) }] });
  });
  graph.output = steps[steps.length - 1].args;

  const fits = (other: readonly Step[], values: readonly number[]): boolean =>
    !firstDifference(steps, other) &&
    steps.every(({ args: own }, at) => {
      const found = leavesOf(other[at].args);
      const expected = leavesOf(own).map((leaf) => (leaf instanceof SymbolicSize ? evaluate(leaf, values) : leaf));
      return expected.every((leaf, place) => typeof leaf === "object" || Object.is(leaf, found[place]));
    });
  const asExported = stateOfNow(fn);
  const tryAt = (values: readonly number[]): readonly Step[] | undefined => {
    try {
      return asExported(() => recordAt(values));
    } catch {
      return undefined;
    }
  };
  /** Whether the function does what the graph says at these sizes. Undefined if it throws. */
  const holdsAt = (values: readonly number[]): boolean | undefined => {
    const other = tryAt(values);
    return other && fits(other, values);
  };
  const verify = (values: readonly number[]): boolean | undefined => {
    const other = tryAt(values);
    if (other && fits(other, values)) return true;
    const again = tryAt(example);
    if (!again) return undefined;
    // Its numbers may have changed since, which the graph is not meant to follow. Then only its calls can be compared.
    return other !== undefined && !fits(again, example) && !firstDifference(again, other);
  };
  return exportedProgram(eliminateDeadCode(graph), {
    name: nameOf(fn),
    leaves: leavesOf(args).map((value) => (isTensor(value) ? null : { value })),
    paths: pathsOf(args),
    checked: new Map([example, ...nearby.map(({ sizes }) => sizes)].map((sizes) => [sizes.join(), true])),
    verify,
    symbols: symbols.map((symbol, index) => ({
      ...symbol,
      example: example[index],
      isDeclared: symbol.dim.max < Infinity,
      dim: narrow(symbol.dim, example[index], (size) => holdsAt(example.with(index, size))),
    })),
  });
}
