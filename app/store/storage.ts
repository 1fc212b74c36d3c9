/** Web storage that never throws: the browser may forbid it, and it may be full. */
import { notify, retract } from "./notices.ts";

type Area = "localStorage" | "sessionStorage";

export function readStored(key: string, area: Area = "localStorage"): unknown {
  try {
    return JSON.parse(window[area].getItem(key) ?? "null");
  } catch {
    return null;
  }
}

/** Null removes the key. Gives the error, if there is one. */
export function writeStored(key: string, value: unknown, area: Area = "localStorage"): unknown {
  try {
    if (value === null) window[area].removeItem(key);
    else window[area].setItem(key, JSON.stringify(value));
    return undefined;
  } catch (error) {
    return error;
  }
}

export function storedKeys(): string[] {
  try {
    return Object.keys(localStorage);
  } catch {
    return [];
  }
}

const isFull = (error: unknown): boolean => error instanceof DOMException && error.name === "QuotaExceededError";

/** Downloads can be had again. The site's own cache has a space in its name, and stays. */
async function dropDownloads(): Promise<void> {
  for (const name of await caches.keys()) if (name.startsWith("brazier-")) await caches.delete(name);
}

let dropDeletedProjects = (): Promise<unknown> => Promise.resolve();
export const whenStorageIsFull = (drop: () => Promise<unknown>): void => void (dropDeletedProjects = drop);

/** As `writeStored`, for work: deleted projects give way to it. */
export function writeWork(key: string, value: unknown): unknown {
  const error = writeStored(key, value);
  if (!isFull(error)) return error;
  void dropDeletedProjects();
  return writeStored(key, value);
}

/** Tries a write again as the kept downloads, and then the deleted projects, give way. */
export async function withRoom(write: () => Promise<void>): Promise<void> {
  for (const drop of [dropDownloads, dropDeletedProjects]) {
    try {
      return await write();
    } catch (error) {
      if (!isFull(error)) throw error;
      await drop().catch(() => undefined);
    }
  }
  return write();
}

const MOST_OF_QUOTA = 0.8;

/** A browser that is short of room clears a whole site at once, so downloads go before it comes to that. */
export async function leaveRoom(): Promise<void> {
  const { usage = 0, quota = Infinity } = await navigator.storage.estimate();
  if (usage > MOST_OF_QUOTA * quota) await dropDownloads();
}

let askedToPersist = false;

/** Asks the browser not to clear the site by itself. Firefox asks the user, so this waits until there is work. */
export function askToPersist(): void {
  if (askedToPersist) return;
  askedToPersist = true;
  navigator.storage?.persist?.().catch(() => undefined);
}

const unsavedKinds = new Set<string>();

/** The warning goes once neither sources nor data are held only in memory. */
export function noteAllSaved(kind: "sources" | "data"): void {
  if (unsavedKinds.delete(kind) && unsavedKinds.size === 0) retract("storage");
}

export function warnUnsaved(kind: "sources" | "data", error: unknown): void {
  unsavedKinds.add(kind);
  const full = isFull(error);
  const cause = full ? "This browser's storage is full" : "This browser does not let the site store anything";
  const remedy = full ? "Delete an old project, or export this one" : "Export the project";
  notify("error", `${cause}, so your work is kept only while this tab is open. ${remedy} to keep it.`, {
    topic: "storage",
  });
}

window.addEventListener("beforeunload", (event) => {
  if (unsavedKinds.size > 0) event.preventDefault();
});
