/** Text to token ids and back. */
import { ArgumentError, check } from "../core/errors.ts";
import { keywords } from "../core/signature.ts";
import type { Tensor } from "../index.ts";
import { handOut } from "../torch/tensor/blocks.ts";
import { describeValue } from "../torch/tensor/index.ts";
import { type ChatMessage, type ChatSettings, type ChatTemplate, renderChat, templateIn } from "./chat.ts";
import { check_setting } from "./config.ts";
import { findGguf, openGguf } from "./gguf/file.ts";
import { tokenizerIn } from "./gguf/tokenizer.ts";
import type { DownloadOptions, ModelSource } from "./hub/options.ts";
import { type Json, missingFile, openRepository, readJson } from "./hub/repository.ts";
import { closeUp } from "./tokenizers/decoders.ts";
import { modelType } from "./tokenizers/models.ts";
import type { Pipeline, TokenizerFile } from "./tokenizers/pipeline.ts";
import type { Segment } from "./tokenizers/post-processors.ts";
import { configure, readTokenizerConfig, ROLES } from "./tokenizers/settings.ts";
import * as torch from "../index.ts";

export interface BatchOptions {
  /** A second text for each. The result then has `token_type_ids` too, if the model takes them. */
  text_pair?: string | readonly string[];
  /** To the longest text, or to `max_length`. */
  padding?: boolean | "longest" | "max_length";
  padding_side?: "left" | "right";
  /** Cuts each text to `max_length`, and keeps its special tokens. */
  truncation?: boolean;
  max_length?: number;
  add_special_tokens?: boolean;
  device?: torch.device;
  /** Has no effect: the results are always tensors. */
  return_tensors?: "pt";
}
const BATCH_OPTIONS = [
  "text_pair",
  "padding",
  "padding_side",
  "truncation",
  "max_length",
  "add_special_tokens",
  "device",
  "return_tensors",
] as const;

export interface DecodeOptions {
  skip_special_tokens?: boolean;
  clean_up_tokenization_spaces?: boolean;
}

export interface BatchEncoding {
  input_ids: Tensor;
  attention_mask: Tensor;
  token_type_ids?: Tensor;
}

export interface ChatOptions extends ChatSettings, Omit<BatchOptions, "text_pair" | "add_special_tokens"> {
  /** False gives the text. */
  tokenize?: boolean;
  /** False gives the ids alone. */
  return_dict?: boolean;
}
type Chat = readonly ChatMessage[];

export interface PreTrainedTokenizer {
  /** One text or several, as int64 tensors of shape [texts, tokens]. */
  (texts: string | readonly string[], options?: BatchOptions): BatchEncoding;
  (texts: string | readonly string[], text_pair: string | readonly string[], options?: BatchOptions): BatchEncoding;
}

export abstract class PreTrainedTokenizer {
  bos_token_id: number | null = null;
  eos_token_id: number | null = null;
  pad_token_id: number | null = null;
  mask_token_id: number | null = null;
  unk_token_id: number | null = null;
  cls_token_id: number | null = null;
  sep_token_id: number | null = null;
  padding_side: "left" | "right" = "right";
  truncation_side: "left" | "right" = "right";
  model_max_length = Infinity;
  chat_template: ChatTemplate | null = null;
  /** Whether its model tells the texts of a pair apart by `token_type_ids`. */
  protected marksPairs = false;

  constructor() {
    const call = (
      texts: string | string[],
      second: BatchOptions | string | string[] = {},
      options = {},
    ): BatchEncoding =>
      self.batch(
        [texts].flat(),
        typeof second === "string" || Array.isArray(second) ? { ...options, text_pair: second } : second,
      );
    const self = call as unknown as this;
    return Object.assign(Object.setPrototypeOf(self, new.target.prototype) as this, this);
  }

  protected abstract toIds(text: string, special: boolean): number[];
  protected abstract toText(ids: number[], options: DecodeOptions): string;

