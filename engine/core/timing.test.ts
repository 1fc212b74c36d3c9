import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { leastTimes, spreadOf, Stopwatch, takeTurns, timeBatch } from "./timing.ts";

let clock = 0;
beforeEach(() => void vi.spyOn(performance, "now").mockImplementation(() => clock));
afterEach(() => void vi.restoreAllMocks());

/** Work on a device that takes `each` for a call, and `wait` to answer. */
function deviceWork(each: number, wait = 0) {
  let queued = 0;
  const finish = async () => {
    clock += queued * each + wait;
    queued = 0;
  };
  return { run: () => void queued++, finish };
}

it("gives the quartiles that numpy.percentile gives", () => {
  expect(spreadOf([4, 1, 2, 10])).toEqual({ median: 3, low: 1.75, high: 5.5, samples: 4 });
});

it("tells the host's time from the waits, and leaves preparing out", async () => {
  const run = () => {
    clock += 1;
    return Promise.resolve().then(() => (clock += 2));
  };
  const work = { run, prepare: async () => (clock += 100), finish: async () => (clock += 8) };
  expect(await timeBatch(work, 4)).toEqual({ total: 5, host: 1 });
});

it("gives rivals of like speed batches of one length, so that the last wait does not choose", async () => {
  const [faster, slower] = await leastTimes([deviceWork(0.56, 1), deviceWork(0.57, 1)], 20);
  expect(slower - faster).toBeCloseTo(0.01, 9);
});

it("goes on without work that fails, if asked to", async () => {
  const broken = { ...deviceWork(1), finish: () => Promise.reject(new Error("lost")) };
  const watches = [broken, deviceWork(1)].map((work) => new Stopwatch(work, 20, 100));
  await expect(takeTurns(watches, { rounds: 2 })).rejects.toThrow("lost");
  const onFailure = vi.fn();
  await takeTurns(watches, { rounds: 2, onFailure });
  expect(onFailure).toHaveBeenCalledExactlyOnceWith(watches[0], new Error("lost"));
  expect(watches[1].totals).toEqual([1, 1]);
});
