/** What a script may download, and what is kept of it. */
import { cacheStore } from "../../engine/protocol/download-store.ts";
import { download, type DownloadRules, showSize, StatusError } from "../../engine/protocol/download.ts";
import { LIMITS } from "../../engine/protocol/index.ts";
import { openDownload, type RangedFile } from "../../engine/protocol/ranged-file.ts";

/** Public hosts of models and data, which a script may read with no question asked. */
const PUBLIC_HOSTS = ["huggingface.co", "raw.githubusercontent.com"];
/** A model is downloaded once, but a script may not fill the disk. */
const store = cacheStore("brazier-script-downloads-1", LIMITS.streamedBytes);

export interface ScriptDownloadOptions extends Pick<DownloadRules, "signal" | "progress"> {
  consent(url: URL): Promise<boolean>;
}

const isPublic = (url: URL): boolean => url.protocol === "https:" && PUBLIC_HOSTS.includes(url.host);
const isPublicMirror = (url: URL): boolean => url.protocol === "https:" && /\.(hf|huggingface)\.co$/.test(url.host);

function parseAddress(address: string): URL {
  const url = URL.canParse(address) ? new URL(address) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol)) throw new Error(`"${address}" is not an http(s) URL.`);
  if (url.username || url.password) throw new Error("A URL may not carry a user name or a password.");
  return url;
}

async function get<T>(
  how: (url: string, rules: DownloadRules) => Promise<T | null>,
  address: string,
  options: ScriptDownloadOptions,
): Promise<T> {
  const url = parseAddress(address);
  const permit = async (target: URL): Promise<void> => {
    if (isPublic(target) || (await options.consent(target))) return;
    throw new Error(`You did not allow downloads from ${target.host}. Run again to be asked again.`);
  };
  await permit(url);
  const found = await how(url.href, {
    init: { credentials: "omit", referrerPolicy: "no-referrer" },
    signal: options.signal,
    store: isPublic(url) ? store : undefined,
    maxBytes: LIMITS.fileBytes,
    remedy: "Run again, or drop the file into the project",
    progress: options.progress,
    async redirected(target) {
      if (isPublicMirror(target)) return true;
      await permit(target);
      return false;
    },
  });
  if (!found) throw new StatusError(url.href, 404);
  return found;
}

export const downloadForScript = async (address: string, options: ScriptDownloadOptions): Promise<ArrayBuffer> =>
  (await get(download, address, options)).buffer;

export async function openForScript(address: string, options: ScriptDownloadOptions): Promise<RangedFile> {
  const file = await get(openDownload, address, options);
  if (file.size <= LIMITS.streamedBytes) return file;
  file.pause?.();
  throw new Error(`${address} is larger than the limit of ${showSize(LIMITS.streamedBytes)} for one file.`);
}
