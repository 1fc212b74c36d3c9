import { readFileSync } from "node:fs";
import { build, type Plugin, type Rolldown } from "vite";
import { generatedAsset } from "./generated-asset.ts";
import { scriptLibraries } from "./script-libraries.ts";

const ENTRY = "brazier-worker";

function typescriptEntry(): string {
  const libraries = scriptLibraries();
  const table = libraries.map(([name], index) => `"${name}": library${index}`).join(", ");
  return [
    ...libraries.map(([, path], index) => `import * as library${index} from "/${path}";`),
    `import { serve } from "/engine/worker/main.ts";`,
    `import { typescript } from "/engine/worker/typescript.ts";`,
    `export default (port, options, memory) => serve(port, options, typescript({ ${table} }), memory);`,
  ].join("\n");
}

export async function bundleWorker(contents: string): Promise<string> {
  const result = await build({
    configFile: false,
    publicDir: false,
    logLevel: "warn",
    plugins: [
      {
        name: ENTRY,
        resolveId: (id) => (id === ENTRY ? ENTRY : null),
        load: (id) => (id === ENTRY ? contents : null),
      },
    ],
    build: {
      write: false,
      target: "es2022",
      modulePreload: false,
      reportCompressedSize: false,
      chunkSizeWarningLimit: Infinity,
      rolldownOptions: {
        input: ENTRY,
        preserveEntrySignatures: "strict",
        external: ["webgpu", "ws", /^node:/],
        // Modules print the names of their classes. esbuild would keep them with a call for each closure made,
        // which costs a third of the host's time.
        output: { keepNames: true, codeSplitting: false },
      },
    },
  });
  return (result as Rolldown.RolldownOutput).output[0].code;
}

/** The engine and its worker as one module with no imports, since the sandbox can fetch nothing. */
export function engineBundle(): Plugin {
  const { version } = JSON.parse(readFileSync("package.json", "utf8")) as { version: string };
  return generatedAsset({
    module: "virtual:brazier/engine",
    exportName: "engineUrl",
    code: `export const engineVersion = ${JSON.stringify(version)};`,
    fileName: "engine.js",
    generate: () => bundleWorker(typescriptEntry()),
  });
}
