import { deflateSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { toCsv } from "./csv.ts";
import { decodeLink, encodeLink, LINK_FORMS } from "./link.ts";
import { LINKS, PYTHON_LINK, SHORT_LINK } from "./testing/links.ts";

const SEEDED = { seed: 6, numRuns: 300 };

function pack(value: unknown) {
  const payload = deflateSync(JSON.stringify(value)).toString("base64url");
  return `#v1.${payload.length}.${payload}`;
}

describe("links", () => {
  it("still reads every version", async () => {
    expect([...Object.values(LINKS), SHORT_LINK.link]).toHaveLength(LINK_FORMS);
    expect(await decodeLink(LINKS[1])).toMatchObject({
      files: { "two.ts": "export const two = 2;\n" },
      settings: { device: "cpu", size: "tiny" },
      edits: [{ name: "mul" }],
      selection: { kind: "line", line: 3 },
      results: [{ charts: [{ series: [{ y: [3, null, 1] }] }], measurements: [{ time: { median: 2 } }] }],
    });
  });

  it("still reads a Python project, with its ladder", async () => {
    const document = await decodeLink(PYTHON_LINK);
    expect(document).toMatchObject({
      version: 2,
      note: "A note",
      entry: "train.py",
      arguments: { "train.py": "--lr 1" },
      files: { "lib/net.py": "model = Net()\n" },
      edits: [{ kept: true }],
      results: [
        { speedup: { rungs: [{ time: { median: 2 } }, { edits: [{ start: 13 }] }], findings: [{ kind: "read" }] } },
      ],
    });
    await expect(decodeLink(pack({ ...document, files: { "train.py": "", "../a.py": "" } }))).rejects.toThrow(/files/);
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

describe("the short form", () => {
  const { link, example } = SHORT_LINK;

  it("holds the edits to an example", async () => {
    const { files } = await decodeLink(link, async () => example);
    expect(files).toEqual({ "main.ts": "one\n2\nthree\n", "new.ts": "mine" });
  });

  it("restores any edit", async () => {
    const document = { ...(await decodeLink(LINKS[1])), example: "a/b" };
    const text = fc.array(fc.constantFrom("", "a", "b", "c\r")).map((lines) => lines.join("\n"));
    const property = fc.asyncProperty(text, text, async (before, after) => {
      const [base, edited] = [
        { "main.ts": before, "gone.ts": "" },
        { ...document, files: { "main.ts": after } },
      ];
      expect(await decodeLink(await encodeLink(edited, base), async () => base)).toEqual(edited);
    });
    await fc.assert(property, { ...SEEDED, numRuns: 100 });
  });

  it("loses no edit to an example that has changed, and says when it is gone", async () => {
    const { files } = await decodeLink(link, async () => ({ "main.ts": "other" }));
    expect(files).toEqual({
      "main.ts": "other",
      "new.ts": "mine",
      "unplaced-edits.ts": expect.stringContaining("// 2\n"),
    });
    await expect(decodeLink(link, async () => undefined)).rejects.toThrow(/does not have/);
  });
});

it("CSV keeps text as text", () => {
  expect(toCsv([["=1+1", "@a", -1, 'a,"b"', null]])).toBe(`'=1+1,'@a,-1,"a,""b""",\r\n`);
});
