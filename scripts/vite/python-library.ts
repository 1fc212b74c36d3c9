/** Packs Python code with its bytecode. Compiling it at each start would take the browser three times as long. */
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { unzipSync, type Zippable, zipSync } from "fflate";
import { loadPyodide, type PyodideAPI, version } from "pyodide";

type Files = Record<string, Uint8Array>;

/** Folders that are on Python's path in the playground. */
const ROOTS = ["engine/python/packages", "engine/worker/python"];
const CACHE = ".cache/python";
/** A zip's dates are in its bytes, and so in the name of the asset. */
const PACKING = { level: 9, mtime: "2020-01-01" } as const;
/** Beside what our packages import, most scripts import some of these. */
const COMMON_MODULES = ["argparse", "dataclasses", "datetime", "pickle", "shlex", "typing", "zipfile"];

const TOOLS = `
import importlib, importlib._bootstrap_external, importlib.util, sys

def bytecode(source, path):
    source = source.to_bytes()
    code = compile(source, path, "exec", dont_inherit=True)
    return bytes(importlib._bootstrap_external._code_to_hash_pyc(code, importlib.util.source_hash(source), False))

def standard_files(modules):
    for name in modules:
        if name.partition(".")[0] in sys.stdlib_module_names and importlib.util.find_spec(name):
            importlib.import_module(name)
    paths = [getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]
    return [path for path in paths if ".zip/" in path]
`;

let python: Promise<PyodideAPI> | undefined;
const interpreter = (): Promise<PyodideAPI> =>
  (python ??= loadPyodide().then((pyodide) => (pyodide.runPython(TOOLS), pyodide)));

const compile = ({ globals }: PyodideAPI, source: Uint8Array, path: string): Uint8Array =>
  globals.get("bytecode")(source, path).toJs();

/** Keeps the last result of each name, since it takes seconds to make. */
async function cached(name: string, inputs: unknown, make: () => Promise<Zippable>): Promise<Uint8Array> {
  const hash = createHash("sha256").update(JSON.stringify([version, TOOLS, inputs]));
  const [folder, file] = [join(CACHE, name), `${hash.digest("hex").slice(0, 16)}.zip`];
  if (existsSync(join(folder, file))) return readFileSync(join(folder, file));
  const zip = zipSync(await make(), PACKING);
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, file), zip);
  return zip;
}

/** By their paths from a root. */
function sources(ending: RegExp): Record<string, string> {
  const files = ROOTS.flatMap((root) =>
    readdirSync(root, { recursive: true, encoding: "utf8" })
      .filter((path) => ending.test(path))
      .sort()
      .map((path) => [path.replaceAll("\\", "/"), readFileSync(join(root, path), "utf8")] as const),
  );
  return Object.fromEntries(files);
}

/** What the editor's analyser reads. */
export const editorSources = (): Record<string, string> =>
  Object.fromEntries(Object.entries(sources(/\.pyi?$/)).filter(([path]) => !/^_?brazier_/.test(path)));

export function packLibrary(): Promise<Uint8Array> {
  const texts = sources(/(\.py|\.json|METADATA)$/);
  return cached("library", texts, async () => {
    const pyodide = await interpreter();
    const tag = pyodide.runPython("sys.implementation.cache_tag") as string;
    const files: Files = {};
    for (const [path, text] of Object.entries(texts)) {
      files[path] = new TextEncoder().encode(text);
      if (!path.endsWith(".py")) continue;
      files[path.replace(/(\w+)\.py$/, `__pycache__/$1.${tag}.pyc`)] = compile(pyodide, files[path], path);
    }
    return files;
  });
}

/** Pyodide's standard library, with bytecode for the modules that are imported at the start. */
export function packStandardLibrary(): Promise<Uint8Array> {
  const imported = Object.values(sources(/\.py$/)).flatMap((text) =>
    [...text.matchAll(/^(?:from|import) ([a-z][\w.]*)/gm)].map(([, name]) => name),
  );
  const modules = [...new Set([...imported, ...COMMON_MODULES])].sort();
  return cached("standard-library", modules, async () => {
    const pyodide = await interpreter();
    const files: Files = unzipSync(readFileSync(createRequire(import.meta.url).resolve("pyodide/python_stdlib.zip")));
    for (const path of (pyodide.globals.get("standard_files")(modules).toJs() as string[]).sort()) {
      const name = path.slice(path.indexOf(".zip/") + ".zip/".length);
      if (name in files) files[`${name}c`] = compile(pyodide, files[name], path);
    }
    return files;
  });
}
