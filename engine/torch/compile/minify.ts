/** Cuts a function that compiles wrongly down to the fewest operator calls that still do. */
import { memoize } from "../../core/cache.ts";
import { isFloat } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { subscribe } from "../../core/events.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import { default_generator } from "../../host/index.ts";
import { backward } from "../autograd/autograd.ts";
import {
  type CallNode,
  eliminateDeadCode,
  type Graph,
  inputsOf,
  nameMaker,
  type Node,
  NodeValue,
  valuesIn,
} from "../graph/graph.ts";
import { interpret } from "../graph/interpret.ts";
import { printCode, printValue } from "../graph/print-graph.ts";
import { isTensor, keep, no_grad, operator, type Tensor } from "../tensor/index.ts";
import { type Callable, compile, type CompileOptions, optionsOf } from "./compile.ts";
import type { CustomBackend } from "./custom-backend.ts";

export interface MinifyOptions extends CompileOptions {
  /** How far the compiled results and gradients may be from eager mode's. */
  rtol?: number;
  atol?: number;
}

export interface Minified {
  /** What goes wrong. */
  readonly fault: string;
  readonly graph: Graph;
  /** The operator calls that are left. */
  readonly calls: number;
  /** A program for the playground that shows the fault. */
  readonly script: string;
}

/** A graph with no attributes, and the tensor for each placeholder. */
interface Case {
  readonly graph: Graph;
  readonly tensors: ReadonlyMap<Node, Tensor>;
}

const allclose = operator<(a: Tensor, b: Tensor, options: object) => Promise<boolean>>("allclose");
const callsOf = ({ nodes }: Graph): CallNode[] => nodes.filter((node) => node.op === "call_function");
const snapshot = (tensor: Tensor): Tensor => no_grad(() => tensor.clone()).requires_grad_(tensor.requires_grad);
const inputsFor = ({ graph, tensors }: Case): Tensor[] =>
  graph.nodes.filter((node) => node.op === "placeholder").map((node) => snapshot(tensors.get(node) as Tensor));

/** The results, the inputs afterwards and their gradients. */
function observe(example: Case, options?: CompileOptions): Tensor[] {
  const run = (...inputs: Tensor[]): unknown => interpret(example.graph, { inputs });
  const inputs = inputsFor(example);
  default_generator.manual_seed(0);
  const outputs = leavesOf((options ? compile(run, options) : run)(...inputs)).filter(isTensor);
  const roots = outputs.filter((output) => output.requires_grad);
  if (roots.length > 0)
    backward(
      roots,
      roots.map((root) => root.new_empty(root.shape).uniform_()),
    );
  return [
    ...outputs,
    ...inputs,
    ...inputs.filter((input) => input.requires_grad).map((input) => input.grad ?? input.new_zeros(input.shape)),
  ];
}

async function faultOf(
  example: Case,
  { rtol = 1e-3, atol = 1e-4, ...options }: MinifyOptions,
): Promise<string | undefined> {
  let expected: Tensor[];
  try {
    expected = observe(example);
  } catch {
    // A cut that eager mode rejects shows nothing.
    return undefined;
  }
  let fallback: string | undefined;
  const stop = subscribe(
    (event) => event.type === "notice" && event.notice.kind === "fallback" && (fallback = event.notice.reason),
  );
  try {
    const actual = observe(example, options);
    const agree = await Promise.all(
      expected.map((want, index) =>
        allclose(actual[index], want, { equal_nan: true, ...(isFloat(want.dtype) && { rtol, atol }) }),
      ),
    );
    return fallback ?? (agree.includes(false) ? "the compiled results differ from eager mode's" : undefined);
  } catch (error) {
    return `compiling fails: ${error instanceof Error ? error.message : String(error)}`;
  } finally {
    stop();
  }
}

/** Turns the results of `cut` into inputs, holding what eager mode gives them. */
function cutAt(example: Case, cut: ReadonlySet<Node>, output: unknown = example.graph.output): Case {
  const [tensors, nodes] = [new Map<Node, Tensor>(), [] as Node[]];
  const replacements = new Map<Node, NodeValue[]>();
  const replace = <T>(tree: T): T =>
    mapLeaves(tree, (leaf) => (leaf instanceof NodeValue ? replacements.get(leaf.node)?.[leaf.index] : leaf)) as T;
  const name = nameMaker(callsOf(example.graph).map((node) => node.name));
  const copy = (node: Node, results: readonly Tensor[]): void => {
    if (node.op === "call_function" && !cut.has(node)) {
      const call = { ...node, args: replace(node.args), writes: replace(node.writes) };
      nodes.push(call);
      replacements.set(
        node,
        results.map((_, index) => new NodeValue(call, index)),
      );
      return;
    }
    const placeholders = results.map((result, index): Node => ({
      op: "placeholder",
      name: name("x"),
      types: [node.types[index]],
    }));
    placeholders.forEach((placeholder, index) => tensors.set(placeholder, snapshot(results[index])));
    nodes.push(...placeholders);
    replacements.set(
      node,
      placeholders.map((placeholder) => new NodeValue(placeholder)),
    );
  };
  interpret(example.graph, { inputs: inputsFor(example), observe: copy });
  const graph = eliminateDeadCode({ nodes, output: replace(output) });
  const used = new Set([...graph.nodes.flatMap(inputsOf), ...valuesIn(graph.output)].map(({ node }) => node));
  return {
    graph: { ...graph, nodes: graph.nodes.filter((node) => node.op !== "placeholder" || used.has(node)) },
    tensors,
  };
}

