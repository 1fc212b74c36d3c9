import { afterEach, expect, it, vi } from "vitest";
import { Reader } from "./reader.ts";

afterEach(() => vi.unstubAllGlobals());

/** A device that notices finished work only at its third submit, or else after 300 ms. */
async function waitInChromium({ isHardware = true, isFollowed = false }) {
  vi.stubGlobal("navigator", { userAgent: "Chrome/156.0" });
  let clock = 0;
  vi.stubGlobal("performance", { now: () => (clock += 0.1) });
  let [submits, finish] = [0, undefined];
  const work = new Promise((resolve) => setTimeout((finish = resolve), 300));
  const batch = { number: 1 };
  const reader = new Reader({ queue: { submit: () => ++submits === 3 && finish() } }, batch, {}, isHardware);
  const waiting = reader.wait(work);
  batch.number += Number(isFollowed);
  await waiting;
  await new Promise((resolve) => setTimeout(resolve, 20));
  return submits;
}

it("prompts Chromium until a wait is over, unless the device has more to do or is software", async () => {
  expect(await waitInChromium({})).toBe(3);
  expect(await waitInChromium({ isFollowed: true })).toBe(0);
  expect(await waitInChromium({ isHardware: false })).toBe(0);
});
