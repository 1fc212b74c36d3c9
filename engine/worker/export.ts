/** "Export to PyTorch" for a script as it stands: finds its model, its loss and its optimizer by watching it run. */
import { StateError } from "../core/errors.ts";
import { leavesOf, mapLeaves } from "../core/tree.ts";
import { to_pytorch } from "../export/index.ts";
import { type BoundCall, dispatch, modes, type Observer } from "../host/index.ts";
import { keep, nn, type optim, type Tensor } from "../index.ts";
import { StaticCache } from "../models/cache.ts";
import type { Report } from "../protocol/index.ts";
import { DTensor } from "../torch/distributed/dtensor.ts";
import { setModes } from "../torch/tensor/blocks.ts";
import { isTensor } from "../torch/tensor/index.ts";

/** A call that the script made itself, outside any module. */
interface Call {
  readonly order: number;
  readonly module?: nn.Module;
  readonly inputs: readonly Tensor[];
  readonly outputs: readonly Tensor[];
  /** The calls that made or last changed its inputs. */
  readonly sources: readonly Call[];
  /** Makes it again, on other tensors. */
  replay(inputs: readonly Tensor[]): unknown;
}

interface Found {
  readonly model: nn.Module;
  readonly args: readonly unknown[];
  readonly step?: (...args: unknown[]) => unknown;
  /** The modes in which the step ran: a script often ends with `eval()`. */
  readonly training?: readonly (readonly [nn.Module, boolean])[];
}

const tensorsIn = (tree: unknown): Tensor[] => leavesOf(tree).filter(isTensor);
const sizeOf = (module: nn.Module): number =>
  module.parameters().reduce((count, parameter) => count + parameter.numel(), 0);

class Watcher implements Observer {
  /** The first call of the largest model, for a script that never trains. */
  largest: Found | undefined;
  /** The step behind the first loss. */
  found: Found | undefined;
  readonly optimizers: optim.Optimizer[] = [];
  isWatching = true;
  private readonly seen = new WeakSet<object>();
  private readonly producers = new WeakMap<Tensor, Call>();
  private depth = 0;
  private calls = 0;

  private follow(call: Omit<Call, "order" | "outputs" | "sources">, run: () => unknown): unknown {
    if (!this.isWatching || this.depth > 0 || modes().capture?.shapesOnly) return run();
    this.depth++;
    try {
      const result = run();
      const sources = call.inputs.flatMap((input) => this.producers.get(input) ?? []);
      const made = { ...call, sources, order: this.calls++, outputs: tensorsIn(result) };
      // Only what might lead to a loss is remembered, since that holds on to its inputs.
      if (modes().grad) for (const output of made.outputs) this.producers.set(output, made);
      return result;
    } finally {
      this.depth--;
    }
  }

  callOperator(call: BoundCall, next: (call: BoundCall) => unknown): unknown {
    return this.follow(
      { inputs: [...call.tensors], replay: (tensors) => dispatch({ ...call, tensors: [...tensors] }) },
      () => next(call),
    );
  }

  callModule(module: nn.Module, args: readonly unknown[], run: () => unknown): unknown {
    if (this.isWatching && this.depth === 0 && !modes().capture?.shapesOnly && !this.seen.has(module)) {
      this.seen.add(module);
      if (sizeOf(module) > (this.largest ? sizeOf(this.largest.model) : 0)) {
        const own = mapLeaves(args, (leaf) =>
          isTensor(leaf) ? keep(leaf) : leaf instanceof StaticCache ? null : leaf,
        );
        this.largest = { model: module, args: own as unknown[] };
      }
    }
    const replay = (tensors: readonly Tensor[]): unknown => {
      let next = 0;
      return Reflect.apply(
        module,
        undefined,
        mapLeaves(args, (leaf) => (isTensor(leaf) ? tensors[next++] : leaf)) as unknown[],
      );
    };
    return this.follow({ module, inputs: tensorsIn(args), replay }, run);
  }

  noteOptimizer(optimizer: optim.Optimizer): void {
    this.optimizers.push(optimizer);
  }

  noteBackward([loss]: readonly Tensor[]): void {
    this.found ??= this.stepOf(loss);
    if (this.found) this.isWatching = false;
  }

  /** The calls behind `loss`, from its model's on, as a function of the tensors that they took from the script. */
  private stepOf(loss: Tensor): Found | undefined {
    const behind = new Set([this.producers.get(loss)].filter((call) => call !== undefined));
    for (const call of behind) for (const source of call.sources) behind.add(source);
    const ordered = [...behind].sort((a, b) => a.order - b.order);
    const trained = ordered.flatMap(({ module }) => (module && sizeOf(module) > 0 ? [module] : []));
    if (trained.length === 0) return undefined;
    const model = trained.reduce((a, b) => (sizeOf(b) > sizeOf(a) ? b : a));
    const learned = new Set<Call>();
    for (const call of ordered) {
      const usesWeights = call.module
        ? trained.includes(call.module)
        : call.inputs.some((input) => input instanceof nn.Parameter);
      if (usesWeights || call.sources.some((source) => learned.has(source))) learned.add(call);
    }
    // Reshaping the targets belongs to the step. Picking them from a data set does not.
    const reshapes = ({ inputs, outputs }: Call): boolean =>
      inputs.length === 1 && inputs[0].numel() === outputs[0].numel();
    const start = ordered.findIndex((call) => learned.has(call));
    const needed = new Set(learned);
    for (const call of needed)
      for (const source of call.sources) if (reshapes(source) && ordered.indexOf(source) > start) needed.add(source);
    const calls = ordered.filter((call) => needed.has(call));
    const made = new Set(calls.flatMap(({ inputs, outputs }) => outputs.filter((output) => !inputs.includes(output))));
    const sources = [...new Set(calls.flatMap(({ inputs }) => inputs))].filter(
      (input) => !made.has(input) && !(input instanceof nn.Parameter),
    );
    const step = (batch: unknown): unknown => {
      const now = new Map(tensorsIn(batch).map((tensor, at) => [sources[at], tensor]));
      for (const { inputs, outputs, replay } of calls)
        tensorsIn(replay(inputs.map((input) => now.get(input) ?? input))).forEach((output, at) =>
          now.set(outputs[at], output),
        );
      return now.get(loss);
    };
    const names = sources.length === 2 ? ["inputs", "targets"] : sources.map((_, at) => `input_${at}`);
    const batch = Object.fromEntries(
      sources.map((source, at) => [names[at], keep(source instanceof DTensor ? source.full_tensor() : source)]),
    );
    return { model, args: [batch], step, training: model.modules().map((module) => [module, module.training]) };
  }
}

/** Runs the whole script, so that the weights are the trained ones. */
export async function exportScript(execute: () => Promise<void>): Promise<Report> {
  const watcher = new Watcher();
  setModes({ observer: watcher });
  try {
    await execute();
  } finally {
    setModes({ observer: undefined });
  }
  const { found, optimizers } = watcher;
  const { model, args, step } = found ?? watcher.largest ?? {};
  if (!model || !args)
    throw new StateError("The script called no nn.Module that has parameters, so there is nothing to export");
  for (const [module, training] of found?.training ?? []) module.training = training;
  const own = new Set<Tensor>(model.parameters());
  const optimizer = optimizers.find(({ param_groups }) =>
    param_groups.some(({ params }) => params.some((parameter) => own.has(parameter))),
  );
  const bytes = await to_pytorch(model, args, { step, optimizer });
  return {
    type: "export",
    name: (model instanceof nn.parallel.DistributedDataParallel ? model.module : model).constructor.name,
    bytes,
  };
}
