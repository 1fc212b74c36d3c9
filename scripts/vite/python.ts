/** All that only a Python project downloads. It lies in a folder of its own, which a TypeScript visit never asks for. */
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import type { Plugin, Rolldown } from "vite";
import { bundleWorker } from "./engine-bundle.ts";
import { type Asset, generatedAssets } from "./generated-asset.ts";
import { editorSources, packLibrary, packStandardLibrary } from "./python-library.ts";

export const PYTHON_FOLDER = "assets/python/";

const ENTRY = `import { serve } from "/engine/worker/main.ts";
import { python } from "/engine/worker/python/index.ts";
export default (port, options, memory) => serve(port, options, python(options.python), memory);`;

const installed = (path: string) => (): Promise<Uint8Array> => readFile(createRequire(import.meta.url).resolve(path));
const asset = (exportName: string, name: string, generate: Asset["generate"]): Asset => ({
  exportName,
  fileName: `python/${name}`,
  generate,
});

export const pythonAssets = (): Plugin =>
  generatedAssets({ module: "virtual:brazier/python" }, [
    asset("engineUrl", "engine.js", () => bundleWorker(ENTRY)),
    asset("loaderUrl", "pyodide.js", installed("pyodide/pyodide.asm.mjs")),
    asset("interpreterUrl", "pyodide.wasm", installed("pyodide/pyodide.asm.wasm")),
    asset("lockUrl", "pyodide-lock.json", installed("pyodide/pyodide-lock.json")),
    asset("standardLibraryUrl", "standard-library.zip", packStandardLibrary),
    asset("libraryUrl", "library.zip", packLibrary),
    asset("analyserUrl", "pyright.js", installed("browser-basedpyright/dist/pyright.worker.js")),
    asset("editorSourcesUrl", "library.json", async () => JSON.stringify(editorSources())),
  ]);

/** The app's chunks that are loaded only for Python. */
export const chunkFileNames = ({ facadeModuleId }: Rolldown.PreRenderedChunk): string =>
  `${/[/\\]python([/\\][\w-]+)?\.[jt]s$/.test(facadeModuleId ?? "") ? PYTHON_FOLDER : "assets/"}[name]-[hash].js`;
