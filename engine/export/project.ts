/** Writes the files of an export, and packs them. */
import { strToU8, zipSync } from "fflate";
import { isPlainObject, leavesOf } from "../core/tree.ts";
import { accumulationHooks, gradientHooks } from "../host/index.ts";
import { originalOf } from "../torch/compile/compile.ts";
import { DistributedDataParallel } from "../torch/distributed/data-parallel.ts";
import { compositeOf } from "../torch/tensor/composite.ts";
import type { Module } from "../torch/nn/module.ts";
import { save } from "../torch/serialization/index.ts";
import { handOut } from "../torch/tensor/blocks.ts";
import { isTensor, type Tensor } from "../torch/tensor/index.ts";
import { axesOf, FixedSize, type General, type Subject, traceAlong } from "./axes.ts";
import { BatchSplit } from "./batch-split.ts";
import { BodyWriter } from "./body.ts";
import { argumentHints, Functions, parameterNames } from "./functions.ts";
import { ModelFile } from "./model-file.ts";
import { optimizerState, type Update } from "./optimizer.ts";
import { PARALLEL_SOURCE } from "./parallel-source.ts";
import { cannotExport, literal } from "./python.ts";
import { RANKS_SOURCE } from "./ranks-source.ts";
import { SchedulerWriter } from "./schedulers.ts";
import { replicationLines, type Sharding, shardingOf } from "./sharding.ts";
import { Value, valuesIn } from "./trace.ts";
import { trainFile } from "./train-file.ts";
import { confinement, mayLeaveUnused } from "./uses.ts";

export interface Project {
  readonly model: Module;
  readonly args: readonly unknown[];
  /** By default, the arguments go to the model. */
  readonly step?: Subject["step"];
  readonly batches: readonly (readonly unknown[])[];
  readonly update: Update;
  /** For a model that was built from shapes alone. */
  readonly lacksWeights?: boolean;
}

/** The module itself, without `compile` or DDP around it. */
export function unwrapped(module: Module): Module {
  const outer = originalOf(module) as Module;
  return outer instanceof DistributedDataParallel ? unwrapped(outer.module as Module) : outer;
}

/** The lines of `loss_of`, and the value that it picks. */
function findLoss(result: unknown): { lines: string[]; value: Value } {
  const first = (tree: unknown, text: string, accepts: (value: Value) => boolean): [Value, string] | undefined => {
    if (tree instanceof Value) return accepts(tree) ? [tree, text] : undefined;
    const entries = Array.isArray(tree)
      ? [...tree.entries()]
      : isPlainObject(tree)
        ? Object.entries(tree).sort(([a], [b]) => Number(b === "loss") - Number(a === "loss"))
        : [];
    return entries.map(([key, item]) => first(item, `${text}[${literal(key)}]`, accepts)).find(Boolean);
  };
  const loss = first(result, "output", ({ shape, tensor }) => shape.length === 0 && tensor.is_floating_point());
  if (loss) return { lines: [`return ${loss[1]}`], value: loss[0] };
  const output = first(result, "output", () => true);
  if (!output) throw cannotExport("it returns no tensor");
  return {
    lines: [
      "# No loss was exported, so this one only shows that the model trains. Put yours here.",
      `return ranks.mean(${output[1]}.float().square().mean())`,
    ],
    value: output[0],
  };
}

/** The step as Python, with the classes that it calls. */
interface Draft {
  readonly trace: General;
  readonly file: ModelFile;
  readonly step: string;
  readonly inputs: readonly string[];
  readonly split?: BatchSplit;
  /** Why the batch could not be cut. */
  readonly staysWhole?: string;
}

function draft(trace: General, names: readonly string[], split?: BatchSplit): Draft {
  const file = new ModelFile(new Functions(trace), split);
  const writer = new BodyWriter(file, trace.top, "model", argumentHints(trace.top.args, names));
  return { trace, file, step: `def forward_pass${writer.write().join("\n")}`, inputs: writer.parameters, split };
}

/** The most general code that holds: for any batch size and length, for any batch size, or for the example's sizes. */
function bestDraft(subject: Subject, names: readonly string[], sharding: Sharding | undefined): Draft {
  const axes = axesOf(subject.args);
  const cutsBatch = !sharding || sharding.dataDims.length > 0;
  let reason = "it has no input with a batch";
  const attempt = <T>(work: () => T): T | undefined => {
    try {
      return work();
    } catch (error) {
      if (!(error instanceof FixedSize)) throw error;
      reason = error.message;
      return undefined;
    }
  };
  let whole: Draft | undefined;
  for (let count = axes.length; count > 0; count--) {
    const trace = attempt(() => traceAlong(subject, axes.slice(0, count)));
    if (!trace) continue;
    const best = attempt(() => draft(trace, names, cutsBatch ? new BatchSplit(trace) : undefined));
    if (best) return best;
    whole ??= attempt(() => draft(trace, names));
  }
  if (sharding && cutsBatch) throw cannotExport(`each rank needs a smaller batch, but ${reason}`);
  return { ...(whole ?? draft(traceAlong(subject, []), names)), staysWhole: sharding ? undefined : reason };
}

