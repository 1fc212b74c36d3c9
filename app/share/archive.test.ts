import { strToU8, unzipSync, zipSync } from "fflate";
import { expect, it, vi } from "vitest";
import { LIMITS } from "../../engine/protocol/index.ts";
import { type Archive, isArchive, packArchive, unpackArchive } from "./archive.ts";
import { decodeLink } from "./link.ts";
import { LINKS } from "./testing/links.ts";

const document = await decodeLink(LINKS[1]);
const data = [
  { name: "wéights.bin", blob: new Blob(["trained for hours"]), author: "script" },
  { name: "book.txt", blob: new Blob(["mine"]), author: "user" },
] as const;
const bytes = Buffer.from(await (await packArchive({ document, data })).arrayBuffer());

const readable = async (archive: Archive) => ({
  document: archive.document,
  data: await Promise.all(archive.data.map(async (file) => ({ ...file, blob: await file.blob.text() }))),
});
const open = async (zip: Uint8Array) => readable(await unpackArchive(new Blob([zip])));

it("keeps sources, data and who made each file, also when zipped again in a folder", async () => {
  const expected = await readable({ document, data });
  expect(await open(bytes)).toEqual(expected);
  const rezipped = zipSync({ folder: { ...unzipSync(bytes), "src/.DS_Store": new Uint8Array([255]) } });
  expect(await open(rezipped)).toEqual(expected);
});

it("opens a file as release 0.1.0 packed it, whose data has no authors", async () => {
  const { files, ...manifest } = document;
  const sources = Object.entries(files).map(([name, text]) => [`src/${name}`, strToU8(text)]);
  const zip = zipSync({
    "brazier.json": strToU8(JSON.stringify(manifest)),
    ...Object.fromEntries(sources),
    "data/é.bin": [strToU8("old"), { level: 0 }],
  });
  expect(await open(zip)).toEqual({ document, data: [{ name: "é.bin", blob: "old", author: null }] });
});

it("refuses a file that is cut off or fails its checksum, and tells a project from other zips", async () => {
  await expect(open(bytes.subarray(0, 300))).rejects.toThrow(/not a Brazier project/);
  const damaged = Buffer.from(bytes);
  damaged[damaged.indexOf("hours")] ^= 1;
  await expect(open(damaged)).rejects.toThrow(/damaged: data\/wéights.bin/);
  const others = [bytes, zipSync({ "data.pkl": strToU8("x") })].map((zip) => isArchive(new Blob([zip])));
  expect(await Promise.all(others)).toEqual([true, false]);
});

it("imports whatever it exports, though larger than one file may be, but no zip that swells", async () => {
  const limit = vi.spyOn(LIMITS, "fileBytes", "get").mockReturnValue(10_000);
  const many = ["a", "b", "c"].map((name) => ({ name, blob: new Blob([new Uint8Array(9000)]), author: null }));
  const zip = await packArchive({ document, data: many });
  expect((await unpackArchive(zip)).data).toHaveLength(3);
  await expect(open(zipSync(unzipSync(new Uint8Array(await zip.arrayBuffer()))))).rejects.toThrow(/unpacks to over/);
  limit.mockRestore();
});
