import { execFile } from "node:child_process";
import { dirname, resolve } from "node:path";
import { promisify } from "node:util";
import { build, type Plugin } from "esbuild";
import { bundleLibrary } from "../../support/bundle-library.ts";
import { runCommand } from "../../support/cli.ts";
import type { Entry } from "./trace.ts";

const USAGE = `Usage: npm run check:library

Runs the same programs on the source and on the library's build, which cuts and renames much of it. Both must build the
same kernels, and give the same results. An H100's kernels are built for a stand-in, and not run.`;

const FOLDER = ".cache/library";

const onLibrary: Plugin = {
  name: "on-library",
  setup({ onResolve }) {
    onResolve({ filter: /\/index\.ts$/ }, ({ path, importer }) =>
      resolve(dirname(importer), path) === resolve("engine/index.ts")
        ? { path: "./lib/index.js", external: true }
        : undefined,
    );
  },
};

async function trace(name: string, plugins: Plugin[]): Promise<Entry[]> {
  const outfile = `${FOLDER}/${name}.mjs`;
  await build({
    entryPoints: ["scripts/checks/library/trace.ts"],
    outfile,
    plugins,
    bundle: true,
    format: "esm",
    platform: "node",
    packages: "external",
  });
  const entries: Entry[] = [];
  for (const adapter of ["own", "stand-in"]) {
    const { stdout } = await promisify(execFile)(process.execPath, [outfile, adapter], { maxBuffer: Infinity });
    entries.push(...(JSON.parse(stdout) as Entry[]));
  }
  return entries;
}

const keyOf = ({ program, kind, text }: Entry): string => `${program} ${kind} ${text}`;

/** Kernels are built ahead while others run, so their order may differ. */
function missingFrom(entries: readonly Entry[], others: readonly Entry[]): Entry[] {
  const known = new Set(entries.map(keyOf));
  return others.filter((entry) => !known.has(keyOf(entry)));
}

await runCommand(USAGE, async () => {
  await bundleLibrary(`${FOLDER}/lib`);
  const [source, library] = await Promise.all([trace("source", []), trace("library", [onLibrary])]);
  const different = [...missingFrom(library, source), ...missingFrom(source, library)];
  for (const line of new Set(different.map(({ program, kind }) => `A ${kind} of ${program} differs.`)))
    console.log(line);
  const counts = ["shader", "module", "result"].map((kind) => source.filter((entry) => entry.kind === kind).length);
  const onMatrices = source.filter(({ text }) => text.includes("subgroupMatrixMultiplyAccumulate")).length;
  console.log(
    `Compared ${counts[0]} shaders (${onMatrices} on subgroup matrices), ${counts[1]} WASM modules and ${counts[2]} results.`,
  );
  return different.length > 0 || [...counts, onMatrices].includes(0) ? 1 : 0;
});
