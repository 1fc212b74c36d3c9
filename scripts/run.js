// Usage: node scripts/run.js SCRIPT.ts [ARGUMENT...]
// Bundles a script with the engine and runs it. That starts sooner than tsx, whose helpers also slow the engine.
import { buildSync } from "esbuild";
import { execSync } from "node:child_process";
import { existsSync, readdirSync, rmSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";

/** @type {(folder: string) => number} */
function newestIn(folder) {
  if (!existsSync(folder)) return 0;
  const files = readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((file) => !file.endsWith(".test.ts"));
  return Math.max(
    0,
    ...files.filter((file) => file.endsWith(".ts")).map((file) => statSync(join(folder, file)).mtimeMs),
  );
}

if (newestIn("engine/ops") > newestIn("engine/generated")) execSync("npm run --silent generate", { stdio: "inherit" });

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
