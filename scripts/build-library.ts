import { readFileSync } from "node:fs";
import { build, type Plugin } from "vite";
import { runCommand } from "./support/cli.ts";
import { emitDeclarations, libraryEntries } from "./support/library.ts";

const USAGE =
  "Usage: npm run build:library\n\nBuilds the entries of package.json's exports, with their types, into dist/lib.";

/** An operator's description goes into its declaration and the manual. Nothing reads it at run time. */
const withoutDescriptions: Plugin = {
  name: "without-descriptions",
  enforce: "pre",
  transform: (code, id) =>
    id.includes("/engine/ops/")
      ? code.replace(/(\bdoc: |\bdefine\w+\(\s*"[^"\n]+",\s*)"[^"\\\n]*\."/g, '$1""')
      : undefined,
};

await runCommand(USAGE, async () => {
  const { dependencies, peerDependencies } = JSON.parse(readFileSync("package.json", "utf8")) as Record<string, object>;
  const packages = Object.keys({ ...dependencies, ...peerDependencies });
  await build({
    configFile: false,
    publicDir: false,
    plugins: [withoutDescriptions],
    logLevel: "warn",
    build: {
      outDir: "dist/lib",
      target: "es2022",
      minify: false,
      lib: { entry: Object.fromEntries(libraryEntries().map(({ file, source }) => [file, source])), formats: ["es"] },
      rolldownOptions: {
        external: (id) => id.startsWith("node:") || packages.some((name) => id === name || id.startsWith(`${name}/`)),
        // Modules print the names of their classes.
        output: { keepNames: true, entryFileNames: "[name].js", chunkFileNames: "chunks/[name]-[hash].js" },
      },
    },
  });
  return (await emitDeclarations("dist/lib/types")) ? 0 : 1;
});
