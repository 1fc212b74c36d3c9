/* eslint-disable no-control-regex -- these rules are about control characters */
import { readCharacterMap } from "./character-map.ts";
import {
  compilePattern,
  type Description,
  isSpace,
  type Makers,
  makeStage,
  mapText,
  type Pattern,
  type Piece,
  replaceAll,
  slice,
  spellBytes,
} from "./parts.ts";

export type Normalizer = (piece: Piece) => Piece;

const byCharacter =
  (change: (text: string) => string): Normalizer =>
  (piece) =>
    mapText(piece, change);
const unicodeForm = (form: string) => (): Normalizer => byCharacter((text) => text.normalize(form));

/** One character at a time, so that a sigma at the end of a word is like any other. */
const lowercase = (text: string): string => text.replaceAll("Σ", "σ").toLowerCase();

const IDEOGRAPHS =
  /[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\u{20000}-\u{2a6df}\u{2a700}-\u{2b81f}\u{2b920}-\u{2ceaf}\u{2f800}-\u{2fa1f}]/gu;

interface BertOptions {
  readonly clean_text: boolean;
  readonly handle_chinese_chars: boolean;
  readonly strip_accents?: boolean | null;
  readonly lowercase: boolean;
}

const bert = (options: BertOptions): Normalizer =>
  byCharacter((given) => {
    let text = given;
    if (options.clean_text)
      text = text.replace(/(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\ufffd]/gu, "").replace(/\p{White_Space}/gu, " ");
    if (options.handle_chinese_chars) text = text.replace(IDEOGRAPHS, " $& ");
    if (options.strip_accents ?? options.lowercase) text = text.normalize("NFD").replace(/\p{Mn}/gu, "");
    return options.lowercase ? lowercase(text) : text;
  });

const strip =
  ({ strip_left, strip_right }: Record<"strip_left" | "strip_right", boolean>): Normalizer =>
  (piece) => {
    let [start, end] = [0, piece.text.length];
    while (strip_left && start < end && isSpace(piece.text[start])) start++;
    while (strip_right && start < end && isSpace(piece.text[end - 1])) end--;
    return slice(piece, start, end);
  };

const NORMALIZERS: Makers<Normalizer> = {
  NFC: unicodeForm("NFC"),
  NFD: unicodeForm("NFD"),
  NFKC: unicodeForm("NFKC"),
  NFKD: unicodeForm("NFKD"),
  BertNormalizer: bert,
  Strip: strip,
  Lowercase: () => byCharacter(lowercase),
  StripAccents: () => byCharacter((text) => text.replace(/\p{M}/gu, "")),
  ByteLevel: () => byCharacter(spellBytes),
  Nmt: () =>
    byCharacter((text) =>
      text
        .replace(/[\x01-\x08\x0b\x0e-\x1f\x7f\x8f\x9f]/g, "")
        .replace(/[\t\n\f\r\u1680\u200b-\u200f\u2028\u2029\u2581\ufeff\ufffd]/g, " "),
    ),
  Precompiled: ({ precompiled_charsmap }: { precompiled_charsmap: string | null }) =>
    byCharacter(readCharacterMap(precompiled_charsmap ?? "")),
  Prepend:
    ({ prepend }: { prepend: string }) =>
    (piece) =>
      piece.text ? { text: prepend + piece.text, lead: piece.lead && prepend.length + piece.lead } : piece,
  Replace: ({ pattern, content }: { pattern: Pattern; content: string }) => {
    const compiled = compilePattern(pattern);
    return (piece) => replaceAll(piece, compiled, content);
  },
  Sequence: ({ normalizers }: { normalizers: Description[] }) => {
    const stages = normalizers.map(makeNormalizer);
    return (piece) => stages.reduce((result, stage) => stage(result), piece);
  },
};

export const makeNormalizer = (description?: Description | null): Normalizer =>
  description ? makeStage("normalizer", NORMALIZERS, description) : (piece) => piece;
