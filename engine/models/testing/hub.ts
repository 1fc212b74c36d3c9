/** A stand-in for huggingface.co, with its URLs, its redirects and its error codes. */
import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer, type RequestListener, type Server } from "node:http";
import type { AddressInfo } from "node:net";

export interface HubRepository {
  readonly files: Record<string, Uint8Array>;
  /** The token that a gated one asks for. */
  readonly token?: string;
  /** What happens halfway through a large file, or through the next range of one. */
  fault?: "cut" | "stall" | "cut once";
  /** Answers every request with this status. */
  status?: number;
}

export interface Hub {
  readonly endpoint: string;
  readonly repositories: Record<string, HubRepository>;
  /** The Authorization headers that reached the store of large files. */
  readonly leaked: string[];
  /** Where each range that was asked for starts. */
  readonly starts: number[];
  close(): void;
}

const COMMIT = "c0ffee".padEnd(40, "0");
const CORS = { "Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "ETag, X-Error-Code" };

async function listen(listener: RequestListener): Promise<[Server, string]> {
  const server = createServer(listener);
  await once(server.listen(0, "127.0.0.1"), "listening");
  return [server, `http://127.0.0.1:${(server.address() as AddressInfo).port}`];
}

export async function serveHub(repositories: Record<string, HubRepository>): Promise<Hub> {
  const leaked: string[] = [];
  const starts: number[] = [];
  const sendFile: RequestListener = (request, response) => {
    const query = new URL(request.url ?? "", "http://localhost").searchParams;
    const [repository, file] = [repositories[query.get("name") ?? ""], query.get("file") ?? ""];
    const start = Number(/^bytes=(\d+)-$/.exec(request.headers.range ?? "")?.[1] ?? 0);
    const fault = repository.fault === "cut once" ? start > 0 && "cut" : repository.fault;
    if (start > 0) starts.push(start);
    if (start > 0 && repository.fault === "cut once") repository.fault = undefined;
    const bytes = repository.files[file].subarray(start);
    const etag = `"${createHash("sha1").update(repository.files[file]).digest("hex")}"`;
    response.writeHead(start > 0 ? 206 : 200, { ...CORS, ETag: etag, "Content-Length": bytes.length });
    if (!fault || file.endsWith(".json")) response.end(bytes);
    else
      response.write(
        bytes.subarray(0, bytes.length >> 1),
        () => fault === "cut" && setTimeout(() => response.destroy(), 20),
      );
  };
  const [store, storeUrl] = await listen((request, response) => {
    if (request.headers.authorization) leaked.push(request.headers.authorization);
    sendFile(request, response);
  });
  const [hub, endpoint] = await listen((request, response) => {
    if (request.url?.startsWith("/api/resolve-cache/")) return sendFile(request, response);
    const [, name = "", revision, file] = /^\/(.+?)\/resolve\/([^/]+)\/(.+)$/.exec(request.url ?? "") ?? [];
    const refuse = (status: number, code: string): void =>
      void response.writeHead(status, { ...CORS, "X-Error-Code": code }).end();
    if (!Object.hasOwn(repositories, name)) return refuse(401, "RepoNotFound");
    const { files, token, status: busy } = repositories[name];
    if (busy) return void response.writeHead(busy, CORS).end();
    if (token && request.headers.authorization !== `Bearer ${token}`) return refuse(401, "GatedRepo");
    if (revision !== "main" && revision !== COMMIT) return refuse(404, "RevisionNotFound");
    if (!Object.hasOwn(files, file)) return refuse(404, "EntryNotFound");
    // Small files stay on the Hub. Large ones are on another host.
    const [status, target] = file.endsWith(".json")
      ? [307, `/api/resolve-cache/models/${name}/${COMMIT}`]
      : [302, `${storeUrl}/blob`];
    response
      .writeHead(status, {
        ...CORS,
        Location: `${target}?${new URLSearchParams({ name, file })}`,
        "X-Repo-Commit": COMMIT,
      })
      .end();
  });
  const close = (): void => [hub, store].forEach((server) => server.close().closeAllConnections());
  return { endpoint, repositories, leaked, starts, close };
}
