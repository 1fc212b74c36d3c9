import { parseArgs } from "node:util";
import type { Backend } from "../../engine/backend/runtime/backend.ts";
import * as cases from "../../kernels/testing/index.ts";
import { matrixUnitOf } from "../../kernels/webgpu/subgroup-matrix.ts";
import { openBackend, retuned } from "../../kernels/webgpu/testing/backend.ts";
import { matrixTileCases, registerTileCases } from "../../kernels/webgpu/testing/tile-cases.ts";
import { offerSoftwareAdapter } from "../support/chromium.ts";
import { parseShard, runCommand, saveBundle, wholeNumber } from "../support/cli.ts";

const USAGE = `Usage: npm run check:kernels -- [--seeds N] [--shard I/N] [--bundle DIR]

Compares the GPU with the reference interpreter: on the catalogue of kernels, and for each seed on every tile of every
profile at ragged sizes and on random kernels. It is meant for a real GPU, where races show.`;

await runCommand(USAGE, async () => {
  const text = { type: "string" } as const;
  const { values } = parseArgs({ options: { seeds: text, shard: text, bundle: text } });
  if (values.bundle) return (saveBundle(values.bundle, "kernels.mjs"), 0);
  await offerSoftwareAdapter();
  const device = await openBackend();
  const { capabilities, info } = device.runtime;
  const seeds = wholeNumber("--seeds", values.seeds ?? "4");
  const trials: (readonly [Backend, cases.KernelCase])[] = [
    ...cases.catalogue(),
    ...cases.blockCases(),
    ...cases.productLoopCases(info.software ? 1 : 4).map(({ testCase }) => testCase),
    ...cases.extremeCases(),
    ...cases.int64Cases(),
    ...cases.joinedProductCases(),
    ...(["pointwise", "reduction", "bundle", "matmul"] as const).flatMap((kind) => cases.randomCases(4 * seeds, kind)),
  ].map((testCase) => [device, testCase]);
  for (let seed = 1; seed <= seeds; seed++) {
    const tiles = [...registerTileCases(seed, false), ...(matrixUnitOf(capabilities) ? matrixTileCases(seed) : [])];
    trials.push(...tiles.map(({ tuning, testCase }) => [retuned(device, tuning), testCase] as const));
    trials.push([device, cases.randomBlockCase(seed)]);
  }

  const [index, count] = parseShard(values.shard ?? "1/1");
  const own = trials.filter(([backend, testCase], i) => i % count === index % count && cases.canRun(backend, testCase));
  let failed = 0;
  for (const [backend, testCase] of own) {
    await cases.compareWithReference(backend, testCase).catch((error: unknown) => {
      failed++;
      console.log(`${testCase.name}: ${String(error)}`);
    });
  }
  console.log(`${info.description}: ${own.length - failed} passed, ${failed} failed`);
  return failed > 0 ? 1 : 0;
});
