import { exportProgram } from "../capture/export.ts";
import { Dim } from "../capture/exported-program.ts";
import { preserveModes } from "../core/modes.ts";
import type { Module } from "../nn/module.ts";
import type { PyTorchOptions } from "../pytorch/index.ts";

export type { ExportedProgram } from "../capture/exported-program.ts";

/**
 * The bytes of a zip: `model.py` with the same module tree and parameter names, the weights, and `train.py`, which
 * shards the model as it is sharded here. The model does not change; await the result before you change it.
 */
function to_pytorch<A extends readonly unknown[]>(
  model: Module,
  args: Readonly<A>,
  options: PyTorchOptions<A> = {},
): Promise<Uint8Array<ArrayBuffer>> {
  // Few programs export, so the writer of Python is loaded when one does.
  const loading = preserveModes(import("../pytorch/index.ts"));
  return preserveModes(loading.then(({ exportToPyTorch }) => exportToPyTorch(model, args, options)));
}

// PyTorch 2.0 has the function `torch.export`, and later versions the module; both spellings work.
const exportNamespace = Object.assign(exportProgram, { export: exportProgram, Dim, to_pytorch });
export { exportNamespace as export };
