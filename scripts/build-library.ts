import { readFileSync } from "node:fs";
import { build } from "vite";
import { runCommand } from "./support/cli.ts";
import { emitDeclarations, libraryEntries } from "./support/library.ts";

const USAGE =
  "Usage: npm run build:library\n\nBuilds the entries of package.json's exports, with their types, into dist/lib.";

await runCommand(USAGE, async () => {
  const { dependencies, peerDependencies } = JSON.parse(readFileSync("package.json", "utf8")) as Record<string, object>;
  const packages = Object.keys({ ...dependencies, ...peerDependencies });
  await build({
    configFile: false,
    publicDir: false,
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
