/** Playwright drives only its own build of Firefox, so this goes through WebDriver BiDi. */
import { execSync } from "node:child_process";
import { expect, test } from "@playwright/test";
import { launch, type Page } from "puppeteer-core";
import { linkTo } from "../support/ide.ts";
import { serveSite } from "../support/servers.ts";

/** A software driver takes minutes to build nanoGPT's shaders on a busy machine. */
const PATIENCE = 600_000;

const READS = `const x = torch.ones([4]);
const times = [];
for (let i = 0; i < 21; i++) {
  const start = performance.now();
  await x.sum().item();
  times.push(performance.now() - start);
}
console.log("A read takes", times.sort((a, b) => a - b)[10].toFixed(1), "ms on", play.currentDevice().description);`;

const textOf = (page: Page, selector: string): Promise<string> =>
  page.$$eval(selector, (all) => all.map(({ textContent }) => textContent).join("\n"));
const press = (page: Page, label: string): Promise<void> => page.locator(`button[aria-label="${label}"]`).click();

async function run(page: Page, label: string): Promise<string> {
  await press(page, label);
  await page.waitForSelector("[data-status=finished], [data-status=failed]");
  expect(await textOf(page, ".failure")).toBe("");
  await page.waitForSelector(".console-line");
  return textOf(page, ".console-line > span");
}

for (const [device, option, code] of [
  ["cpu", "1", /Loops|Block/],
  ["webgpu", "2", /WGSL/],
] as const) {
  test(`Firefox trains, inspects and shares on ${device}`, async () => {
    const site = await serveSite();
    const browser = await launch({
      browser: "firefox",
      executablePath: process.env.FIREFOX_PATH ?? execSync("command -v firefox-esr", { encoding: "utf8" }).trim(),
      defaultViewport: { width: 1440, height: 900 },
      timeout: PATIENCE,
      protocolTimeout: PATIENCE,
      extraPrefsFirefox: { "dom.webgpu.enabled": true, "gfx.webgpu.ignore-blocklist": true },
    });
    try {
      const errors: string[] = [];
      // Firefox logs an error for a request that was under way when its page was left, so each address gets a tab.
      const open = async (address: string): Promise<Page> => {
        const tab = await browser.newPage();
        tab.setDefaultTimeout(PATIENCE);
        tab.on("pageerror", (error) => errors.push(String(error)));
        tab.on("console", (message) => void (message.type() === "error" && errors.push(message.text())));
        await tab.goto(address);
        return tab;
      };

      let page = await open(site.url);
      await page.waitForSelector(".view-line");
      await page.select("select[aria-label=Device]", option);
      await expect.poll(() => textOf(page, "[data-testid=device]")).toContain(`${device}:`);
      await press(page, "Settings");
      await page.locator("button::-p-text(Tiny)").click();
      await page.keyboard.press("Escape");
      expect(await run(page, "Run")).toMatch(/train \d\.\d+, val \d\.\d+/);
      expect(await textOf(page, "[data-rung='+ compile']")).toMatch(/agree (to|exactly)/);
      // A lower loss is drawn further down.
      const dots = await page.$$eval("[data-series=train] circle", (all) => all.map((dot) => dot.cy.baseVal.value));
      expect(dots.at(-1)).toBeGreaterThan(dots[0]);
      console.log(
        `${await browser.version()}: ${await textOf(page, ".status-bar > span:not(:empty)")}`.replaceAll("\n", "; "),
      );

      await page.locator("button::-p-text(Inspect)").click();
      await page.locator(".box.kernel").click();
      await page.waitForSelector("[data-testid=source] .linked-line");
      await page.waitForSelector("[data-panel=kernels] tr.linked");
      expect(await textOf(page, "[aria-label=Language] [aria-pressed=true]")).toMatch(code);
      await page.screenshot({ path: test.info().outputPath("firefox.png") as `${string}.png` });
      if (device === "webgpu") {
        await press(page, "Edit and race");
        await press(page, "Race");
        await page.waitForSelector("[aria-label='Race result'] :is(dl, .error)");
        expect(await textOf(page, "[aria-label='Race result']")).toContain("agree exactly");
      }

      await press(page, "Share");
      const field = await page.waitForFunction(
        () => document.querySelector<HTMLInputElement>("[aria-label=Link]")?.value,
      );
      const link = String(await field.jsonValue());
      page = await open(link);
      await page.waitForSelector("[data-series='Author: train']");

      page = await open(site.url + (await linkTo(READS, { settings: { device, size: "tiny" } })));
      console.log(await run(page, "Run on my device"));

      page = await open(site.url + (await linkTo("\ntorch.ones([2, 3]).matmul(torch.ones([4, 5]));")));
      await press(page, "Run on my device");
      await expect.poll(() => textOf(page, ".failure")).toMatch(/2\D+3.*4\D+5[^]*main\.ts:3/);
      expect(errors).toEqual([]);
    } finally {
      await browser.close();
      site.close();
    }
  });
}
