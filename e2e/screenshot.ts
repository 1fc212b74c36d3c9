/**
 * Runs the default example in a built site, and takes its picture in light and dark, wide and at phone width.
 *
 *     tsx e2e/screenshot.ts [--site dist/site] [--out DIR] [--chromium PATH] [--device LABEL] [--size Tiny]
 *                           [--seconds 120] [--tour] [-- CHROMIUM_FLAG...]
 *
 * `--tour` also pictures the other panels, and races a kernel. Only playwright-core is needed at run time.
 */
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { chromium } from "playwright-core";
import { serveSite } from "./support/servers.ts";

const { values: options, positionals: flags } = parseArgs({
  allowPositionals: true,
  options: {
    site: { type: "string", default: "dist/site" },
    out: { type: "string", default: "test-results/screenshots" },
    chromium: { type: "string", default: process.env.CHROMIUM_PATH },
    device: { type: "string" },
    size: { type: "string" },
    seconds: { type: "string", default: "120" },
    tour: { type: "boolean" },
  },
});

mkdirSync(options.out, { recursive: true });
const site = await serveSite(options.site);
const browser = await chromium.launch({ executablePath: options.chromium, args: flags });
try {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, serviceWorkers: "block" });
  page.on("pageerror", (error) => console.error(error));
  page.on("console", (message) => message.type() === "error" && console.error(message.text()));
  const button = (name: string) => page.getByRole("button", { name, exact: true });
  const show = (name: string) => page.getByRole("tab", { name }).click();
  const shoot = async (name: string, colorScheme: "light" | "dark") => {
    await page.emulateMedia({ colorScheme });
    await page.waitForTimeout(1200);
    await page.screenshot({ path: join(options.out, `${name}.png`) });
  };
  const print = async (selector: string) => console.log((await page.locator(selector).allInnerTexts()).join("\n"));

  const opened = Date.now();
  await page.goto(site.url);
  await page.locator(".view-line").first().waitFor();
  console.log(`The editor was up after ${Date.now() - opened} ms`);
  await page.getByTestId("device").filter({ hasText: ":" }).waitFor();
  if (options.device) await page.getByLabel("Device").selectOption({ label: options.device });
  if (options.size) {
    await button("Settings").click();
    await button(options.size).click();
    await page.keyboard.press("Escape");
  }
  await button("Run").click();
  await page
    .locator("[data-status=finished], [data-status=failed]")
    .waitFor({ timeout: Number(options.seconds) * 1000 })
    .catch(() => button("Stop").click());
  await print(".status-bar, .console-line > span, .failure");
  await page.locator(".meter").first().waitFor();

  const source = page.getByTestId("source");
  const gelu = source.locator(".view-line", { hasText: "F.gelu" });
  await source.hover();
  while ((await source.locator(".view-line", { hasText: "this.ln_2(x)" }).count()) === 0)
    await page.mouse.wheel(0, 100);
  await gelu.click({ position: { x: 10, y: 8 } });
  await page.mouse.move(0, 0);
  await shoot("light", "light");
  await shoot("dark", "dark");

  if (options.tour) {
    if (await button("Edit and race").isVisible()) {
      await button("Edit and race").click();
      await button("Race").click();
      await page.getByRole("status", { name: "Race result" }).locator("dl, .error").waitFor({ timeout: 120_000 });
      await print("[aria-label='Race result']");
    }
    await show("Benchmarks");
    await shoot("benchmarks", "light");
    await print("[data-panel=benchmarks] table");
    await show("Profile");
    await show("Compare");
    await shoot("profile", "dark");
    await button("Examples").click();
    await shoot("gallery", "light");
    await page.keyboard.press("Escape");
  }

  await page.setViewportSize({ width: 390, height: 800 });
  for (const [index, name] of ["Editor", "Charts", "Graph", "Kernels"].entries()) {
    await button(name).click();
    await shoot(`phone-${name.toLowerCase()}`, index % 2 === 0 ? "light" : "dark");
  }
} finally {
  await browser.close();
  site.close();
}
