/** Starts Pyodide from the files that the app sent. */
import { unzipSync } from "fflate";
import { loadPyodide, type PyodideAPI } from "pyodide";
import type { PythonFiles } from "../../protocol/index.ts";
import { printText } from "../console.ts";
import { urlOf } from "../linker.ts";
import { OWN_FILES, serveFetch, WHEELS } from "./network.ts";

/** Where `torch` and the runner lie. */
const LIBRARY = "/lib/brazier";

export function writeFile({ FS }: PyodideAPI, path: string, content: string | Uint8Array): void {
  FS.mkdirTree(path.slice(0, path.lastIndexOf("/")));
  FS.writeFile(path, content);
}

export async function startInterpreter(files: PythonFiles): Promise<PyodideAPI> {
  serveFetch(
    new Map([
      ["pyodide.asm.wasm", new Response(files.interpreter, { headers: { "Content-Type": "application/wasm" } })],
      ["python_stdlib.zip", new Response(files.standardLibrary)],
    ]),
  );
  const pyodide = await loadPyodide({
    indexURL: OWN_FILES,
    packageBaseUrl: WHEELS,
    lockFileContents: files.lock,
    createPyodideModule: (await import(/* @vite-ignore */ urlOf(files.loader, "pyodide.asm.mjs"))).default,
    // With one hash seed, a set has one order, and two runs of a script can be compared.
    env: { PYTHONPATH: LIBRARY, PYTHONDONTWRITEBYTECODE: "1", PYTHONHASHSEED: "0" },
    stdout: (line) => printText("log", `${line}\n`),
    stderr: (line) => printText("warn", `${line}\n`),
  });
  for (const [name, content] of Object.entries(unzipSync(new Uint8Array(files.library)))) {
    writeFile(pyodide, `${LIBRARY}/${name}`, content);
  }
  pyodide.runPython("import importlib; importlib.invalidate_caches()");
  return pyodide;
}
