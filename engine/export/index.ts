/** What a program imports as "brazier/export": a zip with the model as Python, its weights, and a training script for `torchrun`. */
import { strToU8, zipSync } from "fflate";
import { check } from "../core/errors.ts";
import { isPlainObject, leavesOf } from "../core/tree.ts";
import { originalOf } from "../torch/compile/compile.ts";
import { DistributedDataParallel } from "../torch/distributed/data-parallel.ts";
import { Module } from "../torch/nn/module.ts";
import { Optimizer } from "../torch/optim/optimizer.ts";
import { save } from "../torch/serialization/index.ts";
import { handOut } from "../torch/tensor/blocks.ts";
import { describeValue, isTensor, keywords } from "../torch/tensor/index.ts";
import { axesOf, FixedSize, type General, hasAxis, type Subject, traceAlong } from "./axes.ts";
import { BodyWriter } from "./body.ts";
import { argumentHints, Functions, parameterNames } from "./functions.ts";
import { ModelFile } from "./model-file.ts";
import { PARALLEL_SOURCE } from "./parallel-source.ts";
import { cannotExport, literal } from "./python.ts";
import { shardingOf } from "./sharding.ts";
import { Value, valuesIn } from "./trace.ts";
import { trainFile } from "./train-file.ts";

export interface PyTorchOptions<A extends readonly unknown[]> {
  /** Calls the model, and gives the loss or an object with a `loss`. The example arguments are then its own, not the model's. */
  step?: (...args: A) => unknown;
  /** Its class, settings and groups are exported, but not its state. AdamW by default. */
  optimizer?: Optimizer;
  /** Arguments like the example's, which the script trains on. By default, just the example. */
  batches?: readonly Readonly<A>[];
}

/** The lines of `loss_of`, and the value that it picks. */
function findLoss(result: unknown): { lines: string[]; value?: Value } {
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
      `return ${output[1]}.float().square().mean()`,
    ],
  };
}

function isSum({ steps }: General, loss: Value | undefined): boolean {
  const step = loss && steps[loss.born];
  if (!step) return false;
  return step.kind === "operation"
    ? step.record.name === "sum" || step.args.reduction === "sum"
    : Reflect.get(step.module, "reduction") === "sum";
}

interface Draft {
  readonly sources: Record<string, string>;
  readonly file: ModelFile;
  readonly inputs: readonly string[];
}

function draft(
  subject: Subject,
  trace: General,
  names: readonly string[],
  optimizer: Optimizer | undefined,
  steps: number,
): Draft {
  const { model } = subject;
  const file = new ModelFile(new Functions(trace));
  const writer = new BodyWriter(file, trace.top, "model", argumentHints(trace.top.args, names));
  const step = `def forward_pass${writer.write().join("\n")}`;
  const sharding = shardingOf(model);
  const inputs = writer.parameters;
  const batched = valuesIn(trace.top.args).flatMap((value, at) =>
    trace.axes.length > 0 && hasAxis(value, trace.axes[0]) ? [inputs[at]] : [],
  );
  const loss = findLoss(trace.top.result);
  const free = trace.axes.map(({ name }) => (name === "batch" ? "batch size" : "sequence length")).join(" and ");
  const summary = `${model.constructor.name}, exported from Brazier.\n\n${free ? `The ${free} may change; other` : "Its"} sizes are the example's.\n`;
  const sources = {
    "model.py": file.write(summary, step),
    "train.py": trainFile({
      model,
      sharding,
      optimizer,
      step,
      inputs,
      batched,
      loss: loss.lines,
      sums: isSum(trace, loss.value),
      steps,
    }),
    ...(sharding?.isTensorParallel && { "parallel.py": PARALLEL_SOURCE }),
    "requirements.txt": "numpy\nsafetensors\ntorch>=2.14\n",
  };
  return { sources, file, inputs };
}

/** The most general code that holds: for any batch size and length, for any batch size, or for the example's sizes. */
function bestDraft(subject: Subject, write: (trace: General) => Draft): Draft {
  const axes = axesOf(subject.args);
  let reason = "it has no input with a batch";
  for (let count = axes.length; count > 0; count--) {
    try {
      return write(traceAlong(subject, axes.slice(0, count)));
    } catch (error) {
      if (!(error instanceof FixedSize)) throw error;
      reason = error.message;
    }
  }
  if (shardingOf(subject.model)?.dataDims.length) throw cannotExport(`each rank needs a smaller batch, but ${reason}`);
  return write(traceAlong(subject, []));
}

const STEPS_ON_ONE_BATCH = 10;

/**
 * The bytes of a zip: `model.py` with the same module tree and parameter names, the weights, and `train.py`, which
 * shards the model as it is sharded here. The model does not change; await the result before you change it.
 */
export function to_pytorch<A extends readonly unknown[]>(
  model: Module,
  args: Readonly<A>,
  options: PyTorchOptions<A> = {},
): Promise<Uint8Array<ArrayBuffer>> {
  check(
    model instanceof Module && Array.isArray(args),
    () =>
      `to_pytorch: expected a module and an array of example arguments, but got ${describeValue(model)} and ${describeValue(args)}`,
  );
  const {
    step,
    optimizer,
    batches = [args],
  } = keywords<PyTorchOptions<A>>("to_pytorch", ["step", "optimizer", "batches"], [options]);
  check(
    !optimizer || optimizer instanceof Optimizer,
    () => `to_pytorch: expected an optimizer, but got ${describeValue(optimizer)}`,
  );
  const tensors = batches.map((batch) => leavesOf(batch).filter(isTensor));
  const count = leavesOf(args).filter(isTensor).length;
  check(
    tensors.length > 0 && tensors.every(({ length }) => length === count),
    () => `to_pytorch: there must be batches, each with ${count} tensors as the example has`,
  );
  const outer = originalOf(model) as Module;
  const root = outer instanceof DistributedDataParallel ? (originalOf(outer.module as Module) as Module) : outer;
  const subject = { model: root, args, step: (step ?? root) as unknown as Subject["step"] };
  const names = parameterNames(step ? originalOf(subject.step) : (Object.getPrototypeOf(root) as Module).forward);
  const weights = save(root.state_dict());

  const pack = async (): Promise<Uint8Array<ArrayBuffer>> => {
    const steps = batches.length > 1 ? batches.length : STEPS_ON_ONE_BATCH;
    // Its failure is heard below, unless the draft fails first.
    weights.catch(() => undefined);
    const { sources, file, inputs } = bestDraft(subject, (trace) => draft(subject, trace, names, optimizer, steps));
    const constants = file.unsavedTensors();
    const data = tensors.flatMap((batch, index) =>
      batch.map((tensor, at) => [`${index}.${inputs[at]}`, tensor.detach()] as const),
    );
    // Weights hardly compress.
    const stored = (bytes: Uint8Array): [Uint8Array, { level: 0 }] => [bytes, { level: 0 }];
    return zipSync({
      ...Object.fromEntries(Object.entries(sources).map(([name, text]) => [name, strToU8(text)])),
      "model.safetensors": stored(await weights),
      ...(Object.keys(constants).length > 0 && { "constants.safetensors": stored(await save(constants)) }),
      "batches.safetensors": stored(await save(Object.fromEntries(data))),
    });
  };
  return handOut(pack());
}
