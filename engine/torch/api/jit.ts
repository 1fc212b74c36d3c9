import { type ExportedProgram, PROGRAM } from "../graph/exported-program.ts";
import { freezeGraph } from "../graph/freeze.ts";
import { traceProgram } from "../graph/free-sizes.ts";
import { check } from "../../core/errors.ts";
import type { FileBytes, LoadOptions } from "../serialization/load.ts";
import { loadProgram, saveProgram } from "../serialization/program-file.ts";
import { type DeviceLike, keywords, type Tensor } from "../tensor/index.ts";

/** `torch.export`, with the first size of the arguments free to change wherever the function allows that. */
export function trace<R>(func: (input: Tensor) => R, example_inputs: Tensor): ExportedProgram<[Tensor], R>;
export function trace<A extends unknown[], R>(
  func: (...args: A) => R,
  example_inputs: Readonly<A>,
): ExportedProgram<A, R>;
export function trace(func: (...args: never[]) => unknown, example_inputs: unknown): unknown {
  const args = (Array.isArray(example_inputs) ? example_inputs : [example_inputs]) as never[];
  return traceProgram(func, args, "first");
}

function programOf<A extends unknown[], R>(caller: string, mod: (...args: A) => R): ExportedProgram<A, R> {
  const program = Reflect.get(Object(mod), PROGRAM) ?? mod;
  check(
    typeof program?.with_graph === "function",
    `${caller}: expected the result of jit.trace, torch.export or convert_fx`,
  );
  return program;
}

export interface FreezeOptions {
  /** Stores the float32 weights of products and convolutions as bfloat16. Activations and sums stay float32. */
  fast_math?: boolean;
}

/** For inference: copies the weights, folds batch norm into the layer before it, and computes ahead what depends on weights alone. */
export function freeze<A extends unknown[], R>(
  mod: (...args: A) => R,
  options: FreezeOptions = {},
): ExportedProgram<A, R> {
  const program = programOf("freeze", mod);
  const { fast_math } = keywords<FreezeOptions>("freeze", ["fast_math"], [options]);
  return program.with_graph(freezeGraph(program.graph, { fastMath: fast_math }));
}

/** The bytes of a file with a traced, frozen or quantized model, which `jit.load` runs without the model's code. */
export function save(m: (...args: never[]) => unknown): Promise<Uint8Array<ArrayBuffer>>;
export function save(m: (...args: never[]) => unknown, ...rest: unknown[]): Promise<Uint8Array<ArrayBuffer>> {
  check(
    rest.length === 0,
    "jit.save: takes no path. It returns the file's bytes: const bytes = await torch.jit.save(m)",
  );
  return saveProgram(programOf("jit.save", m));
}

/** Reads a file of `jit.save`, onto the CPU unless told otherwise. `A` and `R` state the model's type, and are not checked. */
export function load<A extends unknown[] = Tensor[], R = Tensor>(
  file: FileBytes,
  map_location: Pick<LoadOptions, "map_location"> | DeviceLike | null = null,
): ExportedProgram<A, R> {
  return loadProgram(file, keywords<LoadOptions>("jit.load", ["map_location"], [map_location]).map_location ?? "cpu");
}

export { freeze as optimize_for_inference };

let onednnFusion = false;

/** Accepted for PyTorch's sake: a frozen graph always fuses convolutions and products with what follows them. */
export function enable_onednn_fusion(enabled: boolean): void {
  onednnFusion = enabled;
}

export const onednn_fusion_enabled = (): boolean => onednnFusion;
