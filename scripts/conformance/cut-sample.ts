import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { runCommand, UsageError } from "../support/cli.ts";
import { operatorNames, readOperatorFile, readTiers, SUFFIX } from "./operator-file.ts";
import type { RecordedCase } from "./recorded.ts";

const USAGE = `Usage: node scripts/run.js scripts/conformance/cut-sample.ts CORPUS

Cuts the sample that npm test replays from the whole operator corpus.`;

const SAMPLE = "scripts/conformance/fixtures";
const FLOAT_CASES = 3;
const LARGEST_CASE = 9000;

const sizeOf = (recorded: RecordedCase): number => JSON.stringify(recorded).length;

/** Float cases spread from the largest down, then the largest of each other dtype and of the errors. */
function choose(cases: readonly RecordedCase[]): RecordedCase[] {
  const bySize = cases.toSorted((a, b) => sizeOf(b) - sizeOf(a));
  const small = bySize.filter((recorded, i) => sizeOf(recorded) <= LARGEST_CASE || i === bySize.length - 1);
  const kindOf = ({ id }: RecordedCase): string => id.split("/")[1];
  const kinds = new Set(small.map(kindOf).sort((a, b) => Number(b === "float32") - Number(a === "float32")));
  return [...kinds].flatMap((kind) => {
    const ofKind = small.filter((recorded) => kindOf(recorded) === kind);
    const step = kind === "float32" ? Math.ceil(ofKind.length / FLOAT_CASES) : ofKind.length;
    return ofKind.filter((_, i) => i % step === 0);
  });
}

await runCommand(USAGE, async () => {
  const corpus = process.argv[2];
  if (!corpus) throw new UsageError("Name the corpus's folder.");
  const tiers = readTiers(corpus);
  const names = operatorNames(corpus).filter((name) => (tiers.get(name) ?? Infinity) <= 2);
  if (names.length === 0) throw new UsageError(`${corpus} has no files of tiers 1 and 2.`);
  const index = ["op\ttier\tcases"];
  rmSync(SAMPLE, { recursive: true, force: true });
  mkdirSync(SAMPLE);
  for (const name of names) {
    const file = await readOperatorFile(corpus, name);
    const cases = choose(file.cases);
    writeFileSync(join(SAMPLE, name + SUFFIX), gzipSync(JSON.stringify({ ...file, cases }), { level: 9 }));
    index.push([name, tiers.get(name), cases.length].join("\t"));
  }
  writeFileSync(join(SAMPLE, "INDEX.tsv"), index.join("\n") + "\n");
  return 0;
});
