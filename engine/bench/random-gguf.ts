/** A Llama with random weights as a GGUF file, which Brazier and llama.cpp both read. */
import { encodeElements } from "../core/host-array.ts";
import { joinBytes } from "../torch/serialization/bytes.ts";
import type { TextProblem } from "./workload.ts";

type Model = Pick<TextProblem, "config" | "type">;
type Part = Uint8Array<ArrayBuffer>;

const [UINT32, INT32, FLOAT32, STRING, ARRAY] = [4, 5, 6, 8, 9];
const ALIGNMENT = 32;
/** `scale` gives the weights a spread of about 0.02. */
const TYPES = {
  F16: { code: 1, length: 1, bytes: 2, scale: 0.02 },
  Q4_0: { code: 2, length: 32, bytes: 18, scale: 0.004 },
  Q8_0: { code: 8, length: 32, bytes: 34, scale: 0.0003 },
};

const words = (...values: number[]): Part => new Uint8Array(Uint32Array.from(values).buffer);
const longs = (...values: number[]): Part => new Uint8Array(BigUint64Array.from(values, BigInt).buffer);

function text(value: string): Part[] {
  const bytes = new TextEncoder().encode(value);
  return [longs(bytes.length), bytes];
}

function randomWeights(type: TextProblem["type"], count: number): Part {
  const { length, bytes, scale } = TYPES[type];
  const data = new Uint32Array(((count / length) * bytes) / 4);
  for (let index = 0; index < data.length; index++) data[index] = Math.random() * 2 ** 32;
  // Each block starts with a half: its scale, or its one weight. That keeps a random sign and some random digits.
  const [halves, [bits]] = [new Uint16Array(data.buffer), encodeElements([scale], "float16") as Uint16Array];
  for (let index = 0; index < halves.length; index += bytes / 2) halves[index] = bits ^ (halves[index] & 0x80ff);
  return new Uint8Array(data.buffer);
}

function metadataOf({ config }: Model, template: string): Record<string, Part[]> {
  const { vocab_size: count, hidden_size, num_attention_heads } = config;
  const whole = (value: number): Part[] => [words(UINT32, value)];
  const string = (value: string): Part[] => [words(STRING), ...text(value)];
  const list = (type: number, parts: Part[]): Part[] => [words(ARRAY, type), longs(count), ...parts];
  const bytes = Array.from({ length: 256 }, (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
  const first = ["<unk>", "<s>", "</s>", ...bytes];
  const tokens = Array.from({ length: count }, (_, id) => first[id] ?? `\u2581w${id}`);
  const kinds = Int32Array.from(tokens, (_, id) => [2, 3, 3][id] ?? (id < first.length ? 6 : 1));
  return {
    "general.architecture": string("llama"),
    "llama.context_length": whole(4096),
    "llama.embedding_length": whole(hidden_size),
    "llama.block_count": whole(config.num_hidden_layers),
    "llama.feed_forward_length": whole(config.intermediate_size),
    "llama.attention.head_count": whole(num_attention_heads),
    "llama.attention.head_count_kv": whole(config.num_key_value_heads),
    "llama.attention.layer_norm_rms_epsilon": [words(FLOAT32), new Uint8Array(Float32Array.of(1e-5).buffer)],
    "llama.rope.dimension_count": whole(hidden_size / num_attention_heads),
    "tokenizer.ggml.model": string("llama"),
    "tokenizer.ggml.tokens": list(STRING, tokens.flatMap(text)),
    "tokenizer.ggml.scores": list(FLOAT32, [new Uint8Array(4 * count)]),
    "tokenizer.ggml.token_type": list(INT32, [new Uint8Array(kinds.buffer)]),
    ...(template && { "tokenizer.chat_template": string(template) }),
  };
}

function shapesOf({ config }: Model): [name: string, shape: number[]][] {
  const { hidden_size: width, intermediate_size: inner } = config;
  const shared = (width / config.num_attention_heads) * config.num_key_value_heads;
  const layer = Object.entries({
    attn_norm: [width],
    attn_q: [width, width],
    attn_k: [shared, width],
    attn_v: [shared, width],
    attn_output: [width, width],
    ffn_norm: [width],
    ffn_gate: [inner, width],
    ffn_up: [inner, width],
    ffn_down: [width, inner],
  });
  const layers = Array.from({ length: config.num_hidden_layers }, (_, index) =>
    layer.map(([name, shape]): [string, number[]] => [`blk.${index}.${name}`, shape]),
  );
  return [["token_embd", [config.vocab_size, width]], ["output_norm", [width]], ...layers.flat()];
}

/** The head is tied to the embedding. A text's bytes are a token each. */
export function randomGguf(problem: Model, template = ""): Blob {
  const [metadata, shapes] = [Object.entries(metadataOf(problem, template)), shapesOf(problem)];
  const padding = (size: number): Part => new Uint8Array((ALIGNMENT - (size % ALIGNMENT)) % ALIGNMENT);
  const blobs: Blob[] = [];
  let offset = 0;
  const infos = shapes.flatMap(([name, shape]) => {
    const isMatrix = shape.length === 2;
    const data = isMatrix ? randomWeights(problem.type, shape[0] * shape[1]) : new Float32Array(shape[0]).fill(1);
    const type = isMatrix ? TYPES[problem.type].code : 0;
    const info = [
      ...text(`${name}.weight`),
      words(shape.length),
      longs(...shape.toReversed()),
      words(type),
      longs(offset),
    ];
    offset += blobs[blobs.push(new Blob([data, padding(data.byteLength)])) - 1].size;
    return info;
  });
  const entries = metadata.flatMap(([key, value]) => [...text(key), ...value]);
  const parts = [words(3), longs(shapes.length, metadata.length), ...entries, ...infos];
  const header = new Blob(["GGUF", joinBytes(parts)]);
  return new Blob([header, padding(header.size), ...blobs]);
}
