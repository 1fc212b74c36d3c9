import { cpSync, readFileSync } from "node:fs";
import { build, type Plugin } from "vite";
import { libraryEntries } from "./library.ts";

/** The command's own bundles. They share their chunks, and so the engine, with the library's. */
const COMMAND = {
  cli: "engine/cli/main.ts",
  "cli-loader": "engine/cli/loader.ts",
  playground: "engine/worker/playground/index.ts",
};

/** An operator's description goes into its declaration and the manual. Nothing reads it at run time. */
const withoutDescriptions: Plugin = {
  name: "without-descriptions",
  enforce: "pre",
  transform: (code, id) =>
    /\/engine\/(ops|torch)\//.test(id)
      ? code.replace(/(\bdoc:\s+|\bdefine\w+\(\s*"[^"\n]+",\s*)("[^"\\\n]*\."|`[^`\\\n]*\.`)/g, '$1""')
      : undefined,
};

/** Modules, optimizers and errors print the names of their classes, and the bundler renames one of two that are equal. */
const withClassNames: Plugin = {
  name: "with-class-names",
  renderChunk(code) {
    const [, renamed] = /\b([A-Z]\w*)\$\d+(?: = class)? extends\b/.exec(code) ?? [];
    if (renamed) this.error(`Two classes are called ${renamed}. Rename one.`);
  },
};

/** Writes the entries of package.json's `exports`, the command and the Python packages into a folder. */
export async function bundleLibrary(outDir: string): Promise<void> {
  const { dependencies, peerDependencies } = JSON.parse(readFileSync("package.json", "utf8")) as Record<string, object>;
  const packages = Object.keys({ ...dependencies, ...peerDependencies });
  const entry = { ...Object.fromEntries(libraryEntries().map(({ file, source }) => [file, source])), ...COMMAND };
  await build({
    configFile: false,
    publicDir: false,
    plugins: [withoutDescriptions, withClassNames],
    logLevel: "warn",
    build: {
      outDir,
      target: "es2022",
      minify: false,
      lib: { entry, formats: ["es"] },
      rolldownOptions: {
        external: (id) => id.startsWith("node:") || packages.some((name) => id === name || id.startsWith(`${name}/`)),
        output: { entryFileNames: "[name].js", chunkFileNames: "chunks/[name]-[hash].js" },
      },
    },
  });
  const filter = (path: string): boolean => !path.endsWith("__pycache__");
  cpSync("engine/python/packages", `${outDir}/python`, { recursive: true, filter });
}
