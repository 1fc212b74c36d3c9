/** Files that are read a range at a time. A download of one is kept in blocks, so that it goes on where it broke off. */
import { BLOCK_MARK, type KeptDownload } from "./download-store.ts";
import {
  Connection,
  DownloadError,
  type DownloadRules,
  finishDownload,
  IN_BLOCKS,
  notCached,
  recall,
  showSize,
} from "./download.ts";

type Bytes = Uint8Array<ArrayBuffer>;

export interface RangedFile {
  readonly size: number;
  /** The range lies within the file, and one read ends before the next starts. The result and its buffer are the caller's. */
  read(start: number, length: number): Promise<Bytes>;
  /** Lets go of its connection and its memory. A later read opens it again. */
  pause?(): void;
}

export const bytesAsFile = (bytes: Bytes): RangedFile => ({
  size: bytes.length,
  read: (start, length) => Promise.resolve(new Uint8Array(bytes.subarray(start, start + length))),
});

export const blobAsFile = (blob: Blob): RangedFile => ({
  size: blob.size,
  read: async (start, length) => new Uint8Array(await blob.slice(start, start + length).arrayBuffer()),
});

/** Untouched, it costs no memory, but the collector counts it. Otherwise over 100 MiB of what was read would pile up. */
export const ballast = (): ArrayBuffer => new ArrayBuffer(2 ** 26);

export const BLOCK_BYTES = 2 ** 24;
/** How many connections in a row may break off with no new byte. */
const ATTEMPTS = 3;

/** An open body, and the place in the file of its next byte. */
interface Stream {
  readonly connection: Connection;
  position: number;
  rest?: Bytes;
}

class BlockDownload implements RangedFile {
  #stream: Stream | undefined;
  /** The network's chunks go only in a full collection, which ballast brings on if it is held for a while. */
  #latest: { readonly index: number; readonly bytes: Bytes; readonly ballast: ArrayBuffer } | undefined;

  /** `version` marks the blocks of this version of the file. `tag` is the host's, which may be empty. */
  constructor(
    private readonly url: string,
    private readonly rules: DownloadRules,
    readonly size: number,
    private readonly names: { readonly version: string; readonly tag: string },
    first?: Connection,
  ) {
    this.#stream = first && { connection: first, position: 0 };
  }

  async read(start: number, length: number): Promise<Bytes> {
    const bytes = new Uint8Array(length);
    for (let done = 0; done < length;) {
      const [index, offset] = [Math.floor((start + done) / BLOCK_BYTES), (start + done) % BLOCK_BYTES];
      if (this.#latest?.index !== index) this.#latest = { index, bytes: await this.#block(index), ballast: ballast() };
      const part = this.#latest.bytes.subarray(offset, offset + length - done);
      bytes.set(part, done);
      done += part.length;
    }
    return bytes;
  }

  pause(): void {
    this.#disconnect();
    this.#latest = undefined;
  }

  #disconnect(): void {
    this.#stream?.connection.close();
    this.#stream = undefined;
  }

  async #block(index: number): Promise<Bytes> {
    const { url, rules, size } = this;
    rules.signal?.throwIfAborted();
    const start = index * BLOCK_BYTES;
    const length = Math.min(BLOCK_BYTES, size - start);
    const key = `${url}${url.includes("?") ? "&" : "?"}${BLOCK_MARK}${index}`;
    const kept = await recall(key, rules);
    if (kept?.tag === this.names.version && kept.bytes?.length === length) return kept.bytes;
    if (rules.kept === "only") throw notCached(url);

    // The block before it gives its memory.
    const bytes = this.#latest?.bytes.length === length ? this.#latest.bytes : new Uint8Array(length);
    this.#latest = undefined;
    let mayKeep = true;
    for (let [filled, failures] = [0, 0]; filled < length;) {
      const stream = await this.#streamAt(start + filled);
      mayKeep &&= stream.connection.mayKeep;
      try {
        filled += await this.#take(stream, start + filled, bytes.subarray(filled));
        failures = 0;
      } catch (error) {
        this.#disconnect();
        if (!(error instanceof DownloadError) || ++failures === ATTEMPTS) throw error;
      }
    }
    if (mayKeep) await rules.store?.put(key, { tag: this.names.version, bytes }).catch(() => undefined);
    return bytes;
  }

  /** Moves the stream's next bytes from `wanted` on into `target`, and gives their count. */
  async #take(stream: Stream, wanted: number, target: Bytes): Promise<number> {
    const { size } = this;
    let count = 0;
    // A host that knows no ranges starts from the beginning.
    while (count === 0) {
      const chunk = stream.rest?.length ? stream.rest : await stream.connection.next(stream.position, size);
      if (!chunk) throw new DownloadError(`${this.url} ended after ${showSize(stream.position)} of ${showSize(size)}.`);
      const skipped = Math.min(wanted - stream.position, chunk.length);
      count = Math.min(chunk.length - skipped, target.length);
      target.set(chunk.subarray(skipped, skipped + count));
      stream.rest = chunk.subarray(skipped + count);
      stream.position += skipped + count;
    }
    this.rules.progress?.(stream.position, size);
    return count;
  }

  async #streamAt(position: number): Promise<Stream> {
    if (this.#stream?.position === position) return this.#stream;
    this.#disconnect();
    const connection = new Connection(this.url, this.rules);
    const stream = (this.#stream = { connection, position: 0 });
    await connection.open(false, position);
    if (connection.isPartial) stream.position = position;
    const isSameSize = !connection.isExact || stream.position + connection.stated === this.size;
    if (connection.exists && connection.tag === this.names.tag && isSameSize) return stream;
    this.#disconnect();
    throw new DownloadError(`${this.url} changed while it was downloaded. Try again.`);
  }
}

function fromStore(url: string, rules: DownloadRules, { tag, bytes }: KeptDownload): RangedFile | null {
  if (!tag.startsWith(IN_BLOCKS)) return bytes && bytesAsFile(bytes);
  const [, size, own] = /^(\d+) \S+ ?(.*)$/.exec(tag.slice(IN_BLOCKS.length)) ?? [];
  return new BlockDownload(url, rules, Number(size), { version: tag, tag: own });
}

/** Null if there is no such file. One that is small, or whose length the host does not say, is downloaded whole. */
export async function openDownload(url: string, rules: DownloadRules): Promise<RangedFile | null> {
  rules.signal?.throwIfAborted();
  const kept = await recall(url, rules);
  if (rules.kept === "only") return kept ? fromStore(url, rules, kept) : Promise.reject(notCached(url));
  const connection = new Connection(url, rules);
  let isInUse = false;
  try {
    if (!(await connection.open(kept !== undefined))) return fromStore(url, rules, kept as KeptDownload);
    const { exists, isExact, stated: size, tag, mayKeep } = connection;
    if (!exists || !isExact || size <= BLOCK_BYTES || (kept?.bytes && tag && tag === kept.tag)) {
      const bytes = await finishDownload(url, connection, kept, rules);
      return bytes && bytesAsFile(bytes);
    }
    // With no tag, nothing says that the blocks from an earlier time are of the same file.
    const version = `${IN_BLOCKS}${size} ${tag ? `- ${tag}` : Math.random().toString(36)}`;
    if (mayKeep) await rules.store?.put(url, { tag: version, bytes: null }).catch(() => undefined);
    isInUse = true;
    return new BlockDownload(url, rules, size, { version, tag }, connection);
  } finally {
    if (!isInUse) connection.close();
  }
}
