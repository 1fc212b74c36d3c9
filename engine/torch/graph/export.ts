/** `torch.export`: traces a function into a graph. */
import { check } from "../../core/errors.ts";
import { denseGeometry } from "../../core/geometry.ts";
import { modes } from "../../core/modes.ts";
import { evaluate, type Size, SizeScope } from "../../core/size.ts";
import { isPlainObject, leavesOf, mapLeaves } from "../../core/tree.ts";
import { isTensor, keep, keywords, Tensor } from "../tensor/index.ts";
import { Storage } from "../../host/tensor/storage.ts";
import { aliasOf, realize, requiresGrad } from "../../host/tensor/tensor.ts";
import { type Callable, nameOf, originalOf } from "../compile/compile.ts";
import { type DryRun, dryRun } from "../../host/graph/dry-run.ts";
import { Dim, type ExportedProgram, exportedProgram, pathsOf, type ProgramInterface } from "./exported-program.ts";
import { generalize, narrowDims, type Subject } from "./generalize.ts";
import { type AttributeNode, callNodes, eliminateDeadCode, nameMaker, type Node, NodeValue } from "./graph.ts";

type DimSpec = Dim | string | null | undefined;

export interface ExportOptions {
  /** For each tensor among the arguments: its changing dimensions, as `{ 0: batch }` or `[batch, null]`. Equal names are equal sizes. */
  dynamic_shapes?: readonly (Readonly<Record<number, DimSpec>> | readonly DimSpec[] | null | undefined)[] | null;
}

/** Runs the function on stand-ins for the tensors among its arguments. */
function traceWith(
  fn: Callable,
  args: readonly unknown[],
  replace: (tensor: Tensor, index: number) => Tensor,
): DryRun & { readonly inputs: readonly Tensor[] } {
  const inputs: Tensor[] = [];
  const standIn = (tensor: Tensor): Tensor =>
    inputs[inputs.push(replace(tensor, inputs.length).requires_grad_(requiresGrad(tensor))) - 1];
  const given = mapLeaves(args, (leaf) => (isTensor(leaf) ? standIn(leaf) : leaf)) as never[];
  return { ...dryRun(nameOf(fn), () => fn(...given)), inputs };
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
  return { symbols, uses };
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
  const first = traceWith(fn, args, aliasOf);
  const subject: Subject = {
    name: nameOf(fn),
    first,
    symbols: symbols.map(({ dim }, index) => ({ dim, size: symbolic[index], example: example[index] })),
    // Nothing runs, so these tensors need no elements.
    runAt: (values) =>
      traceWith(fn, args, ({ storage: { device, dtype } }, input) => {
        const shape = sizesOf(input).map((size) => evaluate(size, values));
        return new Tensor(new Storage(device, dtype), denseGeometry(shape));
      }),
  };
  const { segment, inputs, result } = first;
  const numbers = generalize(subject);
  const dims = narrowDims(subject, numbers);
  const [sizes, scalars] = [segment?.integers, segment?.scalars].map((own) => numbers.splice(0, own?.length ?? 0));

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
    nodes.push(...callNodes(segment, { name, values, sizes, scalars, grad: modes().grad }));
    for (const [id, value] of values) known.set(segment.tensors[id], value);
  }
  const output = mapLeaves(result, (leaf) => {
    check(
      isTensor(leaf) || typeof leaf !== "object" || leaf === null || isPlainObject(leaf),
      "export: results must be tensors and plain values, in arrays and plain objects",
    );
    return isTensor(leaf) ? valueOf(leaf) : typeof leaf === "number" ? numbers.shift() : leaf;
  });
  const leaves = leavesOf(args).map((value) => (isTensor(value) ? null : { value }));
  return exportedProgram(eliminateDeadCode({ nodes, output }), {
    name: nameOf(fn),
    leaves,
    paths: pathsOf(args),
    symbols: symbols.map((symbol, index) => ({ ...symbol, dim: dims[index] })),
  });
}
