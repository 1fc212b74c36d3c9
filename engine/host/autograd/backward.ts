/** The autograd engine: walks the graph from its roots, latest node first. */
import { memoize } from "../../core/cache.ts";
import { check, StateError } from "../../core/errors.ts";
import { position } from "../../core/events.ts";
import { withModes } from "../../core/modes.ts";
import { activeCapture, watchGradient, withoutCapture } from "../dispatch/apply.ts";
import { describeValue } from "../dispatch/bind.ts";
import { gradientEdge } from "../dispatch/history.ts";
import { isReplacement } from "../../torch/tensor/hooks.ts";
import { activeRehearsal } from "../dispatch/rehearsal.ts";
import { keep } from "../../torch/tensor/scope.ts";
import { isSharded, sharding } from "../dispatch/sharding.ts";
import {
  AccumulateGrad,
  type Edge,
  type GradientType,
  type GradNode,
  gradientTypeOf,
  hiddenGradient,
} from "../tensor/tape.ts";
import { checkAlive, realize, Tensor } from "../tensor/tensor.ts";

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

/** Makes a gradient fit its tensor, as PyTorch does with what user code returns. */
function conform(grad: unknown, { shape, dtype, device }: GradientType, source: string): Tensor {
  check(grad instanceof Tensor, () => `${source} must be a tensor or null, but is ${describeValue(grad)}`);
  checkAlive(grad);
  check(grad.storage.device === device, () => `${source} is on ${grad.device}, but its tensor is on ${device.name}`);
  const { sizes } = grad.geometry;
  const extra = sizes.length - shape.length;
  check(
    extra >= 0 && shape.every((size, axis) => size === 1 || size === sizes[axis + extra]),
    () => `${source} has shape [${sizes.join(", ")}], but its tensor has shape [${shape.join(", ")}]`,
  );
  const broadcast = sizes.flatMap((size, axis) => (axis < extra || size !== shape[axis - extra] ? [axis] : []));
  return (broadcast.length > 0 ? grad.sum(broadcast).reshape([...shape]) : grad).type(dtype);
}

/** The nodes behind the roots. Every edge leads to an older node, so sorting by age gives a valid order. */
function reachable(roots: readonly Edge[]): GradNode[] {
  const nodes = new Set(roots.map(({ node }) => node));
  for (const node of nodes) for (const edge of node.next) if (edge) nodes.add(edge.node);
  return [...nodes].sort((a, b) => b.sequence - a.sequence);
}

/** A compiled graph passes gradients along its inside without showing them to the tensors that it also returned. */
function checkWatched(node: GradNode, grads: readonly (Tensor | null)[], targets: readonly Edge[] = []): void {
  const asked = targets.filter((edge) => edge.node === node).map(({ output }) => output);
  const hooked = [...(node.hooks ?? [])].flatMap(([output, hooks]) => (hooks.size > 0 ? [output] : []));
  for (const output of [...asked, ...hooked, ...(node.retains?.keys() ?? [])]) {
    if (node.dependentsOf?.(output).some((other) => grads[other])) throw hiddenGradient();
  }
}

class BackwardPass {
  private readonly waiting = new Map<GradNode, (Tensor | null)[]>();
  /** Gradients that only this pass holds: it may overwrite them, give them away or free them. */
  private readonly owned = new Set<Tensor>();

  constructor(private readonly request: BackwardRequest) {}

  own(tensor: Tensor): Tensor {
    if (!this.request.createGraph) this.owned.add(tensor);
    return tensor;
  }

  private drop(tensor: Tensor | null): void {
    if (tensor && this.owned.delete(tensor)) tensor.dispose();
  }

  send({ node, output }: Edge, grad: Tensor): void {
    const slots = memoize(this.waiting, node, () => new Array<Tensor | null>(node.outputs.length).fill(null));
    const earlier = slots[output];
    slots[output] = earlier ? this.own(earlier.add(grad)) : grad;
    if (!earlier) return;
    this.drop(earlier);
    this.drop(grad);
  }

  private addToGrad(tensor: Tensor, grad: Tensor, isLastUse: boolean): void {
    const old = tensor.accumulated;
    activeRehearsal()?.remember(tensor);
    if (old && !this.request.createGraph) return void old.add_(grad);
    const isWhole = grad.geometry.contiguous && grad.offset === 0 && grad.storage.references === 1;
    const adopts = !old && isLastUse && isWhole && this.owned.delete(grad);
    tensor.gradIsPrivate = !this.request.createGraph;
    tensor.accumulated = keep(old ? old.add(grad) : adopts ? grad : grad.clone({ memory_format: "contiguous_format" }));
  }

  private runHooks(node: GradNode, grads: (Tensor | null)[]): void {
    for (const [output, hooks] of node.hooks ?? []) {
      for (const hook of [...hooks]) {
        const grad = grads[output];
        if (!grad) continue;
        this.owned.delete(grad);
        const replaced: unknown = hook(grad);
        if (isReplacement(replaced, grad))
          grads[output] = conform(replaced, node.outputs[output], "the gradient that a hook returned");
      }
    }
  }

