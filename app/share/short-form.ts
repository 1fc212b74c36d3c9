/** A project that began as an example, with its files as their differences from that example's. */
import { z } from "zod";
import { hashFiles, languageOf, LANGUAGES, type ProjectDocument } from "./document.ts";

export type Files = ProjectDocument["files"];

/** A line of new text, or the start and the count of some lines of the example's file. */
const piece = z.union([z.string(), z.tuple([z.number().int().nonnegative(), z.number().int().positive()])]);
type Piece = z.infer<typeof piece>;

export const shortForm = z.looseObject({
  version: z.number(),
  example: z.string(),
  /** The hash of the example's files. */
  base: z.string(),
  files: z.record(z.string(), z.array(piece).max(10_000)),
});
type ShortForm = z.infer<typeof shortForm>;

const MAX_LINES = 200_000;
const linesOf = (files: Files, name: string): string[] => (Object.hasOwn(files, name) ? files[name].split("\n") : []);

function difference(base: readonly string[], lines: readonly string[]): Piece[] {
  const pieces: Piece[] = [];
  for (let at = 0; at < lines.length;) {
    let best: [number, number] = [0, 0];
    for (let start = base.indexOf(lines[at]); start >= 0; start = base.indexOf(lines[at], start + 1)) {
      let count = 1;
      while (at + count < lines.length && base[start + count] === lines[at + count]) count++;
      if (count > best[1]) best = [start, count];
    }
    pieces.push(best[1] > 0 ? best : lines[at]);
    at += best[1] || 1;
  }
  return pieces;
}

export function shorten(document: ProjectDocument, example: Files): object {
  const files = Object.keys(document.files).map((name) => [
    name,
    difference(linesOf(example, name), linesOf(document.files, name)),
  ]);
  return { ...document, base: hashFiles(example), files: Object.fromEntries(files) };
}

export const unplacedEdits = (document: { version: number }): string =>
  `unplaced-edits${LANGUAGES[languageOf(document)].extension}`;

/** Where the example has changed since, the sender's lines have no known place, and come in a file of their own. */
function besideExample(short: ShortForm, example: Files): Files {
  const whole: Files = {};
  const notes: string[] = [];
  for (const [name, pieces] of Object.entries(short.files)) {
    const added = pieces.filter((item) => typeof item === "string");
    if (added.length === pieces.length) whole[name] = added.join("\n");
    else if (added.length > 0) notes.push("", `In ${name}:`, ...added);
  }
  const heading = "This example has changed since the link was made. These lines were its sender's edits.";
  const comment = languageOf(short) === "python" ? "#" : "//";
  const text = [heading, ...notes].map((line) => `${comment} ${line}\n`).join("");
  return { ...example, ...whole, ...(notes.length > 0 && { [unplacedEdits(short)]: text }) };
}

/** Gives a document that has yet to be checked. */
export function lengthen(short: ShortForm, example: Files): object {
  if (short.base !== hashFiles(example)) return { ...short, files: besideExample(short, example) };
  let room = MAX_LINES;
  const files = Object.entries(short.files).map(([name, pieces]) => {
    const base = linesOf(example, name);
    const lines = pieces.flatMap((item) => {
      const part = typeof item === "string" ? [item] : base.slice(item[0], item[0] + item[1]);
      if ((room -= part.length) < 0) throw new Error("This link unpacks to too many lines. Ask for a project file.");
      return part;
    });
    return [name, lines.join("\n")];
  });
  return { ...short, files: Object.fromEntries(files) };
}
