/**
 * Takes a built site through the whole loop in Chromium, prints what it sees, and saves pictures.
 *
 *     node tour.mjs SITE OUT [--seconds 120] [--size Tiny] [--device cpu] [--only PATTERN]
 *
 * It needs only playwright-core, `chromium` on the PATH (or $CHROMIUM_PATH) and $CHROMIUM_GPU_FLAGS.
 */
import { execSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { chromium, type Locator } from "playwright-core";
import { serveSite } from "./support/servers.ts";

const { values: options, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    seconds: { type: "string", default: "120" },
    size: { type: "string" },
    device: { type: "string", default: "webgpu" },
    only: { type: "string", default: "" },
  },
});
if (positionals.length !== 2 || !(Number(options.seconds) > 0)) {
  console.error(
    "Usage: tour SITE_FOLDER OUTPUT_FOLDER [--seconds 120] [--size Tiny|Small|Large] [--device cpu] [--only PATTERN]",
  );
  process.exit(2);
}
const [folder, out] = positionals;
const [started, budget] = [Date.now(), 1000 * Number(options.seconds)];

mkdirSync(out, { recursive: true });
const site = await serveSite(folder);
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM_PATH ?? execSync("command -v chromium", { encoding: "utf8" }).trim(),
  args: (process.env.CHROMIUM_GPU_FLAGS ?? "--enable-unsafe-webgpu").split(/\s+/).filter(Boolean),
});
const page = await browser.newPage({
  viewport: { width: 1440, height: 900 },
  deviceScaleFactor: 1.5,
  serviceWorkers: "block",
});
page.setDefaultTimeout(budget / 15);
const problems: string[] = [];
page.on("pageerror", (error) => problems.push(`page error: ${error.stack}`));
page.on("console", (message) => message.type() === "error" && problems.push(`console error: ${message.text()}`));

const button = (name: string): Locator => page.getByRole("button", { name, exact: true });
async function show(name: string): Promise<void> {
  await page.keyboard.press("Control+k");
  await page.getByLabel("Search commands").fill(`Go to ${name}`);
  await page.keyboard.press("Enter");
}

async function print(selector: string, most = 12): Promise<void> {
  const lines = (await page.locator(selector).allInnerTexts()).map((text) => text.replace(/\s+/g, " ").slice(0, 240));
  for (const line of lines.slice(0, most)) console.log(`    ${line}`);
}

async function shoot(name: string, colorScheme: "light" | "dark"): Promise<void> {
  await page.mouse.move(0, 0);
  await page.emulateMedia({ colorScheme });
  await page.waitForTimeout(400);
  await page.screenshot({ path: join(out, `${name}.png`) });
}

const OPENING = "Open the site";

async function step(name: string, work: () => Promise<unknown>): Promise<void> {
  if (name !== OPENING && !new RegExp(options.only).test(name)) return;
  console.log(`${((Date.now() - started) / 1000).toFixed(1)} s: ${name}`);
  await work().catch(async (error: Error) => {
    problems.push(`${name}: ${error.message.split("\n").slice(0, 3).join(" ")}`);
    console.log(`    FAILED ${problems.at(-1)}`);
    await page.keyboard.press("Escape").catch(() => undefined);
  });
}

/** Lets a run go on until that share of the whole time has passed, and then stops it. */
async function runUntil(control: string, share: number): Promise<void> {
  await button(control).click();
  const timeout = Math.max(budget / 25, started + share * budget - Date.now());
  await page
    .locator("[data-status=finished], [data-status=failed]")
    .waitFor({ timeout })
    .catch(async () => {
      console.log("    Out of time, so it is stopped at:");
      await print(".status-bar");
      await button("Stop").click();
    });
  await print(".status-bar, .failure");
  if (await page.locator("[data-status=failed]").count()) throw new Error("the run failed");
}

await step(OPENING, async () => {
  const opened = Date.now();
  await page.goto(site.url);
  await page.locator(".view-line").first().waitFor();
  console.log(`    The editor was up after ${Date.now() - opened} ms`);
  await page
    .getByTestId("device")
    .filter({ hasText: ":" })
    .waitFor({ timeout: budget / 5 });
  await page.getByLabel("Device").selectOption({ index: options.device === "cpu" ? 1 : 2 });
  if (!options.size) return;
  await button("Settings").click();
  await button(options.size).click();
  await page.keyboard.press("Escape");
});

const RUNGS = "[data-panel=charts] [data-rung]";

