import { gzipSync } from "node:zlib";
import type { Plugin } from "vite";
import { operatorNames, readOperatorFile, readTiers } from "../conformance/operator-file.ts";
import { generatedAsset } from "./generated-asset.ts";

const SAMPLE = "scripts/conformance/fixtures";

async function pack(): Promise<string> {
  const tiers = readTiers(SAMPLE);
  const names = operatorNames(SAMPLE).filter((name) => tiers.get(name) === 1);
  const files = await Promise.all(names.map(async (name) => [name, await readOperatorFile(SAMPLE, name)]));
  return gzipSync(JSON.stringify(Object.fromEntries(files))).toString("base64");
}

/** PyTorch's results for the operators of tier 1, which "test this GPU" replays. */
export const recordings = (): Plugin =>
  generatedAsset({
    module: "virtual:brazier/recordings",
    exportName: "recordingsUrl",
    fileName: "recordings.txt",
    generate: pack,
  });
