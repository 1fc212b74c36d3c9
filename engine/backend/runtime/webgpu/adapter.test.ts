import { expect, it } from "vitest";
import { acquireDevice } from "./adapter.ts";

it("destroys its device when Node exits, so that no pipeline is still being built", async () => {
  const others = process.listeners("exit");
  const { device } = await acquireDevice({});
  for (const listener of process.listeners("exit")) if (!others.includes(listener)) listener(0);
  expect((await device.lost).reason).toBe("destroyed");
});
