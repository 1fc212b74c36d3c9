import type { NoticeArtifact, Origin, ProgramArtifact } from "./artifacts.ts";
import { untilSettled } from "./tasks.ts";

export type EngineEvent =
  /** `describe` prints graphs and kernels, which is slow: call it only if the result is wanted. */
  | { readonly type: "program"; readonly mode: ProgramArtifact["mode"]; describe(): ProgramArtifact }
  | { readonly type: "notice"; readonly notice: NoticeArtifact }
  /** One more kernel of a plan has been tuned. */
  | {
      readonly type: "autotune";
      readonly done: number;
      readonly total: number;
      readonly kernel: string;
      readonly choice: string;
    };

type Listener = (event: EngineEvent) => void;
const listeners = new Set<Listener>();

/** Returns the function that unsubscribes. */
export function subscribe(listener: Listener): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export const isObserved = (): boolean => listeners.size > 0;

export function emit(event: EngineEvent): void {
  for (const listener of listeners) listener(event);
}

/** Where the user's code is now. The script transform writes `site`; module calls write `module`. */
export const position = { site: 0, module: "" };

/** Lines that were found on the stack. Their sites are negative. */
const stackLines: string[] = [];
let locating = 0;

/** The innermost frame that is not the engine's, whose own files all lie near this one. */
export function siteOnStack(): number {
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = 40;
  const frames = [...(new Error().stack ?? "").matchAll(/([^\s(@]+):(\d+):\d+\)?$/gm)];
  Error.stackTraceLimit = limit;
  const root = frames[0]?.[1].replace(/(core\/)?[^/]*$/, "");
  const frame = frames.find(
    ([, file]) => (!file.startsWith(root) || file.includes(".test.")) && !file.startsWith("node:"),
  );
  if (!frame) return 0;
  const line = `${frame[1].slice(frame[1].lastIndexOf("/") + 1)}:${frame[2]}`;
  return -(stackLines.indexOf(line) + 1 || stackLines.push(line));
}

/** Where no script transform names the lines, reads them from stack traces while `body` runs. That is slow. */
export function locatingByStack<T>(body: () => T): T {
  locating++;
  return untilSettled(body, () => locating--);
}

export const currentOrigin = (): Origin => ({
  site: position.site || (locating > 0 ? siteOnStack() : 0),
  module: position.module,
});

let siteNamer = (site: number): string => `call site ${site}`;

/** Lets error messages name a line of the user's code. */
export function setSiteNamer(namer: (site: number) => string): void {
  siteNamer = namer;
}

export const nameOfSite = (site: number): string => (site < 0 ? stackLines[-site - 1] : siteNamer(site));
