import { BACKENDS } from "../capture/compile.ts";
import { activeCapture } from "../tensor/apply.ts";

export { compile, disable, mark_dynamic, reset } from "../capture/compile.ts";
export type { CustomBackend, GraphModule } from "../capture/custom-backend.ts";
export { explain, type Explanation } from "../capture/explain.ts";
export { config } from "../capture/graph-cache.ts";
export { type Minified, minify, type MinifyOptions } from "../capture/minify.ts";
export { loadChoices as load_cache_artifacts, saveChoices as save_cache_artifacts } from "../tensor/autotune.ts";
export { operator } from "../tensor/index.ts";

export const list_backends = (): string[] => [...BACKENDS];

/** Whether operator calls are being captured. */
export const is_compiling = (): boolean => activeCapture() !== undefined;
