/** Gets one file of a model: through the sandbox's host where there is one, and else from the network. */
import { check } from "../../core/errors.ts";
import { cacheStore } from "../../protocol/download-store.ts";
import { download, DownloadError, StatusError } from "../../protocol/download.ts";
import { folderStore } from "./folder-store.ts";
import { type FileHost, fileHost, fileSystem } from "./host.ts";
import type { DownloadOptions } from "./options.ts";

type Bytes = Uint8Array<ArrayBuffer>;

const nameIn = (url: string): string => new URL(url).pathname.split("/").at(-1) ?? url;

/** Without a token the Hub answers 401 for what is private and for what is not there. */
function explain(url: string, error: StatusError): DownloadError {
  const { status, code } = error;
  const access = fileHost() ? "download its files and drop them into the project" : "pass a { token } that has access";
  if (code === "GatedRepo")
    return new DownloadError(`${url} is gated: accept the terms on the model's page, and ${access}`);
  if (code === "RevisionNotFound") return new DownloadError(`${url} was not found: the model has no such revision`);
  if (code !== "RepoNotFound" && status !== 401 && status !== 403) return error;
  return new DownloadError(
    `${url} was refused (${status}): there is no such model, or it is private or gated. Check its name, or ${access}`,
  );
}

async function throughHost(
  host: FileHost,
  url: string,
  { signal, token, on_progress }: DownloadOptions,
): Promise<Bytes | null> {
  signal?.throwIfAborted();
  check(!token, "The playground sends no token: download the files yourself, and drop them into the project");
  const cancelled = new Promise<never>((_, reject) =>
    signal?.addEventListener("abort", () => reject(signal.reason as Error)),
  );
  const bytes = await Promise.race([host.read(url), cancelled]).catch((error: Error & { status?: number }) => {
    signal?.throwIfAborted();
    if (error.status === 404) return null;
    throw error.status ? new StatusError(url, error.status) : new DownloadError(error.message);
  });
  if (bytes) on_progress?.({ file: nameIn(url), loaded: bytes.length, total: bytes.length });
  return bytes;
}

function fromNetwork(url: string, options: DownloadOptions): Promise<Bytes | null> {
  const { signal, token, timeout, on_progress } = options;
  const fs = fileSystem();
  return download(url, {
    init: token ? { headers: { Authorization: `Bearer ${token}` } } : undefined,
    signal,
    timeout,
    store: fs ? folderStore(fs, options.cache_dir) : cacheStore("brazier-downloads-1"),
    kept: options.local_files_only ? "only" : options.force_download ? "never" : undefined,
    pageIsMissing: true,
    progress: (loaded, total) => on_progress?.({ file: nameIn(url), loaded, total }),
  });
}

/** Null if there is no such file. */
export function readRemoteFile(url: string, options: DownloadOptions): Promise<Bytes | null> {
  const host = fileHost();
  return (host ? throughHost(host, url, options) : fromNetwork(url, options)).catch((error: unknown) => {
    throw error instanceof StatusError ? explain(url, error) : error;
  });
}
