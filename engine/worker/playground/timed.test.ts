import { afterAll, beforeAll, expect, it, vi } from "vitest";
import * as torch from "../../index.ts";
import { connect, flush } from "../channel.ts";
import { session } from "../session.ts";
import { fastest, timed } from "./timed.ts";

const reports = [];
beforeAll(() => {
  session.device = "cpu";
  connect({ postMessage: (message) => reports.push(...message.reports) } as never, () => {});
});
afterAll(() => vi.restoreAllMocks());

function last(chart, variant) {
  flush();
  return reports.findLast(({ measurement }) => measurement?.benchmark === chart && measurement.variant === variant)
    .measurement;
}

it("compares every step, profiled ones too, and remembers one that differed", async () => {
  for (let step = 0; step < 6; step++) {
    const loss = (change) => () => torch.tensor(1 / (step + 1) + change);
    await timed("Losses", "first", loss(0), { compare: true });
    await timed("Losses", "near", loss(1e-6), { compare: true });
    await timed("Losses", "once", loss(step === 2 ? 0.1 : 0), { compare: true });
    await timed("Losses", "loose", loss(0.002), { compare: true, tolerance: 0.01 });
    await timed("Losses", "unchecked", loss(5));
  }
  const verdicts = ["near", "once", "loose", "unchecked"].map((name) => last("Losses", name).agreement?.agrees);
  expect(verdicts).toEqual([true, false, true, undefined]);
  expect(last("Losses", "near").time.samples).toBe(3);
});

it("refuses a comparison that would check nothing", async () => {
  await expect(timed("Nothing", "a", () => {}, { compare: true })).rejects.toThrow(/must return a tensor/);
  await timed("Ahead", "a", () => 1, { compare: true });
  await timed("Ahead", "b", () => 1, { compare: true });
  await expect(timed("Ahead", "b", () => 1, { compare: true })).rejects.toThrow(/"a" must run each step first/);
  expect(() => fastest("Ahead")).toThrow(/no times/);
});

it("runs several steps in each call, profiled or not, and gives the time of one", async () => {
  let clock = performance.now();
  vi.spyOn(performance, "now").mockImplementation(() => clock);
  for (let call = 0; call < 5; call++) {
    const numbers = [];
    const step = (number) => ((clock += 3), numbers.push(number), 10 * number);
    expect(await timed("Laps", "four", step, { steps: 4 })).toBe(30);
    expect(numbers).toEqual([0, 1, 2, 3]);
  }
  const { time, firstCall } = last("Laps", "four");
  expect([time.median, firstCall]).toEqual([expect.closeTo(3), expect.closeTo(3)]);
  expect(await timed("Laps", "one", (...args) => args.length)).toBe(0);
  await expect(timed("Laps", "none", () => 0, { steps: 0 })).rejects.toThrow(/steps must be/);
  vi.restoreAllMocks();
});

it("names the fastest of the variants that agree", async () => {
  let clock = performance.now();
  vi.spyOn(performance, "now").mockImplementation(() => clock);
  const taking = (milliseconds, result) => () => ((clock += milliseconds), result);
  for (let step = 0; step < 5; step++) {
    await timed("Race", "slow", taking(9, 1), { compare: true });
    await timed("Race", "quick", taking(4, 1), { compare: true });
    await timed("Race", "wrong", taking(1, 2), { compare: true });
  }
  expect(fastest("Race")).toBe("quick");
  expect(last("Race", "quick").time.median).toBeCloseTo(4);
});
