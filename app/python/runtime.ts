/** Python's files, and the packages that a script may have. Only a Python project loads this module. */
import * as urls from "virtual:brazier/python";
import { cacheStore } from "../../engine/protocol/download-store.ts";
import { download, type DownloadRules, StatusError } from "../../engine/protocol/download.ts";
import { LIMITS, PYPI, PYPI_JSON, type PythonFiles } from "../../engine/protocol/index.ts";
import { version } from "pyodide/package.json";

const PYODIDE_SITE = `https://cdn.jsdelivr.net/pyodide/v${version}/full/`;
const store = cacheStore("brazier-python-packages-1", 2 ** 30);

export interface Runtime {
  readonly engine: string;
  readonly files: PythonFiles;
}

type Watch = Pick<DownloadRules, "signal" | "progress">;

async function fetchOwn(url: string): Promise<Response> {
  const response = await fetch(url).catch(() => undefined);
  if (!response?.ok) throw new Error("Python could not be downloaded; check the connection or reload the page");
  return response;
}

async function fetchRuntime(): Promise<Runtime> {
  const text = async (url: string): Promise<string> => (await fetchOwn(url)).text();
  const bytes = async (url: string): Promise<ArrayBuffer> => (await fetchOwn(url)).arrayBuffer();
  const [interpreter, standardLibrary, library, engine, loader, lock] = await Promise.all([
    bytes(urls.interpreterUrl),
    bytes(urls.standardLibraryUrl),
    bytes(urls.libraryUrl),
    text(urls.engineUrl),
    text(urls.loaderUrl),
    text(urls.lockUrl),
  ]);
  return { engine, files: { interpreter, standardLibrary, library, loader, lock } };
}

let runtime: Promise<Runtime> | undefined;

export const loadRuntime = (): Promise<Runtime> =>
  (runtime ??= fetchRuntime().catch((error: unknown) => {
    runtime = undefined;
    throw error;
  }));

async function sha256(bytes: Uint8Array<ArrayBuffer>): Promise<string> {
  if (!crypto.subtle)
    throw new Error("Packages can be checked only where the site is served over HTTPS, or on localhost.");
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

async function fetchPackage(url: string, rules: DownloadRules): Promise<Uint8Array<ArrayBuffer>> {
  const init = { ...rules.init, credentials: "omit", referrerPolicy: "no-referrer" } as const;
  const bytes = await download(url, { ...rules, init, maxBytes: LIMITS.fileBytes, remedy: "Run again to try again" });
  if (!bytes) throw new StatusError(url, 404);
  return bytes;
}

/** A file that never changes needs no question to its host. */
const keptCopy = async (url: string): Promise<Uint8Array<ArrayBuffer> | undefined> =>
  (await store.get(url).catch(() => undefined))?.bytes ?? undefined;

/** One of Pyodide's packages. It needs no consent, since our own copy of the lock file says what its bytes are. */
export async function fetchWheel(name: string, watch: Watch): Promise<ArrayBuffer> {
  const lock = JSON.parse((await loadRuntime()).files.lock) as { packages: object };
  const packages = Object.values(lock.packages) as { file_name: string; sha256: string }[];
  const pinned = packages.find((item) => item.file_name === name)?.sha256;
  if (!pinned) throw new Error(`${name} is not one of Pyodide's packages.`);
  const url = PYODIDE_SITE + name;
  const kept = await keptCopy(url);
  if (kept && (await sha256(kept)) === pinned) return kept.buffer;
  const bytes = await fetchPackage(url, watch);
  if ((await sha256(bytes)) !== pinned)
    throw new Error(`${url} does not have the expected SHA-256, so it was not used.`);
  await store.put(url, { tag: "", bytes }).catch(() => undefined);
  return bytes.buffer;
}

/** A package's page or one of its files. The installer checks a file against the hash on its page. */
export async function fetchFromPypi(
  address: string,
  consent: (url: URL) => Promise<boolean>,
  watch: Watch,
): Promise<ArrayBuffer> {
  const url = new URL(address);
  const isPage = url.href.startsWith(PYPI.index);
  if (!isPage && !url.href.startsWith(PYPI.files)) throw new Error(`${url.href} is not an address of PyPI's.`);
  if (!(await consent(url)))
    throw new Error("You did not allow it to be installed from PyPI. Run again to be asked again.");
  const kept = isPage ? undefined : await keptCopy(url.href);
  const redirected = (target: URL): Promise<boolean> =>
    Promise.reject(new Error(`PyPI's answer came from ${target.host}.`));
  const init = isPage ? { headers: { Accept: PYPI_JSON } } : {};
  return (kept ?? (await fetchPackage(url.href, { ...watch, init, store, redirected }))).buffer;
}
