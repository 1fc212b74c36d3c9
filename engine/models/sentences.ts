/** One vector for each text, as the sentence-transformers library makes them. */
import { decodeText } from "../core/decode-text.ts";
import { check } from "../core/errors.ts";
import { keywords } from "../core/signature.ts";
import * as torch from "../index.ts";
import { nn, type Tensor } from "../index.ts";
import { handOut } from "../torch/tensor/blocks.ts";
import { temporaries } from "../torch/tensor/index.ts";
import { builtIn } from "../torch/tensor/scope.ts";
import { AutoModel } from "./auto.ts";
import { check_setting } from "./config.ts";
import { DOWNLOAD_OPTIONS, type ModelSource } from "./hub/options.ts";
import { type Json, missingFile, openRepository, readJson, type Repository } from "./hub/repository.ts";
import { type FromPretrainedOptions, LOADING_OPTIONS } from "./loading.ts";
import { AutoTokenizer, type BatchEncoding, type PreTrainedTokenizer } from "./tokenizer.ts";

const F = nn.functional;
type Encoder = Awaited<ReturnType<typeof AutoModel.from_pretrained>>;

const sumOf = (x: Tensor, weights: Tensor): Tensor => x.mul(weights).sum(1);
const at = (x: Tensor, places: Tensor): Tensor => x.gather(1, places.expand(-1, -1, x.size(2))).squeeze(1);
const ranksOf = (mask: Tensor): Tensor => mask.mul(torch.ones_like(mask).cumsum(1));

/** From [texts, tokens, width] and a mask of [texts, tokens, 1]. Several are joined in this order. */
const POOLINGS = {
  cls: (x: Tensor, mask: Tensor) => at(x, mask.argmax(1, true)),
  max: (x: Tensor, mask: Tensor) => x.masked_fill(mask.eq(0), -Infinity).amax(1),
  mean: (x: Tensor, mask: Tensor) => sumOf(x, mask).div(mask.sum(1).clamp_min(1e-9)),
  mean_sqrt_len_tokens: (x: Tensor, mask: Tensor) => sumOf(x, mask).div(mask.sum(1).clamp_min(1e-9).sqrt()),
  weightedmean: (x: Tensor, mask: Tensor) => sumOf(x, ranksOf(mask)).div(ranksOf(mask).sum(1).clamp_min(1e-9)),
  lasttoken: (x: Tensor, mask: Tensor) => at(x, ranksOf(mask).argmax(1, true)),
};
type Pooling = keyof typeof POOLINGS;

export interface SentenceSettings {
  readonly pooling_mode: Pooling | readonly Pooling[];
  readonly normalize: boolean;
  /** Longer texts are cut. */
  readonly max_seq_length: number;
  /** What may be put before a text, by name. */
  readonly prompts: Readonly<Record<string, string>>;
  readonly default_prompt_name: string | null;
}

export interface EncodeOptions {
  batch_size?: number;
  normalize_embeddings?: boolean;
  prompt?: string;
  prompt_name?: string;
}

async function poolingIn(repository: Repository, folder: string): Promise<Pooling[]> {
  const file = await readJson(repository, `${folder}/config.json`);
  if (!file) throw missingFile(repository, `${folder}/config.json (without it, pass { pooling_mode })`);
  check_setting("include_prompt", file.include_prompt ?? true, [true]);
  if (file.pooling_mode) return [file.pooling_mode].flat() as Pooling[];
  const isOn = (mode: string): boolean => ["", "_token", "_tokens"].some((end) => file[`pooling_mode_${mode}${end}`]);
  return (Object.keys(POOLINGS) as Pooling[]).filter(isOn);
}

async function settingsIn(
  repository: Repository,
  given?: SentenceSettings["pooling_mode"],
): Promise<Partial<SentenceSettings>> {
  const list = await repository.read("modules.json");
  const stages = list ? (JSON.parse(decodeText(list, "modules.json")) as { type: string; path: string }[]) : [];
  const kinds = stages.map(({ type }) => type.split(".").at(-1));
  for (const kind of kinds) check_setting("the type of a module", kind, ["Transformer", "Pooling", "Normalize"]);
  const pooling = stages[kinds.indexOf("Pooling")]?.path;
  const [limits, about] = list
    ? [
        await readJson(repository, "sentence_bert_config.json"),
        await readJson(repository, "config_sentence_transformers.json"),
      ]
    : [];
  check_setting("do_lower_case", limits?.do_lower_case ?? false, [false]);
  return {
    pooling_mode: given ?? (pooling ? await poolingIn(repository, pooling) : undefined),
    normalize: kinds.includes("Normalize"),
    max_seq_length: (limits?.max_seq_length ?? undefined) as number | undefined,
    prompts: about?.prompts as SentenceSettings["prompts"],
    default_prompt_name: about?.default_prompt_name as string | null,
  };
}

