import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { cpus, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { parseArgs } from "node:util";
import { type Measurement, selectWorkloads, WORKLOADS } from "../../engine/bench/index.ts";
import { offerSoftwareAdapter } from "../support/chromium.ts";
import { runCommand, saveBundle, UsageError, wholeNumber } from "../support/cli.ts";
import { DEVICE_OPTIONS, deviceChoice } from "../support/device.ts";
import { browserFlags, runInBrowser } from "./browser.ts";
import { startPython } from "./python.ts";
import { type Progress, type Request, runSession } from "./session.ts";
import { buildSite } from "./site.ts";
import { HEADING, workloadLines, zooLines } from "./table.ts";

const USAGE = `Usage: npm run bench -- [OPTION...] [NAME...]

Checks each workload's result, then times it. A name may end in *.

  --device D        cpu (the default), webgpu or mps
  --default-limits  keep WebGPU's default limits
  --threads N       CPU threads, for us and for the peers (1 in the browser unless given)
  --browser         run in Chromium, with the flags in $CHROMIUM_GPU_FLAGS. In Node, Dawn takes $BRAZIER_DAWN_FLAGS
  --peers           also onnxruntime-web, jax-js, TensorFlow.js and wllama, in Chromium. They are installed into .cache/peers
  --python          also small-op and the gpt-step workloads from Python, in Pyodide
  --scale S         full (the default on a GPU) or small
  --variant V       only one of our variants, such as eager or compiled
  --batches N       timed batches for each figure (7)
  --profile         also list the device's time by kernel
  --json FILE       also write the results there
  --bundle DIR      write DIR/bench.mjs and its browser files, which need no other part of the project, and stop

Workloads: ${[...new Set(WORKLOADS.map(({ name }) => name))].join(" ")}`;

const SITE = "bench-site";

async function runWithSite(request: Request, run: (folder: string) => Promise<void>): Promise<void> {
  const bundled = fileURLToPath(new URL(SITE, import.meta.url));
  if (existsSync(bundled)) {
    for (const part of ["peers", "python"] as const) {
      if (request[part] && !existsSync(join(bundled, part)))
        throw new UsageError(`This bundle was written without --${part}.`);
    }
    return run(bundled);
  }
  const folder = mkdtempSync(join(tmpdir(), "brazier-bench-"));
  try {
    await buildSite(folder, request);
    await run(folder);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

await runCommand(USAGE, async () => {
  const [text, flag] = [{ type: "string" }, { type: "boolean", default: false }] as const;
  const { values, positionals: names } = parseArgs({
    allowPositionals: true,
    options: {
      ...DEVICE_OPTIONS,
      browser: flag,
      peers: flag,
      python: flag,
      profile: flag,
      verbose: flag,
      scale: text,
      variant: text,
      batches: text,
      json: text,
      bundle: text,
    },
  });
  const { peers, python, profile, scale, variant, json, bundle } = values;
  if (bundle) {
    await buildSite(join(bundle, SITE), values);
    saveBundle(bundle, "bench.mjs");
    return 0;
  }
  if (scale !== undefined && scale !== "full" && scale !== "small") throw new UsageError("--scale is full or small.");
  const batches = values.batches === undefined ? undefined : wholeNumber("--batches", values.batches, 1);
  const request: Request = { ...deviceChoice(values), names, peers, python, profile, scale, variant, batches };
  // Refuses a wrong name before anything slow starts.
  selectWorkloads("full", names);

  const inBrowser = values.browser || peers;
  const flags = inBrowser
    ? browserFlags()
    : [...process.execArgv, process.env.BRAZIER_DAWN_FLAGS ?? ""].filter(Boolean);
  const setting = {
    device: request.device,
    description: "",
    scale: "",
    runtime: `Node ${process.versions.node}`,
    flags,
    processor: cpus()[0]?.model,
  };
  const measurements: Measurement[] = [];
  const report = (progress: Progress): void => {
    if (progress.type === "device") {
      Object.assign(setting, { description: progress.description, scale: progress.scale });
      console.log(
        `${setting.device}: ${setting.description}; ${setting.processor}\n${setting.runtime}; flags: ${flags.join(" ") || "none"}\n\n${HEADING}`,
      );
      return;
    }
    measurements.push(...progress.measurements);
    for (const line of workloadLines(progress.measurements, measurements)) console.log(line);
    if (json) writeFileSync(json, JSON.stringify({ version: 1, ...setting, measurements }, null, 2) + "\n");
  };

  const withPython = async (folder: string): Promise<void> => {
    const sources = JSON.parse(readFileSync(join(folder, "python/sources.json"), "utf8")) as Record<string, string>;
    await runSession(
      request,
      report,
      undefined,
      await startPython(pathToFileURL(join(folder, "python")).href, sources),
    );
  };

  if (inBrowser)
    await runWithSite(request, (folder) => runInBrowser(folder, request, (name) => (setting.runtime = name), report));
  else {
    await offerSoftwareAdapter();
    await (python ? runWithSite(request, withPython) : runSession(request, report));
  }
  for (const line of zooLines(measurements)) console.log(line);
  return measurements.some(({ peer, failure }) => !peer && failure) ? 1 : 0;
});
