import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { extname, join } from "node:path";
import { ensureChromium } from "../support/chromium.ts";
import type { Progress, Request } from "./session.ts";
import type { WorkerMessage } from "./worker.ts";

/** Shared memory, and so every engine's threads, needs these. Without them all run on one thread. */
const ISOLATION = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };

export async function serve(folder: string, isolated: boolean): Promise<Server> {
  const server = createServer((request, response) => {
    const { pathname } = new URL(request.url ?? "/", "http://localhost");
    const file = [pathname, `${pathname}.gz`]
      .map((path) => join(folder, path))
      .find((path) => extname(path) && existsSync(path));
    const type = pathname === "/" ? "text/html" : pathname.endsWith(".wasm") ? "application/wasm" : "text/javascript";
    response.writeHead(file || pathname === "/" ? 200 : 404, {
      "Content-Type": type,
      ...(file?.endsWith(".gz") && { "Content-Encoding": "gzip" }),
      ...(isolated && ISOLATION),
    });
    response.end(file ? readFileSync(file) : '<link rel="icon" href="data:,">');
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server;
}

export const browserFlags = (): string[] =>
  (process.env.CHROMIUM_GPU_FLAGS ?? "--enable-unsafe-webgpu").split(/\s+/).filter(Boolean);

/** Runs in the page. Gives the error that ended the session, if one did. */
function relay(request: Request): Promise<string | undefined> {
  const { report } = globalThis as unknown as { report(progress: Progress): Promise<void> };
  const worker = new Worker("/worker.js", { type: "module" });
  worker.postMessage(request);
  return new Promise((end) => {
    let reported = Promise.resolve();
    worker.onerror = (event) => end(event.message || "The worker did not start.");
    worker.onmessage = ({ data }: MessageEvent<WorkerMessage>) => {
      reported = reported.then(() => (data.type === "end" ? end(data.error) : report(data)));
    };
  });
}

/** Runs a session in a worker of Chromium, from the site in `folder`. `onStart` gets the browser's name. */
export async function runInBrowser(
  folder: string,
  request: Request,
  onStart: (browser: string) => void,
  report: (progress: Progress) => void,
): Promise<void> {
  const { chromium } = await import("playwright-core");
  const browser = await chromium.launch({ executablePath: await ensureChromium(), args: browserFlags() });
  const server = await serve(folder, (request.threads ?? 1) > 1);
  try {
    onStart(`Chromium ${browser.version()}`);
    const page = await browser.newPage();
    page.on("console", (message) => message.type() === "error" && console.error(`browser: ${message.text()}`));
    await page.exposeFunction("report", report);
    await page.goto(`http://127.0.0.1:${(server.address() as AddressInfo).port}/`);
    const error = await page.evaluate(relay, request);
    if (error) throw new Error(error);
  } finally {
    await browser.close();
    server.close();
  }
}
