/** The two .bin files of Andrej Karpathy's llama2.c: a model in its float32 layout, and a tokenizer. */
import { check } from "../core/errors.ts";
import type { Tensor } from "../index.ts";
import { skippingInit } from "../torch/nn/skip-init.ts";
import { describeValue } from "../torch/tensor/index.ts";
import { PreTrainedTokenizer } from "./tokenizer.ts";
import { LlamaForCausalLM } from "./zoo/llama.ts";
import * as torch from "../index.ts";

type FileBytes = ArrayBuffer | ArrayBufferView;

const HEADER_BYTES = 28;
/** "ak42", which starts the later layouts. */
const LATER_LAYOUT = 0x616b3432;
const [START, END, FIRST_BYTE] = [1, 2, 3];

function viewOf(file: FileBytes): DataView {
  check(
    ArrayBuffer.isView(file) || file instanceof ArrayBuffer,
    () => `Expected a file's bytes, but got ${describeValue(file)}`,
  );
  return ArrayBuffer.isView(file) ? new DataView(file.buffer, file.byteOffset, file.byteLength) : new DataView(file);
}

/** Reads a model such as stories260K.bin onto the default device, in eval mode. */
export function load_llama2c(file: FileBytes): LlamaForCausalLM {
  const view = viewOf(file);
  check(view.byteLength >= HEADER_BYTES, `A llama2.c model is longer than ${view.byteLength} bytes`);
  const header = Array.from({ length: 7 }, (_, index) => view.getInt32(4 * index, true));
  const [width, inner, layers, heads, sharedHeads, signedVocabulary, positions] = header;
  check(width !== LATER_LAYOUT, "This llama2.c model has a later layout. Export it with --version 0");
  check(
    header.every((size) => size !== 0 && Math.abs(size) < 2 ** 22) &&
      width % (2 * heads) === 0 &&
      heads % sharedHeads === 0,
    "This is not a llama2.c model: its header holds no sizes",
  );
  // A negative vocabulary means that the head has weights of its own.
  const [vocabulary, tied, head] = [Math.abs(signedVocabulary), signedVocabulary > 0, width / heads];
  const layout: [name: string | null, copies: number, ...shape: number[]][] = [
    ["model.embed_tokens", 1, vocabulary, width],
    ["model.layers.#.input_layernorm", layers, width],
    ["model.layers.#.self_attn.q_proj", layers, width, width],
    ["model.layers.#.self_attn.k_proj", layers, sharedHeads * head, width],
    ["model.layers.#.self_attn.v_proj", layers, sharedHeads * head, width],
    ["model.layers.#.self_attn.o_proj", layers, width, width],
    ["model.layers.#.post_attention_layernorm", layers, width],
    ["model.layers.#.mlp.gate_proj", layers, inner, width],
    ["model.layers.#.mlp.down_proj", layers, width, inner],
    ["model.layers.#.mlp.up_proj", layers, inner, width],
    ["model.norm", 1, width],
    // Tables of cosines and sines, which the model works out itself.
    [null, 1, positions, head],
    ["lm_head", tied ? 0 : 1, vocabulary, width],
  ];
  const counts = layout.map(([, ...sizes]) => sizes.reduce((product, size) => product * size));
  const expected = HEADER_BYTES + 4 * counts.reduce((sum, count) => sum + count);
  check(
    view.byteLength === expected,
    `This llama2.c model should have ${expected} bytes, but has ${view.byteLength}: it is cut off, or another kind of file`,
  );
  const model = skippingInit(
    () =>
      new LlamaForCausalLM({
        vocab_size: vocabulary,
        hidden_size: width,
        intermediate_size: inner,
        num_hidden_layers: layers,
        num_attention_heads: heads,
        num_key_value_heads: sharedHeads,
        max_position_embeddings: positions,
        rms_norm_eps: 1e-5,
        tie_word_embeddings: tied,
      }),
  );
  torch.scope(() => {
    const floats = new Float32Array(view.buffer.slice(view.byteOffset + HEADER_BYTES, view.byteOffset + expected));
    const parts = torch.tensor(floats, { device: "cpu" }).split(counts);
    const state: Record<string, Tensor> = {};
    for (const [index, [name, copies, ...shape]] of layout.entries()) {
      for (let layer = 0; name && layer < copies; layer++) {
        const weight = parts[index].view(copies, ...shape).get(layer);
        // llama2.c rotates neighbouring channels, and transformers the two halves of a head.
        const isRotated = /[qk]_proj/.test(name);
        state[`${name.replace("#", String(layer))}.weight`] = isRotated
          ? weight
              .view(-1, head / 2, 2, width)
              .transpose(1, 2)
              .reshape(shape)
          : weight;
      }
    }
    model.load_state_dict(state);
  });
  // These models end a story by starting the next one.
  model.generation_config = { eos_token_id: [END, START] };
  return model.eval();
}

