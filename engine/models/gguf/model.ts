/** A GGUF file as transformers would have the model: its config, and its tensors under their names and in their order. */
import { check } from "../../core/errors.ts";
import type { HostArray } from "../../core/host-array.ts";
import { storageOf } from "../../torch/serialization/stored-tensor.ts";
import type { Json } from "../hub/repository.ts";
import type { Checkpoint, Stretch } from "../weights/checkpoint.ts";
import { partsOf, repack } from "./blocks.ts";
import type { GgufFile, GgufTensor } from "./file.ts";
import { endTokensIn, tokenIdIn } from "./tokenizer.ts";

type Names = Readonly<Record<string, string | undefined>>;

const LLAMA: Names = {
  token_embd: "model.embed_tokens",
  output_norm: "model.norm",
  output: "lm_head",
  blk: "model.layers",
  attn_norm: "input_layernorm",
  attn_q: "self_attn.q_proj",
  attn_k: "self_attn.k_proj",
  attn_v: "self_attn.v_proj",
  attn_q_norm: "self_attn.q_norm",
  attn_k_norm: "self_attn.k_norm",
  attn_output: "self_attn.o_proj",
  ffn_norm: "post_attention_layernorm",
  ffn_gate: "mlp.gate_proj",
  ffn_up: "mlp.up_proj",
  ffn_down: "mlp.down_proj",
};

/** By `general.architecture`. Mistral's files say "llama". */
const NAMES: Readonly<Record<string, Names>> = {
  llama: LLAMA,
  smollm3: LLAMA,
  qwen2: LLAMA,
  qwen3: LLAMA,
  phi3: { ...LLAMA, attn_qkv: "self_attn.qkv_proj", ffn_up: "mlp.gate_up_proj" },
  gemma3: {
    ...LLAMA,
    post_attention_norm: "post_attention_layernorm",
    ffn_norm: "pre_feedforward_layernorm",
    post_ffw_norm: "post_feedforward_layernorm",
  },
  gpt2: {
    token_embd: "transformer.wte",
    position_embd: "transformer.wpe",
    output_norm: "transformer.ln_f",
    output: "lm_head",
    blk: "transformer.h",
    attn_norm: "ln_1",
    attn_qkv: "attn.c_attn",
    attn_output: "attn.c_proj",
    ffn_norm: "ln_2",
    ffn_up: "mlp.c_fc",
    ffn_down: "mlp.c_proj",
  },
};
/** The one size of Gemma 3 that does not scale its scores by the width of a head. */
const LAYERS_OF_GEMMA_27B = 62;

class Header {
  readonly architecture: string;

  constructor(readonly file: GgufFile) {
    this.architecture = String(file.metadata["general.architecture"]);
    check(
      Object.hasOwn(NAMES, this.architecture),
      `${file.label} has the architecture "${this.architecture}". Those that can be read are ${Object.keys(NAMES).join(", ")}`,
    );
  }

  number(key: string): number | undefined {
    const value = this.file.metadata[`${this.architecture}.${key}`];
    return typeof value === "number" || typeof value === "bigint" ? Number(value) : undefined;
  }

  /** A model is built from the sizes, so they must be no larger than the tensors could justify. */
  count(key: string, most = 2 ** 24, usual?: number): number {
    const value = this.number(key) ?? usual;
    check(
      value !== undefined && Number.isInteger(value) && value > 0 && value <= most,
      `${this.file.label} is damaged: its ${this.architecture}.${key} is ${value ?? "missing"}`,
    );
    return value;
  }

  tensor(name: string): GgufTensor | undefined {
    return this.file.tensors.find((tensor) => tensor.name === name);
  }

  async floats(name: string): Promise<number[] | undefined> {
    const tensor = this.tensor(name);
    if (!tensor) return undefined;
    check(tensor.type === "float32" && tensor.shape.length === 1, `${this.file.label} is damaged: ${name} is no list`);
    return [...(storageOf("float32", await tensor.read(0, tensor.shape[0])).elements() as Float32Array)];
  }
}

async function ropeOf(header: Header): Promise<Json> {
  const { metadata } = header.file;
  const kind = metadata[`${header.architecture}.rope.scaling.type`] ?? "none";
  // Llama 3's scaling is stored as the factor of each pair of channels.
  const short_factor = (await header.floats("rope_freqs.weight")) ?? (await header.floats("rope_factors_short.weight"));
  const long_factor = (await header.floats("rope_factors_long.weight")) ?? short_factor;
  const rope = {
    rope_type: short_factor ? "longrope" : kind === "none" ? "default" : kind,
    rope_theta: header.number("rope.freq_base") ?? 10000,
    factor: header.number("rope.scaling.factor"),
    original_max_position_embeddings: header.number("rope.scaling.original_context_length"),
    ...(short_factor && {
      short_factor,
      long_factor,
      attention_factor: header.number("rope.scaling.attn_factor") ?? 1,
    }),
  };
  return Object.fromEntries(Object.entries(rope).filter(([, value]) => value !== undefined));
}

