/** All that a model's source uses besides `brazier`. It is public, so that a copy of that source runs as it stands. */
export { temporaries } from "../torch/tensor/index.ts";
export {
  attend,
  type AttentionContext,
  causal_context,
  padding_context,
  split_heads,
  within_window,
} from "./attention.ts";
export type { PublishedKeys } from "./checkpoint-keys.ts";
export { check_setting, type ConfigOf, head_width, type Supported } from "./config.ts";
export { GenerativeModel } from "./generative.ts";
export {
  type BaseModelOutput,
  bind_inputs,
  type ForwardArguments,
  type ModelInputs,
  type ModelOutput,
  OUTPUT_OPTIONS,
  type SpanOutput,
} from "./inputs.ts";
export { Collector, type LayerOutputs, paired_outputs, type PairedOutputs } from "./layer-outputs.ts";
export {
  type Activation,
  causal_loss,
  classification_loss,
  count_labels,
  get_activation,
  init_normal,
  last_positions,
  last_tokens,
  repeat_layers,
  shift_right,
  token_loss,
} from "./parts.ts";
export { PreTrainedModel } from "./pretrained.ts";
export { type Rope, rope_of, type RopeParameters, type Rotation, rotation_at } from "./rotary.ts";
