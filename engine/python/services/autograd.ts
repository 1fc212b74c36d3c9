/** Backward passes, hooks, a user's own derivatives, and checkpointing. */
import { isFloat } from "../../core/dtype.ts";
import {
  accumulationHooks,
  asReal,
  assignGrad,
  backward,
  type BackwardRequest,
  BackwardTrace,
  callOperator,
  FunctionNode,
  gradientEdge,
  gradientHooks,
  type GradNode,
  type Hooks,
  isLeaf,
  type Modes,
  modes,
  ofKind,
  operatorNamed,
  realize,
  Region,
  release,
  requiresGrad,
  retain,
  retainGrad,
  type Tensor,
} from "../../host/index.ts";
import { set_detect_anomaly } from "../../torch/autograd/anomalies.ts";
import { withoutCapture } from "../../torch/tensor/blocks.ts";
import { Owned, type PythonFunction } from "../bridge/values.ts";
import { callPython, dropWith, endingGraph, type Services, setModes, type Work } from "../bridge/work.ts";

class Hook {
  constructor(
    readonly hooks: Hooks,
    readonly callee: PythonFunction,
  ) {
    hooks.add(this);
  }
}

/** One for each subclass of `autograd.Function`. */
class FunctionClass {
  /** Once its backward pass could not be recorded, it always runs eagerly. */
  isRecordable = true;
  constructor(readonly name: string) {}
}

class OpenRegion {
  readonly region = new Region();
  readonly outer: Modes["region"] = modes().region;
}

const nodeOf = (tensor: Tensor): GradNode | null =>
  isLeaf(tensor) ? null : (realize(tensor, "grad_fn was asked for"), gradientEdge(tensor)?.node ?? null);

/** The result, connected to `args` inside the graph that is being captured. Null if `derive` cannot be recorded. */
function* joinCapture(owner: FunctionClass, result: Tensor, args: Tensor[], derive: PythonFunction): Work {
  const outer = modes();
  if (
    !owner.isRecordable ||
    !isFloat(result.dtype) ||
    args.some(({ dtype }) => !isFloat(dtype)) ||
    outer.capture instanceof BackwardTrace
  )
    return null;
  // Only the function's own backward pass leads from its result to its arguments.
  const isEntangled = result.origin !== null || requiresGrad(result);
  const own = isEntangled ? (callOperator(operatorNamed("detach"), [[result]]) as Tensor) : retain(result);
  const trace = new BackwardTrace(owner, own, true);
  const restore = (): void => setModes({ capture: outer.capture, grad: outer.grad, settings: outer.settings });
  try {
    setModes(trace.modes);
    const gradients = yield* callPython<(Tensor | null)[]>(derive, trace.grad, own);
    restore();
    return new Owned(trace.attach(args, gradients));
  } catch {
    // Eager mode raises it at backward(), which may never be called.
    owner.isRecordable = false;
    return null;
  } finally {
    restore();
    trace.end();
    release(own);
  }
}

export const autogradServices = {
  *backward({ roots, grads, inputs, ...rest }: BackwardRequest) {
    const ends = { roots: roots.map(asReal), grads: grads.map(asReal), inputs: inputs?.map(asReal) };
    yield* endingGraph(() => modes().capture?.endForward?.());
    const found = yield* backward({ ...rest, ...ends });
    return new Owned(found.map((grad, at) => grad && ofKind(inputs?.[at], grad)));
  },
  /** True if it is the one that Python has. */
  gradOf(tensor: Tensor, known: Tensor | null) {
    const { accumulated } = asReal(tensor);
    if (known && accumulated === asReal(known)) return true;
    return new Owned(accumulated && ofKind(tensor, retain(accumulated)));
  },
  assignGrad: (tensor: Tensor, grad: Tensor | null) => assignGrad(asReal(tensor), asReal(grad)),
  dropGrads: (tensors: Tensor[]) => tensors.forEach((tensor) => assignGrad(asReal(tensor), null)),
  retainGrad: (tensor: Tensor) => retainGrad(asReal(tensor)),
  detectAnomalies: set_detect_anomaly,
  describeNode: (node: GradNode) => [node.name(), node.sequence],
  nodeOf: (tensor: Tensor) => nodeOf(asReal(tensor)),
  nextNodes: (node: GradNode) => node.next_functions,
  variableOf: (node: GradNode) => Reflect.get(node, "variable") as Tensor,

  /** Python keeps a leaf's hooks with the leaf. */
  addHook(tensor: Tensor, callee: PythonFunction, isAfter: boolean) {
    const hook = new Hook((isAfter ? accumulationHooks : gradientHooks)(asReal(tensor)), callee);
    const node = nodeOf(asReal(tensor));
    if (node) dropWith(this, [node], callee);
    return hook;
  },
  removeHook: (hook: Hook) => void hook.hooks.delete(hook),

  functionClass: (name: string) => new FunctionClass(name),
  joinCapture,
  attachFunction(call: Parameters<typeof FunctionNode.attach>[0]) {
    const reason = `${call.name} has several results, writes in place, or has a backward pass that cannot be recorded`;
    const [node, outputs] = withoutCapture(reason, () => {
      for (const input of call.inputs) if (input) realize(input, `it was passed to ${call.name}`);
      return FunctionNode.attach(call);
    });
    const isDirty = outputs.map((output) => call.dirty.includes(output));
    const isAlive = outputs.some((output) => requiresGrad(output));
    dropWith(this, isAlive ? [node] : [], call.backward as PythonFunction);
    return [node, new Owned(outputs.map((output, at) => (isDirty[at] ? null : output)))];
  },
  savedBy: (node: FunctionNode) => new Owned(node.unpack()),

  beginRegion() {
    const open = new OpenRegion();
    setModes({ region: open.region });
    return open;
  },
  endRegion({ region, outer }: OpenRegion) {
    region.end();
    setModes({ region: outer });
  },
  /** Frees what the region saved. `recompute` brings it back, and is kept as long as the results' history. */
  evictRegion({ region }: OpenRegion, recompute: PythonFunction, results: Tensor[]) {
    const nodes = region.evict(recompute, []) ? results.flatMap((result) => nodeOf(result) ?? []) : [];
    dropWith(this, [...new Set(nodes)], recompute);
  },
  restoreRegion: (second: OpenRegion, first: OpenRegion) => second.region.restore(first.region, []),
} satisfies Services;
