/** Joins recorded operator calls, with their views and writes, into one functional graph. */
import { invariant } from "../core/errors.ts";
import type { Size } from "../core/size.ts";
import type { TensorType } from "../ir/graph.ts";
import { tensorsOf, traceCall } from "../ops/call.ts";
import {
  bind,
  definePrimitive,
  type Graph,
  graphInput,
  iota,
  type Node,
  overwritePrimitive,
  primitiveNamed,
  scatter,
  setOrigins,
  trace,
  type Value,
} from "../ops/prims/index.ts";
import { copyNode, rewrite } from "./rewrite.ts";
import { OutputSlot, type Signature, viewSteps } from "./signature.ts";

export const followView = (base: Value, steps: readonly Node[]): Value =>
  steps.reduce((value, step) => copyNode(step, [value])[0], base);

/** `base` after `value` was written through a view of it. */
export function writeThroughView(base: Value, steps: readonly Node[], value: Value): Value {
  if (steps.slice(0, -1).some(({ op }) => primitiveNamed(op).repeats)) {
    // The copies that were not written must not overwrite the one that was.
    const positions = steps.reduce(
      (view, { op, attrs }) => bind(primitiveNamed(op), [view], attrs),
      iota(base.numel).reshape(base.sizes),
    );
    return scatter(base.reshape([base.numel]), [positions], value).reshape(base.sizes);
  }
  const bases = [base];
  for (const step of steps.slice(0, -1)) bases.push(followView(bases[bases.length - 1], [step]));
  return steps.reduceRight((inner, { op, attrs }, position) => {
    const { unview } = primitiveNamed(op);
    invariant(unview, `${op} cannot be written through`);
    return unview(bases[position], inner, attrs);
  }, value);
}

/** Gives an argument a value of its own, so that a call can tell one tensor that was passed twice apart. */
const argumentPrimitive = definePrimitive({ name: "argument", infer: ([x]) => [x] });

/** Tensors are numbered across a segment. */
export interface SegmentCall {
  readonly signature: Signature;
  readonly inputs: readonly number[];
  /** One for each of the signature's outputs; that of a write is its target. */
  readonly outputs: readonly number[];
  readonly grad: boolean;
  readonly firstSlot: number;
}

export interface SegmentShape {
  readonly calls: readonly SegmentCall[];
  /** The tensors that came from outside, and their types. */
  readonly externals: readonly (TensorType & { readonly id: number })[];
  /** For each call, what stands for its size arguments. */
  readonly sizeArguments: readonly (readonly Size[])[];
  /** The tensors whose final values are the graph's outputs. None is a view made in the segment. */
  readonly results: readonly number[];
}

interface Alias {
  /** The tensor that owns the storage, and the views that lead from it. */
  readonly root: number;
  readonly steps: readonly Node[];
  /** Its value while the root has the value `of`. */
  cached?: { readonly of: Value; readonly value: Value };
}

export function functionalize({ calls, externals, sizeArguments, results }: SegmentShape): Graph {
  const graph = trace(() => {
    const contents = new Map(externals.map((external) => [external.id, graphInput(external)]));
    const aliases = new Map<number, Alias>(externals.map(({ id }) => [id, { root: id, steps: [] }]));
    const read = (id: number): Value => {
      const alias = aliases.get(id) as Alias;
      const root = contents.get(alias.root) as Value;
      if (alias.cached?.of !== root) alias.cached = { of: root, value: followView(root, alias.steps) };
      return alias.cached.value;
    };

    calls.forEach(({ signature, inputs, outputs, grad, firstSlot }, position) => {
      setOrigins([position]);
      const sources = inputs.map((id) => bind(argumentPrimitive, [read(id)], undefined));
      const traced = traceCall(signature.call, sources, firstSlot, sizeArguments[position]);
      const values = tensorsOf(traced.result).filter((_, index) => signature.returned[index] instanceof OutputSlot);
      [...values, ...traced.writes.map((write) => write.value)].forEach((computed, index) => {
        const [type, id] = [signature.outputs[index], outputs[index]];
        const value = grad ? computed : computed.detach();
        if (type.kind === "fresh") {
          aliases.set(id, { root: id, steps: [] });
          contents.set(id, value);
          return;
        }
        const { root, steps } = aliases.get(inputs[type.input]) as Alias;
        if (type.kind === "view") {
          const route = viewSteps(value, [sources[type.input]]);
          invariant(route, `${signature.call.record.name} is a view only at some sizes`);
          aliases.set(id, { root, steps: [...steps, ...route.steps] });
          return;
        }
        const old = contents.get(root) as Value;
        const written = writeThroughView(old, steps, value);
        const isTracked = grad && type.tracked && steps.every(({ op }) => op !== "detach");
        contents.set(root, isTracked ? written : bind(overwritePrimitive, [old, written.detach()], undefined));
      });
    });
    // Autograd does not see a graph's writes to the tensors that came from outside.
    const isExternal = new Set(externals.map(({ id }) => id));
    return results.map((id) => (isExternal.has(id) ? read(id).detach() : read(id)));
  });
  return rewrite(graph, (node, inputs) => (node.op === argumentPrimitive.name ? inputs : undefined));
}
