/** The arguments of the models' `forward`, under the libraries' names. */
import { check } from "../core/errors.ts";
import { bindCall } from "../core/signature.ts";
import { Tensor } from "../index.ts";
import { describeValue } from "../torch/tensor/index.ts";
import { StaticCache } from "./cache.ts";
import type { LayerOutputs, PairedOutputs } from "./layer-outputs.ts";

export interface ModelInputs {
  input_ids: Tensor;
  /** 1 for a token and 0 for padding. */
  attention_mask: Tensor;
  token_type_ids: Tensor;
  position_ids: Tensor;
  inputs_embeds: Tensor;
  decoder_input_ids: Tensor;
  decoder_attention_mask: Tensor;
  /** The encoder's last hidden state, which spares running it again. */
  encoder_outputs: Tensor;
  input_features: Tensor;
  pixel_values: Tensor;
  sample: Tensor;
  timestep: Tensor | number;
  encoder_hidden_states: Tensor;
  /** With them the model also gives its loss. -100 is left out of it. */
  labels: Tensor;
  past_key_values: StaticCache;
  /** Gives the logits of only so many last positions. */
  logits_to_keep: number;
  interpolate_pos_encoding: boolean;
  /** Of an answer in a text. With both, the model also gives its loss. */
  start_positions: Tensor;
  end_positions: Tensor;
  output_hidden_states: boolean;
  /** Attention then makes all its scores, as the math back end does. */
  output_attentions: boolean;
}

/** The inputs with which any stack of layers gives more than its result. */
export const OUTPUT_OPTIONS = ["output_hidden_states", "output_attentions"] as const;

type Name = keyof ModelInputs;
type Some<Names extends Name> = { [N in Names]?: ModelInputs[N] | null };

/** By position, or by name in a last object. */
export type ForwardArguments<Names extends readonly Name[]> =
  (ModelInputs[Names[number]] | null)[] | [...(ModelInputs[Names[number]] | null)[], Some<Names[number]>];

export interface BaseModelOutput extends LayerOutputs {
  readonly last_hidden_state: Tensor;
  /** One vector for each text or image, where the model has a pooler. */
  readonly pooler_output?: Tensor;
}

export interface SpanOutput extends LayerOutputs {
  readonly start_logits: Tensor;
  readonly end_logits: Tensor;
  readonly loss: Tensor | null;
}

export interface ModelOutput extends LayerOutputs, PairedOutputs {
  readonly logits: Tensor;
  /** Null without `labels`. */
  readonly loss: Tensor | null;
}

const RANKS: Partial<Record<Name, number>> = {
  input_ids: 2,
  attention_mask: 2,
  decoder_input_ids: 2,
  decoder_attention_mask: 2,
  inputs_embeds: 3,
  input_features: 3,
  encoder_hidden_states: 3,
  pixel_values: 4,
  sample: 4,
};

function checkInput(model: string, name: Name, value: unknown): void {
  const expect = (holds: boolean, kind: string): void =>
    check(holds, () => `${model}: ${name} must be ${kind}, but got ${describeValue(value)}`);
  if (name === "past_key_values") return expect(value instanceof StaticCache, "a DynamicCache or a StaticCache");
  if (name === "logits_to_keep") return expect(Number.isInteger(value) && Number(value) >= 0, "a count");
  if (name === "interpolate_pos_encoding" || name.startsWith("output_"))
    return expect(typeof value === "boolean", "true or false");
  expect(value instanceof Tensor || (name === "timestep" && typeof value === "number"), "a tensor");
  if (!(value instanceof Tensor)) return;
  check(
    value.ndim === (RANKS[name] ?? value.ndim),
    () => `${model}: ${name} must have ${RANKS[name]} dimensions, the batch first, but has shape [${value.shape}]`,
  );
}

/** Binds and checks a call. An input that was not given is null, and `need` demands one. */
export function bind_inputs<Names extends Name>(
  model: object,
  names: readonly Names[],
  args: readonly unknown[],
): { [N in Names]: ModelInputs[N] | null } & { need<N extends Names>(this: void, name: N): ModelInputs[N] } {
  const callee = model.constructor.name;
  const blanks = Object.fromEntries(names.map((name) => [name, null]));
  const inputs = bindCall(callee, () => blanks, args) as { [N in Names]: ModelInputs[N] | null };
  for (const name of names) if (inputs[name] !== null) checkInput(callee, name, inputs[name]);
  const need = <N extends Names>(name: N): ModelInputs[N] => {
    const value = inputs[name];
    check(value !== null, () => `${callee}: the argument ${name} is missing`);
    return value;
  };
  return { ...inputs, need };
}