/** Reads a tokenizer such as tok512.bin: SentencePiece's pair merging, which falls back to bytes. */
export class Llama2cTokenizer extends PreTrainedTokenizer {
  override bos_token_id: number | null = START;
  override eos_token_id: number | null = END;
  private readonly pieces: Uint8Array[] = [];
  private readonly merges = new Map<string, { readonly id: number; readonly score: number }>();

  constructor(file: FileBytes) {
    super();
    const view = viewOf(file);
    const fault = "This is not a llama2.c tokenizer, or it is cut off";
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    for (let offset = 4; offset < view.byteLength;) {
      check(offset + 8 <= view.byteLength, fault);
      const [id, score, length] = [this.pieces.length, view.getFloat32(offset, true), view.getUint32(offset + 4, true)];
      check(offset + 8 + length <= view.byteLength, fault);
      const bytes = new Uint8Array(view.buffer, view.byteOffset + offset + 8, length).slice();
      const isByte = id >= FIRST_BYTE && id < FIRST_BYTE + 256;
      this.pieces.push(isByte ? Uint8Array.of(id - FIRST_BYTE) : bytes);
      if (id >= FIRST_BYTE + 256) this.merges.set(decoder.decode(bytes), { id, score });
      offset += 8 + length;
    }
    check(this.merges.size > 0, fault);
  }

  protected toIds(text: string, special: boolean): number[] {
    const parts = text === "" ? [] : [...` ${text}`];
    const scoreAt = (index: number): number =>
      (index + 1 < parts.length && this.merges.has(parts[index]) && this.merges.has(parts[index + 1])
        ? this.merges.get(parts[index] + parts[index + 1])?.score
        : undefined) ?? -Infinity;
    const scores = parts.map((_, index) => scoreAt(index));
    for (;;) {
      const best = scores.reduce((found, score, index) => (score > scores[found] ? index : found), 0);
      if (!(scores[best] > -Infinity)) break;
      parts.splice(best, 2, parts[best] + parts[best + 1]);
      scores.splice(best, 2, scoreAt(best));
      if (best > 0) scores[best - 1] = scoreAt(best - 1);
    }
    const ids = parts.flatMap(
      (part) => this.merges.get(part)?.id ?? Array.from(new TextEncoder().encode(part), (byte) => byte + FIRST_BYTE),
    );
    return special ? [START, ...ids] : ids;
  }

  /** As in llama2.c, the start and end tokens never show. */
  protected toText(ids: number[]): string {
    const bytes = ids.flatMap((id, index) => {
      check(
        id in this.pieces,
        `The tokenizer has ${this.pieces.length} tokens, and so no token ${id}. Does it belong to this model?`,
      );
      const piece = id < FIRST_BYTE ? [] : [...this.pieces[id]];
      return ids[index - 1] === START && piece[0] === 32 ? piece.slice(1) : piece;
    });
    return new TextDecoder().decode(Uint8Array.from(bytes));
  }
}
