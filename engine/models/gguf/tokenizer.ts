/** A GGUF file's vocabulary, as the contents of a tokenizer.json and a tokenizer_config.json. */
import { check } from "../../core/errors.ts";
import type { Json } from "../hub/repository.ts";
import type { GgufFile } from "./file.ts";

const [NORMAL, UNKNOWN, CONTROL, USER_DEFINED] = [1, 2, 3, 4];
const SPACE = "\u2581";

const CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const SPACES = String.raw`\s*[\r\n]+|\s+(?!\S)|\s+`;
const LEAD = String.raw`[^\r\n\p{L}\p{N}]?`;
const [UPPER, LOWER] = [String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`, String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`];

const byWords = (digits: string): string =>
  String.raw`${CONTRACTIONS}|${LEAD}\p{L}+|\p{N}${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|${SPACES}`;
const byCase = (ending: string, digits: string): string =>
  String.raw`${LEAD}${UPPER}*${LOWER}+${ending}|${LEAD}${UPPER}+${LOWER}*${ending}|\p{N}${digits}| ?[^\s\p{L}\p{N}]+[\r\n/]*|${SPACES}`;

const bytes = (use_regex: boolean): Json => ({ type: "ByteLevel", add_prefix_space: false, use_regex });
const splitBy = (Regex: string): Json[] => [{ type: "Split", pattern: { Regex }, behavior: "Isolated" }, bytes(false)];

/** The file names how words are cut, and does not describe it. */
const PRE_TOKENIZERS: readonly (readonly [names: RegExp, stages: Json[]])[] = [
  [/^(gpt-2|phi-2|olmo|mpt)$/, [bytes(true)]],
  [/^(smollm|starcoder|refact)$/, [{ type: "Digits", individual_digits: true }, bytes(true)]],
  [/^(llama3|llama-v3|llama-bpe|falcon3|smaug-bpe|dbrx)$/, splitBy(byWords("{1,3}"))],
  [/^(qwen2|deepseek-r1-qwen|stablelm2)$/, splitBy(byWords(""))],
  [/^tekken$/, splitBy(byCase("", ""))],
  [/^gpt-4o$/, splitBy(byCase(`${CONTRACTIONS}?`, "{1,3}"))],
];
const TAKES_WHOLE_WORDS = /^(llama3|llama-v3|llama-bpe|falcon3|smaug-bpe|tekken)$/;
/** What ends a turn of a chat, which a file often does not name as its end token. */
const TURN_ENDS = ["<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>"];

function listIn<T>({ metadata, label }: GgufFile, key: string, kind: string): T[] {
  const list = metadata[`tokenizer.ggml.${key}`];
  check(
    Array.isArray(list) && list.every((item) => typeof item === kind),
    `${label} has no tokenizer.ggml.${key} that is a list of ${kind}s`,
  );
  return list as T[];
}

/** What llama.cpp assumes of a SentencePiece vocabulary. */
const USUAL_IDS: Readonly<Record<string, number | undefined>> = { unknown: 0, bos: 1, eos: 2 };

export function tokenIdIn({ metadata }: GgufFile, role: string): number | null {
  const id =
    metadata[`tokenizer.ggml.${role}_token_id`] ?? (metadata["tokenizer.ggml.model"] === "llama" && USUAL_IDS[role]);
  return typeof id === "number" ? id : null;
}

export function endTokensIn(file: GgufFile): number | number[] | null {
  const { metadata } = file;
  const tokens = metadata["tokenizer.ggml.tokens"];
  const named = ["eos", "eot", "eom"].map((role) => tokenIdIn(file, role));
  const found =
    Array.isArray(tokens) && metadata["tokenizer.chat_template"] ? TURN_ENDS.map((end) => tokens.indexOf(end)) : [];
  const ends = [...new Set([...named, ...found])].filter((id): id is number => typeof id === "number" && id >= 0);
  return ends.length > 1 ? ends : (ends[0] ?? null);
}

