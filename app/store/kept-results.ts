/** The user's own last results of each project, which outlast a reload and a visit to another project. */
import { createStore, del, get, set, update } from "idb-keyval";
import { create } from "zustand";
import type { Picture } from "../../engine/protocol/index.ts";
import { hashFiles, type Results } from "../share/document.ts";
import { type ProjectState, useProject } from "./project.ts";
import { withRoom } from "./storage.ts";

export interface KeptResults {
  readonly results?: Results;
  readonly pictures: readonly Picture[];
}

const NOTHING: KeptResults = { pictures: [] };
const DRAFTS = "drafts";
const MAX_DRAFTS = 20;
const MAX_PIXELS = 2 ** 22;

export const useKeptResults = create<KeptResults>(() => NOTHING);

let database: ReturnType<typeof createStore> | undefined;
const open = (): ReturnType<typeof createStore> => (database ??= createStore("brazier-results", "results"));

/** An example or a link gets a new id each time that it opens, so it is known by its content. */
function keyOf({ id, status, document: { files, name, results } }: ProjectState): string {
  return status === "draft" ? `draft ${hashFiles({ ...files, "": JSON.stringify([name, results]) })}` : id;
}

async function write(key: string, kept: KeptResults): Promise<void> {
  await withRoom(() => set(key, kept, open()));
  if (!key.startsWith("draft ")) return;
  let oldest: string[] = [];
  const renew = (keys: string[] = []): string[] => {
    const all = [key, ...keys.filter((other) => other !== key)];
    oldest = all.splice(MAX_DRAFTS);
    return all;
  };
  await update(DRAFTS, renew, open());
  for (const other of oldest) await del(other, open());
}

/** Where storage fails they are still shown, and the user hears of that on saving sources. */
export function keepResults(project: ProjectState, { results, pictures }: KeptResults): void {
  if (!results && pictures.length === 0) return;
  let pixels = 0;
  const kept = { results, pictures: pictures.filter(({ width, height }) => (pixels += width * height) <= MAX_PIXELS) };
  if (project.id === useProject.getState().id) useKeptResults.setState(kept, true);
  write(keyOf(project), kept).catch(() => undefined);
}

export const forgetResults = async (project: string): Promise<void> => del(project, open());

async function recall(project: ProjectState): Promise<void> {
  useKeptResults.setState(NOTHING, true);
  const kept = await get<KeptResults>(keyOf(project), open());
  const isStillWanted = project.id === useProject.getState().id && useKeptResults.getState() === NOTHING;
  if (kept && isStillWanted) useKeptResults.setState(kept, true);
}

useProject.subscribe((state, before) => {
  if (state.id !== before.id) recall(state).catch(() => undefined);
  else if (before.status === "draft" && state.status !== "draft") keepResults(state, useKeptResults.getState());
});
recall(useProject.getState()).catch(() => undefined);
