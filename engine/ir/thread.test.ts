import { describe, expect, it } from "vitest";
import type { Expr } from "./thread.ts";
import { ThreadBuilder } from "./thread-builder.ts";
import * as e from "./thread-expressions.ts";
import { verifyThreadProgram } from "./thread-verifier.ts";

describe("four consecutive lanes", () => {
  const builder = new ThreadBuilder(64);
  const lanes = e.ramp(e.mul(builder.thread, 4));

  it("stay aligned through offsets and remainders that are multiples of 4", () => {
    expect(e.isAlignedRamp(e.add(e.rem(lanes, 12), 8))).toBe(true);
    expect(e.isAlignedRamp(e.add(lanes, 2))).toBe(false);
    expect(e.isAlignedRamp(e.rem(lanes, 6))).toBe(false);
  });

  it("share one comparison and one quotient only where all four agree", () => {
    expect([e.lt(lanes, 8), e.div(lanes, 8)].map(e.isVector)).toEqual([false, false]);
    expect([e.lt(lanes, 7), e.le(lanes, 8), e.div(e.sub(lanes, 8), 8)].map(e.isVector)).toEqual([true, true, true]);
  });
});

it("names a pure expression once, and one that reads a variable each time", () => {
  const builder = new ThreadBuilder(64);
  const cell = builder.var("cell", 0);
  expect(builder.let("a", e.add(builder.thread, 1))).toEqual(builder.let("b", e.add(builder.thread, 1)));
  expect(builder.let("c", e.add(cell, 1))).not.toEqual(builder.let("d", e.add(cell, 1)));
});

it.each<[string, (builder: ThreadBuilder) => void]>([
  ["a constant is assigned to", (b) => b.assign(b.thread, 1)],
  ["is applied to i32 and f32", (b) => b.let("sum", e.add(b.thread, e.float(0.5)))],
  ["is not writable", (b) => b.store(b.buffer("input", "int32", false), 0, b.thread)],
  [
    "is not in scope",
    (b) => {
      const counters: Expr[] = [];
      b.for("i", 0, 4, 1, (i) => counters.push(i));
      b.var("last", counters[0]);
    },
  ],
])("the verifier says: %s", (message, write) => {
  const builder = new ThreadBuilder(64);
  write(builder);
  expect(() => verifyThreadProgram(builder.finish())).toThrow(message);
});