  /** The special tokens around the ids of one text or two. By default, what an empty text gets, around the first. */
  protected enclose(texts: Segment[], sample: string): Segment[] {
    check(texts.length === 1, "This tokenizer takes no pairs of texts");
    const [marks, bare, whole] = [this.toIds("", true), this.toIds(sample, false), this.toIds(sample, true)];
    const opening = [...marks, null].findIndex(
      (_, count) => marks.slice(0, count).concat(bare, marks.slice(count)).join() === whole.join(),
    );
    return [{ ids: marks.slice(0, opening), type: 0 }, texts[0], { ids: marks.slice(opening), type: 0 }];
  }

  /** The texts of the special tokens, as `{ bos_token: "<s>", ... }`. */
  get special_tokens_map(): Record<string, string> {
    const texts = ROLES.map((role) => [`${role}_token`, this[`${role}_token_id`]] as const);
    return Object.fromEntries(texts.flatMap(([name, id]) => (id === null ? [] : [[name, this.spell(id)]])));
  }

  protected spell(id: number): string {
    return this.toText([id], {});
  }

  /** A conversation, or several, as the model's prompt: `input_ids` and `attention_mask`, or with `tokenize: false` its text. */
  apply_chat_template(conversation: Chat, options: ChatOptions & { tokenize: false }): string;
  apply_chat_template(conversations: readonly Chat[], options: ChatOptions & { tokenize: false }): string[];
  apply_chat_template(conversation: Chat | readonly Chat[], options: ChatOptions & { return_dict: false }): Tensor;
  apply_chat_template(conversation: Chat | readonly Chat[], options?: ChatOptions): BatchEncoding;
  apply_chat_template(conversation: Chat | readonly Chat[], options: ChatOptions = {}): unknown {
    const { tokenize = true, return_dict = true, ...rest } = options;
    const isForBatch = ([name]: [string, unknown]): boolean => (BATCH_OPTIONS as readonly string[]).includes(name);
    const settings = Object.fromEntries(Object.entries(rest).filter((entry) => !isForBatch(entry)));
    const isBatch = Array.isArray(conversation?.[0]);
    const texts = ((isBatch ? conversation : [conversation]) as Chat[]).map((messages) =>
      renderChat(this.chat_template, messages, settings, this.special_tokens_map),
    );
    if (!tokenize) return isBatch ? texts : texts[0];
    // The template writes the special tokens itself.
    const batch = this.batch(texts, {
      ...Object.fromEntries(Object.entries(rest).filter(isForBatch)),
      add_special_tokens: false,
    });
    return return_dict ? batch : batch.input_ids;
  }

  encode(text: string, { add_special_tokens = true } = {}): number[] {
    check(typeof text === "string", () => `A tokenizer takes text, but got ${describeValue(text)}`);
    return this.toIds(text, add_special_tokens);
  }

  decode(ids: number | readonly number[], options: DecodeOptions = {}): string {
    const list = [ids].flat();
    check(
      list.every((id) => Number.isInteger(id)),
      () =>
        `decode takes a list of token ids, but got ${describeValue(ids)}. For a tensor, use await batch_decode(ids)`,
    );
    return list.length > 0 ? this.toText(list, options) : "";
  }

  /** The start of `decode(ids)` that further tokens will not change, for a stream. */
  decode_settled(ids: readonly number[], options: DecodeOptions = {}): string {
    // A token may end in the middle of a character, which then waits for the rest of its bytes.
    return this.decode(ids, options).replace(/\uFFFD+$/, "");
  }

  /** The text of each row of a [texts, tokens] tensor. */
  batch_decode(ids: Tensor, options: DecodeOptions = {}): Promise<string[]> {
    check(
      ids instanceof torch.Tensor && ids.ndim === 2,
      () => `batch_decode takes a [texts, tokens] tensor, but got ${describeValue(ids)}`,
    );
    return handOut(ids.tolist<number[][]>().then((rows) => rows.map((row) => this.decode(row, options))));
  }

