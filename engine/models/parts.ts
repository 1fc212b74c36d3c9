/** Small parts that several models use. */
import { check } from "../core/errors.ts";
import type { Tensor } from "../index.ts";
import { builtIn } from "../torch/tensor/scope.ts";
import { check_setting } from "./config.ts";
import * as torch from "../index.ts";

const { nn } = torch;
const F = nn.functional;
const IGNORED = -100;

export type Activation = (x: Tensor) => Tensor;

const tanhGelu: Activation = (x) => F.gelu(x, { approximate: "tanh" });
const ACTIVATIONS: Record<string, Activation> = {
  relu: (x) => F.relu(x),
  relu6: (x) => F.relu6(x),
  leaky_relu: (x) => F.leaky_relu(x),
  gelu: (x) => F.gelu(x),
  gelu_new: tanhGelu,
  gelu_fast: tanhGelu,
  gelu_pytorch_tanh: tanhGelu,
  quick_gelu: (x) => x.mul(x.mul(1.702).sigmoid()),
  silu: (x) => F.silu(x),
  swish: (x) => F.silu(x),
  mish: (x) => F.mish(x),
  tanh: (x) => x.tanh(),
  sigmoid: (x) => x.sigmoid(),
  linear: (x) => x,
};

builtIn(...Object.values(ACTIVATIONS));

/** The activation that a config names under `setting`. */
export function get_activation<Setting extends string>(config: Record<Setting, string>, setting: Setting): Activation {
  check_setting(setting, config[setting], Object.keys(ACTIVATIONS));
  return ACTIVATIONS[config[setting]];
}

/** `count` modules, each made by `make`. */
export const repeat_layers = <M extends torch.nn.Module>(
  count: number,
  make: (index: number) => M,
): torch.nn.ModuleList<M> => new nn.ModuleList(Array.from({ length: count }, (_, index) => make(index)));

/** transformers' usual start: normal weights, zero biases, and a zero row for padding. */
export function init_normal(model: torch.nn.Module, std: number): void {
  for (const module of model.modules()) {
    if (module instanceof nn.Embedding) {
      nn.init.normal_(module.weight, 0, std);
      if (module.padding_idx !== null) nn.init.zeros_(module.weight.detach().get(module.padding_idx));
    } else if (module instanceof nn.Linear || module instanceof nn.Conv1d || module instanceof nn.Conv2d) {
      nn.init.normal_(module.weight, 0, std);
      if (module.bias) nn.init.zeros_(module.bias);
    }
  }
}

/** The last `count` positions; all of them for 0 or null. */
export const last_positions = (x: Tensor, count: number | null): Tensor =>
  count && count < x.shape[1] ? x.narrow(1, -count, count) : x;

/** Of each sequence, the state at its last token that is not padding. */
export function last_tokens(x: Tensor, ids: Tensor | null, padding: number | null): Tensor {
  check(padding !== null || x.size(0) === 1, "To classify several texts at once, the config needs a pad_token_id");
  if (padding === null || !ids) return x.get(":", -1);
  const last = torch.arange(x.size(1), { device: x.device }).mul(ids.ne(padding)).amax(1);
  return x.get(torch.arange(x.size(0), { device: x.device }), last);
}

/** The mean cross-entropy of the positions whose label is not -100. */
export function token_loss(logits: Tensor, labels: Tensor): Tensor {
  check(
    logits.shape.slice(0, -1).join() === labels.shape.join(),
    () => `labels of shape [${labels.shape}] do not fit logits of shape [${logits.shape}]`,
  );
  return F.cross_entropy(logits.flatten(0, -2).float(), labels.flatten());
}

/** Each position predicts the next label. Shifting the labels spares a copy of the logits. */
export const causal_loss = (logits: Tensor, labels: Tensor): Tensor =>
  token_loss(logits, F.pad(labels, [-1, 1], { value: IGNORED }));

/** The decoder's input for these labels: the start token, and then all but the last. */
export function shift_right(
  labels: Tensor,
  {
    decoder_start_token_id: start,
    pad_token_id: pad,
  }: Record<"decoder_start_token_id" | "pad_token_id", number | null>,
): Tensor {
  check(
    start !== null && pad !== null,
    "Without decoder_input_ids, the config needs decoder_start_token_id and pad_token_id",
  );
  return F.pad(labels.masked_fill(labels.eq(IGNORED), pad), [1, -1], { value: start });
}

export interface ClassifierSettings {
  readonly num_labels?: number | null;
  readonly id2label?: Readonly<Record<string, string>> | null;
  readonly problem_type?: string | null;
  readonly [other: string]: unknown;
}

export const count_labels = ({ num_labels, id2label }: ClassifierSettings): number =>
  num_labels ?? (id2label ? Object.keys(id2label).length : 2);

/** Regression for one output, cross-entropy for class numbers, and one binary loss a class for float labels. */
export function classification_loss(logits: Tensor, labels: Tensor, { problem_type }: ClassifierSettings): Tensor {
  const [single, multiple] = ["single_label_classification", "multi_label_classification"];
  const problem =
    problem_type ?? (logits.shape[1] === 1 ? "regression" : labels.is_floating_point() ? multiple : single);
  check_setting("problem_type", problem, ["regression", single, multiple]);
  if (problem === single) return F.cross_entropy(logits, labels.flatten());
  check(
    labels.numel() === logits.numel(),
    () =>
      `${problem} needs a label for each of the [${logits.shape}] logits. Class numbers need { dtype: torch.int64 }`,
  );
  const targets = labels.reshape(logits.shape);
  return problem === multiple ? F.binary_cross_entropy_with_logits(logits, targets) : F.mse_loss(logits, targets);
}
