import type { NoticeArtifact, Origin, ProgramArtifact } from "./artifacts.ts";

export type EngineEvent =
  /** `describe` prints graphs and kernels, which is slow: call it only if the result is wanted. */
  | { readonly type: "program"; readonly mode: ProgramArtifact["mode"]; describe(): ProgramArtifact }
  | { readonly type: "notice"; readonly notice: NoticeArtifact };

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

export const currentOrigin = (): Origin => ({ site: position.site, module: position.module });

let siteNamer = (site: number): string => `call site ${site}`;

/** Lets error messages name a line of the user's code. */
export function setSiteNamer(namer: (site: number) => string): void {
  siteNamer = namer;
}

export const nameOfSite = (site: number): string => siteNamer(site);