async function configOf(header: Header): Promise<Json> {
  const { architecture, file } = header;
  const embedding = header.tensor("token_embd.weight");
  check(embedding?.shape.length === 2, `${file.label} is damaged: it has no token_embd.weight`);
  const width = header.count("embedding_length", embedding.shape[1]);
  const heads = header.count("attention.head_count", width);
  const layers = header.count("block_count", file.tensors.length);
  const [inner, positions] = [header.count("feed_forward_length"), header.count("context_length", 2 ** 31)];
  const common = {
    model_type: architecture,
    vocab_size: embedding.shape[0],
    tie_word_embeddings: !header.tensor("output.weight"),
    bos_token_id: tokenIdIn(file, "bos"),
    eos_token_id: endTokensIn(file),
    pad_token_id: tokenIdIn(file, "padding"),
  };
  if (architecture === "gpt2") {
    const layer_norm_epsilon = header.number("attention.layer_norm_epsilon");
    const sizes = { n_embd: width, n_head: heads, n_layer: layers, n_inner: inner, n_positions: positions };
    return { ...common, ...sizes, layer_norm_epsilon };
  }
  const head_dim = header.count("attention.key_length", 2 ** 12, width / heads);
  const rope = await ropeOf(header);
  const decoder = {
    ...common,
    hidden_size: width,
    intermediate_size: inner,
    num_hidden_layers: layers,
    num_attention_heads: heads,
    num_key_value_heads: header.count("attention.head_count_kv", heads, heads),
    head_dim,
    max_position_embeddings: positions,
    rms_norm_eps: header.number("attention.layer_norm_rms_epsilon"),
    rope_parameters: rope,
  };
  const sliding_window = header.number("attention.sliding_window") || null;
  if (architecture === "gemma3") {
    const local = { rope_type: "default", rope_theta: header.number("rope.freq_base_swa") ?? 10000 };
    return {
      ...decoder,
      model_type: "gemma3_text",
      sliding_window,
      rope_parameters: { full_attention: rope, sliding_attention: local },
      query_pre_attn_scalar: layers === LAYERS_OF_GEMMA_27B ? width / heads : head_dim,
    };
  }
  if (architecture === "phi3") {
    const partial_rotary_factor = header.count("rope.dimension_count", head_dim, head_dim) / head_dim;
    const original_max_position_embeddings = rope.original_max_position_embeddings ?? positions;
    return { ...decoder, sliding_window, partial_rotary_factor, original_max_position_embeddings };
  }
  const has = (name: string): boolean => header.tensor(`blk.0.${name}.bias`) !== undefined;
  return architecture === "qwen2" ? decoder : { ...decoder, attention_bias: has("attn_q"), mlp_bias: has("ffn_up") };
}

/** llama.cpp rotates neighbouring channels of Llama's heads, and transformers the two halves. */
function withHalvesApart(bytes: Uint8Array, rows: number, head: number): Uint8Array {
  const [moved, rowBytes] = [new Uint8Array(bytes.length), bytes.length / rows];
  for (let row = 0; row < rows; row++) {
    const place = row - (row % head) + (row % 2) * (head / 2) + ((row % head) >> 1);
    moved.set(bytes.subarray(row * rowBytes, (row + 1) * rowBytes), place * rowBytes);
  }
  return moved;
}

function transposed(elements: HostArray, [rows, columns]: readonly number[]): HostArray {
  const result = elements.slice();
  for (let row = 0; row < rows; row++)
    for (let column = 0; column < columns; column++) result[column * rows + row] = elements[row * columns + column];
  return result;
}

function stretchOf(tensor: GgufTensor, { architecture, file }: Header, head: number): Stretch {
  const { shape, type } = tensor;
  const names = NAMES[architecture];
  const [, layer, part = "", field] = /^(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)$/.exec(tensor.name) ?? [];
  check(
    Object.hasOwn(names, part),
    `${file.label} has a tensor ${tensor.name}, which no ${architecture} model here has`,
  );
  const owner = layer === undefined ? names[part] : `${names.blk}.${layer}.${names[part]}`;
  const isRotated = /^(llama|smollm3)$/.test(architecture) && /^attn_[qk]$/.test(part);
  check(
    !isRotated || (head % 2 === 0 && shape[0] % head === 0),
    `${file.label} is damaged: ${tensor.name} has no whole heads`,
  );
  const rowStep = isRotated ? head : 1;
  const rowsAt = async (first: number, count: number): Promise<Uint8Array> =>
    isRotated ? withHalvesApart(await tensor.read(first, count), count, head) : tensor.read(first, count);

  if (typeof type !== "string") {
    const named = <T>(parts: Record<string, T>): Record<string, T> =>
      Object.fromEntries(Object.entries(parts).map(([name, value]) => [`${owner}.${name}`, value]));
    const read: Stretch["read"] = async (first, count) => named(repack(type, await rowsAt(first, count), shape[1]));
    return { tensors: named(partsOf(type, shape)), rowStep, read };
  }
  const name = `${owner}.${field}`;
  const elementsAt = async (first: number, count: number): Promise<HostArray> =>
    storageOf(type, await rowsAt(first, count)).elements();
  if (architecture === "gpt2" && layer !== undefined && shape.length === 2) {
    const read: Stretch["read"] = async () => ({ [name]: transposed(await elementsAt(0, shape[0]), shape) });
    return { tensors: { [name]: { dtype: type, shape: shape.toReversed() } }, rowStep: shape[1], read };
  }
  // Gemma's norms add 1 to their weight, which the file has done already.
  const isRaised = architecture === "gemma3" && part.endsWith("norm");
  check(!isRaised || type === "float32", `${file.label} has ${tensor.name} in ${type}, and not in float32`);
  const read: Stretch["read"] = async (first, count) => {
    const elements = await elementsAt(first, count);
    return { [name]: isRaised ? (elements as Float32Array).map((value) => value - 1) : elements };
  };
  return { tensors: { [name]: { dtype: type, shape } }, rowStep, read };
}

export async function modelIn(file: GgufFile): Promise<{ config: Json; checkpoint: Checkpoint }> {
  try {
    const header = new Header(file);
    const config = await configOf(header);
    const weights = file.tensors.filter(({ name }) => !/^rope_(freqs|factors_\w+)\.weight$/.test(name));
    const stretches = weights.map((tensor) => stretchOf(tensor, header, Number(config.head_dim)));
    return { config, checkpoint: { stretches, close: file.close } };
  } catch (error) {
    file.close();
    throw error;
  }
}
