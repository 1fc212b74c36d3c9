/** Follows one rank through a forward pass, and works out the backward pass that autograd would run. */
import { decompose } from "../../compiler/rewrite.ts";
import type { Signature } from "../../compiler/signature.ts";
import { memoize } from "../../core/cache.ts";
import { ELEMENT_BYTES } from "../../core/dtype.ts";
import { position } from "../../core/events.ts";
import { leavesOf } from "../../core/tree.ts";
import type { Application, Storage } from "../../host/index.ts";
import { dotPrimitive, isNodeOf, type Node } from "../../ops/prims/index.ts";
import type { PlanStep, StepPhase } from "../../protocol/sharding-plan.ts";
import { FunctionTrace } from "../graph/record.ts";
import type { Module } from "../nn/module.ts";
import { isTensor, type Tensor } from "../tensor/index.ts";
import { type Gathering, gatherings } from "./data-parallel.ts";
import { DTensor } from "./dtensor.ts";
import { product } from "./mesh.ts";

function flopsOfNode(node: Node): number {
  const [first, second] = node.inputs;
  if (isNodeOf(node, dotPrimitive))
    return 2 * product(node.outputs[0].shape) * product(first.shape.slice(first.ndim - node.attrs.depth));
  // Scores, and then their product with the values.
  return node.op === "attention" ? 2 * (product(first.shape) + product(node.outputs[0].shape)) * second.size(2) : 0;
}

const flopCounts = new WeakMap<Signature, number>();
const flopsOf = (signature: Signature): number =>
  memoize(flopCounts, signature, () =>
    decompose(signature.program.graph).nodes.reduce((sum, node) => sum + flopsOfNode(node), 0),
  );

export class Planner extends FunctionTrace {
  readonly steps: PlanStep[] = [];
  readonly outputs = new Map<string, DTensor>();
  readonly gatherings = new Set<Gathering>();
  /** The most that is saved at once, with the largest checkpointed region being computed again. */
  private kept = 0;
  private recomputed = 0;
  private readonly saved = new Set<Storage>();
  private readonly sizes = new WeakMap<Storage, number>();
  private readonly backward: (() => void)[] = [];
  private readonly paths: ReadonlyMap<object, string>;
  private readonly held: ReadonlySet<Storage>;

  constructor(model: Module) {
    super(true, "the step cannot be planned from shapes alone");
    this.paths = new Map(model.named_modules().map(([name, module]) => [module, name]));
    this.held = new Set([...model.parameters(), ...model.buffers()].map((tensor) => firstShard(tensor).storage));
  }

  get activationBytes(): number {
    return this.kept + this.recomputed;
  }

  override record(application: Application): boolean {
    const { signature, inputs, outputs, gradient } = application;
    for (const tensor of [...inputs, ...outputs]) {
      memoize(this.sizes, tensor.storage, () => tensor.geometry.span * tensor.element_size());
      const gathering = gatherings.get(tensor.storage);
      if (gathering) this.gatherings.add(gathering);
    }
    const [flops, { module }] = [flopsOf(signature), position];
    this.compute("forward", flops, module);
    if (!gradient) return super.record(application);
    // A product's two gradients are a product each.
    this.backward.push(() =>
      this.compute("backward", flops * Math.min(gradient.wanted.filter(Boolean).length, 2), module),
    );
    const { saved, forward } = gradient.halves;
    for (const { from, index } of saved) {
      const tensor = (from === "input" ? inputs : outputs).at(index);
      const extra = forward.graph.outputs[index];
      if (tensor) this.save(tensor);
      else this.kept += product(extra.shape) * ELEMENT_BYTES[extra.dtype];
    }
    return super.record(application);
  }

  private save({ storage, geometry }: Tensor): void {
    if (this.saved.has(storage) || this.held.has(storage) || gatherings.has(storage)) return;
    this.saved.add(storage);
    this.kept += this.sizes.get(storage) ?? geometry.span * ELEMENT_BYTES[storage.dtype];
  }

  private compute(phase: StepPhase, flops: number, module: string): void {
    const last = this.steps.at(-1);
    if (flops === 0) return;
    if (last?.kind !== "compute" || last.phase !== phase) this.steps.push({ kind: "compute", phase, flops, module });
    else this.steps.splice(-1, 1, { ...last, flops: last.flops + flops, module: commonPath(last.module, module) });
  }

  observeBackward(observer: () => void): void {
    this.backward.push(observer);
  }

  override callModule(module: object, args: readonly unknown[], run: () => unknown): unknown {
    const outer = position.module;
    const path = (position.module = this.paths.get(module) ?? outer);
    try {
      const result = super.callModule(module, args, run);
      const output = leavesOf(result).find(isTensor);
      if (output instanceof DTensor && path !== outer) this.outputs.set(path, output);
      return result;
    } finally {
      position.module = outer;
    }
  }

  checkpoint(args: readonly unknown[], run: () => unknown): unknown {
    for (const tensor of leavesOf(args).filter(isTensor)) this.save(firstShard(tensor));
    // Keeps the region's first computation apart from the one before it.
    this.steps.push({ kind: "compute", phase: "forward", flops: 0, module: position.module });
    const [first, kept] = [this.steps.length - 1, this.kept];
    const result = run();
    const again = this.steps.slice(first).map((step): PlanStep => ({ ...step, phase: "backward" }));
    this.backward.push(() => this.steps.push(...again));
    [this.recomputed, this.kept] = [Math.max(this.recomputed, this.kept - kept), kept];
    return result;
  }

  /** Follows both passes. Gives whether there is a backward one. */
  follow(step: () => unknown): boolean {
    const trains = leavesOf(this.run("plan", step)).some((leaf) => isTensor(leaf) && leaf.requires_grad);
    if (trains) for (const work of this.backward.toReversed()) work();
    return trains;
  }
}

const firstShard = (tensor: Tensor): Tensor => (tensor instanceof DTensor ? tensor.shards.locals[0] : tensor);

/** The innermost module that holds both. */
function commonPath(a: string, b: string): string {
  const [first, second] = [a.split("."), b.split(".")];
  const differs = first.findIndex((name, at) => name !== second[at]);
  return differs < 0 ? a : first.slice(0, differs).join(".");
}
