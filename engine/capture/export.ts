/** `torch.export`: traces a function into a graph. */
import { check, StateError } from "../core/errors.ts";
import { nameOfSite } from "../core/events.ts";
import { modes } from "../core/modes.ts";
import { evaluate, type Size, SizeScope } from "../core/size.ts";
import { isPlainObject, leavesOf, mapLeaves } from "../core/tree.ts";
import { isTensor, keep, keywords, type Tensor } from "../tensor/index.ts";
import { Storage } from "../tensor/storage.ts";
import { aliasOf, realize, requiresGrad } from "../tensor/tensor.ts";
import { type Callable, nameOf, originalOf } from "./compile.ts";
import { dryRun } from "./dry-run.ts";
import { Dim, type ExportedProgram, exportedProgram, type ProgramInterface } from "./exported-program.ts";
import { type AttributeNode, callNodes, eliminateDeadCode, nameMaker, type Node, NodeValue } from "./graph.ts";
import { type Segment, TrieNode } from "./segment.ts";
import { express, type Series } from "./symbols.ts";

type DimSpec = Dim | string | null | undefined;

export interface ExportOptions {
  /** For each tensor among the arguments: its changing dimensions, as `{ 0: batch }` or `[batch, null]`. Equal names are equal sizes. */
  dynamic_shapes?: readonly (Readonly<Record<number, DimSpec>> | readonly DimSpec[] | null | undefined)[] | null;
}

interface Trace {
  readonly segment?: Segment;
  readonly inputs: readonly Tensor[];
  readonly result: unknown;
}

function traceWith(fn: Callable, args: readonly unknown[], replace: (tensor: Tensor, index: number) => Tensor): Trace {
  const inputs: Tensor[] = [];
  const standIn = (tensor: Tensor): Tensor =>
    inputs[inputs.push(replace(tensor, inputs.length).requires_grad_(requiresGrad(tensor))) - 1];
  const given = mapLeaves(args, (leaf) => (isTensor(leaf) ? standIn(leaf) : leaf)) as never[];
  const { segment, result, interruption } = dryRun(nameOf(fn), new TrieNode(), () => fn(...given));
  if (interruption) throw new StateError(`${nameOf(fn)} cannot be exported as one graph: ${interruption}`);
  return { segment, inputs, result };
}

/** For each tensor and axis, the symbol that it is; and the symbols. */
function findSymbols(
  tensors: readonly Tensor[],
  specs: ExportOptions["dynamic_shapes"],
): { symbols: ProgramInterface["symbols"]; uses: (number | undefined)[][] } {
  check(
    !specs || (Array.isArray(specs) && specs.length <= tensors.length),
    () => `dynamic_shapes must be an array with an entry for each of the ${tensors.length} tensors`,
  );
  const symbols: ProgramInterface["symbols"][number][] = [];
  const uses = tensors.map(({ shape }, input) =>
    shape.map((size, axis) => {
      const spec = specs?.[input]?.[axis];
      if (!spec) return undefined;
      const dim = spec instanceof Dim ? spec : new Dim(spec === Dim.AUTO ? `size ${axis} of tensor ${input}` : spec);
      const known = symbols.findIndex((symbol) => symbol.dim.name === dim.name);
      if (known < 0) return symbols.push({ dim, input, axis }) - 1;
      const first = tensors[symbols[known].input].shape[symbols[known].axis];
      check(first === size, () => `${dim.name} is both ${first} and ${size} in the example arguments`);
      return known;
    }),
  );
  return { symbols, uses };
}

/** Other values for the symbols, far enough apart that no two seem related. They shrink where they can, as limits are mostly upper ones. */
function otherSizes(symbols: ProgramInterface["symbols"], example: readonly number[], round: number): number[] {
  return symbols.map(({ dim }, index) => {
    const step = round * (index + 1) + (round > 1 ? index * index : 0);
    const smaller = example[index] - step;
    return smaller >= Math.max(dim.min, 2) ? smaller : Math.min(example[index] + step, dim.max);
  });
}

const ROUNDS = [1, 2, 3];

