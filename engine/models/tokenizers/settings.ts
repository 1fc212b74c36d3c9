/** What transformers adds to a tokenizer.json from tokenizer_config.json and the files beside it. */
import { decodeText } from "../../core/decode-text.ts";
import { isPlainObject } from "../../core/tree.ts";
import { type Json, readJson, type Repository } from "../hub/repository.ts";
import type { AddedToken } from "./added-tokens.ts";
import type { Description } from "./parts.ts";
import { Pipeline, type TokenizerFile } from "./pipeline.ts";

export const ROLES = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"] as const;
type Role = (typeof ROLES)[number];

const END_OF_TEXT = "<|endoftext|>";

/** The special tokens of transformers' classes, which a config need not repeat. By class, or by type of model. */
const USUAL_TOKENS: readonly (readonly [family: RegExp, tokens: Partial<Record<Role, string>>])[] = [
  [
    /^(roberta|xlmroberta|camembert|m?bart|longformer|mpnet)$/,
    { bos: "<s>", eos: "</s>", unk: "<unk>", sep: "</s>", pad: "<pad>", cls: "<s>", mask: "<mask>" },
  ],
  [/^((distil|mobile)?bert|electra)$/, { unk: "[UNK]", sep: "[SEP]", pad: "[PAD]", cls: "[CLS]", mask: "[MASK]" }],
  [/^(gpt2|gptneo|gptj|whisper)$/, { bos: END_OF_TEXT, eos: END_OF_TEXT, unk: END_OF_TEXT }],
  [/^qwen[23]$/, { eos: END_OF_TEXT, unk: END_OF_TEXT, pad: END_OF_TEXT }],
  [/^gemma(3|3text)?$/, { bos: "<bos>", eos: "<eos>", unk: "<unk>", pad: "<pad>" }],
  [/^u?m?t5$/, { eos: "</s>", unk: "<unk>", pad: "<pad>" }],
  [/^(llama|mistral)$/, { bos: "<s>", eos: "</s>", unk: "<unk>" }],
];

function familyOf(file: TokenizerFile, config: Json): string {
  const name = String(config.tokenizer_class ?? config.model_type ?? file.post_processor?.type);
  return name.toLowerCase().replace(/tokenizer(fast)?$|processing$|[-_]/g, "");
}

const asToken = (value: unknown): AddedToken | undefined =>
  typeof value === "string"
    ? { content: value }
    : isPlainObject(value) && typeof value.content === "string"
      ? (value as unknown as AddedToken)
      : undefined;

const extraTokens = (config: Json): unknown[] =>
  [config.extra_special_tokens, config.additional_special_tokens].flatMap((list) => Object.values(list ?? []));

/** The classes of transformers set these options of the file from their own. */
function withOptions(file: TokenizerFile, config: Json): TokenizerFile {
  const flags = (names: Record<string, string>): Json =>
    Object.fromEntries(
      Object.entries(names).flatMap(([own, name]) => (typeof config[name] === "boolean" ? [[own, config[name]]] : [])),
    );
  let { normalizer, pre_tokenizer } = file;
  if (normalizer?.type === "BertNormalizer") {
    const names = {
      lowercase: "do_lower_case",
      strip_accents: "strip_accents",
      handle_chinese_chars: "tokenize_chinese_chars",
    };
    normalizer = { ...normalizer, ...flags(names) };
  }
  if (pre_tokenizer?.type === "ByteLevel")
    pre_tokenizer = { ...pre_tokenizer, ...flags({ add_prefix_space: "add_prefix_space" }) };
  // As SentencePiece does, these drop the spaces at the end of a text, which some of their files keep.
  if (pre_tokenizer?.type === "Metaspace" && /^(u?m?t5|xlmroberta)$/.test(familyOf(file, config)))
    pre_tokenizer = { type: "Sequence", pretokenizers: [{ type: "WhitespaceSplit" }, pre_tokenizer] } as Description;
  return { ...file, normalizer, pre_tokenizer };
}

export interface Configured {
  readonly pipeline: Pipeline;
  readonly ids: Readonly<Record<Role, number | null>>;
}

export function configure(file: TokenizerFile & { padding?: Json | null }, config: Json): Configured {
  const usual = USUAL_TOKENS.find(([pattern]) => pattern.test(familyOf(file, config)))?.[1];
  const pipeline = new Pipeline(usual ? withOptions(file, config) : file, config.split_special_tokens === true);
  const named = (role: Role): AddedToken | undefined => {
    const given = config[`${role}_token`];
    if (given !== undefined) return asToken(given);
    const content = usual?.[role] ?? (role === "pad" ? file.padding?.pad_token : undefined);
    return typeof content === "string" && pipeline.idOf(content) !== undefined ? { content } : undefined;
  };
  const roles = ROLES.map(named);
  // Some models name further roles, such as an image_token.
  const others = Object.entries(config).flatMap(([name, value]) => (name.endsWith("_token") ? [value] : []));
  const specials = [...roles, ...others, ...extraTokens(config)].flatMap((value) => asToken(value) ?? []);

  for (const value of Object.values(config.added_tokens_decoder ?? {})) {
    const token = value as AddedToken;
    const hasRole = roles.some((other) => other?.content === token.content);
    pipeline.add({ ...token, normalized: token.normalized ?? !token.special, special: token.special || hasRole });
  }
  for (const token of specials) if (!pipeline.isAdded(token.content)) pipeline.add({ ...token, special: true });
  const ids = ROLES.map((role, index) => [role, (roles[index] && pipeline.idOf(roles[index].content)) ?? null]);
  return { pipeline, ids: Object.fromEntries(ids) as Configured["ids"] };
}

/** tokenizer_config.json, with what older models keep in two other files. */
export async function readTokenizerConfig(repository: Repository, file: TokenizerFile): Promise<Json> {
  const own = (await readJson(repository, "tokenizer_config.json")) ?? {};
  const template = await repository.read("chat_template.jinja");
  if (template) own.chat_template = decodeText(template, "chat_template.jinja");
  if (own.added_tokens_decoder) return own;
  const config = { ...own, ...(await readJson(repository, "special_tokens_map.json")) };
  const specials = [...Object.values(config), ...extraTokens(config)].map((value) => asToken(value)?.content);
  const listed = new Set(file.added_tokens?.map(({ content }) => content));
  const added = Object.entries((await readJson(repository, "added_tokens.json")) ?? {})
    .filter(([content]) => !listed.has(content))
    .map(([content, id]) => [id, { content, special: specials.includes(content) }]);
  return { ...config, added_tokens_decoder: Object.fromEntries(added) };
}