/** Smaller cases to try: ending earlier, and then cutting out runs of calls, long ones first. */
function* candidates(example: Case): Generator<Case> {
  const calls = callsOf(example.graph);
  for (let length = Math.ceil(calls.length / 2); length >= 1; length = length === 1 ? 0 : Math.ceil(length / 2)) {
    for (let end = length; end < calls.length; end += length) {
      const last = calls[end - 1];
      yield cutAt(
        example,
        new Set(calls.slice(end)),
        last.types.map((_, index) => new NodeValue(last, index)),
      );
    }
    for (let start = 0; start < calls.length; start += length)
      yield cutAt(example, new Set(calls.slice(start, start + length)));
  }
}

const MAX_LISTED_ELEMENTS = 4096;

async function printTensor(tensor: Tensor): Promise<string> {
  const { dtype, shape, requires_grad } = tensor;
  const options = `{ dtype: torch.${dtype} }`;
  const made =
    tensor.numel() <= MAX_LISTED_ELEMENTS || !isFloat(dtype)
      ? `torch.tensor(${printValue([...(await tensor.array())])}, ${options}).view(${printValue(shape)})`
      : `torch.randn(${printValue(shape)}, ${options})`;
  return requires_grad ? `${made}.requires_grad_()` : made;
}

async function printScript(
  example: Case,
  fault: string,
  { rtol = 1e-3, atol = 1e-4, backend, ...options }: MinifyOptions,
): Promise<string> {
  const inputs = inputsFor(example);
  const compileOptions = [
    ...Object.entries(options).map(([key, value]) => `${key}: ${printValue(value)}`),
    ...(backend ? [`backend: ${typeof backend === "function" ? backend : printValue(backend)}`] : []),
  ];
  return `// Minified: ${fault.split("\n")[0]}
import * as torch from "brazier";

await torch.init();
torch.set_default_device("${inputs[0]?.device ?? "cpu"}");

${printCode({ ...example.graph, output: valuesIn(example.graph.output) })}

function run(fn: typeof forward) {
  torch.manual_seed(0);
  const inputs = [
${(await Promise.all(inputs.map(printTensor))).map((text) => `    ${text},\n`).join("")}  ] as const;
  const outputs = fn(...inputs);
  const roots = outputs.filter((output) => output.requires_grad);
  if (roots.length > 0) torch.autograd.backward(roots, roots.map((root) => torch.rand_like(root)));
  return [...outputs, ...inputs, ...inputs.flatMap((input) => (input.grad ? [input.grad] : []))];
}

const eager = run(forward);
const compiled = run(torch.compile(forward, { ${compileOptions.join(", ")} }));
for (const [index, want] of eager.entries()) {
  if (!(await torch.allclose(compiled[index], want, { rtol: ${rtol}, atol: ${atol}, equal_nan: true }))) {
    console.log(\`Tensor \${index} differs. Eager:\`, want, "Compiled:", compiled[index]);
  }
}
`;
}

/** Each graph of one call, with the tensors that it got. The call's effects on tensors are taken back. */
async function casesOf(fn: Callable, args: readonly unknown[]): Promise<Case[]> {
  const cases = new Map<Graph, Case>();
  const backend: CustomBackend =
    ({ graph, forward }) =>
    (...inputs) => {
      // The placeholders come first. The copies must outlive any scope that the body opens.
      const copies = (): [Node, Tensor][] => inputs.map((input, index) => [graph.nodes[index], keep(snapshot(input))]);
      memoize(cases, graph, () => ({ graph, tensors: new Map(copies()) }));
      return forward(...inputs);
    };
  await compile(fn, { backend }).warmup(...(args as never[]));
  return [...cases.values()];
}

async function shrink(example: Case, options: MinifyOptions): Promise<Minified | null> {
  let smallest = cutAt(example, new Set());
  let fault = await faultOf(smallest, options);
  if (!fault) return null;
  for (let shrank = true; shrank;) {
    shrank = false;
    for (const candidate of candidates(smallest)) {
      const found =
        callsOf(candidate.graph).length < callsOf(smallest.graph).length && (await faultOf(candidate, options));
      if (!found) continue;
      [smallest, fault, shrank] = [candidate, found, true];
      break;
    }
  }
  const script = await printScript(smallest, fault, options);
  return { fault, graph: smallest.graph, calls: callsOf(smallest.graph).length, script };
}

/**
 * Gives null if every graph of the call agrees with eager mode. The options of a compiled function are the defaults.
 * No tensor of the caller's changes.
 */
export async function minify<A extends unknown[]>(
  fn: (...args: A) => unknown,
  args: Readonly<A>,
  options: MinifyOptions = {},
): Promise<Minified | null> {
  check(
    typeof fn === "function" && Array.isArray(args),
    "minify: expected a function or a module, and an array of arguments",
  );
  const random = default_generator.get_state();
  try {
    for (const example of await casesOf(fn as Callable, args)) {
      const minified = await shrink(example, { ...optionsOf(fn as Callable), ...options });
      if (minified) return minified;
    }
    return null;
  } finally {
    default_generator.set_state(random);
  }
}