  /** One text or a pair within `limit`. The longer text is cut first, and special tokens stay. */
  private truncated(texts: readonly string[], special: boolean, limit: number): Segment[] {
    const parts = texts.map((text, type) => ({ ids: this.encode(text, { add_special_tokens: false }), type }));
    const enclose = (own: Segment[]): Segment[] => (special ? this.enclose(own, texts[0]) : own);
    const count = (segments: Segment[]): number => segments.reduce((sum, { ids }) => sum + ids.length, 0);
    const whole = enclose(parts);
    if (count(whole) <= limit) return whole;
    const marks = count(whole) - count(parts);
    check(limit >= marks, `A max_length of ${limit} leaves no room for the ${marks} special tokens`);
    const [room, shorter] = [limit - marks, parts[1]?.ids.length < parts[0].ids.length ? 1 : 0];
    const share = parts.length === 1 ? room : Math.min(parts[shorter].ids.length, room >> 1);
    const cut = ({ ids, type }: Segment, index: number): Segment => {
      const kept = index === shorter ? share : room - share;
      return { ids: this.truncation_side === "left" ? ids.slice(ids.length - kept) : ids.slice(0, kept), type };
    };
    return enclose(parts.map(cut));
  }

  private batch(texts: readonly string[], given: BatchOptions): BatchEncoding {
    const options = keywords<BatchOptions>("tokenizer", BATCH_OPTIONS, [given]);
    const {
      padding = false,
      padding_side = this.padding_side,
      max_length = this.model_max_length,
      add_special_tokens = true,
    } = options;
    check_setting("padding", padding, [false, true, "longest", "max_length"]);
    check_setting("padding_side", padding_side, ["left", "right"]);
    check(texts.length > 0, "A tokenizer needs at least one text");
    check(padding !== "max_length" || max_length < 2 ** 31, 'padding: "max_length" needs a max_length');
    const pairs = options.text_pair === undefined ? undefined : [options.text_pair].flat();
    check(
      !pairs || pairs.length === texts.length,
      `There are ${texts.length} texts, but ${pairs?.length} second texts`,
    );
    const encoded = texts.map((text, index) =>
      this.truncated(
        pairs ? [text, pairs[index]] : [text],
        add_special_tokens,
        options.truncation ? max_length : Infinity,
      ),
    );
    const rows = encoded.map((segments) => segments.flatMap(({ ids }) => ids));
    const longest = rows.reduce((most, row) => Math.max(most, row.length), padding === "max_length" ? max_length : 0);
    if (rows.some((row) => row.length < longest)) {
      check(padding, "The texts have different numbers of tokens: pass { padding: true }");
      check(
        this.pad_token_id !== null,
        "This tokenizer has no padding token: set tokenizer.pad_token_id = tokenizer.eos_token_id",
      );
    }
    const pad = (row: number[], value: number): number[] =>
      row.toSpliced(padding_side === "left" ? 0 : row.length, 0, ...Array<number>(longest - row.length).fill(value));
    const padded = (values: number[][], value: number): Tensor =>
      torch.tensor(
        values.map((row) => pad(row, value)),
        { dtype: torch.int64, device: options.device },
      );
    const fromSegments = (value: (segment: Segment) => number): number[][] =>
      encoded.map((segments) => segments.flatMap((segment) => segment.ids.map(() => value(segment))));
    return {
      input_ids: padded(rows, this.pad_token_id ?? 0),
      attention_mask: padded(
        fromSegments(() => 1),
        0,
      ),
      ...(pairs &&
        this.marksPairs && {
          token_type_ids: padded(
            fromSegments(({ type }) => type),
            0,
          ),
        }),
    };
  }
}

/** Any tokenizer that has a tokenizer.json. */
export class AutoTokenizer extends PreTrainedTokenizer {
  private readonly pipeline: Pipeline;
  private readonly cleansUp: boolean;

