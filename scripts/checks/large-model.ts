import { createWriteStream, existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { parseArgs } from "node:util";
import { type Browser, chromium, type Locator, type Page } from "playwright-core";
import { dropFile } from "../../e2e/support/drop-file.ts";
import { serveSite } from "../../e2e/support/servers.ts";
import { randomGguf } from "../../engine/bench/random-gguf.ts";
import { showSize } from "../../engine/protocol/download.ts";
import { browserFlags } from "../bench/browser.ts";
import { ensureChromium } from "../support/chromium.ts";
import { runCommand, saveBundle, wholeNumber } from "../support/cli.ts";

const USAGE = `Usage: node scripts/run.js scripts/checks/large-model.ts [--layers N] [--device D] [--no-chat] [--site DIR] [--bundle DIR]

Writes a Q4_0 file of Qwen3-4B's sizes with random weights, drops it onto the chat example of the built site (dist/site),
and has it answer twice. Chromium takes the flags in $CHROMIUM_GPU_FLAGS. --device is webgpu or cpu.

It fails if loading raises the memory of the browser's processes by more than the weights and 256 MiB. That memory
includes the device's on the CPU and on a software adapter, where --no-chat saves a long wait.`;

const SIZES = { vocab_size: 151936, hidden_size: 2560, intermediate_size: 9728, num_attention_heads: 20 };
const MOST_OVERHEAD = 2 ** 28;
const TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}";

async function timed(what: string, work: () => Promise<unknown>): Promise<void> {
  const start = performance.now();
  await work();
  console.log(`${what} in ${((performance.now() - start) / 1000).toFixed(1)} s`);
}

/** Adds up the memory of the browser's processes as Linux counts it, and gives the function that tells how far it rose. */
async function watchMemory(page: Page): Promise<() => number> {
  const session = await (page.context().browser() as Browser).newBrowserCDPSession();
  const { processInfo } = await session.send("SystemInfo.getProcessInfo");
  const files = processInfo.map(({ id }) => `/proc/${id}/status`);
  const bytesIn = (file: string): number =>
    [...readFileSync(file, "utf8").matchAll(/^Rss(?:Anon|Shmem):\s*(\d+)/gm)].reduce(
      (sum, [, kB]) => sum + 1024 * Number(kB),
      0,
    );
  const now = (): number => files.filter(existsSync).reduce((sum, file) => sum + bytesIn(file), 0);
  const start = now();
  let peak = start;
  setInterval(() => (peak = Math.max(peak, now())), 50).unref();
  return () => peak - start;
}

async function shown(page: Page, wanted: Locator): Promise<void> {
  const failure = page.locator(".failure");
  await wanted.or(failure).waitFor();
  if (await failure.isVisible()) throw new Error(await failure.innerText());
}

/** Gives whether the memory stayed within its limit. */
async function load(page: Page, file: string, device: string): Promise<boolean> {
  const button = (name: string): Promise<void> => page.getByRole("button", { name, exact: true }).click();
  await button("Examples");
  await page.locator('[data-example="1-chat"]').first().click();
  await page.getByRole("combobox", { name: "Device" }).selectOption({ index: device === "cpu" ? 1 : 2 });
  await timed("Added", () => dropFile(page, file));
  const rise = await watchMemory(page);
  const report = page.getByText(/^Loaded \d+ MB/);
  // A locator's own waiting would fill the page's memory with garbage.
  const hasEnded = (): boolean =>
    [...document.querySelectorAll(".console-line, .failure")].some(
      (line) => line.matches(".failure") || /^Loaded \d/.test(line.textContent),
    );
  await timed("Loaded", () => button("Run").then(() => page.waitForFunction(hasEnded, null, { polling: 200 })));
  const peak = rise();
  await shown(page, report);
  const weights = 1e6 * Number(/\d+/.exec(await report.innerText())?.[0]);
  const mebibytes = (bytes: number): string => `${Math.round(bytes / 2 ** 20)} MiB`;
  console.log(`The browser's memory rose by at most ${mebibytes(peak)}, for weights of ${mebibytes(weights)}`);
  return peak <= weights + MOST_OVERHEAD;
}

async function chat(page: Page): Promise<void> {
  const field = page.getByRole("textbox", { name: "Text for the script" });
  const asked = (): Promise<void> => shown(page, field);
  await timed("Warmed up", asked);
  for (const line of ["Hello", "Go on"]) {
    await field.fill(line);
    await timed("Answered", () => field.press("Enter").then(() => field.waitFor({ state: "detached" }).then(asked)));
    await page.waitForTimeout(500);
    console.log(
      await page
        .getByText(/tokens, .* a second/)
        .last()
        .innerText(),
    );
  }
}

await runCommand(USAGE, async () => {
  const text = (usual: string) => ({ type: "string", default: usual }) as const;
  const options = { layers: text("36"), device: text("webgpu"), site: text("dist/site"), bundle: text("") };
  const { values } = parseArgs({ options: { ...options, "no-chat": { type: "boolean" } } });
  const { layers, device, site, bundle } = values;
  if (bundle) return (saveBundle(bundle, "large-model.mjs"), 0);
  const folder = mkdtempSync(join(tmpdir(), "brazier-large-"));
  const config = { ...SIZES, num_key_value_heads: 10, num_hidden_layers: wholeNumber("--layers", layers, 1) };
  const [file, blob] = [join(folder, "large.gguf"), randomGguf({ config, type: "Q4_0" }, TEMPLATE)];
  await pipeline(blob.stream(), createWriteStream(file));
  console.log(`The file has ${showSize(blob.size)}`);
  // A private window keeps its storage in memory.
  const settings = {
    executablePath: await ensureChromium(),
    args: browserFlags(),
    viewport: { width: 1440, height: 900 },
  };
  const [server, browser] = [
    await serveSite(site),
    await chromium.launchPersistentContext(join(folder, "profile"), settings),
  ];
  try {
    browser.setDefaultTimeout(900_000);
    const page = await browser.newPage();
    await page.goto(server.url);
    const isLean = await load(page, file, device);
    if (!values["no-chat"]) await chat(page);
    return isLean ? 0 : 1;
  } finally {
    await browser.close();
    server.close();
    rmSync(folder, { recursive: true });
  }
});
