/** The one downloader, of `brazier/models` and of the app on a script's behalf. Every failure names its cause. */
import { BrazierError } from "../core/errors.ts";
import type { DownloadStore } from "./download-store.ts";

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
  readonly init?: Pick<RequestInit, "headers" | "credentials" | "referrerPolicy">;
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

const isBusy = (status: number): boolean => status === 429 || status >= 500;

function showSize(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 3);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** Waits for the network, for as long as a download may stall. */
type Wait = <T>(work: Promise<T>, failure: string) => Promise<T>;

async function readBody(url: string, response: Response, wait: Wait, rules: DownloadRules): Promise<Bytes> {
  const { maxBytes = Infinity } = rules;
  const stated = Number(response.headers.get("content-length")) || 0;
  // The length of a compressed answer is not the file's.
  const total = response.headers.has("content-encoding") ? 0 : stated;
  const reader = response.body?.getReader();
  const chunks: Uint8Array[] = [];
  let loaded = 0;
  while (reader) {
    if (Math.max(stated, loaded) > maxBytes)
      throw new DownloadError(`${url} is larger than the limit of ${showSize(maxBytes)} for one file.`);
    const failure = `was cut off after ${showSize(loaded)}${total ? ` of ${showSize(total)}` : ""}`;
    const { value } = await wait(reader.read(), failure);
    if (!value) break;
    chunks.push(value);
    loaded += value.length;
    rules.progress?.(loaded, total ? Math.max(total, loaded) : null);
  }
  const bytes = new Uint8Array(loaded);
  chunks.reduce((offset, chunk) => (bytes.set(chunk, offset), offset + chunk.length), 0);
  return bytes;
}

/**
 * The bytes at `url`, or null if there is no such file. A kept copy serves while it is current, and while the host is
 * out of reach or busy.
 */
export async function download(url: string, rules: DownloadRules): Promise<Bytes | null> {
  const { signal, store, timeout = STALL_SECONDS, remedy = "Try again" } = rules;
  signal?.throwIfAborted();
  const kept = rules.kept === "never" ? undefined : await store?.get(url).catch(() => undefined);
  if (rules.kept === "only") {
    if (kept) return kept.bytes;
    throw new DownloadError(`${url} is not in the cache, and local_files_only forbids downloading it`);
  }

  const stop = new AbortController();
  const wait: Wait = async (work, failure) => {
    const timer = setTimeout(() => stop.abort(), timeout * 1000);
    try {
      return await work;
    } catch (cause) {
      signal?.throwIfAborted();
      const what = stop.signal.aborted ? `stalled for ${timeout} s` : failure;
      throw new DownloadError(`The download of ${url} ${what}. ${remedy}.`, { cause });
    } finally {
      clearTimeout(timer);
    }
  };
  try {
    const request = fetch(url, { ...rules.init, signal: AbortSignal.any([stop.signal, ...(signal ? [signal] : [])]) });
    const response = await wait(request, "failed: you are offline, or the host does not let other sites read it").catch(
      (error: unknown) => {
        if (!kept || signal?.aborted) throw error;
      },
    );
    if (!response || (kept && isBusy(response.status))) return kept?.bytes ?? null;
    // A page cannot see where a redirect leads before following it, but it can withhold the answer.
    const target = new URL(response.url || url);
    const mayKeep = target.origin === new URL(url).origin || ((await rules.redirected?.(target)) ?? true);

    const { ok, status, headers } = response;
    const code = headers.get("x-error-code");
    if (!ok && (status !== 404 || (code ?? "EntryNotFound") !== "EntryNotFound"))
      throw new StatusError(url, status, code);
    const exists = ok && !(rules.pageIsMissing && headers.get("content-type")?.startsWith("text/html"));
    // Comparing here, and not by If-None-Match, spares a browser the preflight that other hosts would refuse.
    const tag = headers.get("etag") ?? headers.get("last-modified") ?? "";
    if (exists && kept?.bytes && tag && tag === kept.tag) return kept.bytes;
    const bytes = exists ? await readBody(url, response, wait, rules) : null;
    if (mayKeep) await store?.put(url, { tag, bytes }).catch(() => undefined);
    return bytes;
  } finally {
    stop.abort();
  }
}