/** What stands for each integer of the first trace, found by comparing traces at other sizes. */
function generalize(
  name: string,
  traces: readonly Trace[],
  symbols: readonly { size: Size; series: Series }[],
): Size[] {
  const [first, ...others] = traces.map(({ segment }) => segment);
  if (!first) return [];
  const refuse = (call: Segment["calls"][number], what: string): never => {
    const place = call.origin.site === 0 ? "" : ` at ${nameOfSite(call.origin.site)}`;
    throw new StateError(
      `${name} cannot be exported with these dynamic_shapes: ${what} ${call.signature.call.record.name}${place} depends on them`,
    );
  };
  first.calls.forEach((call, index) => {
    const { record, scalarCount } = call.signature.call;
    for (const other of others) {
      const twin = other?.calls[index];
      const fixedArguments = ({ signature }: typeof call): string =>
        JSON.stringify(
          Object.values(record.params).map(({ kind }, at) =>
            kind === "size" || kind === "sizes" ? null : signature.call.args[at],
          ),
        );
      if (
        twin?.signature.call.record !== record ||
        other?.calls.length !== first.calls.length ||
        twin.inputs.join() !== call.inputs.join()
      )
        refuse(call, "the code around");
      else if (fixedArguments(twin) !== fixedArguments(call) || twin.firstInteger !== call.firstInteger)
        refuse(call, "an argument of");
      else if (call.scalars.slice(0, scalarCount).some((value, slot) => !Object.is(value, twin.scalars[slot])))
        refuse(call, "a number passed to");
    }
  });
  return first.integers.map((value, position) => {
    const series = [...others.map((other) => other?.integers[position] ?? NaN), value];
    if (series.every((other) => other === value)) return value;
    const call = first.calls.findLast(({ firstInteger }) => firstInteger <= position) ?? first.calls[0];
    return express(series, symbols) ?? refuse(call, "in a way that cannot be followed, a size of");
  });
}

function namesOfState(fn: Callable): Map<Tensor, string> {
  const module = fn as Partial<Record<"named_parameters" | "named_buffers", () => [string, Tensor][]>>;
  return new Map(
    [...(module.named_parameters?.() ?? []), ...(module.named_buffers?.() ?? [])].map(([name, tensor]) => [
      tensor,
      name,
    ]),
  );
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
  const { symbols, uses } = findSymbols(
    tensors,
    keywords<ExportOptions>("export", ["dynamic_shapes"], [options]).dynamic_shapes,
  );
  const example = symbols.map(({ input, axis }) => tensors[input].shape[axis]);
  const scope = new SizeScope();
  const symbolic = example.map((size) => scope.symbol(size, 0));
  const sizesOf = (input: number): Size[] =>
    tensors[input].shape.map((size, axis) => symbolic[uses[input][axis] ?? -1] ?? size);

  const storagesBefore = Storage.count;
  const examples = symbols.length > 0 ? ROUNDS.map((round) => otherSizes(symbols, example, round)) : [];
  const resized = (values: readonly number[]) => (tensor: Tensor, input: number) =>
    tensor.new_zeros(sizesOf(input).map((size) => evaluate(size, values)));
  const traces = [traceWith(fn, args, aliasOf), ...examples.map((values) => traceWith(fn, args, resized(values)))];
  const series = symbolic.map((size, index) => ({
    size,
    series: [...examples.map((values) => values[index]), example[index]],
  }));
  const sizes = generalize(nameOf(fn), traces, series);

  const [{ segment, inputs, result }] = traces;
  const [name, stateNames] = [nameMaker(), namesOfState(fn)];
  const nodes: Node[] = inputs.map(({ dtype }, input) => ({
    op: "placeholder",
    name: name("x"),
    types: [{ dtype, sizes: sizesOf(input) }],
  }));
  const known = new Map(inputs.map((input, index) => [input, new NodeValue(nodes[index])]));
  const valueOf = (tensor: Tensor): NodeValue => {
    if (!known.has(tensor)) {
      realize(tensor, "it became a constant of an exported graph");
      const target = stateNames.get(tensor) ?? `_constant${nodes.length - inputs.length}`;
      const local = tensor.storage.serial >= storagesBefore && segment?.overwritten.has(tensor.storage);
      const node: AttributeNode = {
        op: "get_attr",
        name: name(target),
        target,
        tensor: keep(tensor),
        local,
        types: [{ dtype: tensor.dtype, sizes: tensor.shape }],
      };
      nodes.push(node);
      known.set(tensor, new NodeValue(node));
    }
    return known.get(tensor) as NodeValue;
  };
  if (segment) {
    const values = new Map(segment.externals.map(({ id }) => [id, valueOf(segment.tensors[id])]));
    for (const { id, firstInteger } of segment.externals) {
      const isFixed = segment.tensors[id].shape.every((size, axis) => sizes[firstInteger + axis] === size);
      check(
        isFixed || inputs.includes(segment.tensors[id]),
        () =>
          `${nameOf(fn)} makes a tensor on the host whose shape depends on dynamic_shapes: build it with operators such as arange`,
      );
    }
    nodes.push(...callNodes(segment, { name, values, sizes, runtimeNumbers: false, grad: modes().grad }));
    for (const [id, value] of values) known.set(segment.tensors[id], value);
  }
  const output = mapLeaves(result, (leaf) => {
    check(
      isTensor(leaf) || typeof leaf !== "object" || leaf === null || isPlainObject(leaf),
      "export: results must be tensors and plain values, in arrays and plain objects",
    );
    return isTensor(leaf) ? valueOf(leaf) : leaf;
  });
  const leaves = leavesOf(args).map((value) => (isTensor(value) ? null : { value }));
  return exportedProgram(eliminateDeadCode({ nodes, output }), { name: nameOf(fn), leaves, symbols });
}