/** The seconds from now until every rung has its time. */
async function timeToLadder(): Promise<number> {
  const start = Date.now();
  const isDrawn = (selector: string): boolean => {
    const rungs = [...document.querySelectorAll(selector)];
    return rungs.length > 1 && rungs.every((rung) => rung.querySelector("rect"));
  };
  await page.waitForFunction(isDrawn, RUNGS, { polling: 100, timeout: budget / 3 });
  return (Date.now() - start) / 1000;
}

await step("Train nanoGPT", async () => {
  const [seconds] = await Promise.all([timeToLadder(), runUntil("Run", 0.35)]);
  console.log(`    The ladder was drawn after ${seconds.toFixed(1)} s`);
  for (const rung of await page.locator(RUNGS).all()) {
    const texts = await rung
      .locator("text")
      .evaluateAll((all) =>
        all.map((text) =>
          [...text.childNodes].flatMap((part) => (part.nodeName === "title" ? [] : [part.textContent])).join(""),
        ),
      );
    console.log(`    ${texts.join(" | ")}`);
  }
  await shoot("train", "light");
  await print(".console-line > span");
  await print("[data-testid=device]");
});

await step("Select a line, and open its kernel", async () => {
  await button("Inspect").click();
  const source = page.getByTestId("source");
  await source.hover();
  const last = source.locator(".view-line", { hasText: "this.ln_2(x)" });
  for (let turn = 0; turn < 60 && (await last.count()) === 0; turn++) await page.mouse.wheel(0, 100);
  await source.locator(".view-line", { hasText: "F.gelu" }).click({ position: { x: 10, y: 8 } });
  // The ceilings are measured once the run has ended.
  await page
    .locator(".meter")
    .first()
    .waitFor()
    .catch(() => console.log("    The ceilings are not there yet"));
  await print("[data-panel=kernels] tr.linked, [aria-label='Graph details']", 6);
});

await step("Take the README's picture", async () => {
  await shoot("light", "light");
  await shoot("dark", "dark");
});

await step("Read the profile", async () => {
  await show("Benchmarks");
  await page.locator("[data-panel=benchmarks] table").waitFor();
  await print("[data-panel=benchmarks] tr");
  await show("Profile");
  await page.getByRole("figure", { name: "Roofline" }).waitFor();
  await print("[data-panel=profile] :is(.bar, .step-split, figcaption)");
  await shoot("profile", "light");
});

await step("Race an edited kernel", async () => {
  await button("Edit and race").click();
  await page.getByTestId("shader").locator(".view-line").first().click();
  await page.keyboard.press("Control+Home");
  await page.keyboard.insertText("// My version\n");
  await button("Race").click();
  await page.locator("[aria-label='Race result'] :is(dl, .error)").waitFor({ timeout: budget / 7 });
  await print("[aria-label='Race result']");
  await shoot("race", "dark");
  await page.locator("[aria-label='Race result'] .badge.good").waitFor({ timeout: 100 });
});

await step("Share, and open the link", async () => {
  await button("Share").click();
  await page.waitForFunction(() => document.querySelector<HTMLInputElement>("[aria-label=Link]")?.value);
  const link = await page.getByRole("textbox", { name: "Link" }).inputValue();
  console.log(`    The link has ${link.length} characters`);
  await page.goto("about:blank");
  await page.goto(link);
  await page.locator("[data-series='Author: train']").waitFor();
  await print(".report header, .attribution li");
});

await step("Run the attention example", async () => {
  await button("Examples").click();
  await page.locator("[data-example=attention]").click();
  await runUntil("Run", 0.6);
  await print("[data-panel=benchmarks] tr", 30);
  await shoot("attention", "light");
});

for (const [lesson, share] of [
  ["fused-softmax", 0.7],
  ["matmul", 0.8],
] as const) {
  await step(`Race the ${lesson} lesson against the built-in kernel`, async () => {
    await button("Examples").click();
    await page.locator(`[data-example$=${lesson}]`).click();
    await runUntil("Run", share);
    await print("[data-panel=benchmarks] tr", 30);
  });
}

await step("Test this GPU", async () => {
  await page.goto(`${site.url}#test-gpu`);
  await runUntil("Start the test", 0.98);
  await print(".gpu-test tr", 50);
  await shoot("test-this-gpu", "light");
});

console.log(`${((Date.now() - started) / 1000).toFixed(1)} s: done, with ${problems.length} problems`);
for (const problem of new Set(problems)) console.log(problem.slice(0, 600));
await browser.close();
site.close();
process.exit(problems.length > 0 ? 1 : 0);
