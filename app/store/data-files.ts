/** A project's dropped and saved files. They live in IndexedDB, or in memory where that fails. */
import { createStore, del, entries, set } from "idb-keyval";
import { create } from "zustand";
import { LIMITS } from "../../engine/protocol/index.ts";
import type { DataFile, Language } from "../share/document.ts";
import { formatBytes } from "../ui/format.ts";
import { notify, offerUndo } from "./notices.ts";
import { currentLanguage, keepProject, useProject } from "./project.ts";
import { noteAllSaved, warnUnsaved, withRoom } from "./storage.ts";

export interface ProjectFile extends DataFile {
  readonly project: string;
}

/** Safari's private windows store buffers, and refuse blobs. */
type StoredFile = Omit<ProjectFile, "blob"> & { readonly blob: Blob | ArrayBuffer };

const MAX_FILES = 1000;
const MAX_SCRIPT_BYTES = 2 * LIMITS.fileBytes;

export const useDataFiles = create<{ files: readonly ProjectFile[] }>(() => ({ files: [] }));

const unsaved = new Map<string, ProjectFile>();
const otherTabs = new BroadcastChannel("brazier.data");
const keyOf = (file: ProjectFile): string => `${file.project}/${file.name}`;
let database: ReturnType<typeof createStore> | undefined;
const open = (): ReturnType<typeof createStore> => (database ??= createStore("brazier", "data"));

async function filesOf(project: string): Promise<ProjectFile[]> {
  let stored: [string, StoredFile][] = [];
  try {
    stored = await entries<string, StoredFile>(open());
  } catch {
    // Forbidden storage holds nothing, and the user hears of it on saving.
  }
  return [...new Map<string, StoredFile>([...stored, ...unsaved]).values()]
    .filter((file) => file.project === project)
    .map((file) => ({ ...file, blob: file.blob instanceof Blob ? file.blob : new Blob([file.blob]) }));
}

export async function refreshDataFiles(): Promise<readonly ProjectFile[]> {
  const { id } = useProject.getState();
  const files = await filesOf(id);
  if (useProject.getState().id === id) useDataFiles.setState({ files });
  return files;
}

