import { readFileSync, writeFileSync } from "node:fs";
import { runCommand } from "../support/cli.ts";
import { emitDeclarations, libraryEntries } from "../support/library.ts";
import { apiLines } from "./api-lines.ts";

const USAGE = `Usage: npm run api-report [-- --check]

Writes docs/api-report.txt, which lists the public API. With --check, fails if a line of it no longer holds.`;

const REPORT = "docs/api-report.txt";
const HEADING =
  "# The public API. Written by `npm run api-report`; CI fails if a line is removed or changed without it.";
const FOLDER = ".cache/api-report";

await runCommand(USAGE, async () => {
  if (!(await emitDeclarations(FOLDER))) return 1;
  const lines = apiLines(
    new Map(
      libraryEntries().map(({ specifier, source }) => [specifier, `${FOLDER}/${source.replace(/\.ts$/, ".d.ts")}`]),
    ),
  );
  if (!process.argv.includes("--check")) {
    writeFileSync(REPORT, [HEADING, ...lines, ""].join("\n"));
    console.log(`Wrote ${lines.length} lines to ${REPORT}`);
    return 0;
  }
  const [reported, present] = [new Set(readFileSync(REPORT, "utf8").trim().split(/\r?\n/).slice(1)), new Set(lines)];
  const removed = [...reported].filter((line) => !present.has(line));
  const added = lines.filter((line) => !reported.has(line));
  for (const line of removed) console.log(`- ${line}`);
  if (removed.length > 0) for (const line of added.slice(0, 200)) console.log(`+ ${line}`);
  console.log(`Public API: ${removed.length} lines removed or changed, ${added.length} new.`);
  if (removed.length + added.length > 0)
    console.log("If programs that worked still work, record this with: npm run api-report");
  return removed.length > 0 ? 1 : 0;
});
