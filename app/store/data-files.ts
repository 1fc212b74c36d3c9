/** A project's dropped and saved files. They live in IndexedDB, or in memory where that fails. */
import { createStore, del, entries, set } from "idb-keyval";
import { create } from "zustand";
import { LIMITS } from "../../engine/protocol/index.ts";
import { formatBytes } from "../ui/format.ts";
import { keepProject, useProject } from "./project.ts";
import { warnUnsaved } from "./storage.ts";

export interface DataFile {
  readonly project: string;
  readonly name: string;
  readonly blob: Blob;
  readonly author: "user" | "script";
}

const MAX_FILES = 1000;
const MAX_SCRIPT_BYTES = 2 * LIMITS.fileBytes;

export const useDataFiles = create<{ files: readonly DataFile[] }>(() => ({ files: [] }));

const unsaved = new Map<string, DataFile>();
const otherTabs = new BroadcastChannel("brazier.data");
const keyOf = (file: DataFile): string => `${file.project}/${file.name}`;
let database: ReturnType<typeof createStore> | undefined;
const open = (): ReturnType<typeof createStore> => (database ??= createStore("brazier", "data"));

async function filesOf(project: string): Promise<DataFile[]> {
  let stored: [string, DataFile][] = [];
  try {
    stored = await entries<string, DataFile>(open());
  } catch {
    // Forbidden storage holds nothing, and the user hears of it on saving.
  }
  return [...new Map([...stored, ...unsaved]).values()].filter((file) => file.project === project);
}

export async function refreshDataFiles(): Promise<readonly DataFile[]> {
  const { id } = useProject.getState();
  const files = await filesOf(id);
  if (useProject.getState().id === id) useDataFiles.setState({ files });
  return files;
}

async function announce(): Promise<void> {
  otherTabs.postMessage(null);
  await refreshDataFiles();
}

export async function readDataFile(name: string): Promise<Blob> {
  const files = await refreshDataFiles();
  // macOS spells an accent in a file's name as a mark of its own, and a keyboard does not.
  const file = files.find((item) => item.name.normalize() === name.normalize());
  if (file) return file.blob;
  const known = files.length > 0 ? `It has ${files.map((item) => item.name).join(", ")}.` : "Drop it onto the page.";
  throw new Error(`The project has no data file named "${name}". ${known}`);
}

export async function saveDataFile(name: string, content: Blob, author: DataFile["author"]): Promise<void> {
  const project = useProject.getState().id;
  if (!/^[^/\\\p{Cc}]{1,200}$/u.test(name) || /^\.+$/.test(name)) throw new Error(`"${name}" is not a file name.`);
  if (content.size > LIMITS.fileBytes) {
    throw new Error(`${name} is larger than the limit of ${formatBytes(LIMITS.fileBytes)} for one file.`);
  }
  if (useProject.getState().status === "draft") keepProject();
  const files = await filesOf(project);
  const others = files.filter((file) => file.name !== name);
  if (others.length >= MAX_FILES) throw new Error(`A project holds at most ${MAX_FILES} data files.`);
  if (author === "script") {
    if (files.some((file) => file.name === name && file.author === "user")) {
      throw new Error(`A script may not overwrite ${name}, which you added. Save under another name.`);
    }
    if (others.reduce((sum, file) => sum + file.blob.size, content.size) > MAX_SCRIPT_BYTES) {
      throw new Error(`A script may fill a project only to ${formatBytes(MAX_SCRIPT_BYTES)}. Delete some files.`);
    }
  }
  // A dropped file is only a reference to the disk, which breaks when the file changes there.
  const file = { project, name, author, blob: new Blob([await content.arrayBuffer()]) };
  try {
    await set(keyOf(file), file, open());
    unsaved.delete(keyOf(file));
  } catch (error) {
    unsaved.set(keyOf(file), file);
    warnUnsaved(error);
  }
  await announce();
}

export async function deleteDataFile(file: DataFile): Promise<void> {
  if (!unsaved.delete(keyOf(file))) await del(keyOf(file), open());
  await announce();
}

export async function deleteDataFiles(project: string): Promise<void> {
  for (const file of await filesOf(project)) await deleteDataFile(file);
}

otherTabs.onmessage = () => void refreshDataFiles();
useProject.subscribe((state, before) => {
  if (state.id === before.id) return;
  useDataFiles.setState({ files: [] });
  void refreshDataFiles();
});
void refreshDataFiles();
