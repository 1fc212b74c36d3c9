import { readFileSync } from "node:fs";
import { build } from "esbuild";
import type { Plugin } from "vite";
import { generatedAsset } from "./generated-asset.ts";
import { scriptLibraries } from "./script-libraries.ts";

async function bundle(): Promise<string> {
  const libraries = scriptLibraries();
  const table = libraries.map(([name], index) => `"${name}": library${index}`).join(", ");
  const contents = [
    ...libraries.map(([, path], index) => `import * as library${index} from "./${path}";`),
    `import { serve } from "./engine/worker/main.ts";`,
    `export default (port, options, memory) => serve(port, options, { ${table} }, memory);`,
  ].join("\n");
  const { outputFiles } = await build({
    stdin: { contents, resolveDir: process.cwd() },
    bundle: true,
    write: false,
    format: "esm",
    target: "es2022",
    external: ["webgpu", "node:*"],
    minify: true,
    // Modules print the names of their classes.
    keepNames: true,
  });
  return outputFiles[0].text;
}

/** The engine and its worker as one module with no imports, since the sandbox can fetch nothing. */
export function engineBundle(): Plugin {
  const { version } = JSON.parse(readFileSync("package.json", "utf8")) as { version: string };
  return generatedAsset({
    module: "virtual:brazier/engine",
    exportName: "engineUrl",
    code: `export const engineVersion = ${JSON.stringify(version)};`,
    fileName: "engine.js",
    generate: bundle,
  });
}
