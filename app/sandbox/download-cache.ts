/** Keeps what scripts get from the public hosts, so that a model is downloaded once. A cache that fails is skipped. */
const NAME = "brazier-script-downloads-1";
/** A script may not fill the disk: past this, the oldest files go. */
const MAX_BYTES = 4 * 2 ** 30;

export async function keptAnswer(url: URL): Promise<Response | undefined> {
  try {
    return await (await caches.open(NAME)).match(url);
  } catch {
    return undefined;
  }
}

/** A null `content` records that there is no such file, which a loader must know offline too. */
export async function keepAnswer(url: URL, content: Blob | null, etag: string): Promise<void> {
  try {
    const cache = await caches.open(NAME);
    const headers = { etag, "x-size": String(content?.size ?? 0) };
    await cache.put(url, new Response(content, { status: content ? 200 : 404, headers }));
    let total = 0;
    for (const request of (await cache.keys()).toReversed()) {
      // Even an empty answer takes room.
      total += Math.max(2 ** 22, Number((await cache.match(request))?.headers.get("x-size")));
      if (total > MAX_BYTES) await cache.delete(request);
    }
  } catch {
    return;
  }
}
