/** The one downloader, of `brazier/models` and of the app on a script's behalf. Every failure names its cause. */
import { BrazierError } from "../core/errors.ts";
import type { DownloadStore, KeptDownload } from "./download-store.ts";

type Bytes = Uint8Array<ArrayBuffer>;
const STALL_SECONDS = 20;

/** A file could not be had. */
export class DownloadError extends BrazierError {
  override name = "DownloadError";
}

/** The host answered, but not with the file. */
export class StatusError extends DownloadError {
  readonly status: number;
  /** The Hub's reason, such as "GatedRepo". */
  readonly code: string | null;

  constructor(url: string, status: number, code: string | null = null) {
    super(`${url} answered with status ${status}. ${isBusy(status) ? "Try again later" : "Check the address"}.`);
    this.status = status;
    this.code = code;
  }
}

export interface DownloadRules {
  readonly init?: Pick<RequestInit, "credentials" | "referrerPolicy"> & { headers?: Record<string, string> };
  readonly signal?: AbortSignal;
  /** A store that fails only costs a download. */
  readonly store?: DownloadStore;
  /** Whether a kept copy is passed over, or is all that may be used. */
  readonly kept?: "never" | "only";
  /** How many seconds the download may stall. */
  readonly timeout?: number;
  readonly maxBytes?: number;
  /** A single-page site answers every path with its page, which then means that there is no such file. */
  readonly pageIsMissing?: boolean;
  /** What to do about a download that broke off. */
  readonly remedy?: string;
  /** Hears that the answer came from another origin. It rejects to withhold the answer, and says whether to keep it. */
  redirected?(target: URL): Promise<boolean>;
  /** `total` is null where the server does not say. */
  progress?(loaded: number, total: number | null): void;
}

/** The tag of an entry that stands for a file which is kept in blocks starts with this. */
export const IN_BLOCKS = "blocks ";

const isBusy = (status: number): boolean => status === 429 || status >= 500;

export function showSize(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 3);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** One request. Close it when its body is no longer wanted. */
export class Connection {
  readonly #stop = new AbortController();
  #reader: ReadableStreamDefaultReader<Bytes> | undefined;
  /** False if the host has no such file. */
  exists = false;
  /** What the host calls this version of the file. */
  tag = "";
  /** Whether the answer may go into the store. */
  mayKeep = true;
  /** What the host says of the body's length, and whether that is also the count of the bytes that it gives. */
  stated = 0;
  isExact = false;
  /** Whether the body starts where it was asked to, and not at the start of the file. */
  isPartial = false;

  constructor(
    private readonly url: string,
    private readonly rules: DownloadRules,
  ) {}

