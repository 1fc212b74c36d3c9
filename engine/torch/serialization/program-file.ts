/** `jit.save` and `jit.load`: a graph and its tensors, as a nested checkpoint. Loading runs no code from the file. */
import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { isPlainObject, leavesOf, mapLeaves } from "../../core/tree.ts";
import { deviceNamed, operatorTable } from "../../host/index.ts";
import { Dim, type ExportedProgram, exportedProgram, holdsAt } from "../graph/exported-program.ts";
import { type CallNode, type Node, NodeValue } from "../graph/graph.ts";
import { onDevice } from "../graph/rewriter.ts";
import { type DeviceLike, isTensor, keep } from "../tensor/index.ts";
import { refuse, wellFormed } from "./bytes.ts";
import { type FileBytes, load } from "./load.ts";
import { save } from "./save.ts";
import * as S from "../../core/size.ts";

const FORMAT = "brazier.program";
/** Readers of every version must stay. */
const VERSION = 2;
/** The sizes that are checked before a program leaves its function behind, for each of its first two symbols. */
const USUAL_SIZES = [...range(16, 1), 32, 64, 128, 256];

/** A node's result is `[name, index]`, and a size a sum of terms `[coefficient, ...symbols]`. */
const [VALUE, SIZE] = ["brazier.value", "brazier.size"];

function encode(tree: unknown): unknown {
  return mapLeaves(tree, (leaf) => {
    if (leaf instanceof NodeValue) return { [VALUE]: [leaf.node.name, leaf.index] };
    if (!(leaf instanceof S.SymbolicSize)) return leaf;
    const terms = leaf.terms.map(({ coefficient, atoms }) => [
      coefficient,
      ...atoms.map((atom) => {
        check(atom.kind === "symbol", `jit.save: cannot save the size ${leaf}`);
        return atom.index;
      }),
    ]);
    return { [SIZE]: terms };
  });
}

/** Kernels and generators are objects, which a file does not hold. */
const isPlainArgument = (arg: unknown): boolean =>
  Array.isArray(arg)
    ? arg.every(isPlainArgument)
    : arg instanceof NodeValue || arg instanceof S.SymbolicSize || Object(arg) !== arg;

/** These take a kernel or a traced function by a number that means nothing to another process. */
const NAMES_CODE = ["_block_kernel", "_block_states", "_flex_attention", "_associative_scan"];

function recordOf(node: Node): object {
  const { op, name, types } = node;
  if (op === "placeholder") return { op, name, types };
  if (op === "get_attr")
    return { op, name, types, target: node.target, tensor: node.tensor.detach(), local: node.local };
  const { target, args, returnsList, writes, aliases, random, grad, settings, measured, hasFloats } = node;
  check(
    !node.form && !NAMES_CODE.includes(target),
    `jit.save: ${target} runs code of your own (a kernel, a traced function, a backward pass or a torch.func transform), which a file does not hold`,
  );
  check(Object.values(args).every(isPlainArgument), `jit.save: ${target} has an argument that cannot be saved`);
  const call = { target, args, returnsList, writes, aliases, random, grad, settings, measured };
  return { op, name, types, ...call, ...(hasFloats && { hasFloats }) };
}

export function sizesToCheck({ symbols }: ExportedProgram["face"]): number[][] {
  const example = symbols.map((symbol) => symbol.example);
  return symbols
    .slice(0, 2)
    .flatMap(({ dim: { min, max } }, at) =>
      USUAL_SIZES.filter((size) => size >= min && size <= max).map((size) => example.with(at, size)),
    );
}

export function saveProgram({
  graph,
  face,
}: Pick<ExportedProgram, "graph" | "face">): Promise<Uint8Array<ArrayBuffer>> {
  const nodes = encode(graph.nodes.map(recordOf));
  for (const sizes of sizesToCheck(face)) holdsAt(face, sizes);
  return save({
    format: FORMAT,
    version: VERSION,
    name: face.name,
    leaves: face.leaves,
    paths: face.paths,
    symbols: face.symbols.map(({ dim: { name, min, max }, ...rest }) => ({ name, min, max, ...rest })),
    checked: [...face.checked],
    nodes,
    output: encode(graph.output),
  });
}

const SPECTRAL = /^(fft\.i?[rh]?fft[2n]?|i?stft)$/;

