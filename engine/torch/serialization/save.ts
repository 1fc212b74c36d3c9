import { ELEMENT_BYTES } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { handOut } from "../tensor/blocks.ts";
import { isTensor } from "../tensor/index.ts";
import { readElements } from "../tensor/reads.ts";
import { MAX_FILE_BYTES, showBytes } from "./bytes.ts";
import { encodeCheckpoint } from "./checkpoint.ts";
import { writeSafetensors } from "./safetensors.ts";

/**
 * The bytes of a `.safetensors` file with `value` as it is at the time of the call: a state dict, or any nest of
 * tensors, numbers, strings, arrays, Maps and plain objects, which `torch.load` restores.
 */
export function save(value: unknown): Promise<Uint8Array<ArrayBuffer>>;
export function save(value: unknown, ...rest: unknown[]): Promise<Uint8Array<ArrayBuffer>> {
  check(
    rest.length === 0,
    "torch.save: takes no path. It returns the file's bytes: const bytes = await torch.save(value)",
  );
  const { tensors, metadata } = encodeCheckpoint(value, isTensor);
  const total = [...tensors.values()].reduce((sum, tensor) => sum + tensor.numel() * ELEMENT_BYTES[tensor.dtype], 0);
  check(
    total < MAX_FILE_BYTES,
    `torch.save: the tensors take ${showBytes(total)}, and a file holds ${showBytes(MAX_FILE_BYTES)}. Save them in parts`,
  );
  const reads = [...tensors].map(([name, tensor]) => {
    const { dtype, shape } = tensor;
    return readElements(tensor, "a tensor was saved", ({ buffer, byteOffset, byteLength }) => ({
      name,
      dtype,
      shape,
      bytes: new Uint8Array(buffer, byteOffset, byteLength),
    }));
  });
  // Hugging Face's loaders ask for the `format`.
  return handOut(Promise.all(reads).then((read) => writeSafetensors(read, { format: "pt", ...metadata })));
}
