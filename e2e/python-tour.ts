/**
 * Drops a copy of Andrej Karpathy's nanoGPT into a built site, trains it, lights a line's kernel, and speeds it up.
 *
 *     node python-tour.mjs SITE OUT NANOGPT WHEELS [--device CPU] [--arguments="--max_iters=20"] [--no-ladder]
 *
 * NANOGPT has `data/shakespeare_char` prepared, and WHEELS holds NumPy's wheel for Pyodide. It needs no network.
 */
import { execSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { chromium, type Locator } from "playwright-core";
import { serveSite } from "./support/servers.ts";
import { standIn } from "./support/wheels.ts";

const CONFIG = "config/train_shakespeare_char.py";
const DATA = ["train.bin", "val.bin", "meta.pkl"].map((name) => `data/shakespeare_char/${name}`);
const FILES = ["train.py", "model.py", "configurator.py", CONFIG, ...DATA];

const { values: options, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    device: { type: "string", default: "WebGPU" },
    "no-ladder": { type: "boolean" },
    arguments: { type: "string", default: "--max_iters=300 --eval_iters=2 --batch_size=16 --dtype=float32" },
  },
});
if (positionals.length !== 4) {
  console.error("Usage: python-tour SITE OUT NANOGPT WHEELS [--device CPU] [--arguments=TEXT] [--no-ladder]");
  process.exit(2);
}
const [folder, out, repository, wheels] = positionals;

mkdirSync(out, { recursive: true });
const site = await serveSite(folder);
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM_PATH ?? execSync("command -v chromium", { encoding: "utf8" }).trim(),
  args: (process.env.CHROMIUM_GPU_FLAGS ?? "--enable-unsafe-webgpu").split(/\s+/).filter(Boolean),
});
const viewport = { width: 1440, height: 900 };
const context = await browser.newContext({ viewport, deviceScaleFactor: 1.5, serviceWorkers: "block" });
await standIn(context, {
  pinned: readdirSync(wheels).map((file) => ({ file, bytes: readFileSync(join(wheels, file)) })),
});
const page = await context.newPage();
page.setDefaultTimeout(400_000);
page.on("pageerror", (error) => console.log(`page error: ${error.stack}`));
const button = (name: string): Locator => page.getByRole("button", { name, exact: true });

async function print(selector: string): Promise<void> {
  for (const text of (await page.locator(selector).allInnerTexts()).slice(-16))
    console.log(`    ${text.replace(/\s+/g, " ")}`);
}

async function shoot(name: string, colorScheme: "light" | "dark"): Promise<void> {
  await page.mouse.move(0, 0);
  await page.emulateMedia({ colorScheme });
  await page.waitForTimeout(500);
  await page.screenshot({ path: join(out, `${name}.png`), style: ".notices { display: none }" });
}

async function press(control: string): Promise<void> {
  const start = Date.now();
  await button(control).click();
  await page.locator("[data-status=running]").waitFor();
  await page.locator("[data-status=running]").waitFor({ state: "detached" });
  console.log(`${control} took ${Date.now() - start} ms`);
}

try {
  await page.goto(site.url);
  const source = page.getByTestId("source");
  await source.locator(".view-line").first().waitFor();
  await page.getByTestId("device").filter({ hasText: ":" }).waitFor();
  await page.getByLabel("Device").selectOption({ index: options.device === "CPU" ? 1 : 2 });
  const dataTransfer = await page.evaluateHandle(
    (files) => {
      const transfer = new DataTransfer();
      for (const [name, text] of files)
        transfer.items.add(new File([Uint8Array.from(atob(text), (sign) => sign.charCodeAt(0))], name));
      return transfer;
    },
    FILES.map((name) => [name, readFileSync(join(repository, name), "base64")]),
  );
  await source.dispatchEvent("drop", { dataTransfer });
  await page.getByText("files in folders").waitFor();
  await page.getByRole("textbox", { name: "Arguments" }).fill(`${CONFIG} ${options.arguments}`);
  await press("Run");
  await page.locator(".console-line, .failure").first().waitFor();
  await print(".console-line > span, .failure, .status-bar");

  await button("Inspect").click();
  await button("model.py").click();
  await source.hover();
  const below = source.locator(".view-line", { hasText: "self.ln_2(x)" });
  for (let turn = 0; turn < 80 && (await below.count()) === 0; turn++) await page.mouse.wheel(0, 100);
  await source.locator(".view-line", { hasText: "self.gelu(x)" }).click({ position: { x: 10, y: 8 } });
  await page.locator("[data-panel=kernels] tr.linked").first().waitFor({ timeout: 30_000 });
  await print("[data-panel=kernels] tr.linked");
  // The ceilings are measured once the run has ended.
  await page.locator(".meter").first().waitFor();
  await shoot("python-light", "light");
  await shoot("python-dark", "dark");

  if (!options["no-ladder"]) {
    await press("Speed it up");
    await print("[data-panel=speedup] :is(header, tr, li, .error)");
    await shoot("speedup", "light");
  }
} finally {
  await shoot("last", "light");
  await browser.close();
  site.close();
}