/** Files from before the complex dtypes call the transforms themselves, on pairs wherever the ranks show it. */
function upgradeTransform(node: CallNode): void {
  const { complex: _said, ...args } = node.args;
  const { input } = args;
  wellFormed(input instanceof NodeValue && node.types.length === 1, "its program has a malformed call");
  const gained = node.types[0].sizes.length - input.node.types[input.index].sizes.length;
  const givesReal = /^fft\.(irfft|hfft)/.test(node.target);
  const takesPairs = node.target === "istft" || (node.target !== "stft" && gained === (givesReal ? -1 : 0));
  const form = { pairs: takesPairs ? [0] : [], ...(node.target === "stft" && { return_complex: true }) };
  Object.assign(node, { target: `_complex.${node.target}`, args: { ...args, ...form } });
}

export function loadProgram<A extends unknown[], R>(file: FileBytes, location: DeviceLike): ExportedProgram<A, R> {
  const content = load<unknown>(file, location);
  check(
    isPlainObject(content) && content.format === FORMAT,
    "jit.load: this file was not written by jit.save. Read weights with torch.load",
  );
  if (content.version !== 1 && content.version !== VERSION)
    refuse(
      `the program has format version ${content.version}, and this release reads up to version ${VERSION}. Update Brazier`,
    );
  const { name, leaves, paths, symbols, nodes: records } = content;
  wellFormed(
    Array.isArray(leaves) && Array.isArray(symbols) && symbols.every(isPlainObject) && Array.isArray(records),
    "its program is malformed",
  );
  wellFormed(Array.isArray(paths) && paths.length === leaves.length, "its arguments are malformed");
  // Version 1 has only ranges, which count as declared.
  const { checked = [[symbols.map(({ min }) => min).join(), true]] } = content;
  wellFormed(
    Array.isArray(checked) && checked.every((entry) => typeof entry?.[0] === "string"),
    "its sizes are malformed",
  );
  const scope = new S.SizeScope();
  const sizes = symbols.map(() => scope.symbol(2, 0));
  const nodes = new Map<unknown, Node>();

  function decode(tree: unknown): unknown {
    if (Array.isArray(tree)) return tree.map(decode);
    if (tree instanceof Map) return new Map([...tree].map(([key, child]) => [key, decode(child)]));
    if (!isPlainObject(tree)) return tree;
    const [value, terms] = [tree[VALUE], tree[SIZE]];
    if (Array.isArray(value)) {
      const node = nodes.get(value[0]);
      wellFormed(node?.types[value[1]] !== undefined, "its program uses a value before it is made");
      return new NodeValue(node, value[1]);
    }
    if (!Array.isArray(terms))
      return Object.fromEntries(Object.entries(tree).map(([key, child]) => [key, decode(child)]));
    return S.total(
      terms.map((term: number[]) => {
        const isTerm = Array.isArray(term) && Number.isInteger(term[0]) && term.slice(1).every((index) => sizes[index]);
        wellFormed(isTerm, "its program has a malformed size");
        return S.product([term[0], ...term.slice(1).map((index) => sizes[index])]);
      }),
    );
  }

  for (const record of records) {
    const node = decode(record) as Node;
    wellFormed(isPlainObject(node) && Array.isArray(node.types), "its program has a malformed node");
    if (node.op === "call_function") {
      if (!operatorTable().all.has(node.target))
        refuse(`the program calls ${node.target}, which this release does not have. Update Brazier`);
      const isCall = isPlainObject(node.args) && Object.values(node.args).every(isPlainArgument);
      wellFormed(isCall && Array.isArray(node.writes), "its program has a malformed call");
      if (SPECTRAL.test(node.target)) upgradeTransform(node);
      Object.assign(node, { origin: { site: 0, module: "" } } satisfies Partial<CallNode>);
    } else wellFormed(node.op === "placeholder" || isTensor(node.tensor), "its program has a malformed node");
    nodes.set(node.name, node);
  }
  for (const leaf of leavesOf(records)) if (isTensor(leaf)) keep(leaf);
  const graph = onDevice({ nodes: [...nodes.values()], output: decode(content.output) }, deviceNamed(location).name);
  return exportedProgram(graph, {
    name: String(name),
    leaves,
    paths: paths.map(String),
    checked: new Map(checked as [string, boolean][]),
    symbols: symbols.map(({ name, min, max, input, axis, example = min, isDeclared = true }) => ({
      example: Number(example),
      isDeclared: isDeclared === true,
      dim: new Dim(String(name), { min: Number(min), max: Number(max) }),
      input: Number(input),
      axis: Number(axis),
    })),
  });
}
