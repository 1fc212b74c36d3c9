import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { build } from "esbuild";
import { chromium } from "playwright-core";
import { browserFlags, serve } from "../bench/browser.ts";
import { FOR_BROWSER } from "../support/browser-bundle.ts";
import { ensureChromium } from "../support/chromium.ts";
import { runCommand } from "../support/cli.ts";
import type { Outcome } from "./distilgpt2-page.ts";

const USAGE = `Usage: node scripts/run.js scripts/checks/distilgpt2.ts [--device cpu|webgpu]

Has transformers save a full-size DistilGPT-2 with random weights, loads it in Chromium, and compares the logits.
$BRAZIER_PYTHON names a Python that has torch and transformers (python3 unless set).`;

const TOLERANCE = 2e-5;

async function inChromium(folder: string, device: string): Promise<Outcome> {
  const entryPoints = ["scripts/checks/distilgpt2-page.ts"];
  await build({
    entryPoints,
    outfile: join(folder, "page.js"),
    bundle: true,
    format: "esm",
    ...FOR_BROWSER,
  });
  const browser = await chromium.launch({ executablePath: await ensureChromium(), args: browserFlags() });
  const server = await serve(folder, false);
  try {
    const page = await browser.newPage();
    await page.goto(`http://127.0.0.1:${(server.address() as AddressInfo).port}/`);
    const call = `import("/page.js").then((page) => page.compare("/", ${JSON.stringify(device)}))`;
    return await page.evaluate<Outcome>(call);
  } finally {
    await browser.close();
    server.close();
  }
}

await runCommand(USAGE, async () => {
  const { device } = parseArgs({ options: { device: { type: "string", default: "cpu" } } }).values;
  const python = process.env.BRAZIER_PYTHON || "python3";
  const probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('transformers'))";
  if (spawnSync(python, ["-c", probe]).status !== 0) {
    console.log(`Skipped: ${python} has no transformers. Name one that has in $BRAZIER_PYTHON.`);
    return 0;
  }
  const folder = mkdtempSync(join(tmpdir(), "brazier-distilgpt2-"));
  try {
    if (spawnSync(python, ["scripts/record/distilgpt2.py", folder], { stdio: "inherit" }).status !== 0) return 1;
    const { parameters, seconds, error } = await inChromium(folder, device);
    console.log(
      `${device}: ${parameters} parameters loaded in ${seconds.toFixed(1)} s; the logits differ by ${error.toExponential(1)} of the largest`,
    );
    return error <= TOLERANCE ? 0 : 1;
  } finally {
    rmSync(folder, { recursive: true });
  }
});
