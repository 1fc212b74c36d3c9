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

/** The engine provokes a collection when this much may be garbage. */
const SLACK_BYTES = 32 * 2 ** 20;

/** Collects the garbage of the script's worker, which Playwright has no session for, and gives what is left. */
async function collectInWorker(browser: Browser): Promise<number> {
  const whole = await browser.newBrowserCDPSession();
  const { targetInfos } = await whole.send("Target.getTargets");
  const worker = targetInfos.find(({ url }) => url.startsWith("data:"));
  if (!worker) throw new Error("The script's worker was not found.");
  const { sessionId } = await whole.send("Target.attachToTarget", { targetId: worker.targetId, flatten: false });
  const ask = (id: number, method: string): Promise<{ usedSize: number }> =>
    new Promise((resolve) => {
      whole.on("Target.receivedMessageFromTarget", ({ message }) => {
        const reply = JSON.parse(message);
        if (reply.id === id) resolve(reply.result);
      });
      void whole.send("Target.sendMessageToTarget", { sessionId, message: JSON.stringify({ id, method }) });
    });
  await ask(1, "HeapProfiler.collectGarbage");
  // The finalizers have run by now, and their records are garbage in turn.
  await ask(2, "HeapProfiler.collectGarbage");
  const { usedSize } = await ask(3, "Runtime.getHeapUsage");
  await whole.detach();
  return usedSize;
}

const PAUSE = `if (step % 2500 === 0) {
    console.log("paused");
    await new Promise((resolve) => setTimeout(resolve, 10_000));
    console.log(torch.stats().bytes_allocated, torch.stats().peak_bytes_allocated);
  }`;

test("10,000 training steps with no memory annotations keep memory flat", async ({ ide, browser }) => {
  await ide.open(training(10_000, PAUSE));
  await ide.start();
  const lines = ide.console.locator(".console-line > span");
  const quarters: { heap: number; live: number; peak: number }[] = [];
  for (const quarter of [0, 1, 2, 3]) {
    await lines.nth(2 * quarter).waitFor({ timeout: 300_000 });
    const heap = await collectInWorker(browser);
    const [live, peak] = (await lines.nth(2 * quarter + 1).innerText()).split(" ").map(Number);
    console.log(`Bytes after ${2500 * (quarter + 1)} steps:`, JSON.stringify({ heap, live, peak }));
    quarters.push({ heap, live, peak });
  }
  expect(quarters[3].live).toBe(quarters[0].live);
  expect(quarters[3].peak).toBeLessThan(quarters[3].live + SLACK_BYTES);
  expect(quarters[3].heap).toBeLessThan(quarters[0].heap * 1.1);
});
