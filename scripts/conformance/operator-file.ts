import { existsSync, readdirSync, readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import type { OperatorFile } from "./recorded.ts";

export const SUFFIX = ".json.gz";

export const operatorNames = (folder: string): string[] =>
  readdirSync(folder)
    .filter((file) => file.endsWith(SUFFIX))
    .map((file) => file.slice(0, -SUFFIX.length))
    .sort();

export const readOperatorFile = async (folder: string, name: string): Promise<OperatorFile> =>
  JSON.parse(gunzipSync(await readFile(join(folder, name + SUFFIX))).toString()) as OperatorFile;

/** Each file's tier, from the folder's index. Empty if it has none. */
export function readTiers(folder: string): Map<string, number> {
  const index = join(folder, "INDEX.tsv");
  const rows = existsSync(index) ? readFileSync(index, "utf8").trim().split(/\r?\n/).slice(1) : [];
  return new Map(rows.map((row) => row.split("\t")).map(([name, tier]) => [name, Number(tier)]));
}

/** What `scripts/record/writes.py` recorded. */
export const readWritable = (): Record<string, string> =>
  JSON.parse(gunzipSync(readFileSync("scripts/conformance/writable.json.gz")).toString()) as Record<string, string>;
