/** Watches a script run, and remembers how it trains and what it plans. */
import { mapLeaves } from "../../core/tree.ts";
import { type BoundCall, modes, type Observer } from "../../host/index.ts";
import { StaticCache } from "../../models/cache.ts";
import type { PlanRequest } from "../../torch/distributed/plan.ts";
import type { Module } from "../../torch/nn/index.ts";
import type { lr_scheduler, Optimizer } from "../../torch/optim/index.ts";
import { saveModes } from "../../torch/tensor/blocks.ts";
import { isTensor, keep, type Tensor } from "../../torch/tensor/index.ts";
import { gradientsOf, Loop, shardsOf } from "./loop.ts";
import { CallLog, moduleAction, operatorAction, type Pass, tensorsIn } from "./passes.ts";

export interface Planned extends PlanRequest {
  /** Runs work under the modes in which the plan was made. */
  readonly asThen: <T>(work: () => T) => T;
}

const storagesOf = (tensors: readonly Tensor[]): object[] => tensors.flatMap(shardsOf).map(({ storage }) => storage);

export class Watcher implements Observer {
  readonly log = new CallLog();
  readonly loops: Loop[] = [];
  /** By name. A later plan replaces an earlier one of its name, as in the panel. */
  readonly plans = new Map<string, Planned>();
  /** The arguments of each module's first call. */
  readonly firstCalls = new Map<Module, unknown[]>();
  /** The latest pass of each model, by its first parameter, and what was wrong with it. */
  readonly passes = new Map<Tensor, Pass>();
  readonly faults = new WeakMap<Pass, string>();
  /** For a plan's step, which is followed only once it has been chosen. */
  followsShapes = false;
  private latest: Pass | undefined;
  private readonly zeroed = new WeakSet<object>();
  /** The storages of what the script has computed from gradients. */
  private readonly derived = new WeakSet<object>();
  private depth = 0;

  private get isScript(): boolean {
    return this.depth === 0 && (this.followsShapes || !modes().capture?.shapesOnly);
  }

  private inside(run: () => unknown): unknown {
    this.depth++;
    try {
      return run();
    } finally {
      this.depth--;
    }
  }

  callOperator(call: BoundCall, next: (call: BoundCall) => unknown): unknown {
    if (!this.isScript) return next(call);
    const given = { ...call, tensors: [...call.tensors], scalars: [...call.scalars] };
    const result = this.inside(() => next(call));
    this.log.add(operatorAction(given, result), given.tensors, result);
    if (this.latest) this.noteEffects(given, result, this.latest);
    return result;
  }

  callModule(module: Module, args: readonly unknown[], run: () => unknown): unknown {
    if (!this.isScript) return run();
    if (!this.firstCalls.has(module)) {
      const own = mapLeaves(args, (leaf) => (isTensor(leaf) ? keep(leaf) : leaf instanceof StaticCache ? null : leaf));
      this.firstCalls.set(module, own as unknown[]);
    }
    const result = this.inside(run);
    this.log.add(moduleAction(module, args), tensorsIn(args), result);
    return result;
  }

  private loopsOf({ parameters }: Pass): Loop[] {
    return this.loops.filter((loop) => loop.trains(parameters));
  }

  private refuse(pass: Pass, fault: string): void {
    if (!this.faults.has(pass)) this.faults.set(pass, fault);
    for (const loop of this.loopsOf(pass)) loop.refuse(fault);
  }

  /** What an operator does to the parameters of the latest pass, or to their gradients. */
  private noteEffects({ form, args, tensors, scalars, inplace }: BoundCall, result: unknown, pass: Pass): void {
    const { name } = form.record;
    const read = new Set(storagesOf(tensors));
    const parameters = [...pass.parameters].filter((each) =>
      gradientsOf(each).some(({ storage }) => read.has(storage)),
    );
    const writes = inplace || name.endsWith("_");
    if (name === "amp_unscale") this.refuse(pass, "it uses a GradScaler: train in bfloat16, which needs none");
    else if (name === "clip_grad_norm_" || name === "clip_grad_value_") {
      // Without a limit it only measures.
      if (scalars.length === 0 || parameters.length === 0) return;
      const idle = [...pass.parameters].filter((each) => gradientsOf(each).length === 0);
      const order = name === "clip_grad_norm_" ? (args[1] as number) : undefined;
      const clipping = { limit: Number(scalars[0]), order, parameters: [...parameters, ...idle] };
      for (const loop of this.loopsOf(pass)) loop.noteClipping(clipping);
    } else if (writes) {
      const written = new Set(storagesOf(tensors.slice(0, 1)));
      const spelling = name.endsWith("_") ? name : `${name}_`;
      const hits = (others: readonly Tensor[]): boolean => storagesOf(others).some((storage) => written.has(storage));
      if (hits([...pass.parameters])) this.refuse(pass, `it changes a parameter by hand, with ${spelling}`);
      else if (!hits(parameters.flatMap(gradientsOf))) return;
      else if (spelling === "zero_") for (const storage of written) this.zeroed.add(storage);
      else this.refuse(pass, `it changes a gradient by hand, with ${spelling}`);
    } else if (tensors.length === 1 && [...read].some((storage) => this.zeroed.has(storage))) {
      // A DTensor copies the gradient that it is given.
      for (const storage of storagesOf(tensorsIn(result))) this.zeroed.add(storage);
    } else if (parameters.length > 0 || [...read].some((storage) => this.derived.has(storage))) {
      for (const storage of storagesOf(tensorsIn(result))) if (!read.has(storage)) this.derived.add(storage);
    }
  }

  callBackward(roots: readonly Tensor[], grads: readonly (Tensor | null)[], run: () => unknown): unknown {
    if (!this.isScript) return run();
    const since = Math.max(0, ...this.loops.map(({ stepped }) => stepped));
    const pass = this.log.passOf(roots[0], since);
    if (pass) {
      const isStale = ({ storage }: Tensor): boolean => !this.zeroed.delete(storage);
      const stale = [...pass.parameters].filter((parameter) => gradientsOf(parameter).filter(isStale).length > 0);
      for (const loop of this.loopsOf(pass)) loop.notePass(pass, stale);
      this.passes.set([...pass.parameters][0], (this.latest = pass));
      if (pass.carries) this.refuse(pass, "it carries a tensor from one step to the next, such as a hidden state");
      if (roots.length > 1 || grads.some(Boolean))
        this.refuse(pass, "backward() is given gradients or several tensors: make one loss of them");
    }
    return this.inside(run);
  }

  noteOptimizer(optimizer: Optimizer): void {
    this.loops.push(new Loop(optimizer));
  }

  private loopOf(optimizer: Optimizer): Loop | undefined {
    return this.loops.find((loop) => loop.optimizer === optimizer);
  }

  noteScheduler(scheduler: lr_scheduler.LRScheduler): void {
    this.loopOf(scheduler.optimizer)?.noteScheduler(scheduler);
  }

  noteStep(optimizer: Optimizer): void {
    const loop = this.loopOf(optimizer);
    if (!loop || !this.isScript) return;
    if (loop.parameters.flatMap(gradientsOf).some(({ storage }) => this.derived.has(storage)))
      loop.refuse("it assigns to a parameter's grad");
    loop.noteStep(this.log.clock++);
  }

  notePlan(name: string, request: PlanRequest): void {
    this.plans.set(name, { ...request, asThen: saveModes() });
  }
}
