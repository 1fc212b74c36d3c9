import { expect, it } from "vitest";
import type { BlockProgram } from "./block.ts";
import { BlockBuilder } from "./block-builder.ts";
import { printBlockProgram } from "./block-printer.ts";
import { verifyBlockProgram } from "./block-verifier.ts";

function programOf(write: (builder: BlockBuilder, store: (x: number) => void) => void): BlockProgram {
  const builder = new BlockBuilder();
  write(builder, (x) => builder.effect({ op: "store", buffer: 0, index: builder.arange(8), x }));
  const buffers = [{ name: "out", dtype: "int32", access: "write" }] as const;
  return { name: "probe", buffers, scalars: [], sizes: [], gridRank: 1, threads: 32, body: builder.body };
}

it.each<[string, Parameters<typeof programOf>[0]]>([
  ["is not the shape of a block", (b) => b.arange(6)],
  ["shapes do not fit", (b, store) => store(b.arange(16))],
  ["the buffer holds int32", (b, store) => store(b.constant("f32", 1))],
  ["a body is not closed", (b) => b.openLoop(b.int(0), b.int(4), b.int(1))],
  ["a variable is confused with a value", (b, store) => store(b.variable(b.int(1)))],
  [
    "is not in scope",
    (b, store) => {
      const counter = b.openLoop(b.int(0), b.int(4), b.int(1));
      b.close();
      store(counter);
    },
  ],
])("the verifier says: %s", (message, write) => {
  expect(() => verifyBlockProgram(programOf(write))).toThrow(message);
});

it("prints a read that outlives an assignment as a copy", () => {
  const program = programOf((b, store) => {
    const cell = b.named("cell", b.variable(b.arange(8)));
    const before = b.read(cell);
    b.assign(cell, b.int(0));
    store(before);
  });
  expect(printBlockProgram(program).text).toMatch(
    /const (\w+) = cell\.get\(\);\s+cell\.set\(.*\s+tl\.store\(.*, \1\);/,
  );
});
