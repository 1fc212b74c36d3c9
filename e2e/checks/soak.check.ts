import { execFileSync } from "node:child_process";
import type { Browser, Page } from "@playwright/test";
import { expect, test } from "../support/fixtures.ts";

const RUNS = 200;
/** By then every cache is full. */
const SETTLED = 40;

const training = (steps: number, eachStep: string): string => `const { nn } = torch;
const model = new nn.Sequential(new nn.Linear(64, 64), new nn.Tanh(), new nn.Linear(64, 1));
const optimizer = new torch.optim.AdamW(model.parameters());
const modes = [model, torch.compile(model)];
for (let step = 1; step <= ${steps}; step++) {
  const loss = modes[step % 2](torch.randn([64, 64])).square().mean();
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
  play.plot("Loss", step, await loss.item());
  ${eachStep}
}`;

interface Usage {
  readonly heapMiB: number;
  readonly nodes: number;
  readonly listeners: number;
  readonly processes: number;
  readonly residentMiB: number;
}

async function usage(browser: Browser, page: Page): Promise<Usage> {
  // The last run's frame goes half a second after its end.
  await page.waitForTimeout(2000);
  const [tab, whole] = [await page.context().newCDPSession(page), await browser.newBrowserCDPSession()];
  await tab.send("HeapProfiler.collectGarbage");
  const { usedSize } = await tab.send("Runtime.getHeapUsage");
  const { nodes, jsEventListeners: listeners } = await tab.send("Memory.getDOMCounters");
  const { processInfo } = await whole.send("SystemInfo.getProcessInfo");
  const sizes = execFileSync("ps", ["-o", "rss=", "-p", processInfo.map(({ id }) => id).join()], { encoding: "utf8" });
  const resident = sizes.split("\n").reduce((sum, size) => sum + Number(size), 0);
  await Promise.all([tab.detach(), whole.detach()]);
  const [heapMiB, residentMiB] = [Number((usedSize / 2 ** 20).toFixed(1)), Math.round(resident / 1024)];
  return { heapMiB, nodes, listeners, processes: processInfo.length, residentMiB };
}

test(`${RUNS} runs in one tab, one in ten of them on WebGPU, keep memory flat`, async ({ ide, page, browser }) => {
  await ide.open(training(4, "console.log(loss);"));
  const samples = new Map<number, Usage>();
  for (let run = 1; run <= RUNS; run++) {
    await page.getByLabel("Device", { exact: true }).selectOption({ index: run % 10 === 5 ? 2 : 1 });
    await ide.run();
    if (run % SETTLED !== 0) continue;
    samples.set(run, await usage(browser, page));
    console.log(`After ${run} runs:`, JSON.stringify(samples.get(run)));
  }
  const [first, ...later] = samples.values();
  const last = later[later.length - 1];
  expect(last.heapMiB).toBeLessThan(first.heapMiB * 1.25);
  expect(last.nodes).toBeLessThan(first.nodes * 1.1);
  expect(last.listeners).toBeLessThan(first.listeners * 1.1);
  expect(last.residentMiB).toBeLessThan(first.residentMiB * 1.25);
});

/** Garbage makes a sawtooth. Its troughs are what is live, and the engine provokes a collection past this much more. */
const SLACK_BYTES = 32 * 2 ** 20;

const EXTREMES = `held.push(torch.stats().bytes_allocated);
  if (step % 2500 === 0) console.log(Math.min(...held), Math.max(...held.splice(0)));`;

test("10,000 training steps with no memory annotations keep tensor memory flat", async ({ ide }) => {
  await ide.open(`const held: number[] = [];\n${training(10_000, EXTREMES)}`);
  await ide.start();
  await expect(ide.status).toHaveAttribute("data-status", "finished", { timeout: 1_000_000 });
  const lines = await ide.console.locator(".console-line > span").allTextContents();
  console.log("The least and the most bytes in each 2,500 steps:", lines.join("; "));
  const quarters = lines.map((line) => line.split(" ").map(Number));
  expect(quarters).toHaveLength(4);
  expect(quarters[3][0]).toBeLessThan(quarters[1][0] * 1.1);
  for (const [trough, peak] of quarters) expect(peak).toBeLessThan(trough + SLACK_BYTES);
});
