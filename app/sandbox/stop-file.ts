/**
 * A worker in a synchronous loop hears no message, and on a first visit it shares no memory with the page. But it can
 * read a file without waiting. So a run gets a file of one byte, and Stop deletes it.
 */
const FOLDER = "running";

async function create(stopped: AbortSignal): Promise<File> {
  const name = crypto.randomUUID();
  const root = await navigator.storage.getDirectory();
  const folder = await root.getDirectoryHandle(FOLDER, { create: true });
  const remove = (entry: string): Promise<void> => folder.removeEntry(entry).catch(() => undefined);
  // The lock tells other tabs that the file is in use.
  const unlock = await new Promise<() => void>((locked, fail) => {
    navigator.locks.request(name, () => new Promise<void>(locked)).catch(fail);
  });
  try {
    const entries: string[] = [];
    for await (const entry of folder.keys()) entries.push(entry);
    const { held = [] } = await navigator.locks.query();
    for (const entry of entries) if (!held.some((lock) => lock.name === entry)) await remove(entry);
    const handle = await folder.getFileHandle(name, { create: true });
    await new Blob(["1"]).stream().pipeTo(await handle.createWritable());
    return await handle.getFile();
  } finally {
    const end = (): void => void remove(name).then(unlock);
    if (stopped.aborted) end();
    else stopped.addEventListener("abort", end);
  }
}

/** A file that can be read until `stopped`, where the browser lets the site store one. */
export const createStopFile = (stopped: AbortSignal): Promise<File | undefined> =>
  create(stopped).catch(() => undefined);
