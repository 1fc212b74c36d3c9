/** Gets one URL, through the cache. Every failure names its cause. */
import { check } from "../../core/errors.ts";
import { showBytes } from "../../torch/serialization/bytes.ts";
import { type FileHost, fileHost } from "./host.ts";
import { DownloadError, type DownloadOptions } from "./options.ts";
import { openStore } from "./store.ts";

type Bytes = Uint8Array<ArrayBuffer>;
const STALL_SECONDS = 20;

const nameIn = (url: string): string => new URL(url).pathname.split("/").at(-1) ?? url;

/** The Hub gives its reason in X-Error-Code. Without a token it answers 401 for what is private and for what is not there. */
function refusal(url: string, status: number, code?: string | null): DownloadError {
  const access = fileHost() ? "download its files and drop them into the project" : "pass a { token } that has access";
  if (code === "GatedRepo")
    return new DownloadError(`${url} is gated: accept the terms on the model's page, and ${access}`);
  if (code === "RevisionNotFound") return new DownloadError(`${url} was not found: the model has no such revision`);
  if (code !== "RepoNotFound" && status !== 401 && status !== 403)
    return new DownloadError(
      `${url} answered with status ${status}${status === 429 || status >= 500 ? ": try again later" : ""}`,
    );
  return new DownloadError(
    `${url} was refused (${status}): there is no such model, or it is private or gated. Check its name, or ${access}`,
  );
}

async function throughHost(
  host: FileHost,
  url: string,
  { signal, token, on_progress }: DownloadOptions,
): Promise<Bytes | null> {
  check(!token, "The playground sends no token: download the files yourself, and drop them into the project");
  const cancelled = new Promise<never>((_, reject) =>
    signal?.addEventListener("abort", () => reject(signal.reason as Error)),
  );
  const bytes = await Promise.race([host.read(url), cancelled]).catch((error: Error & { status?: number }) => {
    signal?.throwIfAborted();
    if (error.status === 404) return null;
    throw error.status ? refusal(url, error.status) : new DownloadError(error.message);
  });
  if (bytes) on_progress?.({ file: nameIn(url), loaded: bytes.length, total: bytes.length });
  return bytes;
}

type Step = <T>(work: Promise<T>, failure: string) => Promise<T>;

async function readBody(url: string, response: Response, step: Step, { on_progress }: DownloadOptions): Promise<Bytes> {
  // The length of a compressed answer is not the file's.
  const total = (!response.headers.has("content-encoding") && Number(response.headers.get("content-length"))) || null;
  const chunks: Uint8Array[] = [];
  let loaded = 0;
  for (const reader = response.body?.getReader(); reader;) {
    const { value } = await step(
      reader.read(),
      `was cut off after ${showBytes(loaded)}${total ? ` of ${showBytes(total)}` : ""}`,
    );
    if (!value) break;
    chunks.push(value);
    loaded += value.length;
    on_progress?.({ file: nameIn(url), loaded, total: total && Math.max(total, loaded) });
  }
  const bytes = new Uint8Array(loaded);
  chunks.reduce((offset, chunk) => (bytes.set(chunk, offset), offset + chunk.length), 0);
  return bytes;
}

/** The bytes at `url`, or null if there is no such file. A kept copy serves while it is current, and offline. */
export async function download(url: string, options: DownloadOptions): Promise<Bytes | null> {
  const { signal, token, timeout = STALL_SECONDS } = options;
  signal?.throwIfAborted();
  const host = fileHost();
  if (host) return throughHost(host, url, options);
  const store = openStore(options.cache_dir);
  const kept = options.force_download ? undefined : await store.get(url);
  if (options.local_files_only) {
    if (kept) return kept.bytes;
    throw new DownloadError(`${url} is not in the cache, and local_files_only forbids downloading it`);
  }

  const stop = new AbortController();
  const step: Step = async (work, failure) => {
    const timer = setTimeout(() => stop.abort(), timeout * 1000);
    try {
      return await work;
    } catch (cause) {
      signal?.throwIfAborted();
      throw new DownloadError(
        `The download of ${url} ${stop.signal.aborted ? `stalled for ${timeout} s` : failure}. Try again`,
        { cause },
      );
    } finally {
      clearTimeout(timer);
    }
  };
  try {
    const headers = token ? { Authorization: `Bearer ${token}` } : undefined;
    const request = fetch(url, { headers, signal: AbortSignal.any([stop.signal, ...(signal ? [signal] : [])]) });
    const response = await step(request, "failed: you are offline, or the host does not allow it").catch(
      (error: unknown) => {
        if (!kept || signal?.aborted) throw error;
      },
    );
    if (!response || (kept && (response.status === 429 || response.status >= 500))) return kept?.bytes ?? null;
    const code = response.headers.get("x-error-code");
    const isMissing = response.status === 404 && (code ?? "EntryNotFound") === "EntryNotFound";
    if (!response.ok && !isMissing) throw refusal(url, response.status, code);
    // A single-page site answers every path with its page.
    const exists = response.ok && !response.headers.get("content-type")?.startsWith("text/html");
    // Comparing here, and not by If-None-Match, spares a browser the preflight that other hosts would refuse.
    const tag = response.headers.get("etag") ?? response.headers.get("last-modified") ?? "";
    if (exists && kept?.bytes && tag && tag === kept.tag) return kept.bytes;
    const bytes = exists ? await readBody(url, response, step, options) : null;
    await store.put(url, { tag, bytes });
    return bytes;
  } finally {
    stop.abort();
  }
}
