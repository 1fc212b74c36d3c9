/** Reads what the user dropped or picked. */
import { decodeText, LIMITS } from "../../engine/protocol/index.ts";
import { formatBytes } from "../ui/format.ts";

export interface Dropped {
  /** With the folders that were dropped around it. */
  readonly path: string;
  readonly file: File;
}

/** A working copy has many files that are no part of the program. */
const LEFT_OUT = /^(\..*|__pycache__|node_modules|venv|site-packages|Thumbs\.db)$/;
const MAX_FILES = 1100;

async function addFolder(folder: FileSystemDirectoryEntry, found: Dropped[]): Promise<void> {
  const reader = folder.createReader();
  for (;;) {
    const entries = await new Promise<FileSystemEntry[]>((resolve, reject) => reader.readEntries(resolve, reject));
    if (entries.length === 0) return;
    for (const entry of entries.filter(({ name }) => !LEFT_OUT.test(name))) {
      if (entry.isDirectory) await addFolder(entry as FileSystemDirectoryEntry, found);
      else {
        const file = await new Promise<File>((resolve, reject) => (entry as FileSystemFileEntry).file(resolve, reject));
        found.push({ path: entry.fullPath.slice(1), file });
      }
      if (found.length > MAX_FILES)
        throw new Error("That is too many files: a project holds 100 sources and 1,000 others.");
    }
  }
}

/** The browser empties `transfer` when the event's handler returns, so this takes hold of everything at once. */
export async function listDropped(transfer: DataTransfer): Promise<Dropped[]> {
  const items = [...transfer.items].map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const found: Dropped[] = [];
  for (const { entry, file } of items) {
    if (entry?.isDirectory) await addFolder(entry as FileSystemDirectoryEntry, found);
    else if (file) found.push({ path: file.name, file });
  }
  return found;
}

export async function textOf(file: File): Promise<string> {
  if (file.size > LIMITS.fileBytes) {
    throw new Error(`${file.name} is larger than the limit of ${formatBytes(LIMITS.fileBytes)} for one file.`);
  }
  const bytes = new Uint8Array(await file.arrayBuffer());
  try {
    return decodeText(bytes, file.name);
  } catch (cause) {
    throw new Error(`${file.name} is neither UTF-8 nor UTF-16 text. Save it as UTF-8, and add it again.`, { cause });
  }
}
