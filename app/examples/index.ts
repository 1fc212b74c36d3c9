/**
 * An example is one file, `<topic>/<name>.ts`, and needs no registration. Its first comment line is its title and the
 * paragraph after that its summary. `<topic>/<name>.py` is the same in Python. The browser tests run each one offline
 * with `bySize` giving `tiny`.
 */
import { type Language, LANGUAGES } from "../share/document.ts";
import { withSharedFiles } from "./shared-files.ts";
import nanoGpt from "./training/nanogpt.ts?raw";

export interface Example {
  readonly id: string;
  readonly topic: string;
  readonly language: Language;
  readonly title: string;
  readonly summary: string;
  readonly source: string;
  /** Further files of its project. */
  readonly files: Readonly<Record<string, string>>;
}

/** `shared` has the files of every topic's folder of that name, by their paths. */
export function parseExample(path: string, text: string, shared: Readonly<Record<string, string>> = {}): Example {
  const [, topic, id] = path.replace(/\.\w+$/, "").split("/");
  const { source, files } = withSharedFiles(text, (name) => shared[`./${topic}/shared/${name}`]);
  const language = path.endsWith(".py") ? "python" : "typescript";
  const header = /^((\/\/|#).*\n)*/.exec(source)?.[0].replace(/^(\/\/|#) ?/gm, "") ?? "";
  const [title, summary = ""] = header.split("\n\n").map((paragraph) => paragraph.replaceAll("\n", " ").trim());
  return { id, topic, language, title: title || id, summary, source, files };
}

/** Folders in the gallery's order. Others follow these. */
const TOPICS = ["basics", "training", "transforms", "compiler", "kernels", "models", "pretrained", "performance"];
const rank = ({ topic }: Example): number => (TOPICS.includes(topic) ? TOPICS.indexOf(topic) : TOPICS.length);
export const inGalleryOrder = (examples: readonly Example[]): Example[] =>
  examples.toSorted((a, b) => rank(a) - rank(b));

export const nameOf = ({ topic, id, language }: Example): string =>
  `${topic}/${id}${language === "python" ? ".py" : ""}`;
export const filesOf = ({ source, files, language }: Example): Record<string, string> => ({
  [LANGUAGES[language].main]: source,
  ...files,
});

export const DEFAULT_EXAMPLE = parseExample("./training/nanogpt.ts", nanoGpt);
