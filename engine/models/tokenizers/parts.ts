/** What the stages of a tokenizer.json share. Each stage gives what the Rust library `tokenizers` gives. */
import { toRegExp } from "oniguruma-to-es";
import { check } from "../../core/errors.ts";

/** A stretch of the text on its way to the model. */
export interface Piece {
  readonly text: string;
  /** How much of `text` stems from the first character of the input, which Metaspace treats apart. */
  readonly lead: number;
}

export const slice = ({ text, lead }: Piece, start: number, end?: number): Piece => ({
  text: text.slice(start, end),
  lead: Math.max(0, Math.min(lead, end ?? lead) - start),
});

/** For a change that treats each character by itself. */
export const mapText = ({ text, lead }: Piece, change: (text: string) => string): Piece => ({
  text: change(text),
  lead: lead && change(text.slice(0, lead)).length,
});

/** A stage as the file describes it. */
export interface Description {
  readonly type?: string;
}

/** A maker for each type of a stage, which takes its options. */
export type Makers<Stage> = Readonly<Record<string, (options: never) => Stage>>;

export function makeStage<Stage>(kind: string, makers: Makers<Stage>, description: Description): Stage {
  const { type = "" } = description;
  check(
    Object.hasOwn(makers, type),
    `its ${kind} has the type "${type}", and not one of ${Object.keys(makers).join(", ")}`,
  );
  return makers[type](description as never);
}

export const WORD = String.raw`\p{Alphabetic}\p{M}\p{Nd}\p{Pc}`;
const SPACE = /\p{White_Space}/u;

export const isSpace = (character = ""): boolean => SPACE.test(character);
export const escapeRegExp = (text: string): string => text.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");

export interface Pattern {
  readonly String?: string;
  readonly Regex?: string;
}

/** Oniguruma's classes of word characters, which the converter draws a little differently. */
function spellWords(source: string): string {
  let depth = 0;
  // Outside a class, Oniguruma also counts Latin-1's superscripts and fractions.
  const word = (): string => (depth > 0 ? WORD : `${WORD}²³¹¼½¾`);
  return source.replace(/\\.|\[\^?\]?|\]/gs, (part) => {
    if (part[0] === "[") depth++;
    else if (part === "]") depth = Math.max(0, depth - 1);
    else if (part === "\\w" || part === "\\W") return `[${part === "\\W" ? "^" : ""}${word()}]`;
    else if (depth === 0 && (part === "\\b" || part === "\\B")) {
      const [set, [afterWord, afterOther]] = [`[${word()}]`, part === "\\b" ? "!=" : "=!"];
      return `(?:(?<=${set})(?${afterWord}${set})|(?<!${set})(?${afterOther}${set}))`;
    }
    return part;
  });
}

/** The file's regular expressions are in Oniguruma's dialect. */
export function compilePattern(pattern: Pattern): RegExp {
  if (pattern.String !== undefined) return new RegExp(escapeRegExp(pattern.String), "gu");
  check(typeof pattern.Regex === "string", "a pattern has neither a String nor a Regex");
  return toRegExp(spellWords(pattern.Regex), { global: true });
}

export type Span = [start: number, end: number];

/** As in Rust, an empty text has no match, and an empty match never touches the one before it. */
export function findAll(text: string, pattern: RegExp): Span[] {
  const spans: Span[] = [];
  pattern.lastIndex = 0;
  for (let match; text && (match = pattern.exec(text));) {
    const [start, end] = [match.index, match.index + match[0].length];
    if (end > start || spans.at(-1)?.[1] !== start) spans.push([start, end]);
    if (end === start) pattern.lastIndex = end + ((text.codePointAt(end) ?? 0) > 0xffff ? 2 : 1);
  }
  return spans;
}

export function replaceAll({ text, lead }: Piece, pattern: RegExp, content: string): Piece {
  let [result, copied, newLead] = ["", 0, 0];
  const copyUpTo = (end: number): void => {
    if (copied < lead) newLead = result.length + Math.min(lead, end) - copied;
    result += text.slice(copied, end);
  };
  for (const [start, end] of findAll(text, pattern)) {
    copyUpTo(start);
    result += content;
    // A replacement stems from the last character that it replaces.
    if (lead > 0 && end <= lead) newLead = result.length;
    copied = end;
  }
  copyUpTo(text.length);
  return { text: result, lead: newLead };
}

const encoder = new TextEncoder();
export const utf8Of = (text: string): Uint8Array => encoder.encode(text);

/** GPT-2's visible character for each byte: the byte's own, or else the next one from U+0100. */
export const BYTE_CHARACTERS: readonly string[] = (() => {
  let spare = 0x100;
  const isVisible = (byte: number): boolean => (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
  return Array.from({ length: 256 }, (_, byte) => String.fromCharCode(isVisible(byte) ? byte : spare++));
})();

export function spellBytes(text: string): string {
  let spelled = "";
  if (/^[\0-\x7f]*$/.test(text)) for (let i = 0; i < text.length; i++) spelled += BYTE_CHARACTERS[text.charCodeAt(i)];
  else for (const byte of utf8Of(text)) spelled += BYTE_CHARACTERS[byte];
  return spelled;
}

export interface MetaspaceOptions {
  readonly replacement: string;
  readonly prepend_scheme?: "always" | "first" | "never";
  /** What older files have in place of `prepend_scheme`. */
  readonly add_prefix_space?: boolean;
  readonly split?: boolean;
}

export const prependScheme = (options: MetaspaceOptions): string =>
  options.add_prefix_space === false ? "never" : (options.prepend_scheme ?? "always");
