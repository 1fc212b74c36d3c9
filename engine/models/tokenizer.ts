/** Text to token ids and back. */
import { ArgumentError, check } from "../core/errors.ts";
import { keywords } from "../core/signature.ts";
import type { Tensor } from "../index.ts";
import { handOut } from "../torch/tensor/blocks.ts";
import { describeValue } from "../torch/tensor/index.ts";
import { check_setting } from "./config.ts";
import type { DownloadOptions, ModelSource } from "./hub/options.ts";
import { type Json, missingFile, openRepository, readJson } from "./hub/repository.ts";
import { closeUp } from "./tokenizers/decoders.ts";
import { modelType } from "./tokenizers/models.ts";
import type { Pipeline, TokenizerFile } from "./tokenizers/pipeline.ts";
import { configure, readTokenizerConfig, ROLES } from "./tokenizers/settings.ts";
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
  unk_token_id: number | null = null;
  cls_token_id: number | null = null;
  sep_token_id: number | null = null;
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

  private truncated(text: string, special: boolean, limit: number): number[] {
    const ids = this.encode(text, { add_special_tokens: special });
    if (ids.length <= limit) return ids;
    // An empty text is given the special tokens alone. Those that do not close this text open it.
    const marks = this.toIds("", special);
    const bare = this.toIds(text, false);
    const opening = [...marks, null].findIndex(
      (_, count) => marks.slice(0, count).concat(bare, marks.slice(count)).join() === ids.join(),
    );
    check(limit >= marks.length, `A max_length of ${limit} leaves no room for the ${marks.length} special tokens`);
    const cut = this.truncation_side === "left" ? opening : limit - marks.length + opening;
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
    if (typeof config.model_max_length === "number") this.model_max_length = config.model_max_length;
  }

  static from_pretrained(source: ModelSource, options: DownloadOptions = {}): Promise<AutoTokenizer> {
    const load = async (): Promise<AutoTokenizer> => {
      const repository = openRepository(source, options);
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
    return special ? this.pipeline.addSpecialTokens(ids) : ids;
  }

  protected toText(
    ids: number[],
    { skip_special_tokens = false, clean_up_tokenization_spaces = this.cleansUp }: DecodeOptions,
  ): string {
    const text = this.pipeline.decode(ids, skip_special_tokens);
    return clean_up_tokenization_spaces ? closeUp(text) : text;
  }
}
