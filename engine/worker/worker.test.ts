import { expect, it } from "vitest";
import { decodeText } from "../core/decode-text.ts";
import { inspectValues } from "./inspect-value.ts";
import { programReports } from "./program-reports.ts";
import { averageTimings } from "./statistics.ts";

it("reads text as people save it", () => {
  const text = "café\r\nnoir\r";
  const utf16 = (content: string) => Buffer.from(content, "utf16le");
  const files = [Buffer.from(`\ufeff${text}`), utf16(`\ufeff${text}`), utf16(text), utf16(text).swap16()];
  for (const bytes of files) expect(decodeText(bytes, "a.txt")).toBe("café\nnoir\n");
  expect(() => decodeText(Buffer.from(text, "latin1"), "a.txt")).toThrow(/a.txt is not UTF-8.*encoding/);
  expect(decodeText(Buffer.from(text, "latin1"), "a.txt", "windows-1252")).toBe("café\nnoir\n");
});

it("prints nested, circular and long values", () => {
  const printer = { isLeaf: (_: unknown): _ is never => false, custom: () => undefined };
  const print = (...values: unknown[]) => inspectValues(values, printer).join("");
  const loop: Record<string, unknown> = { "a b": new Map([[1, [2n, "x"]]]), empty: {} };
  loop.self = loop;
  expect(print("it:", loop)).toBe(`it: { "a b": Map { 1: [2n, "x"] }, empty: {}, self: [Circular] }`);
  expect(print("%s is %d%c, 5%", "a", 2, "color: red", 3)).toBe("a is 2, 5% 3");
  expect(print("100%d")).toBe("100%d");
  expect(print(new Uint8Array(1000))).toMatch(/^Uint8Array\(1000\) \[0, .*, … 900 more\]$/);
});

it("resolves a kernel that is shorter than the clock's step, and drops an interrupted launch", () => {
  const repeats = [0, 0, 0.1, 0, 9].map((duration) => [{ kernel: 1, start: 5, duration }]);
  expect(averageTimings(repeats)).toEqual([{ kernel: 1, start: 0, duration: 0.025 }]);
});

it("leaves out a graph past the limit, and says so", () => {
  const graphs = [100_000, 100_001].map((length) => ({ nodes: new Array(length) }));
  const [shown, warning] = programReports({ name: "big", graphs });
  expect(shown.program.graphs.map(({ nodes }) => nodes.length)).toEqual([100_000]);
  expect(warning.text).toMatch(/^big ran.*100,000 nodes/);
});
