import { readFile } from "node:fs/promises";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { extname, join } from "node:path";

const TYPES: Record<string, string> = {
  ".html": "text/html",
  ".js": "text/javascript",
  ".css": "text/css",
  ".json": "application/json",
  ".svg": "image/svg+xml",
  ".wasm": "application/wasm",
};
const SUB_PATH = "/some/path/";

export interface Server {
  readonly url: string;
  close(): void;
}

export async function listen(handler: RequestListener, onConnection?: () => void): Promise<Server> {
  const server = createServer(handler).on("connection", () => onConnection?.());
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    close: () => server.close().closeAllConnections(),
  };
}

/** A static host with no special headers, and the site under a sub-path. `alter` may change a file, or drop it. */
export async function serveSite(
  folder = process.env.SITE_DIR ?? "dist/site",
  alter = (_name: string, content: Buffer): Buffer | string | undefined => content,
  headers: Record<string, string> = {},
): Promise<Server> {
  const server = await listen(async (request, response) => {
    const { pathname } = new URL(request.url ?? "", "http://site");
    const name = pathname.slice(SUB_PATH.length) || "index.html";
    const stored = pathname.startsWith(SUB_PATH) && (await readFile(join(folder, name)).catch(() => undefined));
    const content = stored && alter(name, stored);
    response
      .writeHead(content ? 200 : 404, { ...headers, "Content-Type": TYPES[extname(name)] ?? "text/plain" })
      .end(content || "");
  });
  return { ...server, url: server.url + SUB_PATH };
}
