/** Support for tests of the public API. */
import { expect } from "vitest";
import { subscribe } from "../core/events.ts";
import type { DeviceName } from "../core/settings.ts";
import * as torch from "../index.ts";

export { onReference } from "./reference.ts";

/** The CPU, and WebGPU on a software adapter unless a real one is configured. */
export const DEVICES: readonly DeviceName[] = (await torch.init()).filter((name) => name !== "mps");

type Wrap = <F extends (...args: never[]) => unknown>(fn: F) => F;

/** Compiles, and fails the test if the compiler gives up. */
const compileStrictly: Wrap = (fn) =>
  new Proxy(torch.compile(fn), {
    apply(compiled, self, args) {
      const fallbacks: string[] = [];
      const stop = subscribe(
        (event) => event.type === "notice" && event.notice.kind === "fallback" && fallbacks.push(event.notice.reason),
      );
      try {
        return Reflect.apply(compiled, self, args);
      } finally {
        stop();
        expect(fallbacks).toEqual([]);
      }
    },
  });

/** For `describe.each`: every device, eager and compiled. `wrap` compiles a function, or returns it as it is. */
export const SETUPS: readonly { device: DeviceName; mode: "eager" | "compiled"; wrap: Wrap }[] = DEVICES.flatMap(
  (device) => [
    { device, mode: "eager" as const, wrap: ((fn) => fn) as Wrap },
    { device, mode: "compiled" as const, wrap: compileStrictly },
  ],
);

/** Compares with numbers in row-major order, nested or flat. NaN matches NaN, and an infinity itself. */
export async function expectClose(
  actual: torch.Tensor | null,
  expected: unknown,
  { rtol = 1e-5, atol = 1e-6 } = {},
): Promise<void> {
  if (!actual) return expect.fail("expected a tensor, but got null");
  const got = Array.from<number | bigint, number>(await actual.array(), Number);
  const want = ([expected].flat(Infinity) as (number | boolean)[]).map(Number);
  const isClose = (value: number, index: number): boolean =>
    Number.isFinite(want[index]) && Math.abs(value - want[index]) <= atol + rtol * Math.abs(want[index]);
  expect(got.map((value, index) => (isClose(value, index) ? want[index] : value))).toEqual(want);
}

/** How many dispatches `body` makes on the device. */
export function countDispatches(device: DeviceName, body: () => unknown): number {
  const before = torch.stats(device).dispatches;
  body();
  return torch.stats(device).dispatches - before;
}
