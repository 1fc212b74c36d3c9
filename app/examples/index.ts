/**
 * An example is one file, `<topic>/<name>.ts`, and needs no registration. Its first comment line is its title and the
 * paragraph after that its summary. The browser tests run each one offline with `bySize` giving `tiny`.
 */
import nanoGpt from "./training/nanogpt.ts?raw";

export interface Example {
  readonly id: string;
  readonly topic: string;
  readonly title: string;
  readonly summary: string;
  readonly source: string;
  /** Further files of its project. */
  readonly files?: Readonly<Record<string, string>>;
}

export function parseExample(path: string, source: string): Example {
  const [, topic, id] = path.replace(/\.ts$/, "").split("/");
  const header = /^(\/\/.*\n)*/.exec(source)?.[0].replace(/^\/\/ ?/gm, "") ?? "";
  const [title, summary = ""] = header.split("\n\n").map((paragraph) => paragraph.replaceAll("\n", " ").trim());
  return { id, topic, title: title || id, summary, source };
}

export const nameOf = ({ topic, id }: Example): string => `${topic}/${id}`;
export const filesOf = ({ source, files }: Example): Record<string, string> => ({ "main.ts": source, ...files });

export const DEFAULT_EXAMPLE = parseExample("./training/nanogpt.ts", nanoGpt);