  run(roots: readonly Edge[], targets: readonly Edge[] | undefined): (Tensor | null)[] {
    const { accumulate, retainGraph, inputs = [] } = this.request;
    const order = reachable(roots);
    const targetsAt = new Map<GradNode, number[]>();
    targets?.forEach(({ node }, index) => memoize(targetsAt, node, (): number[] => []).push(index));
    const leadsToTarget = new Set<GradNode>();
    const isNeeded = (edge: Edge | null): edge is Edge =>
      edge !== null && (!targets || targetsAt.has(edge.node) || leadsToTarget.has(edge.node));
    if (targets) for (const node of order.toReversed()) if (node.next.some(isNeeded)) leadsToTarget.add(node);

    const results = inputs.map((): Tensor | null => null);
    for (const node of order) {
      const grads = this.waiting.get(node);
      if (!grads) continue;
      this.waiting.delete(node);
      position.site = node.site;
      if (node.outputs.length > 1) checkWatched(node, grads, targets);
      this.runHooks(node, grads);
      for (const index of targetsAt.get(node) ?? []) {
        const grad = grads[targets?.[index].output ?? 0];
        if (grad && accumulate) this.addToGrad(inputs[index], grad, false);
        else if (grad) this.owned.delete((results[index] = grad));
      }
      if (accumulate && !targets) this.accumulateAt(node, grads);
      if (node.next.length > 0 && (!targets || leadsToTarget.has(node))) {
        if (!node.isPrivate) for (const grad of grads) if (grad) this.owned.delete(grad);
        node.observers?.forEach((observer) => observer());
        node.backward(grads).forEach((result, input) => {
          if (!result) return;
          const edge = node.next[input] ?? null;
          if (node.isPrivate) this.own(result);
          if (!isNeeded(edge)) return this.drop(result);
          this.send(
            edge,
            node.isPrivate
              ? result
              : conform(result, edge.node.outputs[edge.output], `gradient ${input} of ${node.name()}`),
          );
        });
        if (!retainGraph && !activeRehearsal()) node.release();
      }
      for (const grad of grads) this.drop(grad);
    }
    return results;
  }

  private accumulateAt(node: GradNode, grads: readonly (Tensor | null)[]): void {
    if (node instanceof AccumulateGrad && grads[0] && node.variable.needsGrad) {
      this.addToGrad(node.variable, grads[0], true);
      for (const hook of [...node.afterHooks]) hook(node.variable);
    }
    for (const [output, reference] of node.retains ?? []) {
      const [tensor, grad] = [reference.deref(), grads[output]];
      if (tensor && grad) this.addToGrad(tensor, grad, false);
    }
  }

  abandon(): void {
    for (const tensor of this.owned) tensor.dispose();
  }
}

function edgeOf(tensor: Tensor, role: string): Edge {
  check(tensor instanceof Tensor, () => `${role} must be a tensor, but is ${describeValue(tensor)}`);
  realize(tensor, "backward() was called");
  const edge = gradientEdge(tensor);
  if (!edge) throw new StateError(`${role} does not require grad and does not have a grad_fn`);
  return edge;
}

/** Gives the gradient of each of `inputs` where it is not accumulated; null for one that was not reached. */
export function runBackward(request: BackwardRequest): (Tensor | null)[] {
  if ([...request.roots, ...request.grads, ...(request.inputs ?? [])].some(isSharded))
    return sharding.backward(request);
  for (const tensor of [...request.roots, ...request.grads])
    if (tensor instanceof Tensor) tensor.storage.pending?.keep(tensor.storage);
  for (const input of request.inputs ?? []) if (input instanceof Tensor) watchGradient(input);
  activeCapture()?.endForward?.();
  const roots = request.roots.map((root, index) => edgeOf(root, `output ${index}`));
  const targets = request.inputs?.map((input, index) => edgeOf(input, `input ${index}`));
  const pass = new BackwardPass(request);
  const { site } = position;
  const walk = (): (Tensor | null)[] => {
    request.roots.forEach((root, index) => {
      const given = request.grads[index];
      if (!given && root.geometry.numel !== 1) {
        throw new StateError(
          `grad can be implicitly created only for scalar outputs, but got shape [${root.shape.join(", ")}]`,
        );
      }
      if (given instanceof Tensor) {
        check(
          given.shape.join() === root.shape.join(),
          () =>
            `a gradient of shape [${given.shape.join(", ")}] does not fit an output of shape [${root.shape.join(", ")}]`,
        );
        realize(given, "backward() was called");
      }
      pass.send(
        roots[index],
        given ? conform(given, gradientTypeOf(root), "the gradient") : pass.own(root.new_ones(root.shape)),
      );
    });
    return pass.run(roots, targets);
  };
  try {
    return withoutCapture("backward() was called", () => withModes({ grad: request.createGraph, settings: {} }, walk));
  } finally {
    pass.abandon();
    position.site = site;
  }
}
