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

/** Even an empty answer takes room. */
const LEAST_BYTES = 2 ** 22;

/** Keeps downloads in a browser's Cache Storage. Past `maxBytes`, the oldest go. */
export function cacheStore(name: string, maxBytes?: number): DownloadStore {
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
      await cache.put(url, new Response(bytes, { status: bytes ? 200 : 404, headers }));
      if (maxBytes === undefined) return;
      let total = 0;
      for (const request of (await cache.keys()).toReversed()) {
        total += Math.max(LEAST_BYTES, Number((await cache.match(request))?.headers.get("x-size")));
        if (total > maxBytes) await cache.delete(request);
      }
    },
  };
}
