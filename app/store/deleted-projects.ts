/** A deleted project can be restored for a week, unless storage runs out. */
import { deleteDataFiles } from "./data-files.ts";
import { forgetResults } from "./kept-results.ts";
import { eraseProject, listProjects, useProject } from "./project.ts";
import { whenStorageIsFull } from "./storage.ts";

export const KEPT_DAYS = 7;

export async function deleteForGood(id: string): Promise<void> {
  eraseProject(id);
  await Promise.all([deleteDataFiles(id), forgetResults(id)]);
}

/** The sources are gone when it returns, and the data files when its promise settles. */
function purge(before: number): Promise<unknown> {
  const due = listProjects().filter(
    ({ id, deleted = Infinity }) => deleted < before && id !== useProject.getState().id,
  );
  return Promise.allSettled(due.map(({ id }) => deleteForGood(id)));
}

export function tidyDeletedProjects(): void {
  whenStorageIsFull(() => purge(Infinity));
  void purge(Date.now() - KEPT_DAYS * 86_400_000);
}
