import { exportProgram } from "../capture/export.ts";
import { Dim, type ExportedProgram } from "../capture/exported-program.ts";
import { freezeGraph } from "../capture/freeze.ts";
import { BrazierError, check } from "../core/errors.ts";
import { leavesOf } from "../core/tree.ts";
import { isTensor, type Tensor } from "../tensor/index.ts";

/** `torch.export`, with the first size of the arguments free to change wherever the function allows that. */
export function trace<R>(func: (input: Tensor) => R, example_inputs: Tensor): ExportedProgram<[Tensor], R>;
export function trace<A extends unknown[], R>(
  func: (...args: A) => R,
  example_inputs: Readonly<A>,
): ExportedProgram<A, R>;
export function trace(func: (...args: never[]) => unknown, example_inputs: unknown): unknown {
  const args = (Array.isArray(example_inputs) ? example_inputs : [example_inputs]) as never[];
  const tensors = leavesOf(args).filter(isTensor);
  const batch = new Dim("the batch size");
  try {
    return exportProgram(func, args, {
      dynamic_shapes: tensors.map(({ shape }) =>
        shape.length > 0 && shape[0] === tensors[0].shape[0] ? [batch] : null,
      ),
    });
  } catch (error) {
    if (!(error instanceof BrazierError)) throw error;
    return exportProgram(func, args);
  }
}

/** For inference: copies the weights, folds batch norm into the layer before it, and computes ahead what depends on weights alone. */
export function freeze<A extends unknown[], R>(mod: ExportedProgram<A, R>): ExportedProgram<A, R> {
  check(typeof mod?.with_graph === "function", "freeze: expected the result of jit.trace or torch.export");
  return mod.with_graph(freezeGraph(mod.graph));
}

export { freeze as optimize_for_inference };

let onednnFusion = false;

/** Accepted for PyTorch's sake: a frozen graph always fuses convolutions and products with what follows them. */
export function enable_onednn_fusion(enabled: boolean): void {
  onednnFusion = enabled;
}

export const onednn_fusion_enabled = (): boolean => onednnFusion;