export class SentenceTransformer extends nn.Module {
  pooling_mode: Pooling[];
  normalize: boolean;
  max_seq_length: number;
  prompts: Readonly<Record<string, string>>;
  default_prompt_name: string | null;
  readonly #tokenizer: PreTrainedTokenizer;

  constructor(
    public auto_model: Encoder,
    tokenizer: PreTrainedTokenizer,
    settings: Partial<SentenceSettings> = {},
  ) {
    super();
    const positions = Number(auto_model.config.max_position_embeddings ?? Infinity);
    this.#tokenizer = tokenizer;
    this.pooling_mode = [settings.pooling_mode ?? "mean"].flat();
    for (const mode of this.pooling_mode) check_setting("pooling_mode", mode, Object.keys(POOLINGS));
    this.normalize = settings.normalize ?? false;
    this.max_seq_length = settings.max_seq_length ?? Math.min(positions, tokenizer.model_max_length);
    this.prompts = settings.prompts ?? {};
    this.default_prompt_name = settings.default_prompt_name ?? null;
  }

  /** A model that was not made for sentences gets the mean of its tokens. */
  static from_pretrained(
    source: ModelSource,
    { pooling_mode, ...options }: FromPretrainedOptions & Partial<Pick<SentenceSettings, "pooling_mode">> = {},
  ): Promise<SentenceTransformer> {
    const shared: Json = Object.fromEntries(DOWNLOAD_OPTIONS.map((name) => [name, options[name]]));
    const load = async (): Promise<SentenceTransformer> => {
      const settings = await settingsIn(openRepository(source, options, LOADING_OPTIONS), pooling_mode);
      const tokenizer = await AutoTokenizer.from_pretrained(source, shared);
      const model = await AutoModel.from_pretrained(source, { device, ...options });
      return new SentenceTransformer(model, tokenizer, settings).eval();
    };
    const device = torch.get_default_device();
    return handOut(load());
  }

  get tokenizer(): PreTrainedTokenizer {
    return this.#tokenizer;
  }

  /** [texts, width], with gradients, from what the tokenizer gives. */
  override forward(features: BatchEncoding): Tensor {
    const x = this.auto_model(features).last_hidden_state.float();
    const mask = features.attention_mask.unsqueeze(-1).float();
    const pooled = torch.cat(
      this.pooling_mode.map((mode) => POOLINGS[mode](x, mask)),
      1,
    );
    return this.normalize ? F.normalize(pooled) : pooled;
  }

  /** [texts, width] in float32, or [width] for one text. */
  encode(sentences: string | readonly string[], given: EncodeOptions = {}): Tensor {
    const options = keywords<EncodeOptions>(
      "encode",
      ["batch_size", "normalize_embeddings", "prompt", "prompt_name"],
      [given],
    );
    const { batch_size = 32, prompt_name: name = this.default_prompt_name } = options;
    check(
      Number.isInteger(batch_size) && batch_size > 0,
      `encode: batch_size must be a positive whole number, not ${batch_size}`,
    );
    if (name !== null) check_setting("prompt_name", name, Object.keys(this.prompts));
    const texts = [sentences].flat();
    check(
      texts.length > 0 && texts.every((text) => typeof text === "string"),
      "encode takes a text, or a list of at least one",
    );
    const prompt = options.prompt ?? (name === null ? "" : this.prompts[name]);
    const { device } = this.auto_model;
    // Texts of like lengths share a batch, so that little of it is padding.
    const order = [...texts.keys()].sort((a, b) => texts[b].length - texts[a].length);
    const embed = (indices: number[]): Tensor => {
      const batch = indices.map((index) => (prompt + texts[index]).trim());
      const features = this.#tokenizer(batch, {
        padding: true,
        truncation: true,
        max_length: this.max_seq_length,
        device,
      });
      return (this as SentenceTransformer)(features);
    };
    const all = (): Tensor => {
      const parts: Tensor[] = [];
      for (let first = 0; first < order.length; first += batch_size)
        parts.push(temporaries(() => embed(order.slice(first, first + batch_size))));
      const rows = torch.cat(parts).index_select(0, torch.tensor(order, { dtype: torch.int64, device }).argsort());
      const vectors = options.normalize_embeddings ? F.normalize(rows) : rows;
      return typeof sentences === "string" ? vectors.get(0) : vectors;
    };
    return torch.no_grad(() => temporaries(all));
  }

  /** The cosine of each of `a` with each of `b`. */
  similarity(a: Tensor, b: Tensor): Tensor {
    const unit = (x: Tensor): Tensor => F.normalize(x.reshape(-1, x.size(-1)));
    return temporaries(() => unit(a).matmul(unit(b).t()));
  }
}

builtIn(SentenceTransformer);
