// Usage: node scripts/run.js SCRIPT.ts [ARGUMENT...]
// Bundles a script with the engine and runs it. That starts sooner than tsx, whose helpers also slow the engine.
import { buildSync } from "esbuild";
import { execSync } from "node:child_process";
import { readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";

const STAMP = "engine/torch/tensor/generated/stamp";
const operators = readdirSync("engine/ops", { recursive: true, encoding: "utf8" }).map((file) =>
  join("engine/ops", file),
);
const generators = ["scripts/generate-api.ts", "scripts/generate-python.ts", "scripts/operator-types.ts"];
const sources = [...operators, ...generators].filter((file) => !file.includes(".test."));
/** @type {(file: string) => number} */
const changedAt = (file) => statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;
if (sources.some((file) => changedAt(file) > changedAt(STAMP))) {
  execSync("npm run --silent generate", { stdio: "inherit" });
  writeFileSync(STAMP, "");
}

const [entry] = process.argv.splice(2, 1);
const outfile = resolve(`.cache/run/${process.pid}.mjs`);
const sourcemap = process.argv.includes("--verbose") && "inline";
process.on("exit", () => rmSync(outfile, { force: true }));
process.setSourceMapsEnabled(Boolean(sourcemap));
buildSync({
  entryPoints: [entry],
  outfile,
  sourcemap,
  bundle: true,
  format: "esm",
  platform: "node",
  target: "node20",
  external: ["webgpu", "playwright-core", "esbuild", "vite", "typescript", "prettier"],
});
await import(pathToFileURL(outfile).href);
