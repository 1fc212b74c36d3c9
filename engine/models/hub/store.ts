/** Keeps downloads: in a folder in Node, and in Cache Storage in a browser. A store that fails only costs a download. */
import type * as NodeFs from "node:fs";
import { fileSystem } from "./host.ts";

const VERSION = "downloads-1";

export interface Stored {
  /** What the server called this version of the file. */
  readonly tag: string;
  /** Null records that the server has no such file, which is worth knowing offline. */
  readonly bytes: Uint8Array<ArrayBuffer> | null;
}

export interface Store {
  get(url: string): Promise<Stored | undefined>;
  put(url: string, stored: Stored): Promise<void>;
}

function folderStore(fs: typeof NodeFs, given: string | undefined): Store {
  const { homedir } = process.getBuiltinModule("node:os");
  const { createHash, randomUUID } = process.getBuiltinModule("node:crypto");
  const folder = `${given ?? `${process.env.XDG_CACHE_HOME || `${homedir()}/.cache`}/brazier`}/${VERSION}`;
  const pathOf = (url: string): string => `${folder}/${createHash("sha256").update(url).digest("hex")}`;
  return {
    async get(url) {
      const file = await fs.promises.readFile(pathOf(url));
      const end = file.indexOf("\n");
      const { tag, length } = JSON.parse(file.toString("utf8", 0, end)) as { tag: string; length: number | null };
      const bytes = new Uint8Array(file.subarray(end + 1));
      return bytes.length === (length ?? 0) ? { tag, bytes: length === null ? null : bytes } : undefined;
    },
    async put(url, { tag, bytes }) {
      const draft = `${pathOf(url)}.${randomUUID()}`;
      const header = `${JSON.stringify({ url, tag, length: bytes?.length ?? null })}\n`;
      await fs.promises.mkdir(folder, { recursive: true });
      try {
        // Renaming is atomic, so no other process sees half a file.
        await fs.promises.writeFile(draft, [header, bytes ?? ""]);
        await fs.promises.rename(draft, pathOf(url));
      } finally {
        await fs.promises.rm(draft, { force: true });
      }
    },
  };
}

const browserStore: Store = {
  async get(url) {
    const response = await (await caches.open(`brazier-${VERSION}`)).match(url);
    if (!response) return undefined;
    const bytes = response.ok ? new Uint8Array(await response.arrayBuffer()) : null;
    return { tag: response.headers.get("etag") ?? "", bytes };
  },
  async put(url, { tag, bytes }) {
    const response = new Response(bytes, { status: bytes ? 200 : 404, headers: { etag: tag } });
    await (await caches.open(`brazier-${VERSION}`)).put(url, response);
  },
};

export function openStore(folder: string | undefined): Store {
  const fs = fileSystem();
  const store = fs ? folderStore(fs, folder) : browserStore;
  return {
    get: (url) => store.get(url).catch(() => undefined),
    put: (url, stored) => store.put(url, stored).catch(() => undefined),
  };
}
