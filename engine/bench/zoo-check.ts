/**
 * Holds a model of the zoo against what scripts/record/bench_zoo.py recorded from transformers. Both sides make the
 * weights and one example from a hash, and leave dropout off, since their random numbers differ.
 */
import { invariant } from "../core/errors.ts";
import * as torch from "../index.ts";
import type * as models from "../models/index.ts";
import { upload } from "./contenders.ts";
import { checkSamples } from "./expected.ts";
import recordings from "./fixtures/zoo.json" with { type: "json" };
import { countOf, hash, uniform } from "./problems.ts";

type Tensors = Record<string, torch.Tensor>;
type Model = torch.nn.Module & { forward(inputs: Tensors): models.modeling.ModelOutput };

export interface Entry {
  readonly detail: string;
  create(): Model;
  /** With `labels`, which inference leaves out. */
  inputs(batch: number): Tensors;
}

/** Keeps float16's small gradients from vanishing, as a `GradScaler` does. */
const LOSS_SCALE = 256;

const seedOf = (name: string): number =>
  [...name].reduce((seed, letter) => hash(seed, letter.charCodeAt(0)) % 65536, 0);

function weightOf(name: string, shape: readonly number[]): torch.Tensor {
  const isScale = shape.length === 1 && name.endsWith("weight");
  // T5 leaves the scale of its attention to the weights of the queries.
  const gain = name.endsWith(".q.weight") ? 0.125 : 1;
  const spread = shape.length === 1 ? 0.125 : gain / Math.sqrt(countOf(shape.slice(1)));
  return upload(uniform(shape, seedOf(name), { centre: Number(isScale), spread }));
}

function inputOf(name: string, { shape, dtype }: torch.Tensor): torch.Tensor {
  if (dtype !== torch.int64) return upload(uniform(shape, seedOf(name)));
  // Tokens stay clear of the special ones, and a class within the fewest that a model has.
  const count = shape.length === 1 ? 5 : 200;
  return upload({
    shape,
    data: Int32Array.from({ length: countOf(shape) }, (_, i) => 5 + (hash(seedOf(name), i) % count)),
  });
}

/** Some of the logits, or for training the loss and the norm of each gradient, in the order of their names. */
export async function checkAgainstPyTorch(
  name: string,
  entry: Entry,
  train: boolean,
  tolerance: number,
): Promise<void> {
  const recorded = recordings.find((recording) => recording.name === name);
  invariant(recorded, `scripts/record/bench_zoo.py has not recorded ${name}`);
  const result = torch.scope(() => {
    const model = entry.create().eval();
    const parameters = [...model.named_parameters()].sort(([a], [b]) => (a < b ? -1 : 1));
    torch.no_grad(() => parameters.forEach(([key, parameter]) => parameter.copy_(weightOf(key, parameter.shape))));
    const { labels, ...inputs } = Object.fromEntries(
      Object.entries(entry.inputs(1)).map(([key, like]) => [key, inputOf(key, like)]),
    );
    const run = (given: Tensors): models.modeling.ModelOutput =>
      torch.autocast({ dtype: torch.float16 }, () => model(given));
    if (!train) return torch.no_grad(() => run(inputs).logits.float());
    const loss = run({ ...inputs, labels }).loss as torch.Tensor;
    loss.mul(LOSS_SCALE).backward();
    const norms = parameters.flatMap(([, { grad }]) => (grad ? [grad.norm().div(LOSS_SCALE)] : []));
    return torch.stack([loss.detach().float(), ...norms]);
  });
  const values = (await result.array()) as Float32Array;
  result.dispose();
  if (!train) return checkSamples(recorded.count, recorded.logits, tolerance)(values);
  checkSamples(1, [[0, recorded.loss]], tolerance / 10)(values.subarray(0, 1));
  checkSamples(recorded.norms.length, [...recorded.norms.entries()], tolerance)(values.subarray(1));
}
