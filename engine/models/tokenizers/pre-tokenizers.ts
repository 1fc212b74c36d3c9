import { check } from "../../core/errors.ts";
import {
  compilePattern,
  type Description,
  findAll,
  type Makers,
  makeStage,
  mapText,
  type MetaspaceOptions,
  type Pattern,
  type Piece,
  prependScheme,
  slice,
  type Span,
  spellBytes,
  WORD,
} from "./parts.ts";

/** Cuts a piece into the words that the model sees, none of which is empty. */
export type PreTokenizer = (piece: Piece) => Piece[];

/** For each way to treat matches: whether a stretch joins the one before it. */
const JOINS: Readonly<Record<string, (isMatch: boolean, followsMatch: boolean) => boolean>> = {
  Removed: () => false,
  Isolated: () => false,
  MergedWithPrevious: (isMatch, followsMatch) => isMatch && !followsMatch,
  MergedWithNext: (isMatch, followsMatch) => followsMatch && !isMatch,
  Contiguous: (isMatch, followsMatch) => isMatch === followsMatch,
};

function split(pattern: RegExp, behavior: string, invert = false): PreTokenizer {
  check(Object.hasOwn(JOINS, behavior), `a pre-tokenizer has the unknown behavior "${behavior}"`);
  const joins = JOINS[behavior];
  return (piece) => {
    const spans: Span[] = [];
    let [position, followsMatch] = [0, false];
    const addUpTo = (end: number, isMatch: boolean): void => {
      const last = spans.at(-1);
      if (last && joins(isMatch, followsMatch)) last[1] = end;
      else if (!isMatch || behavior !== "Removed") spans.push([position, end]);
      [position, followsMatch] = [end, isMatch];
    };
    for (const [start, end] of findAll(piece.text, pattern)) {
      if (start > position) addUpTo(start, invert);
      addUpTo(end, !invert);
    }
    if (position < piece.text.length) addUpTo(piece.text.length, invert);
    return spans.filter(([start, end]) => end > start).map(([start, end]) => slice(piece, start, end));
  };
}

const inTurn =
  (stages: readonly PreTokenizer[]): PreTokenizer =>
  (piece) =>
    stages.reduce((pieces, stage) => pieces.flatMap((each) => stage(each)), [piece]);

const withPrefix = (piece: Piece, prefix: string): Piece =>
  piece.text.startsWith(prefix) ? piece : { text: prefix + piece.text, lead: piece.lead && prefix.length + piece.lead };

const SPACES = /\p{White_Space}/gu;
const PUNCTUATION = /[\p{P}$+<=>^`|~]/gu;
const GPT2_WORDS =
  /'(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\p{White_Space}\p{L}\p{N}]+)|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+/gu;

function byteLevel({
  add_prefix_space,
  use_regex = true,
}: {
  add_prefix_space: boolean;
  use_regex?: boolean;
}): PreTokenizer {
  const cut = use_regex ? split(GPT2_WORDS, "Isolated") : (piece: Piece) => [piece];
  return (piece) => cut(add_prefix_space ? withPrefix(piece, " ") : piece).map((word) => mapText(word, spellBytes));
}

function metaspace(options: MetaspaceOptions): PreTokenizer {
  const { replacement, split: splits = true } = options;
  const scheme = prependScheme(options);
  const cut = split(compilePattern({ String: replacement }), "MergedWithNext");
  return (given) => {
    let piece = mapText(given, (text) => text.replaceAll(" ", () => replacement));
    if (scheme === "always" || (scheme === "first" && piece.lead > 0)) piece = withPrefix(piece, replacement);
    return splits ? cut(piece) : [piece];
  };
}

/** The scripts that the Rust library tells apart, beside those of Chinese and Japanese, which are one. */
const SCRIPTS = `Zyyy Latn Zinh Adlm Aghb Ahom Arab Armi Armn Avst Bali Bamu Bass Batk Beng Bhks Bopo Brah Brai Bugi Buhd Cakm
Cans Cari Cham Cher Copt Cprt Cyrl Deva Dsrt Dupl Egyp Elba Ethi Geor Glag Goth Gran Grek Gujr Guru Hang Hano Hatr Hebr
Hluw Hmng Hung Ital Java Kali Khar Khmr Khoj Knda Kthi Lana Laoo Lepc Limb Lina Linb Lisu Lyci Lydi Mahj Mand Mani Marc
Mend Merc Mero Mlym Modi Mong Mroo Mtei Mult Mymr Narb Nbat Newa Nkoo Ogam Olck Orkh Orya Osge Osma Palm Pauc Perm Phag
Phli Phlp Phnx Plrd Prti Rjng Runr Samr Sarb Saur Sgnw Shaw Shrd Sidd Sind Sinh Sora Sund Sylo Syrc Tagb Takr Tale Talu
Taml Tang Tavt Telu Tfng Tglg Thaa Thai Tibt Tirh Ugar Vaii Wara Xpeo Xsux Yiii`;

/** Cuts where the script changes. A space, and a character of no known script, goes with what is before it. */
function unicodeScripts(): PreTokenizer {
  const classes = SCRIPTS.split(/\s/).map((name) => `\\p{sc=${name}}`);
  const scripts = ["[\\p{sc=Han}\\p{sc=Hira}\\p{sc=Kana}\u30fc]", ...classes].map((set) => new RegExp(set, "u"));
  return (piece) => {
    const starts: number[] = [];
    let [position, last] = [0, -1];
    for (const character of piece.text) {
      const script = character === " " ? -1 : scripts.findIndex((pattern) => pattern.test(character));
      if (script >= 0 && script !== last) starts.push(position);
      if (script >= 0) last = script;
      position += character.length;
    }
    return starts.map((start, index) => slice(piece, start, starts[index + 1]));
  };
}

const PRE_TOKENIZERS: Makers<PreTokenizer> = {
  ByteLevel: byteLevel,
  Metaspace: metaspace,
  UnicodeScripts: unicodeScripts,
  WhitespaceSplit: () => split(SPACES, "Removed"),
  Whitespace: () =>
    split(
      new RegExp(`[${WORD}\\p{Join_Control}]+|[^${WORD}\\p{Join_Control}\\p{White_Space}]+`, "gu"),
      "Removed",
      true,
    ),
  BertPreTokenizer: () => inTurn([split(SPACES, "Removed"), split(PUNCTUATION, "Isolated")]),
  Punctuation: ({ behavior = "Isolated" }: { behavior?: string }) => split(PUNCTUATION, behavior),
  Digits: ({ individual_digits }: { individual_digits: boolean }) =>
    split(/\p{N}/gu, individual_digits ? "Isolated" : "Contiguous"),
  CharDelimiterSplit: ({ delimiter }: { delimiter: string }) => split(compilePattern({ String: delimiter }), "Removed"),
  FixedLength: ({ length = 5 }: { length?: number }) => split(new RegExp(`.{1,${Number(length)}}`, "gsu"), "Isolated"),
  Split: ({ pattern, behavior, invert }: { pattern: Pattern; behavior: string; invert: boolean }) =>
    split(compilePattern(pattern), behavior, invert),
  Sequence: ({ pretokenizers }: { pretokenizers: Description[] }) => inTurn(pretokenizers.map(makePreTokenizer)),
};

export const makePreTokenizer = (description?: Description | null): PreTokenizer =>
  description ? makeStage("pre_tokenizer", PRE_TOKENIZERS, description) : (piece) => [piece];
