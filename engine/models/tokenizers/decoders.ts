/** From tokens back to text. */
import {
  BYTE_CHARACTERS,
  compilePattern,
  type Description,
  type Makers,
  makeStage,
  type MetaspaceOptions,
  type Pattern,
  prependScheme,
  replaceAll,
  utf8Of,
} from "./parts.ts";

/** Gives stretches of text, for the next decoder or to be joined. */
export type Decoder = (tokens: string[]) => string[];

const lenient = new TextDecoder("utf-8", { ignoreBOM: true });
const BYTES = new Map(BYTE_CHARACTERS.map((character, byte) => [character, byte]));

const each =
  (change: (token: string, index: number, tokens: string[]) => string): Decoder =>
  (tokens) =>
    tokens.map(change);
const swap = (text: string, from: string, to: string): string => text.replaceAll(from, () => to);

/** Takes away the spaces before English punctuation and contractions. */
export const closeUp = (text: string): string =>
  [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"].reduce(
    (result, spaced) => swap(result, spaced, spaced.trim()),
    text,
  );

const cleanUp = (token: string): string => swap(closeUp(token), " do not", " don't");

const byteLevel: Decoder = (tokens) => {
  const bytes = tokens.flatMap((token) => {
    const spelled = Array.from(token, (character) => BYTES.get(character));
    // An added token may be plain text.
    return spelled.every((byte) => byte !== undefined) ? spelled : [...utf8Of(token)];
  });
  return [lenient.decode(Uint8Array.from(bytes))];
};

/** A run of tokens such as <0xC3> is text if all of it is UTF-8, and else one U+FFFD for each byte. */
const byteFallback: Decoder = (tokens) => {
  const texts: string[] = [];
  const run: number[] = [];
  const endRun = (): void => {
    if (run.length === 0) return;
    const bytes = Uint8Array.from(run.splice(0));
    const text = lenient.decode(bytes);
    if (utf8Of(text).join() === bytes.join()) texts.push(text);
    else bytes.forEach(() => texts.push("\ufffd"));
  };
  for (const token of tokens) {
    if (/^<0x[\dA-Fa-f]{2}>$/.test(token)) run.push(parseInt(token.slice(3, 5), 16));
    else {
      endRun();
      texts.push(token);
    }
  }
  endRun();
  return texts;
};

const strip = ({ content, start, stop }: { content: string; start: number; stop: number }): Decoder =>
  each((token) => {
    let text = token;
    for (let left = start; left > 0 && text.startsWith(content); left--) text = text.slice(content.length);
    for (let left = stop; left > 0 && text.endsWith(content); left--) text = text.slice(0, -content.length);
    return text;
  });

const ctc =
  (options: { pad_token: string; word_delimiter_token: string; cleanup: boolean }): Decoder =>
  (tokens) =>
    tokens
      .filter((token, index) => token !== tokens[index - 1])
      .map((token) => swap(token, options.pad_token, ""))
      .map((token) => (options.cleanup ? swap(cleanUp(token), options.word_delimiter_token, " ") : token))
      .filter(Boolean);

const DECODERS: Makers<Decoder> = {
  ByteLevel: () => byteLevel,
  ByteFallback: () => byteFallback,
  Fuse: () => (tokens) => [tokens.join("")],
  Strip: strip,
  CTC: ctc,
  BPEDecoder: ({ suffix }: { suffix: string }) =>
    each((token, index, { length }) => swap(token, suffix, index === length - 1 ? "" : " ")),
  Metaspace: (options: MetaspaceOptions) =>
    each((token, index) =>
      swap(token, options.replacement, index === 0 && prependScheme(options) !== "never" ? "" : " "),
    ),
  WordPiece: ({ prefix, cleanup }: { prefix: string; cleanup: boolean }) =>
    each((token, index) => {
      const text = index === 0 ? token : token.startsWith(prefix) ? token.slice(prefix.length) : ` ${token}`;
      return cleanup ? cleanUp(text) : text;
    }),
  Replace: ({ pattern, content }: { pattern: Pattern; content: string }) => {
    const compiled = compilePattern(pattern);
    return each((text) => replaceAll({ text, lead: 0 }, compiled, content).text);
  },
  Sequence: ({ decoders }: { decoders: Description[] }) => {
    const stages = decoders.map(makeDecoder);
    return (tokens) => stages.reduce((texts, stage) => stage(texts), tokens);
  },
};

export const makeDecoder = (description?: Description | null): Decoder =>
  description ? makeStage("decoder", DECODERS, description) : (tokens) => [tokens.join(" ")];
