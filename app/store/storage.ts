/** Web storage that never throws: the browser may forbid it, and it may be full. */
import { notify } from "./notices.ts";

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

export function warnUnsaved(error: unknown): void {
  const full = error instanceof DOMException && error.name === "QuotaExceededError";
  const cause = full ? "This browser's storage is full" : "This browser does not let the site store anything";
  const remedy = full ? "Delete an old project, or export this one" : "Export the project";
  notify("error", `${cause}, so your work is kept only while this tab is open. ${remedy} to keep it.`);
}
