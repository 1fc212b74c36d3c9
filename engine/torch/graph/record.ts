/** Records a function as a public graph, and runs none of it. */
import { memoize } from "../../core/cache.ts";
import { isFloat } from "../../core/dtype.ts";
import { check, StateError } from "../../core/errors.ts";
import { currentOrigin, nameOfSite } from "../../core/events.ts";
import { isPlainObject, mapLeaves } from "../../core/tree.ts";
import { aboutToChange, aliasOf, modes, moveToScope, requiresGrad, Trace } from "../../host/index.ts";
import { type Callable, nameOf } from "../compile/compile.ts";
import { withBlock } from "../tensor/blocks.ts";
import { isTensor, operator, type Tensor } from "../tensor/index.ts";
import { constantKey, keyOf, type Step } from "./generalize.ts";
import { callNodes, type Graph, nameMaker, type Node, NodeValue } from "./graph.ts";

declare module "../../host/index.ts" {
  interface Capture {
    /** Wraps each call of a module. */
    callModule?(module: object, args: readonly unknown[], run: () => unknown): unknown;
    /** Takes the place of activation checkpointing. */
    checkpoint?(args: readonly unknown[], run: () => unknown): unknown;
    /** What a function with a backward pass of its own gives, where `args` do not require grad now but may later. */
    skipBackward?<T>(name: string, args: readonly unknown[], returned: T): T;
    /** Whether it sees a DTensor as one tensor, and not as its shards. */
    readonly ignoresSharding?: boolean;
  }
}

/** No tensor or field of a module changes, and no random number is used up. The function's other effects do happen. */
export class FunctionTrace extends Trace {
  /** `failure` starts the message for code that needs real values. */
  constructor(
    shapesOnly: boolean,
    private readonly failure: string,
  ) {
    super(shapesOnly);
  }

  private refusal: StateError | undefined;

  protected refuse(reason: string): void {
    const { site } = currentOrigin();
    throw (this.refusal ??= new StateError(`${this.failure}: ${reason}${site === 0 ? "" : ` at ${nameOfSite(site)}`}`));
  }

  callModule(module: object, _: readonly unknown[], run: () => unknown): unknown {
    aboutToChange(module);
    return run();
  }

  /** `finish` sees the result while the recording's tensors are still there. */
  run<T, R = T>(name: string, body: () => T, finish = (result: T): R => result as unknown as R): R {
    modes().capture?.flush(`${name} was traced`);
    try {
      const apart = { holders: undefined, region: undefined, ...(this.shapesOnly && { scope: undefined }) };
      const result = withBlock(name, { ...this.modes, ...apart }, body, "own");
      if (result instanceof Promise) {
        result.catch(() => undefined);
        this.refuse("the function is async");
      }
      // The function may have caught it.
      if (this.refusal) throw this.refusal;
      return finish(result);
    } finally {
      this.end(name);
    }
  }
}

const unrecordedBackward = operator("_unrecorded_backward");

export class GraphTrace extends FunctionTrace {
  private readonly fields: [module: object, name: string, tensor: Tensor][] = [];

  override callModule(module: object, args: readonly unknown[], run: () => unknown): unknown {
    for (const [name, value] of Object.entries(module)) if (isTensor(value)) this.fields.push([module, name, value]);
    return super.callModule(module, args, run);
  }

  /** The graph may be called with tensors that require grad, and must not then take these results for constants. */
  skipBackward<T>(name: string, args: readonly unknown[], returned: T): T {
    const hasGradient = (value: unknown): value is Tensor => isTensor(value) && isFloat(value.dtype);
    const sources = args.filter(hasGradient);
    if (!modes().grad || sources.length === 0) return returned;
    const guard = (result: unknown): unknown =>
      hasGradient(result) ? unrecordedBackward([result, ...sources], name) : result;
    return (Array.isArray(returned) ? returned.map(guard) : guard(returned)) as T;
  }

  /** A field whose tensor was read and then replaced is state, which a graph cannot carry to its next run. */
  checkFields(): void {
    const read = new Set(this.segment?.inputs);
    const replaced = this.fields.find(([module, name, old]) => read.has(old) && Reflect.get(module, name) !== old);
    if (replaced) this.refuse(`it replaces the tensor in the field ${replaced[1]}; change it in place, with copy_`);
  }
}

