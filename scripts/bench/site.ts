import { execSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { gzipSync } from "node:zlib";
import { FOR_BROWSER } from "../support/browser-bundle.ts";
import type { Request } from "./session.ts";

const PEERS = {
  "onnxruntime-web": "1.31.1",
  "@jax-js/jax": "0.1.25",
  "@tensorflow/tfjs-core": "4.22.0",
  "@tensorflow/tfjs-backend-webgpu": "4.22.0",
  "@tensorflow/tfjs-backend-wasm": "4.22.0",
  "@wllama/wllama": "3.13.0",
};

const PEER_MODULES = {
  "jax.js": `export * from "@jax-js/jax"; export const version = "${PEERS["@jax-js/jax"]}";`,
  "wllama.js": `export { Wllama } from "@wllama/wllama/esm/index.js"; export const version = "${PEERS["@wllama/wllama"]}";`,
  "onnx.js": 'export { onnx } from "./node_modules/onnxruntime-web/lib/onnxjs/ort-schema/protobuf/onnx.js";',
  "tensorflow.js": `export * from "@tensorflow/tfjs-core"; import "@tensorflow/tfjs-backend-webgpu";
    export { setThreadsCount, setWasmPaths } from "@tensorflow/tfjs-backend-wasm";`,
};

const PEER_FILES = [
  ...["ort.webgpu.min.mjs", "ort.wasm.min.mjs"].map((file) => `onnxruntime-web/dist/${file}`),
  ...["mjs", "wasm", "asyncify.mjs", "asyncify.wasm"].map(
    (end) => `onnxruntime-web/dist/ort-wasm-simd-threaded.${end}`,
  ),
  ...["", "-simd", "-threaded-simd"].map((kind) => `@tensorflow/tfjs-backend-wasm/dist/tfjs-backend-wasm${kind}.wasm`),
  "@wllama/wllama/esm/wasm/wllama.wasm",
];

const BUNDLE = { bundle: true, format: "esm", target: "es2022", write: false, logLevel: "error" } as const;

/** Installs the peers into a folder of their own, once, and returns the folder of their browser files, gzipped. */
async function preparePeers(): Promise<string> {
  const root = resolve(".cache/peers");
  const [served, stampFile] = [join(root, "served"), join(root, "stamp")];
  const stamp = JSON.stringify([PEERS, PEER_MODULES, PEER_FILES]);
  if (existsSync(stampFile) && readFileSync(stampFile, "utf8") === stamp) return served;

  console.error(`Installing the peers into ${root}`);
  rmSync(served, { recursive: true, force: true });
  mkdirSync(served, { recursive: true });
  writeFileSync(join(root, "package.json"), JSON.stringify({ private: true, dependencies: PEERS }));
  execSync(`npm install --prefix "${root}" --ignore-scripts --no-audit --no-fund`, {
    cwd: root,
    stdio: ["ignore", 2, 2],
  });
  const save = (name: string, bytes: Uint8Array): void =>
    writeFileSync(join(served, `${name}.gz`), gzipSync(bytes, { level: 3 }));
  const { build } = await import("esbuild");
  for (const [name, contents] of Object.entries(PEER_MODULES)) {
    const { outputFiles } = await build({ ...BUNDLE, stdin: { contents, resolveDir: root }, tsconfigRaw: "{}" });
    save(name, outputFiles[0].contents);
  }
  for (const file of PEER_FILES) save(basename(file), readFileSync(join(root, "node_modules", file)));
  writeFileSync(stampFile, stamp);
  return served;
}

function writePython(folder: string): void {
  const root = "engine/python/packages";
  const files = readdirSync(root, { recursive: true, encoding: "utf8" }).filter((path) => path.endsWith(".py"));
  const sources = Object.fromEntries(
    files.map((path) => [path.replaceAll("\\", "/"), readFileSync(join(root, path), "utf8")]),
  );
  sources["workloads.py"] = readFileSync("scripts/bench/workloads.py", "utf8");
  cpSync("node_modules/pyodide", folder, { recursive: true, dereference: true });
  writeFileSync(join(folder, "sources.json"), JSON.stringify(sources));
}

/** Writes what the browser loads into `folder`: the worker, and on request the peers and Python. */
export async function buildSite(folder: string, { peers, python }: Pick<Request, "peers" | "python">): Promise<void> {
  const { buildSync } = await import("esbuild");
  const { outputFiles } = buildSync({
    ...BUNDLE,
    entryPoints: ["scripts/bench/worker.ts"],
    ...FOR_BROWSER,
  });
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "worker.js"), outputFiles[0].contents);
  if (peers) cpSync(await preparePeers(), join(folder, "peers"), { recursive: true });
  if (python) writePython(join(folder, "python"));
}
