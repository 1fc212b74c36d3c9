/**
 * A Python function as the back end of `compile`. The engine runs a segment wherever it needs the results, and can call
 * Python only from a service. So a service that is about to need them has the segment set aside, and then hands it over.
 */
import { check } from "../../core/errors.ts";
import { leavesOf } from "../../core/tree.ts";
import {
  adoptResult,
  aliasOf,
  CompiledCall,
  default_generator,
  gradientEdge,
  GraphCache,
  modes,
  operatorTable,
  type RecordedCall,
  release,
  replayCalls,
  retain,
  type Segment,
  setHistory,
  type Storage,
  Tensor,
} from "../../host/index.ts";
import { type CallNode, callNodes, nameMaker, NodeValue, RuntimeNumber } from "../../torch/graph/graph.ts";
import { callNode } from "../../torch/graph/interpret.ts";
import { splitArguments } from "../../torch/graph/print-graph.ts";
import { describeValue } from "../../torch/tensor/index.ts";
import type { PythonFunction } from "../bridge/values.ts";
import { callPython, fromLibrary, type HandsOver, type Services, setModes, type Work } from "../bridge/work.ts";

/** Whether calling the operator by its name gives the node's tensors, as one tensor or a flat list. */
const isPublic = ({ form, measured }: CallNode, { signature: { call, result } }: RecordedCall): boolean =>
  !form && measured !== null && !call.record.readsResult && !(Array.isArray(result) && result.some(Array.isArray));

/** Any other node, such as the count of a mask that comes before its selection. */
class InnerCall {
  constructor(readonly node: CallNode) {}
}

/** One segment at one set of sizes. `packages/torch/_backends.py` makes an FX graph of it. */
class SegmentGraph {
  static #count = 0;
  readonly number = ++SegmentGraph.#count;
  /** The tensors that it returns. */
  readonly made: number[];
  readonly description: object;
  readonly #numbers: { readonly leaf: RuntimeNumber; readonly node: CallNode }[];

  constructor(segment: Segment, results: readonly number[]) {
    const name = nameMaker();
    const inputs = segment.inputs.map(({ storage }) => [name("arg"), segment.overwritten.has(storage)] as const);
    const values = new Map(
      segment.externals.map(({ id }, at) => [id, new NodeValue({ op: "placeholder", name: inputs[at][0], types: [] })]),
    );
    const nodes = callNodes(segment, { name, values, sizes: segment.integers });
    this.made = results.filter((id) => segment.made.has(segment.tensors[id].storage));
    this.#numbers = nodes.flatMap((node) =>
      leavesOf(node.args).flatMap((leaf) => (leaf instanceof RuntimeNumber ? [{ leaf, node }] : [])),
    );
    const places = new Map(this.#numbers.map(({ leaf }, at) => [leaf, at]));
    const describe = (arg: unknown): unknown => {
      if (arg instanceof NodeValue) return { node: arg.node.name, index: arg.index };
      if (arg instanceof RuntimeNumber) return { number: places.get(arg) };
      return Array.isArray(arg) ? arg.map(describe) : arg;
    };
    const calls = nodes.flatMap((node, at) => {
      const { name, target, grad, settings, types, measured } = node;
      // It only found that the shape does not depend on data.
      if (measured === null && types.length === 0) return [];
      const inner = isPublic(node, segment.calls[at]) ? null : new InnerCall(node);
      const [leading, named] = inner ? [[], Object.entries(node.args)] : splitArguments(node);
      const isMethod = !operatorTable().functions.has(target) && operatorTable().methods.has(target);
      const [args, kwargs] = [describe(leading), new Map(named.map(([key, arg]) => [key, describe(arg)]))];
      const [listLength, hasEffect] = [node.returnsList || inner ? types.length : null, node.writes.length > 0];
      return { name, target, inner, isMethod, args, kwargs, listLength, hasEffect, grad, settings };
    });
    this.description = { inputs, calls, outputs: this.made.map((id) => describe(values.get(id))) };
  }

  /** Each with the name of its type in Python. */
  numbersIn({ scalars }: Segment): [string, string][] {
    return this.#numbers.map(({ leaf: { slot, isBoolean }, node }) => {
      const value = scalars[slot];
      if (isBoolean) return ["bool", value ? "1" : ""];
      if (Object.is(value, -0)) return ["float", "-0"];
      return [
        typeof value === "bigint" || (!node.hasFloats && Number.isSafeInteger(value)) ? "int" : "float",
        `${value}`,
      ];
    });
  }
}