  /** Waits for the network, for as long as a download may stall. */
  async #wait<T>(work: Promise<T>, failure: string): Promise<T> {
    const { signal, timeout = STALL_SECONDS, remedy = "Try again" } = this.rules;
    const timer = setTimeout(() => this.close(), timeout * 1000);
    try {
      return await work;
    } catch (cause) {
      signal?.throwIfAborted();
      const what = this.#stop.signal.aborted ? `stalled for ${timeout} s` : failure;
      throw new DownloadError(`The download of ${this.url} ${what}. ${remedy}.`, { cause });
    } finally {
      clearTimeout(timer);
    }
  }

  /** With `hasCopy`, gives false for a host that is out of reach or busy, which is otherwise an error. */
  async open(hasCopy: boolean, from = 0): Promise<boolean> {
    const { url, rules } = this;
    const { signal, init } = rules;
    const request = fetch(url, {
      ...init,
      ...(from > 0 && { headers: { ...init?.headers, Range: `bytes=${from}-` } }),
      signal: AbortSignal.any([this.#stop.signal, ...(signal ? [signal] : [])]),
    });
    const failure = "failed: you are offline, or the host does not let other sites read it";
    const response = await this.#wait(request, failure).catch((error: unknown) => {
      if (!hasCopy || signal?.aborted) throw error;
    });
    if (!response || (hasCopy && isBusy(response.status))) return false;
    // A page cannot see where a redirect leads before following it, but it can withhold the answer.
    const target = new URL(response.url || url);
    this.mayKeep = target.origin === new URL(url).origin || ((await rules.redirected?.(target)) ?? true);

    const { ok, status, headers } = response;
    const code = headers.get("x-error-code");
    if (!ok && (status !== 404 || (code ?? "EntryNotFound") !== "EntryNotFound"))
      throw new StatusError(url, status, code);
    this.exists = ok && !(rules.pageIsMissing && headers.get("content-type")?.startsWith("text/html"));
    // Comparing tags here, and not by If-None-Match, spares a browser the preflight that other hosts would refuse.
    this.tag = headers.get("etag") ?? headers.get("last-modified") ?? "";
    this.stated = Number(headers.get("content-length")) || 0;
    this.isExact = this.stated > 0 && !headers.has("content-encoding");
    this.isPartial = status === 206;
    this.#reader = response.body?.getReader();
    return true;
  }

  /** The next bytes of the body, or undefined at its end. The counts are for the error. */
  async next(loaded: number, total: number): Promise<Bytes | undefined> {
    const failure = `was cut off after ${showSize(loaded)}${total ? ` of ${showSize(total)}` : ""}`;
    return this.#reader && (await this.#wait(this.#reader.read(), failure)).value;
  }

  async readWhole(): Promise<Bytes> {
    const { maxBytes = Infinity } = this.rules;
    const total = this.isExact ? this.stated : 0;
    const chunks: Uint8Array[] = [];
    let loaded = 0;
    for (;;) {
      if (Math.max(this.stated, loaded) > maxBytes)
        throw new DownloadError(`${this.url} is larger than the limit of ${showSize(maxBytes)} for one file.`);
      const chunk = await this.next(loaded, total);
      if (!chunk) break;
      chunks.push(chunk);
      loaded += chunk.length;
      this.rules.progress?.(loaded, total ? Math.max(total, loaded) : null);
    }
    const bytes = new Uint8Array(loaded);
    chunks.reduce((offset, chunk) => (bytes.set(chunk, offset), offset + chunk.length), 0);
    return bytes;
  }

  close(): void {
    this.#stop.abort();
  }
}

export const notCached = (url: string): DownloadError =>
  new DownloadError(`${url} is not in the cache, and local_files_only forbids downloading it`);

/** What the store has for `key`, if the rules let it be used. */
export const recall = async (key: string, { kept, store }: DownloadRules): Promise<KeptDownload | undefined> =>
  kept === "never" ? undefined : store?.get(key).catch(() => undefined);

/** All that an open connection gives, unless `kept` is the same. */
export async function finishDownload(
  url: string,
  connection: Connection,
  kept: KeptDownload | undefined,
  { store }: DownloadRules,
): Promise<Bytes | null> {
  const { exists, tag, mayKeep } = connection;
  if (exists && kept?.bytes && tag && tag === kept.tag) return kept.bytes;
  const bytes = exists ? await connection.readWhole() : null;
  if (mayKeep) await store?.put(url, { tag, bytes }).catch(() => undefined);
  return bytes;
}

/**
 * The bytes at `url`, or null if there is no such file. A kept copy serves while it is current, and while the host is
 * out of reach or busy.
 */
export async function download(url: string, rules: DownloadRules): Promise<Bytes | null> {
  rules.signal?.throwIfAborted();
  const found = await recall(url, rules);
  const kept = found?.tag.startsWith(IN_BLOCKS) ? undefined : found;
  if (rules.kept === "only") return kept ? kept.bytes : Promise.reject(notCached(url));
  const connection = new Connection(url, rules);
  try {
    if (!(await connection.open(kept !== undefined))) return kept?.bytes ?? null;
    return await finishDownload(url, connection, kept, rules);
  } finally {
    connection.close();
  }
}