async function announce(): Promise<void> {
  if (unsaved.size === 0) noteAllSaved("data");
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

/** A larger file goes from disk to disk, never through memory, and takes long enough to say so. */
export const LARGE_BYTES = 2 ** 27;
const isLarge = (blob: Blob): boolean => blob.size > LARGE_BYTES;

/** A dropped file is only a reference to the disk, and a stored one to its record. Both break when that changes. */
const copyOf = async (blob: Blob): Promise<Blob> => (isLarge(blob) ? blob : new Blob([await blob.arrayBuffer()]));

async function store(file: ProjectFile): Promise<void> {
  const write = (): Promise<void> =>
    set(keyOf(file), file, open()).catch(async (error: unknown) => {
      if (file.blob.size > LIMITS.fileBytes) throw error;
      return set(keyOf(file), { ...file, blob: await file.blob.arrayBuffer() }, open());
    });
  try {
    await withRoom(write);
    unsaved.delete(keyOf(file));
  } catch (error) {
    unsaved.set(keyOf(file), file);
    warnUnsaved("data", error);
  }
  await announce();
}

/** Only a Python project has folders. */
function isFileName(name: string, language: Language): boolean {
  const parts = language === "python" ? name.split("/") : [name];
  return [...name].length <= 200 && parts.every((part) => /^[^/\\\p{Cc}]+$/u.test(part) && !/^\.+$/.test(part));
}

export function checkDataFiles(files: readonly Omit<DataFile, "author">[], language = currentLanguage()): void {
  if (files.length > MAX_FILES) throw new Error(`A project holds at most ${MAX_FILES} data files.`);
  for (const { name, blob } of files) {
    if (!isFileName(name, language)) throw new Error(`"${name}" is not a file name.`);
    if (blob.size > LIMITS.streamedBytes) {
      throw new Error(`${name} is larger than the limit of ${formatBytes(LIMITS.streamedBytes)} for one file.`);
    }
  }
}

/** Gives the file that it replaced, if the user did that. */
export async function saveDataFile(
  name: string,
  content: Blob,
  author: "user" | "script",
): Promise<ProjectFile | undefined> {
  const { id: project, status } = useProject.getState();
  checkDataFiles([{ name, blob: content }]);
  if (status === "draft" || status === "deleted") keepProject();
  const files = await filesOf(project);
  const old = files.find((file) => file.name.normalize() === name.normalize());
  const others = files.filter((file) => file !== old);
  checkDataFiles([...others, { name, blob: content }]);
  if (author === "script" && old?.author === "user") {
    // It may be all that there is of a long run.
    const beside = name.replace(/(\.[^./]*)?$/, " (saved)$&");
    await saveDataFile(beside, content, author);
    throw new Error(`A script may not overwrite ${name}, which you added. What it saved is in ${beside}.`);
  }
  const saved = others.filter((file) => file.author !== "user");
  if (author === "script" && saved.reduce((sum, file) => sum + file.blob.size, content.size) > MAX_SCRIPT_BYTES) {
    throw new Error(`A script may fill a project only to ${formatBytes(MAX_SCRIPT_BYTES)}. Delete some files.`);
  }
  if (author === "user" && isLarge(content))
    notify("info", `Copying ${name} (${formatBytes(content.size)}) into the project…`);
  const replaced = old && author === "user" ? { ...old, blob: await copyOf(old.blob) } : undefined;
  await store({ project, name: old?.name ?? name, author, blob: await copyOf(content) });
  return replaced;
}

/** Puts files in as they are: those of a project file, or one that was replaced or deleted. */
export async function restoreDataFiles(project: string, files: readonly DataFile[]): Promise<void> {
  for (const file of files) await store({ ...file, project });
}

async function erase(files: readonly ProjectFile[]): Promise<void> {
  for (const file of files) {
    const wasUnsaved = unsaved.delete(keyOf(file));
    // An older version may be stored, or storage may be forbidden.
    await (async () => del(keyOf(file), open()))().catch((error: unknown) => wasUnsaved || Promise.reject(error));
  }
  await announce();
}

export async function deleteDataFile(file: ProjectFile): Promise<void> {
  const copy = { ...file, blob: await copyOf(file.blob).catch(() => file.blob) };
  await erase([file]);
  offerUndo(`Deleted ${file.name}.`, () => restoreDataFiles(file.project, [copy]));
  await storeUnsavedFiles();
}

/** What a script asks for, with `os.remove` or by renaming a file. */
export async function removeSavedFile(name: string): Promise<void> {
  const file = (await refreshDataFiles()).find((item) => item.name === name);
  if (file?.author === "user") throw new Error(`A script may not delete ${name}, which you added. It is still there.`);
  if (file) await erase([file]);
}

export async function renameDataFile(file: ProjectFile, name: string): Promise<void> {
  if (name === file.name) return;
  checkDataFiles([{ ...file, name }]);
  const isTaken = (await filesOf(file.project)).some((other) => other.name.normalize() === name.normalize());
  if (isTaken) throw new Error(`The project already has a file named ${name}.`);
  await store({ ...file, name, blob: await copyOf(file.blob) });
  await erase([file]);
}

export const deleteDataFiles = async (project: string): Promise<void> => erase(await filesOf(project));

/** There may be room now for what storage refused. */
export async function storeUnsavedFiles(): Promise<void> {
  for (const file of [...unsaved.values()]) await store(file);
}

otherTabs.onmessage = () => void refreshDataFiles();
useProject.subscribe((state, before) => {
  if (state.id === before.id) return;
  useDataFiles.setState({ files: [] });
  void refreshDataFiles();
});
void refreshDataFiles();