export interface Recording {
  readonly graph: Graph;
  /** One for each of its nodes, and last one for its output. */
  readonly steps: readonly Step[];
}

function namesOfState(fn: Callable): Map<Tensor, string> {
  const module = fn as Partial<Record<"named_parameters" | "named_buffers", () => [string, Tensor][]>>;
  const state = [...(module.named_parameters?.() ?? []), ...(module.named_buffers?.() ?? [])];
  return new Map(state.map(([name, tensor]) => [tensor, name]));
}

export function graphOf(fn: Callable, trace: Trace, inputs: readonly Tensor[], result: unknown): Graph {
  const { segment, uploads } = trace;
  const [name, stateNames] = [nameMaker(), namesOfState(fn)];
  const nodes: Node[] = inputs.map(({ dtype, shape }) => ({
    op: "placeholder",
    name: name("x"),
    types: [{ dtype, sizes: shape }],
  }));
  const known = new Map(inputs.map((input, index) => [input, new NodeValue(nodes[index])]));
  const valueOf = (tensor: Tensor): NodeValue =>
    memoize(known, tensor, () => {
      const { storage, dtype, shape } = tensor;
      if (storage.provider !== trace)
        storage.provider?.materialize(storage, "it became a constant of an exported graph");
      const target = stateNames.get(tensor) ?? `_constant${nodes.length - inputs.length}`;
      const local = uploads.has(storage) && segment?.overwritten.has(storage);
      // The function may have freed a tensor that it made on the host.
      const held = moveToScope(tensor.disposed ? aliasOf(tensor) : tensor, undefined);
      const types = [{ dtype, sizes: shape }];
      nodes.push({ op: "get_attr", name: name(target), target, tensor: held, local, types });
      return new NodeValue(nodes[nodes.length - 1]);
    });
  if (segment) {
    const values = new Map(segment.externals.map(({ id }) => [id, valueOf(segment.tensors[id])]));
    const { integers: sizes, scalars } = segment;
    nodes.push(...callNodes(segment, { name, values, sizes, scalars, grad: modes().grad }));
    for (const [id, value] of values) known.set(segment.tensors[id], value);
  }
  const output = mapLeaves(result, (leaf) => {
    check(
      isTensor(leaf) || typeof leaf !== "object" || leaf === null || isPlainObject(leaf),
      "export: results must be tensors and plain values, in arrays and plain objects",
    );
    return isTensor(leaf) ? valueOf(leaf) : leaf;
  });
  return { nodes, output };
}

/** Whether `contiguous` makes a copy depends on the sizes, and changes no value. */
function sourceOf(leaf: unknown): unknown {
  const node = leaf instanceof NodeValue && leaf.node;
  return node && node.op === "call_function" && node.target === "contiguous" ? sourceOf(node.args.input) : leaf;
}

function stepOf(node: Node, trace: Trace): Step {
  if (node.op === "placeholder") return { name: "its arguments", key: "", args: null };
  if (node.op === "get_attr")
    return {
      name: "a tensor that is made on the host",
      key: node.tensor.shape + constantKey(node.tensor, trace),
      args: null,
    };
  const { target, args, grad, settings, origin } = node;
  const name = target + (origin.site === 0 ? "" : ` at ${nameOfSite(origin.site)}`);
  return { name, key: keyOf([target, args, String(grad), settings], sourceOf), args };
}

/** Calls the function on what `replace` gives for the tensors among its arguments. */
export function record(
  fn: Callable,
  args: readonly unknown[],
  replace: (tensor: Tensor, index: number) => Tensor,
): Recording {
  const inputs: Tensor[] = [];
  const standIn = (tensor: Tensor): Tensor =>
    inputs[inputs.push(replace(tensor, inputs.length).requires_grad_(requiresGrad(tensor))) - 1];
  const given = mapLeaves(args, (leaf) => (isTensor(leaf) ? standIn(leaf) : leaf)) as never[];
  const trace = new GraphTrace(false, `${nameOf(fn)} cannot be exported as one graph`);
  const finish = (result: unknown): Recording => {
    trace.checkFields();
    const graph = graphOf(fn, trace, inputs, result);
    const last = { name: "its result", key: keyOf(graph.output, sourceOf), args: graph.output };
    return { graph, steps: [...graph.nodes.map((node) => stepOf(node, trace)), last] };
  };
  return trace.run(nameOf(fn), () => fn(...given), finish);
}
