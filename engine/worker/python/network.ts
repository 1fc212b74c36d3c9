/** The worker has no network. Pyodide, micropip and urllib3 all call `fetch`, so that becomes a request to the app. */
import { type HostRequest, PYPI, PYPI_JSON } from "../../protocol/index.ts";
import { request } from "../channel.ts";

/** Addresses that stand for Pyodide's own files and for its packages. No host has them. */
export const OWN_FILES = "https://pyodide.invalid/";
export const WHEELS = "https://pyodide.invalid/wheels/";

/** The package that is being installed from PyPI, and why a download failed, which the installers do not pass on. */
export const installation: { wanted?: string; refusal?: Error & { status?: number } } = {};

function requestFor(url: string): HostRequest {
  if (url.startsWith(WHEELS)) return { type: "wheel", name: decodeURIComponent(url.slice(WHEELS.length)) };
  const { wanted } = installation;
  const isPypi = Object.values(PYPI).some((start) => url.startsWith(start));
  return isPypi && wanted ? { type: "pypi", url, wanted } : { type: "fetch", url };
}

export function serveFetch(ownFiles: Map<string, Response>): void {
  globalThis.fetch = async (source, init) => {
    const url = source instanceof Request ? source.url : String(source);
    const own = url.startsWith(OWN_FILES) && ownFiles.get(url.slice(OWN_FILES.length));
    if (own) return (ownFiles.delete(url.slice(OWN_FILES.length)), own);
    const method = init?.method ?? (source instanceof Request ? source.method : "GET");
    if (method.toUpperCase() !== "GET")
      throw new TypeError(`A script may only download, with GET. This is a ${method}.`);
    if (url.length > 4096) throw new TypeError("A URL may have at most 4,096 characters.");
    const asked = requestFor(url);
    try {
      const bytes = await request(asked);
      const type = asked.type === "pypi" && url.startsWith(PYPI.index) ? PYPI_JSON : "application/octet-stream";
      return new Response(bytes, { headers: { "Content-Type": type, "Content-Length": String(bytes.byteLength) } });
    } catch (error) {
      const refusal = error as Error & { status?: number };
      installation.refusal ??= refusal;
      if (refusal.status) return new Response(refusal.message, { status: refusal.status });
      throw error;
    }
  };
}
