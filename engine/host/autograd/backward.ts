/** The autograd engine: walks the graph from its roots, latest node first. */
import { memoize } from "../../core/cache.ts";
import { check, StateError } from "../../core/errors.ts";
import { position } from "../../core/events.ts";
import { identical, show } from "../../core/size.ts";
import { assertAll } from "../dispatch/assertions.ts";
import { call } from "../dispatch/dispatcher.ts";
import { callGraph } from "../dispatch/graph-operator.ts";
import { gradientEdge } from "../dispatch/history.ts";
import { enterModes, leaveModes, modes, withModes } from "../tensor/modes.ts";
import type { Steps } from "../tensor/steps.ts";
import {
  AccumulateGrad,
  anomalies,
  type Edge,
  type GradientType,
  gradientTypeOf,
  type GradNode,
  hiddenGradient,
} from "../tensor/tape.ts";
import {
  checkAlive,
  describeValue,
  isTensor,
  realize,
  release,
  retain,
  setGrad,
  store,
  Tensor,
} from "../tensor/tensor.ts";
import { aboutToChange } from "../tensor/transaction.ts";
import { watchGradient } from "./leaves.ts";

export interface BackwardRequest {
  readonly roots: readonly Tensor[];
  /** One for each root; null stands for 1. */
  readonly grads: readonly (Tensor | null | undefined)[];
  readonly retainGraph: boolean;
  readonly createGraph: boolean;
  /** Limits the pass to what these tensors need. */
  readonly inputs?: readonly Tensor[];
  /** Whether gradients are added to `.grad`, or only returned. */
  readonly accumulate: boolean;
}

/** For the engine's own work on gradients, which a compiled backward pass takes in. */
const inStep = (name: string, ...args: unknown[]): Tensor => withModes({ step: "joins" }, () => call(name, ...args));

/** Makes a gradient fit its tensor, as PyTorch does with what user code returns. A new tensor is the caller's. */
function conform(grad: unknown, { shape, dtype, device }: GradientType, source: string): Tensor {
  check(grad instanceof Tensor, () => `${source} must be a tensor or null, but is ${describeValue(grad)}`);
  checkAlive(grad);
  check(grad.storage.device === device, () => `${source} is on ${grad.device}, but its tensor is on ${device.name}`);
  const { sizes } = grad.geometry;
  const extra = sizes.length - shape.length;
  check(
    extra >= 0 && shape.every((size, axis) => size === 1 || size === sizes[axis + extra]),
    () => `${source} has shape ${show(sizes)}, but its tensor has shape ${show(shape)}`,
  );
  const summed = identical(sizes, shape) ? grad : call("sum_to_size", grad, shape);
  const result = call("type", summed, dtype);
  if (summed !== grad && summed !== result) release(summed);
  return result;
}

/** The nodes behind the roots. Every edge leads to an older node, so sorting by age gives a valid order. */
function reachable(roots: readonly Edge[]): GradNode[] {
  const nodes = new Set(roots.map(({ node }) => node));
  for (const node of nodes) for (const edge of node.next) if (edge) nodes.add(edge.node);
  return [...nodes].sort((a, b) => b.sequence - a.sequence);
}

/** A compiled graph passes gradients along its inside without showing them to the tensors that it also returned. */
function checkWatched(node: GradNode, grads: readonly (Tensor | null)[], targets: readonly (Edge | null)[] = []): void {
  const asked = targets.flatMap((edge) => (edge?.node === node ? [edge.output] : []));
  for (const output of [...asked, ...node.watched()]) {
    if (node.dependentsOf?.(output).some((other) => grads[other])) throw hiddenGradient();
  }
}

function checkForNan(node: GradNode, input: number, grad: Tensor): void {
  const place = node.madeAt ? `. Its forward call was ${node.madeAt}` : "";
  const isNumber = call("eq", grad, grad);
  try {
    assertAll(isNumber, `Function '${node.name()}' returned nan values in its ${input}th output${place}`);
  } finally {
    release(isNumber);
  }
}

