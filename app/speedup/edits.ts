/** A rung's changes to the sources: made, taken back, and shown. */
import type { Site } from "../../engine/protocol/index.ts";
import { groupBy } from "../analysis/collections.ts";
import { hashFiles } from "../share/document.ts";
import type { Edit, Ladder, Rung } from "./ladder.ts";

export type Files = Readonly<Record<string, string>>;

export const insertion = (file: string, start: number, text: string): Edit => ({ file, start, old: "", text });

/** In order of place, and else as given. One that two changes both need, such as an import, is made once. */
export function inOrder(edits: readonly Edit[]): Edit[] {
  const distinct = new Map(edits.map((edit) => [JSON.stringify(edit), edit]));
  return [...distinct.values()].sort((a, b) => a.file.localeCompare(b.file) || a.start - b.start);
}

const rewrite = (source: string, edits: readonly Edit[], offset = 0): string =>
  edits.reduceRight(
    (rest, { start, old, text }) => rest.slice(0, start - offset) + text + rest.slice(start - offset + old.length),
    source,
  );

export const applyEdits = (files: Files, edits: readonly Edit[]): Files =>
  Object.fromEntries(
    Object.entries(files).map(([name, source]) => [
      name,
      rewrite(
        source,
        edits.filter(({ file }) => file === name),
      ),
    ]),
  );

function inverseOf(edits: readonly Edit[]): Edit[] {
  return [...groupBy(edits, ({ file }) => file).values()].flatMap((group) => {
    let shift = 0;
    return group.map(({ file, start, old, text }) => {
      const inverse = { file, start: start + shift, old: text, text: old };
      shift += text.length - old.length;
      return inverse;
    });
  });
}

/** The files that the ladder was measured on, if the project has them, or has them with just one rung applied. */
export function measuredFiles(ladder: Ladder, files: Files): { files: Files; applied: readonly Edit[] } | undefined {
  for (const { edits } of ladder.rungs) {
    const before = applyEdits(files, inverseOf(edits));
    if (hashFiles(before) === ladder.code && hashFiles(applyEdits(before, edits)) === hashFiles(files))
      return { files: before, applied: edits };
  }
  return undefined;
}

export interface Hunk {
  readonly file: string;
  /** Of its first line, before the change. */
  readonly line: number;
  readonly lines: readonly (readonly [sign: " " | "-" | "+", text: string])[];
}

export const lineStart = (source: string, at: number): number => (at > 0 ? source.lastIndexOf("\n", at - 1) + 1 : 0);
export const lineEnd = (source: string, at: number): number => `${source}\n`.indexOf("\n", at);

export function hunksOf(files: Files, { edits }: Pick<Rung, "edits">): Hunk[] {
  const groups: { file: string; start: number; end: number; edits: Edit[] }[] = [];
  for (const edit of edits.filter(({ file }) => Object.hasOwn(files, file))) {
    const source = files[edit.file];
    const [start, end] = [lineStart(source, edit.start), lineEnd(source, edit.start + edit.old.length)];
    const last = groups.at(-1);
    if (last?.file === edit.file && start <= last.end + 1) Object.assign(last, { end, edits: [...last.edits, edit] });
    else groups.push({ file: edit.file, start, end, edits: [edit] });
  }
  return groups.map(({ file, start, end, edits: own }) => {
    const before = files[file].slice(start, end);
    const [old, now] = [before, rewrite(before, own, start)].map((text) => text.split("\n"));
    const lines: Hunk["lines"][number][] = [];
    while (old.length + now.length > 0) {
      if (old[0] === now[0]) lines.push([" ", (old.shift(), now.shift() as string)]);
      else if (old.length > 0 && !now.includes(old[0])) lines.push(["-", old.shift() as string]);
      else lines.push(["+", now.shift() as string]);
    }
    return { file, line: files[file].slice(0, start).split("\n").length, lines };
  });
}

/** Where a line's code is once the edits are made. */
export function movedLine(files: Files, edits: readonly Edit[], { file, line }: Site): number {
  const lines = files[file].split("\n");
  const start = lines.slice(0, line - 1).join("\n").length + Number(line > 1);
  const code = start + Math.max(0, lines[line - 1].search(/\S/));
  const before = edits.filter((edit) => edit.file === file && edit.start <= code);
  return line + before.reduce((added, { old, text }) => added + text.split("\n").length - old.split("\n").length, 0);
}
