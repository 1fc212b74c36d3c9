import { expect, test } from "vitest";
import { modes, preserveModes, withModes } from "./modes.ts";

const read = () => preserveModes(0);

test("promises that leave a finished block do not take its modes with them", async () => {
  await Promise.all(withModes({ grad: false }, () => withModes({ device: "mps" }, () => [read(), read()])));
  expect([modes().grad, modes().device]).toEqual([true, undefined]);
  await withModes({ device: "mps" }, async () => {
    await withModes({ grad: false }, () => ({ value: read() })).value;
    expect([modes().grad, modes().device]).toEqual([true, "mps"]);
  });
});

test("an async block keeps its modes, even if the block around it has ended", async () => {
  const [seen] = withModes({ device: "mps" }, () => [
    withModes({ grad: false }, () => read().then(() => modes().grad)),
  ]);
  expect(await seen).toBe(false);
  expect([modes().grad, modes().device]).toEqual([true, undefined]);
});