/** The body of `parallelize`. */
function planOf({ trace, file, split }: Draft, sharding: Sharding | undefined, loss: Value): string[] {
  const isConfined = confinement(trace);
  const uses = {
    isSelfContained: (module: Module) => isConfined(module) && !file.bypassed.has(module),
    mayLeaveUnused: mayLeaveUnused(trace, loss),
  };
  const norms = [...(split?.batchNorms ?? [])];
  const paths = file.functions.paths.within(file.functions.root);
  const skipped = norms.flatMap(([module, isCut]) => (isCut ? [] : [paths.get(module)]));
  const sharing = `ranks.share_statistics(model${skipped.length > 0 ? `, skip=${literal(skipped)}` : ""})`;
  return [
    ...(norms.length > skipped.length ? [sharing] : []),
    ...(sharding?.lines(uses) ?? replicationLines("mesh", uses)),
  ];
}

function checkBatches(batches: readonly Tensor[][], batched: readonly boolean[], sharding: Sharding): void {
  const { shape, names, dataDims } = sharding;
  const parts = dataDims.reduce((count, name) => count * shape[names.indexOf(name)], 1);
  const uneven = batches.flatMap((batch) => batch.filter((tensor, at) => batched[at] && tensor.size(0) % parts !== 0));
  if (uneven.length > 0)
    throw cannotExport(`a batch of ${uneven[0].size(0)} does not divide evenly among ${parts} ranks`);
}

function checkHooks(model: Module): void {
  for (const [name, parameter] of model.named_parameters()) {
    if (!parameter.requires_grad || compositeOf(parameter)) continue;
    if (gradientHooks(parameter).size + accumulationHooks(parameter).size > 0)
      throw cannotExport(`"${name}" has a hook on its gradient: remove it first`);
  }
}

const STEPS_ON_FEW_BATCHES = 10;

/** The model and the optimizer are read before the first await. */
async function pack(project: Project): Promise<Uint8Array<ArrayBuffer>> {
  const { args, update, lacksWeights = false } = project;
  const model = unwrapped(project.model);
  const subject = { model, args, step: project.step ?? (model as unknown as Subject["step"]) };
  const names = parameterNames(
    project.step ? originalOf(subject.step) : (Object.getPrototypeOf(model) as Module).forward,
  );
  checkHooks(model);
  const sharding = shardingOf(model);
  const best = bestDraft(subject, names, sharding);
  const { trace, file, step, inputs, split, staysWhole } = best;
  const batches = project.batches.map((batch) => leavesOf(batch).filter(isTensor));
  const batched = valuesIn(trace.top.args).map((value) => split?.cutOf(value) === 0);
  if (sharding) checkBatches(batches, batched, sharding);

  const loss = findLoss(trace.top.result);
  const free = trace.axes.map(({ name }) => (name === "batch" ? "batch size" : "sequence length")).join(" and ");
  const summary = `${model.constructor.name}, exported from Brazier.\n\n${free ? `The ${free} may change; other` : "Its"} sizes are the example's.\n`;
  const state = optimizerState(model, update.optimizer);
  const schedulers =
    update.optimizer && update.schedules.length > 0
      ? new SchedulerWriter(update.optimizer, update.schedules)
      : undefined;
  const steps = Math.floor(batches.length / update.accumulation);
  const sources = {
    "model.py": file.write(summary, step, lacksWeights),
    "train.py": trainFile({
      model,
      sharding,
      plan: planOf(best, sharding, loss.value),
      update,
      schedulers,
      hasState: Object.keys(state).length > 0,
      step,
      inputs,
      batched: inputs.filter((_, at) => batched[at]),
      staysWhole,
      loss: loss.lines,
      steps: steps > 1 ? steps : STEPS_ON_FEW_BATCHES,
    }),
    "ranks.py": RANKS_SOURCE,
    ...(sharding?.isTensorParallel && { "parallel.py": PARALLEL_SOURCE }),
    ...(schedulers && schedulers.tables.length > 0 && { "schedules.json": JSON.stringify(schedulers.tables) }),
    "requirements.txt": "numpy\nsafetensors\ntorch>=2.14\n",
  };

  const constants = file.unsavedTensors();
  const data = batches.flatMap((batch, index) =>
    batch.map((tensor, at) => [`${index}.${inputs[at]}`, tensor.detach()] as const),
  );
  const tensors = {
    ...(!lacksWeights && { model: model.state_dict() }),
    ...(Object.keys(constants).length > 0 && { constants }),
    ...(Object.keys(state).length > 0 && { optimizer: state }),
    batches: Object.fromEntries(data),
  };
  // Weights hardly compress.
  const stored = Object.entries(tensors).map(
    async ([name, content]) =>
      [`${name}.safetensors`, [await save(content), { level: 0 }]] as [string, [Uint8Array, { level: 0 }]],
  );
  return zipSync({
    ...Object.fromEntries(Object.entries(sources).map(([name, text]) => [name, strToU8(text)])),
    ...Object.fromEntries(await Promise.all(stored)),
  });
}

export const writeProject = (project: Project): Promise<Uint8Array<ArrayBuffer>> => handOut(pack(project));
