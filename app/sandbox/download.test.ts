import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { downloadForScript } from "./download.ts";

const FILE = "https://huggingface.co/some/gpt/resolve/main/config.json";
const kept = new Map<string, Response>();
const cache = {
  match: async (url: string) => kept.get(url)?.clone(),
  put: async (url: string, response: Response) => void kept.set(url, response),
  keys: async () => [...kept.keys()],
  delete: async (url: string) => kept.delete(url),
};
const fetch = vi.fn<typeof globalThis.fetch>();

function answer(body: string | null, init: ResponseInit = {}, from = ""): void {
  fetch.mockResolvedValueOnce(Object.defineProperty(new Response(body, init), "url", { value: from }));
}
const read = async (url = FILE, allowed: string[] = []): Promise<string> =>
  new TextDecoder().decode(await downloadForScript(url, { consent: async ({ host }) => allowed.includes(host) }));

beforeEach(() => {
  kept.clear();
  fetch.mockReset().mockRejectedValue(new TypeError("Failed to fetch"));
  vi.stubGlobal("fetch", fetch);
  vi.stubGlobal("caches", { open: async () => cache });
});
afterEach(() => void vi.unstubAllGlobals());

test("a kept copy serves while it is current, offline, and while the host is busy", async () => {
  answer("first", { headers: { etag: "1" } });
  answer("unread", { headers: { etag: "1" } });
  answer(null, { status: 429 });
  answer(null, { status: 503 });
  for (let turn = 0; turn < 5; turn++) expect(await read()).toBe("first");
  answer("second", { headers: { etag: "2" } });
  expect(await read()).toBe("second");
  answer(null, { status: 403 });
  await expect(read()).rejects.toMatchObject({ status: 403 });
  expect(fetch.mock.lastCall?.[1]).toMatchObject({ credentials: "omit", referrerPolicy: "no-referrer" });
});

test("a file is known to be missing offline too", async () => {
  await expect(read()).rejects.toThrow("you are offline");
  answer(null, { status: 404 });
  for (let turn = 0; turn < 2; turn++) await expect(read()).rejects.toMatchObject({ status: 404 });
});

test("another host needs consent, also at the end of a redirect, and nothing from it is kept", async () => {
  const other = "https://data.example/file";
  await expect(read(other)).rejects.toThrow("did not allow downloads from data.example");
  expect(fetch).not.toHaveBeenCalled();
  answer("data", {}, other);
  await expect(read()).rejects.toThrow("did not allow downloads from data.example");
  for (const url of [FILE, other]) {
    answer("data", {}, other);
    expect(await read(url, ["data.example"])).toBe("data");
  }
  expect(kept.size).toBe(0);
  answer("mirrored", {}, "https://cdn.hf.co/blob");
  expect([await read(), await read()]).toEqual(["mirrored", "mirrored"]);
});

test("the oldest downloads give way past 16 GiB, and a cache that fails is skipped", async () => {
  for (const name of ["old", "new"]) kept.set(name, new Response("", { headers: { "x-size": String(2 ** 33) } }));
  answer("data");
  await read();
  expect([...kept.keys()]).toEqual(["new", FILE]);
  vi.stubGlobal("caches", undefined);
  answer("again");
  expect(await read()).toBe("again");
});
