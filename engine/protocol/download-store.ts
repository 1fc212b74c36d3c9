export interface KeptDownload {
  /** What the server called this version of the file. */
  readonly tag: string;
  /** Null records that the server has no such file, which a loader must know offline too. */
  readonly bytes: Uint8Array<ArrayBuffer> | null;
}

export interface DownloadStore {
  get(url: string): Promise<KeptDownload | undefined>;
  put(url: string, download: KeptDownload): Promise<void>;
}

/** The key of a block of a file is its URL with this in the query, since Cache Storage ignores a fragment. */
export const BLOCK_MARK = "brazier-block=";

/** Even an empty answer takes room. */
const LEAST_BYTES = 2 ** 22;

/** Keeps downloads in a browser's Cache Storage. Past `maxBytes`, the oldest go. */
export function cacheStore(name: string, maxBytes?: number): DownloadStore {
  /** What the cache holds, as far as this page knows. Counting it for each block of a large file would be slow. */
  let total = Infinity;
  return {
    async get(url) {
      const response = await (await caches.open(name)).match(url);
      if (!response) return undefined;
      const bytes = response.ok ? new Uint8Array(await response.arrayBuffer()) : null;
      return { tag: response.headers.get("etag") ?? "", bytes };
    },
    async put(url, { tag, bytes }) {
      const cache = await caches.open(name);
      const headers = { etag: tag, "x-size": String(bytes?.length ?? 0) };
      // Given the bytes themselves, a Response makes a copy that the collector does not count, and those pile up.
      const body = bytes && new ReadableStream({ start: (stream) => (stream.enqueue(bytes), stream.close()) });
      await cache.put(url, new Response(body, { status: bytes ? 200 : 404, headers }));
      total += Math.max(LEAST_BYTES, bytes?.length ?? 0);
      if (maxBytes === undefined || (total <= maxBytes && url.includes(BLOCK_MARK))) return;
      let counted = 0;
      for (const request of (await cache.keys()).toReversed()) {
        counted += Math.max(LEAST_BYTES, Number((await cache.match(request))?.headers.get("x-size")));
        if (counted > maxBytes) await cache.delete(request);
        else total = counted;
      }
    },
  };
}
