/** What it takes to run Python on the engine. The Python side is in `packages/`. */
export { Bridge, type Reply } from "./bridge/bridge.ts";
export type { Embedder, PythonSite } from "./bridge/embedder.ts";
export { connectPyodide, type Pyodide } from "./pyodide.ts";
