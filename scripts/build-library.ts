import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { build } from "vite";
import { runCommand } from "./support/cli.ts";
import { runStep } from "./support/steps.ts";
import { libraryEntries } from "./support/library.ts";

const USAGE =
  "Usage: npm run build:library\n\nBuilds the entries of package.json's exports, with their types, into dist/lib.";

function emitDeclarations(sources: readonly string[]): Promise<boolean> {
  const compilerOptions = {
    noEmit: false,
    noCheck: true,
    incremental: false,
    declaration: true,
    emitDeclarationOnly: true,
    rootDir: "..",
    outDir: "../dist/lib/types",
  };
  const files = sources.map((source) => `../${source}`);
  mkdirSync(".cache", { recursive: true });
  writeFileSync(
    ".cache/tsconfig.library.json",
    JSON.stringify({ extends: "../tsconfig.base.json", compilerOptions, files }),
  );
  return runStep("npx tsc -p .cache/tsconfig.library.json", true);
}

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
  const sources = libraryEntries().map(({ source }) => source);
  return (await emitDeclarations(sources)) ? 0 : 1;
});
