import type { Backend } from "../../engine/backend/runtime/backend.ts";
import { WasmRuntime } from "../../engine/backend/runtime/wasm/runtime.ts";
import { WasmBackend } from "./backend.ts";

/** The CPU device: generated WebAssembly SIMD. */
export function createWasmBackend(): Backend {
  return new WasmBackend(new WasmRuntime());
}