/** SentencePiece joins any two neighbours that make a token, the best token first. */
function mergesByScore(tokens: string[], kinds: number[], scores: number[], ids: Map<string, number>): string[][] {
  const merges: [joined: number, left: number, right: number][] = [];
  tokens.forEach((token, id) => {
    for (let cut = 1; kinds[id] === NORMAL && ids.get(token) === id && cut < token.length; cut++) {
      const left = ids.get(token.slice(0, cut));
      const right = left === undefined ? undefined : ids.get(token.slice(cut));
      if (left !== undefined && right !== undefined) merges.push([id, left, right]);
    }
  });
  merges.sort((a, b) => scores[b[0]] - scores[a[0]] || a[0] - b[0] || a[1] - b[1]);
  return merges.map(([, left, right]) => [tokens[left], tokens[right]]);
}

export function tokenizerIn(file: GgufFile): [tokenizer: Json, config: Json] {
  const setting = (key: string): unknown => file.metadata[`tokenizer.ggml.${key}`];
  const [tokens, kinds] = [listIn<string>(file, "tokens", "string"), listIn<number>(file, "token_type", "number")];
  const ids = new Map<string, number>();
  tokens.forEach((token, id) => ids.has(token) || ids.set(token, id));
  const vocab = Object.fromEntries(ids);
  const named = (role: string): string | null => tokens[tokenIdIn(file, role) ?? -1] ?? null;
  const [model, pre] = [setting("model"), String(setting("pre") ?? "gpt-2")];
  check(
    model === "gpt2" || model === "llama",
    `${file.label} has a tokenizer of the kind "${String(model)}", which cannot be read`,
  );

  let stages: Json;
  if (model === "gpt2") {
    const pretokenizers = PRE_TOKENIZERS.find(([names]) => names.test(pre))?.[1];
    check(
      pretokenizers,
      `${file.label} has the pre-tokenizer "${pre}", which is not known. Use the model's tokenizer.json`,
    );
    stages = {
      normalizer: pre.includes("qwen") ? { type: "NFC" } : null,
      pre_tokenizer: { type: "Sequence", pretokenizers },
      model: {
        type: "BPE",
        vocab,
        merges: listIn(file, "merges", "string"),
        ignore_merges: TAKES_WHOLE_WORDS.test(pre),
      },
      decoder: bytes(true),
    };
  } else {
    const merges = mergesByScore(tokens, kinds, listIn(file, "scores", "number"), ids);
    const ifPrefixed = (stage: Json): Json[] => (setting("add_space_prefix") === false ? [] : [stage]);
    const replace = (from: string, content: string): Json => ({ type: "Replace", pattern: { String: from }, content });
    const strip = ifPrefixed({ type: "Strip", content: " ", start: 1, stop: 0 });
    stages = {
      normalizer: {
        type: "Sequence",
        normalizers: [...ifPrefixed({ type: "Prepend", prepend: SPACE }), replace(" ", SPACE)],
      },
      model: {
        type: "BPE",
        vocab,
        merges,
        byte_fallback: true,
        fuse_unk: true,
        unk_token: tokens[kinds.indexOf(UNKNOWN)],
      },
      decoder: {
        type: "Sequence",
        decoders: [replace(SPACE, " "), { type: "ByteFallback" }, { type: "Fuse" }, ...strip],
      },
    };
  }

  const adds = {
    bos: setting("add_bos_token") ?? (model === "llama" || /^(llama|tekken)/.test(pre)),
    eos: setting("add_eos_token"),
  };
  const mark = (role: "bos" | "eos"): Json[] => (adds[role] && named(role) ? [{ SpecialToken: { id: role } }] : []);
  const post_processor = {
    type: "TemplateProcessing",
    single: [...mark("bos"), { Sequence: { id: "A" } }, ...mark("eos")],
    special_tokens: { bos: { ids: [tokenIdIn(file, "bos")] }, eos: { ids: [tokenIdIn(file, "eos")] } },
  };
  const added_tokens = tokens.flatMap((content, id) =>
    kinds[id] >= UNKNOWN && kinds[id] <= USER_DEFINED
      ? [{ content, special: kinds[id] <= CONTROL, normalized: false }]
      : [],
  );
  const config = {
    tokenizer_class: "PreTrainedTokenizerFast",
    bos_token: named("bos"),
    eos_token: named("eos"),
    unk_token: named("unknown"),
    pad_token: named("padding"),
    chat_template: file.metadata["tokenizer.chat_template"],
  };
  return [{ ...stages, post_processor, added_tokens }, config];
}
