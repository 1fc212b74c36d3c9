import type * as NodeFs from "node:fs";
import type { DownloadStore } from "../../protocol/download-store.ts";

const VERSION = "downloads-1";

/** Keeps downloads in a folder, in Node. A file is one line of JSON, then the bytes. */
export function folderStore(fs: typeof NodeFs, given: string | undefined): DownloadStore {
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
