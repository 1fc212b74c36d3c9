import { createHash } from "node:crypto";
import { readdirSync } from "node:fs";
import type { Plugin } from "vite";
import { PYTHON_FOLDER } from "./python.ts";

/** They let the CPU device share memory between threads. The site works without them, on one thread. */
export const ISOLATION_HEADERS = {
  "Cross-Origin-Opener-Policy": "same-origin",
  "Cross-Origin-Embedder-Policy": "require-corp",
};

/** How long a silent server is waited for, where the site is in the cache. */
const PATIENCE_MILLISECONDS = 3000;

/**
 * A release's cache lives until its last tab closes, since the next service worker waits till then. So an open tab can
 * still load its panels when the server has moved on. The page itself comes from the network whenever that answers.
 * Python's files are kept once a page asks for that, and from then on with each release.
 */
const serviceWorker = (release: string, files: readonly string[]): string => `
const PREFIX = "brazier " + registration.scope + " ";
const CACHE = PREFIX + ${JSON.stringify(release)};
const FILES = ${JSON.stringify(files.filter((file) => !file.startsWith(PYTHON_FOLDER)))};
const PYTHON_FILES = ${JSON.stringify(files.filter((file) => file.startsWith(PYTHON_FOLDER)))};
const PYTHON_KEPT = "${PYTHON_FOLDER}kept";
const cached = (request) => caches.match(request, { ignoreVary: true }).catch(() => undefined);

function isolated(response) {
  if (response.status !== 200) return response;
  const headers = new Headers(response.headers);
  for (const [name, value] of ${JSON.stringify(Object.entries(ISOLATION_HEADERS))}) headers.set(name, value);
  return new Response(response.body, { headers });
}

async function page(request) {
  const path = new URL(request.url).pathname;
  const kept = await cached(path.includes("/manual/") ? path : "./");
  const fresh = fetch(request);
  if (!kept) return fresh;
  const late = new Promise((resolve) => setTimeout(resolve, ${PATIENCE_MILLISECONDS}));
  const response = await Promise.race([fresh.catch(() => undefined), late]);
  return response && response.status < 500 && response.status !== 429 ? response : kept;
}

let keeping;
function keepPython() {
  const keep = async () => {
    const cache = await caches.open(CACHE);
    if (await cache.match(PYTHON_KEPT)) return;
    await cache.addAll(PYTHON_FILES);
    await cache.put(PYTHON_KEPT, new Response());
  };
  return (keeping ??= keep().catch(() => (keeping = undefined)));
}

addEventListener("message", (event) => event.data === "keep Python" && event.waitUntil(keepPython()));

addEventListener("install", (event) => {
  const fresh = FILES.map((file) => new Request(file, { cache: file.startsWith("assets/") ? "default" : "no-cache" }));
  event.waitUntil(caches.open(CACHE).then((cache) => cache.addAll(fresh)));
  event.waitUntil(cached(PYTHON_KEPT).then((kept) => kept && keepPython()));
});

addEventListener("activate", (event) => {
  const stale = (names) => names.filter((name) => name.startsWith(PREFIX) && name !== CACHE);
  const clean = caches.keys().then((names) => Promise.all(stale(names).map((name) => caches.delete(name))));
  event.waitUntil(clean.then(() => clients.claim()));
});

addEventListener("fetch", (event) => {
  const { request } = event;
  if (request.method !== "GET" || !request.url.startsWith(registration.scope)) return;
  if (request.mode === "navigate") {
    event.respondWith(page(request).then(isolated));
  } else {
    event.respondWith(cached(request).then((response) => response ?? fetch(request)).then(isolated));
  }
});
`;

/** Emits the service worker that makes the site work offline after one visit. */
export function offline(): Plugin {
  return {
    name: "brazier-offline",
    apply: "build",
    enforce: "post",
    generateBundle(_options, bundle) {
      const assets = Object.keys(bundle).filter((name) => /^(assets\/|manual\/.*html$)/.test(name));
      const files = ["./", ...readdirSync("public"), ...assets].sort();
      const release = createHash("sha256").update(files.join()).digest("hex").slice(0, 12);
      this.emitFile({ type: "asset", fileName: "service-worker.js", source: serviceWorker(release, files) });
    },
  };
}
