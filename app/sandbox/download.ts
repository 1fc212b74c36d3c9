import { LIMITS } from "../../engine/protocol/index.ts";
import { formatBytes } from "../ui/format.ts";
import { keepAnswer, keptAnswer } from "./download-cache.ts";

/** Public hosts of models and data, which a script may read with no question asked. */
const PUBLIC_HOSTS = ["huggingface.co", "raw.githubusercontent.com"];
const STALL_SECONDS = 20;

export interface DownloadOptions {
  readonly signal: AbortSignal;
  consent(url: URL): Promise<boolean>;
  progress(received: number, total: number): void;
}

/** The host answered, but not with the file. */
export class StatusError extends Error {
  readonly status: number;

  constructor(url: URL, status: number) {
    super(`${url.href} answered with status ${status}. Check the address.`);
    this.status = status;
  }
}

const isPublic = (url: URL): boolean => url.protocol === "https:" && PUBLIC_HOSTS.includes(url.host);
const isPublicMirror = (url: URL): boolean => url.protocol === "https:" && /\.(hf|huggingface)\.co$/.test(url.host);

function parseAddress(address: string): URL {
  const url = URL.canParse(address) ? new URL(address) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol)) throw new Error(`"${address}" is not an http(s) URL.`);
  if (url.username || url.password) throw new Error("A URL may not carry a user name or a password.");
  return url;
}

/** Gets a URL for a script, with no credentials. Every failure names its cause and the next step. */
export async function download(address: string, options: DownloadOptions): Promise<ArrayBuffer> {
  const url = parseAddress(address);
  const permit = async (target: URL): Promise<void> => {
    if (isPublic(target) || (await options.consent(target))) return;
    throw new Error(`You did not allow downloads from ${target.host}. Run again to be asked again.`);
  };
  await permit(url);

  const kept = isPublic(url) ? await keptAnswer(url) : undefined;
  const abort = new AbortController();
  let stalled = false;
  const step = async <T>(work: Promise<T>, cause: string): Promise<T> => {
    const timer = setTimeout(() => {
      stalled = true;
      abort.abort();
    }, STALL_SECONDS * 1000);
    try {
      return await work;
    } catch (error) {
      const what = stalled ? `stalled for ${STALL_SECONDS} s` : cause;
      throw new Error(`The download of ${url.href} ${what}. Run again, or drop the file into the project.`, {
        cause: error,
      });
    } finally {
      clearTimeout(timer);
    }
  };

  try {
    const signal = AbortSignal.any([options.signal, abort.signal]);
    const response = await step(
      fetch(url, { credentials: "omit", referrerPolicy: "no-referrer", signal }),
      "failed: you are offline, or the host does not let other sites read it",
    ).catch((error: unknown) => {
      if (!kept || options.signal.aborted) throw error;
      return kept;
    });
    // A page cannot see where a redirect leads before following it, but it can withhold the answer.
    const final = new URL(response.url || url);
    const isUsualHost = final.origin === url.origin || isPublicMirror(final);
    if (!isUsualHost) await permit(final);
    const etag = response.headers.get("etag") ?? "";
    const keeps = isPublic(url) && isUsualHost && response !== kept;
    if (keeps && response.status === 404) await keepAnswer(url, null, "");
    if (!response.ok) throw new StatusError(url, response.status);
    if (kept?.ok && (response === kept || (etag && etag === kept.headers.get("etag")))) return await kept.arrayBuffer();

    const total = Number(response.headers.get("content-length"));
    const chunks: Uint8Array<ArrayBuffer>[] = [];
    const reader = response.body?.getReader();
    for (let received = 0; reader;) {
      if (Math.max(total, received) > LIMITS.fileBytes) {
        throw new Error(`${url.href} is larger than the limit of ${formatBytes(LIMITS.fileBytes)} for one file.`);
      }
      const { value } = await step(reader.read(), `was cut off after ${formatBytes(received)}`);
      if (!value) break;
      chunks.push(value);
      options.progress((received += value.length), total);
    }
    const content = new Blob(chunks);
    if (keeps) await keepAnswer(url, content, etag);
    return await content.arrayBuffer();
  } finally {
    abort.abort();
  }
}
