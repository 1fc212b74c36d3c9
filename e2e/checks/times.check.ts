/** Prints times. They depend on the machine's load, so none of them fails the check. */
import type { Page } from "@playwright/test";
import { expect, TYPE_CHECKED, test } from "../support/fixtures.ts";
import { LARGE_GRAPH } from "../support/scripts.ts";

/** Prints the longest time between two frames during `work`. */
async function watchFrames(page: Page, label: string, work: () => Promise<unknown>): Promise<void> {
  const times = await page.evaluateHandle(() => {
    const all: number[] = [];
    const note = (): void => void (all.push(performance.now()), requestAnimationFrame(note));
    note();
    return all;
  });
  await work();
  const frames = await times.jsonValue();
  const gaps = frames
    .slice(1)
    .map((time, index) => Math.round(time - frames[index]))
    .sort((a, b) => a - b);
  console.log(`${label}: ${gaps[gaps.length >> 1]} ms between frames, and ${gaps.at(-1)} ms at most`);
}

test("a first visit, and the default model on the CPU", TYPE_CHECKED, async ({ ide, page }) => {
  // A visitor's browser is already running. This one's own start would take a core from the page.
  await page.waitForTimeout(2000);
  await page.goto(ide.url, { waitUntil: "commit" });
  const ready = await page.waitForFunction(() => document.querySelector(".view-line") && performance.now());
  console.log(`The editor shows the script after ${Math.round(Number(await ready.jsonValue()))} ms`);
  await page.mouse.click(500, 125);
  await page.keyboard.type("§");
  const typed = await page.waitForFunction(
    () => document.querySelector(".view-lines")?.textContent?.includes("§") && performance.now(),
  );
  console.log(`The first key shows after ${Math.round(Number(await typed.jsonValue()))} ms`);
  await page.keyboard.press("Backspace");

  await page.getByLabel("Device").selectOption({ label: "CPU" });
  await watchFrames(page, "During training", async () => {
    await ide.start();
    await page.waitForTimeout(15_000);
  });
  await ide.console.getByRole("log").press("Home");
  console.log(await ide.console.getByText(/^step 0/).textContent());
  console.log(`After 15 s: ${await page.getByRole("img", { name: /^Loss/ }).getAttribute("aria-label")}`);
});

test("a graph of 5,000 nodes", async ({ ide, page }) => {
  await ide.open(LARGE_GRAPH);
  await ide.run();
  await expect(ide.panel("kernels").locator(".meter").first()).toBeVisible();
  const graph = ide.panel("graph");
  const start = Date.now();
  await graph.getByLabel("Stage").selectOption({ label: "captured" });
  await graph.locator(".box.node", { hasText: "sin" }).first().waitFor();
  console.log(`The graph shows after ${Date.now() - start} ms`);
  await graph.getByRole("application").hover();
  await watchFrames(page, "While panning", async () => {
    for (let turn = 0; turn < 60; turn++) await page.mouse.wheel(0, 120);
  });
});

test("100,000 console lines", async ({ ide, page }) => {
  await ide.open("for (let i = 1; i <= 100_000; i++) console.log('line', i);");
  await watchFrames(page, "Under 100,000 lines", () => ide.run());
});