/** One walk through the graph. It has a handle on each gradient that is under way. */
export class BackwardPass {
  private readonly waiting = new Map<GradNode, (Tensor | null)[]>();

  constructor(private readonly request: Omit<BackwardRequest, "roots" | "grads">) {}

  /** Takes over a handle on `grad`. */
  send({ node, output }: Edge, grad: Tensor): void {
    const slots = memoize(this.waiting, node, () => new Array<Tensor | null>(node.outputs.length).fill(null));
    const earlier = slots[output];
    slots[output] = earlier ? inStep("add", earlier, grad) : grad;
    if (earlier) [earlier, grad].forEach((term) => this.drop(term));
  }

  /** Gives a handle on a gradient that the front end made, and keeps. */
  accept(given: unknown, type: GradientType, source: string): Tensor {
    const grad = conform(given, type, source);
    return grad === given ? retain(grad) : grad;
  }

  protected drop(grad: Tensor | null | undefined): void {
    if (grad) release(grad);
  }

  private addToGrad(tensor: Tensor, grad: Tensor, isLastUse: boolean): void {
    if (tensor.holders < 0) return;
    const old = tensor.accumulated;
    aboutToChange(tensor);
    if (old && !this.request.createGraph) return void inStep("add_", old, grad);
    const isWhole = grad.geometry.contiguous && grad.offset === 0 && grad.storage.references === 1;
    if (!old && isLastUse && isWhole && grad.handles === 1 && !this.request.createGraph) return setGrad(tensor, grad);
    const sum = old ? inStep("add", old, grad) : inStep("clone", grad, "contiguous_format");
    setGrad(tensor, sum);
    release(sum);
  }

  private *runHooks(node: GradNode, grads: (Tensor | null)[]): Steps<void> {
    for (const [output, hooks] of node.hooks ?? []) {
      for (const { callee } of [...hooks]) {
        const grad = grads[output];
        const replaced = grad && (yield { callee, args: [grad] });
        if (!replaced) continue;
        grads[output] = this.accept(replaced, node.outputs[output], "the gradient that a hook returned");
        this.drop(grad);
      }
    }
  }

  private *accumulateAt(node: GradNode, grads: readonly (Tensor | null)[]): Steps<void> {
    if (node instanceof AccumulateGrad && grads[0] && node.variable.needsGrad) {
      this.addToGrad(node.variable, grads[0], true);
      for (const { callee } of [...node.afterHooks]) yield { callee, args: [node.variable] };
    }
    for (const [output, reference] of node.retains ?? []) {
      const [tensor, grad] = [reference.deref(), grads[output]];
      if (tensor && grad) this.addToGrad(tensor, grad, false);
    }
  }

