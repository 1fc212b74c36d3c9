/** Loads a script's modules from URLs that hold them, and traces errors back to their lines. */
import { type Failure, HOOKS, type Script, type Site } from "../protocol/index.ts";

export type Libraries = Readonly<Record<string, object>>;

const SHORT_NAME = "blob:script/";

const fileAt = new Map<string, string>();
const thrownAt = new Map<unknown, Site>();

let dataModules = false;

/** For a worker that may not import `blob:` URLs. */
export const linkByDataUrls = (): void => void (dataModules = true);

/** A `data:` URL holds its module and all that this imports, so it gets a short name for stack traces. */
export function urlOf(code: string, name: string): string {
  if (!dataModules) return URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
  const bytes = new TextEncoder().encode(`${code}\n//# sourceURL=${SHORT_NAME}${name}`);
  return `data:text/javascript;base64,${btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""))}`;
}

/** A module that exports a library which is already loaded. */
function facade(specifier: string, library: object): string {
  const lines = Object.keys(library).map(
    (name, index) => `const _${index} = library[${JSON.stringify(name)}]; export { _${index} as ${name} };`,
  );
  return [`const library = ${HOOKS}.libraries[${JSON.stringify(specifier)}];`, ...lines].join("\n");
}

/** Remembers the line of the last `throw`, since what is thrown need not have a stack. */
export function noteThrow(value: unknown, site: Site): void {
  thrownAt.clear();
  thrownAt.set(value, site);
}

function reject(message: string, site: Site): never {
  const error = new SyntaxError(message);
  noteThrow(error, site);
  throw error;
}

/** Gives the URL of each module by its name. */
export function link(script: Script, libraries: Libraries): ReadonlyMap<string, string> {
  const urls = new Map(Object.entries(libraries).map(([name, library]) => [name, urlOf(facade(name, library), name)]));
  for (const { name: file, pieces, imports } of script.modules) {
    const targets = imports.map(({ specifier, names, line }) => {
      const known = Object.keys(libraries).join(", ");
      const target = urls.get(specifier) ?? reject(`There is no "${specifier}". There are ${known}.`, { file, line });
      const missing = specifier in libraries ? names.find((name) => !(name in libraries[specifier])) : undefined;
      if (missing === "default") reject(`Write import * as … from "${specifier}": it has no default.`, { file, line });
      if (missing) reject(`"${specifier}" has no export named ${missing}.`, { file, line });
      return `"${target}"`;
    });
    const url = urlOf(pieces.map((piece, index) => piece + (targets[index] ?? "")).join(""), file);
    urls.set(file, url);
    fileAt.set(dataModules ? SHORT_NAME + file : url, file);
  }
  return urls;
}

const REMEDIES: readonly (readonly [RegExp, string])[] = [
  [/Failed to fetch$|^NetworkError/, 'Scripts have no network of their own: import fetch from "brazier/playground".'],
  [
    /^Failed to execute 'fetch'|is not a valid URL/,
    'Read a project\'s file with readText or readBytes from "brazier/playground".',
  ],
  [
    /^(document|window|localStorage) is not defined/,
    'A script runs in a worker, with no page: draw and save with "brazier/playground".',
  ],
  [/^(require|process) is not defined/, 'A script runs in the browser, and imports only brazier and "./" files.'],
  [/^print is not defined/, "Use console.log."],
  [/^torch is not defined/, 'Start the file with: import * as torch from "brazier";'],
  [/^play is not defined/, 'Start the file with: import * as play from "brazier/playground";'],
];

/** A recursion would otherwise fill the trace with one line. */
const isNew = ({ file, line }: Site, index: number, trace: readonly Site[]): boolean =>
  trace.findIndex((site) => site.file === file && site.line === line) === index;

export function describeFailure(error: unknown, lastSite: Site | undefined): Failure {
  const isError = error instanceof Error;
  const frames = [...(isError ? (error.stack ?? "") : "").matchAll(/(blob:[^\s()]+?):(\d+):\d+/g)];
  const trace = frames.flatMap(([, url, line]) => {
    const file = fileAt.get(url);
    return file === undefined ? [] : [{ file, line: Number(line) }];
  });
  const fallback = thrownAt.get(error) ?? lastSite;
  if (trace.length === 0 && fallback?.line) trace.push(fallback);

  const text = isError ? error.message : typeof error === "object" ? JSON.stringify(error) : String(error);
  const message = text
    .replace(/blob:[^\s'"()]+/g, (url) => fileAt.get(url) ?? url)
    .replace(new RegExp(`\\${HOOKS}\\.\\w+\\(\\.\\.\\.\\)`, "g"), "the value");
  const remedy = REMEDIES.find(([pattern]) => pattern.test(message))?.[1];
  return {
    name: isError ? error.name : "Thrown",
    message: remedy ? `${message}. ${remedy}` : message,
    trace: trace.filter(isNew).slice(0, 20),
  };
}
