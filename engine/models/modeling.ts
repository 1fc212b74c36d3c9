/** All that a model's source uses besides `brazier`. It is public, so that a copy of that source runs as it stands. */
export { temporaries } from "../torch/tensor/index.ts";
export { attend, type AttentionContext, causal_context, padding_context, split_heads } from "./attention.ts";
export { check_setting, type ConfigOf, head_width } from "./config.ts";
export { GenerativeModel } from "./generative.ts";
export { bind_inputs, type ForwardArguments, type ModelInputs, type ModelOutput } from "./inputs.ts";
export {
  type Activation,
  causal_loss,
  classification_loss,
  count_labels,
  get_activation,
  init_normal,
  last_positions,
  repeat_layers,
  shift_right,
  token_loss,
} from "./parts.ts";
export { PreTrainedModel } from "./pretrained.ts";
