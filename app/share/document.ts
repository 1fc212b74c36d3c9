/** Version 1 of what links, project files and the browser's storage hold. Fields may be added, never changed. */
import { z } from "zod";
import { LIMITS } from "../../engine/protocol/index.ts";
import { chartOptions, device, deviceName, measurement, table } from "../sandbox/messages.ts";

export const FORMAT_VERSION = 1;
export const ENTRY = "main.ts";
export const MAX_SOURCE_FILES = 100;
export const SOURCE_NAME = /^\w[\w.-]{0,60}\.ts$/;

const text = z.string().max(300);

const settings = z.object({
  device: z.union([z.literal("auto"), deviceName]).catch("auto"),
  size: z.enum(["auto", "tiny", "small", "large"]).catch("auto"),
});

const selection = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("line"), file: text, line: z.number().int() }),
  /** `calls` narrows it to some lines of the kernel's code. */
  z.object({ kind: z.literal("kernel"), kernel: z.number(), calls: z.array(z.number()).readonly().optional() }),
  z.object({ kind: z.literal("nodes"), program: z.number(), graph: z.number(), nodes: z.array(z.number()).readonly() }),
]);

const series = z.object({ name: text, x: z.array(z.number()), y: z.array(z.number().nullable()) });
const chart = z.object({ title: text, options: chartOptions, series: z.array(series).max(LIMITS.seriesPerChart) });

/** What one person measured on one device. */
const results = z.object({
  device,
  engine: text,
  date: text,
  /** A hash of the files that ran, to tell when they have changed since. */
  code: text,
  charts: z.array(chart).max(LIMITS.charts),
  measurements: z.array(measurement).max(LIMITS.measurements),
  tables: z.array(table).max(LIMITS.tables).default([]),
});

export const MAX_RESULTS = 16;

export const projectDocument = z.object({
  version: z.literal(FORMAT_VERSION),
  engine: text,
  name: text,
  files: z
    .record(z.string().regex(SOURCE_NAME), z.string())
    .refine((files) => Object.hasOwn(files, ENTRY) && Object.keys(files).length <= MAX_SOURCE_FILES),
  settings: settings.default({ device: "auto", size: "auto" }),
  edits: z.array(z.object({ name: text, original: z.string(), edited: z.string() })).default([]),
  selection: selection.nullable().catch(null),
  /** The author's first, then those of each reader who shared it again. */
  results: z.array(results).max(MAX_RESULTS).default([]),
});

export type ProjectDocument = z.infer<typeof projectDocument>;
export type Settings = z.infer<typeof settings>;
export type Selection = z.infer<typeof selection>;
export type Results = z.infer<typeof results>;
export type Chart = z.infer<typeof chart>;
export type Series = z.infer<typeof series>;

export const titleOf = ({ name }: ProjectDocument): string => name.trim() || "Untitled";

export function checkVersion(version: unknown, what: string): void {
  if (typeof version !== "number" || version <= FORMAT_VERSION) return;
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
