import { deflateSync } from "node:zlib";
import fc from "fast-check";
import { unzipSync, zipSync } from "fflate";
import { describe, expect, it } from "vitest";
import { packArchive, unpackArchive } from "./archive.ts";
import { toCsv } from "./csv.ts";
import { FORMAT_VERSION } from "./document.ts";
import { decodeLink, encodeLink } from "./link.ts";
import { LINKS } from "./testing/links.ts";

const SEEDED = { seed: 6, numRuns: 300 };

function pack(value: unknown) {
  const payload = deflateSync(JSON.stringify(value)).toString("base64url");
  return `#v1.${payload.length}.${payload}`;
}

describe("links", () => {
  it("still reads every version", async () => {
    expect(Object.keys(LINKS)).toHaveLength(FORMAT_VERSION);
    expect(await decodeLink(LINKS[1])).toMatchObject({
      files: { "two.ts": "export const two = 2;\n" },
      settings: { device: "cpu", size: "tiny" },
      edits: [{ name: "mul" }],
      selection: { kind: "line", line: 3 },
      results: [{ charts: [{ series: [{ y: [3, null, 1] }] }], measurements: [{ time: { median: 2 } }] }],
    });
  });

  it("restores any text, whatever sticks to the end", async () => {
    const document = await decodeLink(LINKS[1]);
    const property = fc.asyncProperty(fc.string({ unit: "binary" }), fc.string(), async (text, tail) => {
      const edited = { ...document, files: { "main.ts": text } };
      expect(await decodeLink(`${await encodeLink(edited)}${tail}`)).toEqual(edited);
    });
    await fc.assert(property, { ...SEEDED, numRuns: 50 });
  });

  it("reads a link that a mail or chat program has quoted or escaped", async () => {
    const [head, payload] = [LINKS[1].slice(0, 20), LINKS[1].slice(20)];
    const forms = [
      payload.replace(/.{70}/g, "$&%20%3E%20"),
      payload.replace(/[-_]/g, "\\$&"),
      payload.replaceAll("_", "%5F"),
    ];
    for (const form of forms) {
      expect(form).not.toBe(payload);
      expect(await decodeLink(head + form)).toEqual(await decodeLink(LINKS[1]));
    }
  });

  it("gives the same project or a clear error for a damaged link", async () => {
    const document = await decodeLink(LINKS[1]);
    const property = fc.asyncProperty(fc.nat(LINKS[1].length), fc.nat(40), fc.string(), async (at, cut, inserted) => {
      await decodeLink(LINKS[1].slice(0, at) + inserted + LINKS[1].slice(at + cut)).then(
        (result) => expect(result).toEqual(document),
        (error) => expect(error.message).toMatch(/^This link/),
      );
    });
    await fc.assert(property, SEEDED);
  });

  it("refuses well-packed nonsense, and a file name that is a path", async () => {
    const nonsense = fc.asyncProperty(fc.jsonValue(), async (value) => {
      await expect(decodeLink(pack(value))).rejects.toThrow(/^This link/);
    });
    await fc.assert(nonsense, { ...SEEDED, numRuns: 100 });
    const document = await decodeLink(LINKS[1]);
    await expect(decodeLink(pack({ ...document, files: { "main.ts": "", "../a.ts": "" } }))).rejects.toThrow(/files/);
  });
});

it("a project file keeps sources and data, and a cut-off one is refused", async () => {
  const archive = { document: await decodeLink(LINKS[1]), data: new Map([["w.bin", new Uint8Array([1, 2])]]) };
  const bytes = packArchive(archive);
  expect(unpackArchive(bytes)).toEqual(archive);
  const rezipped = zipSync({ folder: { ...unzipSync(bytes), "src/.DS_Store": new Uint8Array([255]) } });
  expect(unpackArchive(rezipped)).toEqual(archive);
  expect(() => unpackArchive(bytes.subarray(0, 300))).toThrow(/not a Brazier project/);
});

it("CSV keeps text as text", () => {
  expect(toCsv([["=1+1", "@a", -1, 'a,"b"', null]])).toBe(`'=1+1,'@a,-1,"a,""b""",\r\n`);
});
