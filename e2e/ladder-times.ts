import { copyFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { chromium, type Page } from "playwright-core";
import { projectDocument } from "../app/share/document.ts";
import { encodeLink } from "../app/share/link.ts";
import { type Measurement, type Scale, selectWorkloads } from "../engine/bench/index.ts";
import type { GptProblem } from "../engine/bench/problems.ts";
import { browserFlags, runInBrowser } from "../scripts/bench/browser.ts";
import { buildSite } from "../scripts/bench/site.ts";
import { ensureChromium } from "../scripts/support/chromium.ts";
import { runCommand, saveBundle, UsageError } from "../scripts/support/cli.ts";
import { serveSite } from "./support/servers.ts";

const USAGE = `Usage: npm run check:ladder -- [--site DIR] [--device webgpu|cpu] [--bundle DIR] [WORKLOAD...]

For a real GPU. Times a GPT's training step as \`npm run bench\` does, then gives the same model in a plain loop to
"Speed it up" in a built site. The rungs "as written" and "compiled" must be within 10% of the benchmark's times.
The workloads are gpt-step and gpt-step-amp unless named.`;

const TOLERANCE = 0.1;
const VARIANT_OF_RUNG = { "as written": "eager", compiled: "compiled" };
const MILLISECONDS: Record<string, number> = { µs: 1e-3, ms: 1, s: 1000 };
const BENCH_SITE = "ladder-bench";

/** The benchmark's own step: it frees its tensors at once, and reads the loss. */
function loopOf({ config, batch, dtype }: GptProblem): string {
  const isMixed = dtype === "float16";
  const call = "model(tokens, targets)";
  return `import * as torch from "brazier";
import { Gpt } from "./gpt.ts";

const model = new Gpt(${JSON.stringify(config)});
const optimizer = new torch.optim.AdamW(model.parameters(), { lr: 1e-4 });
const scaler = new torch.amp.GradScaler({ enabled: ${isMixed} });
const tokens = torch.randint(${config.vocabulary}, [${batch}, ${config.block}]);
const targets = torch.randint(${config.vocabulary}, tokens.shape);
for (let step = 0; step < 5000; step++) {
  const loss = torch.scope(() => {
    const value = ${isMixed ? `torch.autocast({ dtype: torch.float16 }, () => ${call})` : call};
    optimizer.zero_grad();
    scaler.scale(value).backward();
    scaler.step(optimizer);
    scaler.update();
    return value.detach();
  });
  await loss.item();
}
`;
}

/** Stops the ladder once the compared rungs have their figures. */
async function climb(page: Page): Promise<Map<string, number>> {
  const button = (name: string): Promise<void> => page.getByRole("button", { name, exact: true }).click();
  await button("Speed it up");
  const rows = page.locator(".rungs tbody tr");
  const problem = page.locator("[data-panel=speedup] [role=alert]");
  await rows.nth(2).getByText("timing…").or(problem).waitFor();
  if (await problem.isVisible()) throw new Error(await problem.innerText());
  await button("Stop");
  const texts = (await rows.allInnerTexts()).slice(0, 2);
  for (const text of [...texts, await page.locator(".time-split").innerText()]) console.log(text.replace(/\s+/g, " "));
  return new Map(
    texts.map((text) => {
      const [, name, time, unit] = /^\s*(.*?)\s+([\d.]+)\s(µs|ms|s)/s.exec(text) ?? [];
      return [name, Number(time) * MILLISECONDS[unit]];
    }),
  );
}

await runCommand(USAGE, async () => {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      site: { type: "string", default: "dist/site" },
      device: { type: "string", default: "webgpu" },
      bundle: { type: "string" },
    },
  });
  const { device, bundle } = values;
  if (device !== "cpu" && device !== "webgpu") throw new UsageError("--device is webgpu or cpu.");
  let folder = fileURLToPath(new URL(BENCH_SITE, import.meta.url));
  if (!existsSync(folder)) {
    folder = join(bundle ?? ".cache", BENCH_SITE);
    await buildSite(folder, { peers: false, python: false });
    copyFileSync("engine/bench/gpt.ts", join(folder, "gpt.ts"));
  }
  if (bundle) return (saveBundle(bundle, "ladder-times.mjs"), 0);

  const scale: Scale = device === "cpu" ? "small" : "full";
  const model = readFileSync(join(folder, "gpt.ts"), "utf8").replace("../index.ts", "brazier");
  const site = await serveSite(values.site);
  const browser = await chromium.launch({ executablePath: await ensureChromium(), args: browserFlags() });
  const page = await browser.newPage({ serviceWorkers: "block" });
  page.setDefaultTimeout(300_000);
  let strays = 0;
  try {
    for (const workload of selectWorkloads(
      scale,
      positionals.length > 0 ? positionals : ["gpt-step", "gpt-step-amp"],
    )) {
      const problem = (await workload.prepare()).shared?.problem;
      if (problem?.kind !== "gpt" || !problem.train) throw new UsageError(`${workload.name} is no step of the GPT.`);
      const files = { "main.ts": loopOf(problem), "gpt.ts": model };
      const document = { version: 1, engine: "", name: workload.name, files, settings: { device } };
      await page.goto(site.url + (await encodeLink(projectDocument.parse(document))));
      await page.getByRole("button", { name: `Projects: ${workload.name}`, exact: true }).waitFor();
      const rungs = await climb(page);

      const benched: Measurement[] = [];
      const request = { device, scale, names: [workload.name], peers: false, python: false } as const;
      await runInBrowser(
        folder,
        request,
        () => undefined,
        (progress) => {
          if (progress.type === "workload") benched.push(...progress.measurements);
          else console.log(progress.description);
        },
      );
      for (const { variant, timing, failure } of benched)
        console.log(`${workload.name}, bench, ${variant}: ${failure ?? `${timing?.median.toFixed(2)} ms`}`);
      for (const [rung, variant] of Object.entries(VARIANT_OF_RUNG)) {
        const ratio =
          (rungs.get(rung) ?? NaN) / (benched.find((each) => each.variant === variant)?.timing?.median ?? NaN);
        strays += Number(!(Math.abs(ratio - 1) <= TOLERANCE));
        console.log(`${workload.name}, ladder, ${rung}: ${rungs.get(rung)} ms, ${ratio.toFixed(2)} of the benchmark's`);
      }
    }
  } finally {
    await browser.close();
    site.close();
  }
  console.log(strays === 0 ? "All are within 10%." : `${strays} are not within 10%.`);
  return Number(strays > 0);
});
