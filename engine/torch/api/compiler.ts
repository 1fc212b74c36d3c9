import { modes } from "../../host/index.ts";
import { BACKENDS } from "../compile/compile.ts";

export { compile, disable, mark_dynamic, reset } from "../compile/compile.ts";
export type { CustomBackend, GraphModule } from "../compile/custom-backend.ts";
export { explain, type Explanation } from "../compile/explain.ts";
export { config } from "../../host/index.ts";
export { type Minified, minify, type MinifyOptions } from "../compile/minify.ts";
export { loadChoices as load_cache_artifacts, saveChoices as save_cache_artifacts } from "../../host/index.ts";
export { operator } from "../tensor/index.ts";

export const list_backends = (): string[] => [...BACKENDS];

/** Whether operator calls are being captured. */
export const is_compiling = (): boolean => modes().capture !== undefined;
