import { existsSync, readdirSync, statSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { UsageError } from "../support/cli.ts";
import { modelSuite } from "./models.ts";
import { operatorNames, readOperatorFile, readTiers, SUFFIX } from "./operator-file.ts";
import { operatorSuite } from "./operators.ts";
import type { Suite } from "./suite.ts";

const fileSuite = (folder: string, name: string): Suite => operatorSuite(name, () => readOperatorFile(folder, name));

export interface Selection {
  /** The highest tier to keep. Model folders have none, and are always kept. */
  readonly tier?: number;
  readonly only?: RegExp;
  /** Keeps every `count`-th suite. Shards may be numbered from 0 or from 1. */
  readonly shard?: readonly [index: number, count: number];
}

function suitesIn(path: string, tier: number | undefined): Suite[] {
  if (!existsSync(path)) throw new UsageError(`${path} does not exist.`);
  if (path.endsWith(SUFFIX)) return [fileSuite(dirname(path), basename(path, SUFFIX))];
  if (!statSync(path).isDirectory()) throw new UsageError(`${path} is neither a folder nor an operator file.`);
  const isModel = (folder: string): boolean => existsSync(join(folder, "case.json"));
  if (isModel(path)) return [modelSuite(path, basename(resolve(path)))];

  const tiers = readTiers(path);
  const operators = operatorNames(path).filter((name) => {
    if (tier !== undefined && !tiers.has(name))
      throw new UsageError(`--tier needs a row for ${name} in ${path}/INDEX.tsv.`);
    return (tiers.get(name) ?? 0) <= (tier ?? Infinity);
  });
  const models = readdirSync(path).filter((name) => isModel(join(path, name)));
  return [
    ...operators.map((name) => fileSuite(path, name)),
    ...models.sort().map((name) => modelSuite(join(path, name), name)),
  ];
}

export function findSuites(path: string, { tier, only, shard: [index, count] = [0, 1] }: Selection = {}): Suite[] {
  const suites = suitesIn(path, tier).filter(({ name }) => only?.test(name) ?? true);
  if (suites.length === 0) throw new UsageError(`No operator file or model folder in ${path} matches.`);
  return suites.filter((_, position) => (position + 1) % count === index % count);
}