/** A segment that has ended. Its tensors are kept until their elements are there. */
interface Job {
  readonly graph: SegmentGraph;
  readonly segment: Segment;
  readonly inputs: Tensor[];
}

/** The body may have dropped a tensor that it used. */
function standIn(tensor: Tensor): Tensor {
  if (!tensor.disposed) return retain(tensor);
  const [alias, edge] = [aliasOf(tensor), gradientEdge(tensor)];
  if (edge) setHistory(alias, edge);
  return alias;
}

const storagesOf = ({ graph, segment }: Omit<Job, "inputs">): Storage[] =>
  graph.made.map((id) => segment.tensors[id].storage);

function adopt({ graph, segment }: Job, outputs: unknown[]): void {
  check(outputs.length === graph.made.length, `The back end gave ${outputs.length} of ${graph.made.length} outputs`);
  const targets = graph.made.map((id) => segment.tensors[id]);
  targets.forEach((target, at) => {
    const output = outputs[at];
    check(
      output instanceof Tensor &&
        output.dtype === target.dtype &&
        output.device === target.device &&
        output.shape.join() === target.shape.join(),
      () => `Output ${at} of the back end must be ${describeValue(target)}, but is ${describeValue(output)}`,
    );
  });
  targets.forEach((target, at) => adoptResult(target, outputs[at] as Tensor));
}

export class BackendCache extends GraphCache {
  /** Present while a service is ready to call Python. */
  #jobs: Job[] | undefined;
  #hasSkipped = false;

  constructor(
    name: string,
    private readonly callees: { readonly prepare: PythonFunction; readonly run: PythonFunction },
  ) {
    const backend = (example: Segment, results: readonly number[]) => {
      const graph = new SegmentGraph(example, results);
      return (segment: Segment): void => this.#setAside(graph, segment);
    };
    super({ name, backend, mode: "default", fuse: false, dynamicDims: null });
  }

  #setAside(graph: SegmentGraph, segment: Segment): void {
    const wanted = storagesOf({ graph, segment });
    if (!this.#jobs) {
      this.#hasSkipped = true;
      return replayCalls(segment, segment.calls, { wanted });
    }
    for (const storage of wanted) storage.retain();
    this.#jobs.push({ graph, segment, inputs: segment.inputs.map(standIn) });
  }

  /** Whether a graph has run without the back end since this was last asked. */
  takeSkipped(): boolean {
    const hasSkipped = this.#hasSkipped;
    this.#hasSkipped = false;
    return hasSkipped;
  }

  *handOver(end: () => void): Work<void> {
    const jobs: Job[] = (this.#jobs = []);
    try {
      end();
    } finally {
      this.#jobs = undefined;
      for (const job of jobs) yield* this.#finish(job);
    }
  }

  *#finish(job: Job): Work<void> {
    const { graph, segment, inputs } = job;
    const [{ capture }, drawn, numbers] = [modes(), default_generator.get_state(), graph.numbersIn(segment)];
    const restoreVersions = segment.noteVersions();
    setModes({ capture: undefined });
    try {
      yield* callPython(this.callees.prepare, graph.number, graph, inputs, numbers);
      // Recording has drawn this segment's random streams already, and running draws the same ones again.
      default_generator.set_state(segment.randomState);
      adopt(job, yield* callPython<unknown[]>(this.callees.run, graph.number, inputs, numbers));
    } catch (error) {
      // The script may go on, and these tensors need their elements.
      const standIns = (): Map<number, Tensor> =>
        new Map(segment.externals.map(({ id }, at) => [id, standIn(inputs[at])]));
      replayCalls(segment, segment.calls, { wanted: storagesOf(job), standIns });
      throw error;
    } finally {
      restoreVersions();
      default_generator.set_state(drawn);
      setModes({ capture });
      inputs.forEach(release);
      for (const storage of storagesOf(job)) storage.release();
    }
  }
}

export class BackendCall extends CompiledCall implements HandsOver {
  constructor(
    readonly graphs: BackendCache,
    fullgraph: boolean,
  ) {
    super(graphs, fullgraph);
  }

  handOver(end: () => void): Work<void> {
    return this.graphs.handOver(end);
  }
}

export const backendServices = {
  backendCache: (name: string, prepare: PythonFunction, run: PythonFunction) =>
    new BackendCache(name, { prepare, run }),
  callInner: ({ node }: InnerCall, args: object) => fromLibrary(() => callNode(node, args)),
  describeSegment: ({ description }: SegmentGraph) => description,
} satisfies Services;
