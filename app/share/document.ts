/**
 * What links, project files and the browser's storage hold. Version 1 is a TypeScript project, and version 2 a Python
 * one, whose files may lie in folders. Fields may be added, never changed.
 */
import { z } from "zod";
import { LIMITS } from "../../engine/protocol/index.ts";
import { chartOptions, device, deviceName, kernelInterface, measurement, table } from "../sandbox/messages.ts";
import { ladder } from "../speedup/ladder.ts";

export const FORMAT_VERSION = 2;
export const MAX_SOURCE_FILES = 100;
export const MAX_NOTE_LENGTH = 2000;
export const MAX_ARGUMENTS_LENGTH = 4000;

export const LANGUAGES = {
  typescript: { title: "TypeScript", version: 1, extension: ".ts", main: "main.ts", fileName: /^\w[\w.-]{0,60}\.ts$/ },
  python: {
    title: "Python",
    version: 2,
    extension: ".py",
    main: "main.py",
    fileName: /^(?=.{4,200}$)([\p{L}\p{N}_][\p{L}\p{N}_ .()+-]*(\/|$))+(?<=\.py)$/u,
  },
} as const;
export type Language = keyof typeof LANGUAGES;

export const languageOf = ({ version }: { version: number }): Language => (version === 1 ? "typescript" : "python");

/** The file at which Run starts. */
export const entryOf = (document: { version: number; entry?: string }): string =>
  (document.version > 1 && document.entry) || LANGUAGES[languageOf(document)].main;

const text = z.string().max(300);

const size = z.enum(["tiny", "small", "large"]);

const settings = z.object({
  device: z.union([z.literal("auto"), deviceName]).catch("auto"),
  size: z.union([z.literal("auto"), size]).catch("auto"),
});

const selection = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("line"), file: text, line: z.number().int() }),
  /** `calls` narrows it to some lines of the kernel's code. */
  z.object({ kind: z.literal("kernel"), kernel: z.number(), calls: z.array(z.number()).readonly().optional() }),
  z.object({ kind: z.literal("nodes"), program: z.number(), graph: z.number(), nodes: z.array(z.number()).readonly() }),
]);

const series = z.object({
  name: text,
  x: z.array(z.number()),
  y: z.array(z.number().nullable()),
  /** How many points were plotted, where these are fewer. */
  total: z.number().int().optional(),
});
const chart = z.object({ title: text, options: chartOptions, series: z.array(series).max(LIMITS.seriesPerChart) });

/** What one person measured on one device. */
const results = z.object({
  device,
  engine: text,
  date: text,
  /** A hash of the files that ran, to tell when they have changed since. */
  code: text,
  /** The Size setting, if the script reads it. */
  size: size.optional(),
  unfinished: z.enum(["running", "stopped", "failed"]).optional(),
  /** They were measured on code that came from someone else. */
  byReader: z.boolean().optional(),
  charts: z.array(chart).max(LIMITS.charts),
  measurements: z.array(measurement).max(LIMITS.measurements),
  tables: z.array(table).max(LIMITS.tables).default([]),
  speedup: ladder.optional(),
});

const edit = z.object({
  name: text,
  original: z.string(),
  edited: z.string(),
  replaces: kernelInterface.optional(),
  kept: z.boolean().optional(),
});

export const MAX_RESULTS = 16;

const fields = z.object({
  version: z.literal([1, FORMAT_VERSION]),
  engine: text,
  name: text,
  /** What the author has to say of the results. */
  note: z.string().max(MAX_NOTE_LENGTH).optional(),
  files: z.record(z.string(), z.string()),
  /** Python's only: the file that Run starts, and the command-line arguments of each file that has some. */
  entry: text.optional(),
  arguments: z.record(text, z.string().max(MAX_ARGUMENTS_LENGTH)).optional(),
  settings: settings.default({ device: "auto", size: "auto" }),
  /** A kept edit runs in the place of its original. */
  edits: z.array(edit).default([]),
  selection: selection.nullable().catch(null),
  /** The author's first, then those of each reader who shared it again. */
  results: z.array(results).max(MAX_RESULTS).default([]),
  /** The example that it began as, such as `training/nanogpt`. */
  example: text.optional(),
  /** The hash of the files as they came from someone else. */
  received: text.optional(),
});

function hasValidFiles(document: z.infer<typeof fields>): boolean {
  const names = Object.keys(document.files);
  const { fileName } = LANGUAGES[languageOf(document)];
  return (
    names.includes(entryOf(document)) && names.length <= MAX_SOURCE_FILES && names.every((name) => fileName.test(name))
  );
}

export const projectDocument = fields.refine(hasValidFiles, { path: ["files"] });

export type ProjectDocument = z.infer<typeof projectDocument>;
export type Settings = z.infer<typeof settings>;
export type Selection = z.infer<typeof selection>;
export type Results = z.infer<typeof results>;
export type Chart = z.infer<typeof chart>;
export type Series = z.infer<typeof series>;

export interface DataFile {
  readonly name: string;
  readonly blob: Blob;
  /** A script may not overwrite the user's. It is null where a project file does not say. */
  readonly author: "user" | "script" | null;
}

type Original = Pick<z.infer<typeof edit>, "original" | "replaces">;
export const isSameKernel = (a: Original, b: Original): boolean =>
  a.original === b.original && a.replaces?.key === b.replaces?.key;

export const titleOf = ({ name }: ProjectDocument): string => name.trim() || "Untitled";

export function checkVersion(version: unknown, what: string, newest = FORMAT_VERSION): void {
  if (typeof version !== "number" || version <= newest) return;
  throw new Error(`This ${what} was made by a newer Brazier (format ${version}). Reload the page to update.`);
}

export function parseDocument(value: unknown, what: string): ProjectDocument {
  checkVersion((value as { version?: unknown } | null)?.version, what);
  const parsed = projectDocument.safeParse(value);
  if (parsed.success) return parsed.data;
  const field = parsed.error.issues[0].path.join(".").slice(0, 80) || "content";
  throw new Error(`This ${what} is damaged: its ${field} is not valid. Ask for a new one.`);
}

/** FNV-1a: it only has to notice edits. */
export function hashFiles(files: Readonly<Record<string, string>>): string {
  const content = JSON.stringify(Object.entries(files).sort(([a], [b]) => (a < b ? -1 : 1)));
  let hash = 0x811c9dc5;
  for (let index = 0; index < content.length; index++) hash = Math.imul(hash ^ content.charCodeAt(index), 0x01000193);
  return (hash >>> 0).toString(16);
}
