/** Text to token ids and back. */
import { Tokenizer as Pipeline } from "@huggingface/tokenizers";
import { ArgumentError, check } from "../core/errors.ts";
import { keywords } from "../core/signature.ts";
import type { Tensor } from "../index.ts";
import { handOut } from "../torch/tensor/blocks.ts";
import { describeValue } from "../torch/tensor/index.ts";
import { check_setting } from "./config.ts";
import type { DownloadOptions, ModelSource } from "./hub/options.ts";
import { type Json, missingFile, openRepository, readJson } from "./hub/repository.ts";
import * as torch from "../index.ts";

export interface BatchOptions {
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

export interface PreTrainedTokenizer {
  /** One text or several, as int64 tensors of shape [texts, tokens]. */
  (texts: string | readonly string[], options?: BatchOptions): { input_ids: Tensor; attention_mask: Tensor };
}

export abstract class PreTrainedTokenizer {
  bos_token_id: number | null = null;
  eos_token_id: number | null = null;
  pad_token_id: number | null = null;
  mask_token_id: number | null = null;
  padding_side: "left" | "right" = "right";
  truncation_side: "left" | "right" = "right";
  model_max_length = Infinity;

  constructor() {
    const self = ((texts: string | string[], options = {}) => self.batch([texts].flat(), options)) as unknown as this;
    return Object.assign(Object.setPrototypeOf(self, new.target.prototype) as this, this);
  }

  protected abstract toIds(text: string, special: boolean): number[];
  protected abstract toText(ids: number[], options: DecodeOptions): string;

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

  /** The text of each row of a [texts, tokens] tensor. */
  batch_decode(ids: Tensor, options: DecodeOptions = {}): Promise<string[]> {
    check(
      ids instanceof torch.Tensor && ids.ndim === 2,
      () => `batch_decode takes a [texts, tokens] tensor, but got ${describeValue(ids)}`,
    );
    return handOut(ids.tolist<number[][]>().then((rows) => rows.map((row) => this.decode(row, options))));
  }

  private truncated(text: string, special: boolean, limit: number): number[] {
    const ids = this.encode(text, { add_special_tokens: special });
    if (ids.length <= limit) return ids;
    // What an empty text is given, less what this one starts with, is what closes it.
    const marks = this.toIds("", special);
    const closing = marks.filter((id, index) => id !== ids[index]);
    check(limit >= marks.length, `A max_length of ${limit} leaves no room for the ${marks.length} special tokens`);
    const cut = this.truncation_side === "left" ? marks.length - closing.length : limit - closing.length;
    return ids.toSpliced(cut, ids.length - limit);
  }

  private batch(texts: readonly string[], given: BatchOptions): { input_ids: Tensor; attention_mask: Tensor } {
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
    const rows = texts.map((text) =>
      this.truncated(text, add_special_tokens, options.truncation ? max_length : Infinity),
    );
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
    const place = { dtype: torch.int64, device: options.device } as const;
    return {
      input_ids: torch.tensor(
        rows.map((row) => pad(row, this.pad_token_id ?? 0)),
        place,
      ),
      attention_mask: torch.tensor(
        rows.map((row) =>
          pad(
            row.map(() => 1),
            0,
          ),
        ),
        place,
      ),
    };
  }
}

/** Any tokenizer that has a tokenizer.json, run by @huggingface/tokenizers. */
export class AutoTokenizer extends PreTrainedTokenizer {
  private readonly pipeline: Pipeline;
  private readonly cleansUp: boolean;

  /** From the contents of tokenizer.json and tokenizer_config.json. */
  constructor(tokenizer: Json, config: Json = {}) {
    super();
    try {
      this.pipeline = new Pipeline(tokenizer, config);
    } catch (cause) {
      throw new ArgumentError(`This is not a tokenizer.json that can be read: ${(cause as Error).message}`, { cause });
    }
    for (const role of ["bos", "eos", "pad", "mask"] as const) {
      const token = config[`${role}_token`] as string | { content: string } | null | undefined;
      this[`${role}_token_id`] = token
        ? this.convert_tokens_to_ids(typeof token === "string" ? token : token.content)
        : null;
    }
    for (const side of ["padding_side", "truncation_side"] as const) if (config[side] === "left") this[side] = "left";
    // transformers ignores the setting for byte pairs, whose spaces are the text's own.
    this.cleansUp = config.clean_up_tokenization_spaces === true && Object(tokenizer.model).type !== "BPE";
    if (typeof config.model_max_length === "number") this.model_max_length = config.model_max_length;
  }

  static from_pretrained(source: ModelSource, options: DownloadOptions = {}): Promise<AutoTokenizer> {
    const load = async (): Promise<AutoTokenizer> => {
      const repository = openRepository(source, options);
      const tokenizer = await readJson(repository, "tokenizer.json");
      if (!tokenizer) throw missingFile(repository, "tokenizer.json");
      const config = {
        ...(await readJson(repository, "special_tokens_map.json")),
        ...(await readJson(repository, "tokenizer_config.json")),
      };
      const loaded = new AutoTokenizer(tokenizer, config);
      if (loaded.eos_token_id !== null) return loaded;
      // The oldest models name their special tokens only in the model's config.
      const model = await readJson(repository, "config.json");
      for (const name of ["bos_token_id", "eos_token_id", "pad_token_id"] as const)
        if (typeof model?.[name] === "number") loaded[name] ??= model[name];
      return loaded;
    };
    return handOut(load());
  }

  /** Null for a token that the vocabulary lacks. */
  convert_tokens_to_ids(token: string): number | null {
    return this.pipeline.token_to_id(token) ?? null;
  }

  tokenize(text: string): string[] {
    return this.pipeline.tokenize(text);
  }

  protected toIds(text: string, special: boolean): number[] {
    return this.pipeline.encode(text, { add_special_tokens: special }).ids;
  }

  protected toText(
    ids: number[],
    { skip_special_tokens = false, clean_up_tokenization_spaces = this.cleansUp }: DecodeOptions,
  ): string {
    // A model's vocabulary is often padded beyond its tokenizer's.
    const known = ids.filter((id) => this.pipeline.id_to_token(id) !== undefined);
    return known.length > 0 ? this.pipeline.decode(known, { skip_special_tokens, clean_up_tokenization_spaces }) : "";
  }
}
