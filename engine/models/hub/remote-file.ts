/** Gets one file of a model: through the sandbox's host where there is one, and else from the network. */
import { check } from "../../core/errors.ts";
import { cacheStore } from "../../protocol/download-store.ts";
import { download, DownloadError, type DownloadRules, StatusError } from "../../protocol/download.ts";
import { openDownload, type RangedFile } from "../../protocol/ranged-file.ts";
import { folderStore } from "./folder-store.ts";
import { fileHost, fileSystem } from "./host.ts";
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

/** Null if there is no such file. */
async function throughHost<T>(
  url: string,
  { signal, token }: DownloadOptions,
  ask: () => Promise<T>,
): Promise<T | null> {
  signal?.throwIfAborted();
  check(!token, "The playground sends no token: download the files yourself, and drop them into the project");
  const done = new AbortController();
  const cancelled = new Promise<never>((_, reject) =>
    signal?.addEventListener("abort", () => reject(signal.reason as Error), { signal: done.signal }),
  );
  try {
    return await Promise.race([ask(), cancelled]);
  } catch (error) {
    signal?.throwIfAborted();
    const { status, message } = error as Error & { status?: number };
    if (status === 404) return null;
    throw status ? new StatusError(url, status) : new DownloadError(message);
  } finally {
    done.abort();
  }
}

function rulesFor(url: string, options: DownloadOptions): DownloadRules {
  const { signal, token, timeout, on_progress } = options;
  const fs = fileSystem();
  return {
    init: token ? { headers: { Authorization: `Bearer ${token}` } } : undefined,
    signal,
    timeout,
    store: fs ? folderStore(fs, options.cache_dir) : cacheStore("brazier-downloads-1"),
    kept: options.local_files_only ? "only" : options.force_download ? "never" : undefined,
    pageIsMissing: true,
    progress: (loaded, total) => on_progress?.({ file: nameIn(url), loaded, total }),
  };
}

const explained = <T>(url: string, work: Promise<T>): Promise<T> =>
  work.catch((error: unknown) => {
    throw error instanceof StatusError ? explain(url, error) : error;
  });

/** Null if there is no such file. */
export async function readRemoteFile(url: string, options: DownloadOptions): Promise<Bytes | null> {
  const host = fileHost();
  if (!host) return explained(url, download(url, rulesFor(url, options)));
  const bytes = await explained(
    url,
    throughHost(url, options, () => host.read(url)),
  );
  if (bytes) options.on_progress?.({ file: nameIn(url), loaded: bytes.length, total: bytes.length });
  return bytes;
}

/** Null if there is no such file. */
export async function openRemoteFile(url: string, options: DownloadOptions): Promise<RangedFile | null> {
  const host = fileHost();
  if (!host) return explained(url, openDownload(url, rulesFor(url, options)));
  const file = await explained(
    url,
    throughHost(url, options, () => host.open(url)),
  );
  return (
    file && {
      ...file,
      async read(start, length) {
        const bytes = await throughHost(url, options, () => file.read(start, length));
        if (!bytes) throw new StatusError(url, 404);
        options.on_progress?.({ file: nameIn(url), loaded: start + length, total: file.size });
        return bytes;
      },
    }
  );
}