  /** From the contents of tokenizer.json and tokenizer_config.json. */
  constructor(tokenizer: Json, config: Json = {}) {
    super();
    const file = tokenizer as unknown as TokenizerFile;
    try {
      const { pipeline, ids } = configure(file, config);
      this.pipeline = pipeline;
      for (const role of ROLES) this[`${role}_token_id`] = ids[role];
    } catch (cause) {
      throw new ArgumentError(`This is not a tokenizer.json that can be read: ${(cause as Error).message}`, { cause });
    }
    for (const name of ["padding", "truncation"] as const) {
      const side = config[`${name}_side`] ?? (tokenizer[name] as Json | null)?.direction;
      if (side === "left" || side === "Left") this[`${name}_side`] = "left";
    }
    // transformers ignores the setting for byte pairs, whose spaces are the text's own.
    this.cleansUp = config.clean_up_tokenization_spaces === true && modelType(file.model) !== "BPE";
    this.chat_template = templateIn(config.chat_template);
    this.marksPairs = Array.isArray(config.model_input_names)
      ? config.model_input_names.includes("token_type_ids")
      : /^(bert|electra|mobilebert)/i.test(String(config.tokenizer_class ?? config.model_type));
    if (typeof config.model_max_length === "number") this.model_max_length = config.model_max_length;
  }

  static from_pretrained(
    source: ModelSource,
    options: DownloadOptions & { gguf_file?: string } = {},
  ): Promise<AutoTokenizer> {
    const load = async (): Promise<AutoTokenizer> => {
      const repository = openRepository(source, options, ["gguf_file"]);
      const packed = findGguf(repository, options.gguf_file, "tokenizer.json");
      if (packed !== undefined) {
        const file = await openGguf(repository, packed);
        file.close();
        return new AutoTokenizer(...tokenizerIn(file));
      }
      const tokenizer = await readJson(repository, "tokenizer.json");
      if (!tokenizer) throw missingFile(repository, "tokenizer.json");
      const config = await readTokenizerConfig(repository, tokenizer as unknown as TokenizerFile);
      // The oldest models leave the special tokens to their type, or name them only in the model's config.
      const model = config.eos_token ? null : await readJson(repository, "config.json");
      const loaded = new AutoTokenizer(tokenizer, {
        tokenizer_class: model?.tokenizer_class,
        model_type: model?.model_type,
        ...config,
      });
      for (const name of ["bos_token_id", "eos_token_id", "pad_token_id"] as const)
        if (typeof model?.[name] === "number") loaded[name] ??= model[name];
      return loaded;
    };
    return handOut(load());
  }

  /** Null for a token that the vocabulary lacks. */
  convert_tokens_to_ids(token: string): number | null {
    return this.pipeline.idOf(token) ?? null;
  }

  /** Null for an id that the vocabulary lacks. */
  convert_ids_to_tokens(ids: readonly number[]): (string | null)[] {
    return ids.map((id) => this.pipeline.textOf(id) ?? null);
  }

  tokenize(text: string): string[] {
    check(typeof text === "string", () => `A tokenizer takes text, but got ${describeValue(text)}`);
    return this.pipeline.tokenize(text).map((token) => token.text);
  }

  override decode_settled(ids: readonly number[], options: DecodeOptions = {}): string {
    const text = super.decode_settled(ids, { ...options, clean_up_tokenization_spaces: false });
    // A space at the end, or before the start of a contraction, may still be taken away.
    return (options.clean_up_tokenization_spaces ?? this.cleansUp) ? closeUp(text.replace(/ [ n'vr]*$/, "")) : text;
  }

  protected toIds(text: string, special: boolean): number[] {
    const ids = this.pipeline.tokenize(text).map(({ id }) => id);
    return special ? this.enclose([{ ids, type: 0 }]).flatMap((segment) => segment.ids) : ids;
  }

  protected override enclose(texts: Segment[]): Segment[] {
    return this.pipeline.addSpecialTokens(texts);
  }

  protected override spell(id: number): string {
    return this.pipeline.textOf(id) ?? "";
  }

  protected toText(
    ids: number[],
    { skip_special_tokens = false, clean_up_tokenization_spaces = this.cleansUp }: DecodeOptions,
  ): string {
    const text = this.pipeline.decode(ids, skip_special_tokens);
    return clean_up_tokenization_spaces ? closeUp(text) : text;
  }
}