  /** Gives a handle on the gradient at each of `targets`, where it is not accumulated. */
  *run(roots: readonly Edge[], targets: readonly (Edge | null)[] | undefined): Steps<(Tensor | null)[]> {
    const { accumulate, retainGraph, inputs = [] } = this.request;
    const order = reachable(roots);
    const targetsAt = new Map<GradNode, number[]>();
    targets?.forEach((edge, index) => edge && memoize(targetsAt, edge.node, (): number[] => []).push(index));
    // By output, since a compiled graph is one node for parts that eager mode would leave alone.
    const leadsToTarget = new Map<GradNode, readonly boolean[]>();
    const isNeeded = (edge: Edge | null): edge is Edge =>
      edge !== null && (!targets || targetsAt.has(edge.node) || leadsToTarget.get(edge.node)?.[edge.output] === true);
    for (const node of targets ? order.toReversed() : [])
      if (node.next.some(isNeeded)) leadsToTarget.set(node, node.outputsReaching(node.next.map(isNeeded)));

    const results = (targets ?? []).map((): Tensor | null => null);
    for (const node of order) {
      const grads = this.waiting.get(node);
      if (!grads) continue;
      position.site = node.site;
      if (node.outputs.length > 1) checkWatched(node, grads, targets);
      if (node.hooks) yield* this.runHooks(node, grads);
      for (const index of targetsAt.get(node) ?? []) {
        const grad = grads[targets?.[index]?.output ?? 0];
        if (grad && accumulate) this.addToGrad(inputs[index], grad, false);
        else if (grad) results[index] = retain(grad);
      }
      if (accumulate && !targets && (node.retains || node.next.length === 0)) yield* this.accumulateAt(node, grads);
      const passing = targets ? grads.map((grad, output) => (leadsToTarget.get(node)?.[output] ? grad : null)) : grads;
      if (node.next.length > 0 && (!targets || passing.some(Boolean))) {
        node.observers?.forEach((observer) => observer());
        for (let callee = node.recomputer?.(); callee; callee = node.recomputer?.()) yield { callee, args: [node] };
        const outcome = node.backward(passing, callGraph, targets && node.next.map(isNeeded));
        ("length" in outcome ? outcome : yield* outcome).forEach((result, input) => {
          const edge = node.next[input] ?? null;
          if (!result || !isNeeded(edge)) return node.isPrivate && this.drop(result);
          const type = edge.node.outputs[edge.output];
          const grad = node.isPrivate ? result : this.accept(result, type, `gradient ${input} of ${node.name()}`);
          if (anomalies.whereFrom && anomalies.checksNan) checkForNan(node, input, grad);
          this.send(edge, grad);
        });
        // After a warm-up, the graph from before it must be there for the real call.
        if (!retainGraph && !modes().transaction?.isLaterThan(node)) node.dropSaved?.(false);
      }
      this.waiting.delete(node);
      for (const grad of grads) this.drop(grad);
    }
    return results;
  }

  abandon(): void {
    for (const grads of this.waiting.values()) for (const grad of grads) this.drop(grad);
  }
}

function edgeAt(tensor: Tensor, role: string): Edge {
  check(tensor instanceof Tensor, () => `${role} must be a tensor, but is ${describeValue(tensor)}`);
  realize(tensor, "backward() was called");
  const edge = gradientEdge(tensor);
  if (!edge) throw new StateError(`${role} does not require grad and does not have a grad_fn`);
  return edge;
}

function seedOf(pass: BackwardPass, root: Tensor, given: Tensor | null | undefined): Tensor {
  const { sizes, numel } = root.geometry;
  if (!given && numel !== 1)
    throw new StateError(`grad can be implicitly created only for scalar outputs, but got shape ${show(sizes)}`);
  if (!given) return inStep("new_ones", root, sizes);
  if (given instanceof Tensor) {
    check(
      identical(given.geometry.sizes, sizes),
      () => `a gradient of shape ${show(given.geometry.sizes)} does not fit an output of shape ${show(sizes)}`,
    );
    realize(given, "backward() was called");
  }
  return pass.accept(given, gradientTypeOf(root), "the gradient");
}

/**
 * Gives a handle on the gradient of each of `inputs` where it is not accumulated; null for one that was not reached.
 * A callback only borrows its arguments, and keeps its own handles on what it returns.
 */
export function* backward(request: BackwardRequest): Steps<(Tensor | null)[]> {
  const { capture } = modes();
  [...request.roots, ...request.grads].filter(isTensor).forEach(store);
  request.inputs?.filter(isTensor).forEach(watchGradient);
  capture?.endForward?.();
  const roots = request.roots.map((root, index) => edgeAt(root, `output ${index}`));
  const targets = request.inputs?.map((input, index) => edgeAt(input, `input ${index}`));
  capture?.flush("backward() was called");
  const pass = new BackwardPass(request);
  const { site } = position;
  const outer = enterModes({ capture: undefined, grad: request.createGraph, settings: {}, step: undefined });
  for (const { node } of roots) node.retain();
  try {
    request.roots.forEach((root, index) => pass.send(roots[index], seedOf(pass, root, request.grads[index])));
    return yield* pass.run(roots, targets);
  } finally {
    for (const { node } of roots) node.release();
    pass.abandon();
    leaveModes(outer);
    position.site = site;
  }
}
