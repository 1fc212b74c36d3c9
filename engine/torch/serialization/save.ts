import { bytesPerElement, complex128 } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { keywords } from "../../core/signature.ts";
import { isPlainObject } from "../../core/tree.ts";
import { Parameter } from "../nn/parameter.ts";
import { handOut } from "../tensor/blocks.ts";
import { isTensor, type Tensor } from "../tensor/index.ts";
import { readElements } from "../tensor/reads.ts";
import { MAX_FILE_BYTES, showBytes } from "./bytes.ts";
import { encodeCheckpoint, type EncodedCheckpoint } from "./checkpoint.ts";
import { writeSafetensors } from "./safetensors.ts";
import { pickleCheckpoint, writeTorchZip } from "./torch-file-writer.ts";

type Bytes = Uint8Array<ArrayBuffer>;

export interface SaveOptions {
  /** "safetensors" unless given. Python's `torch.load` reads "pt". */
  format?: "safetensors" | "pt";
}

function readAll(tensors: readonly Tensor[]): Promise<Uint8Array[]> {
  const total = tensors.reduce((sum, tensor) => sum + tensor.numel() * bytesPerElement(tensor.dtype), 0);
  check(
    total < MAX_FILE_BYTES,
    `torch.save: the tensors take ${showBytes(total)}, and a file holds ${showBytes(MAX_FILE_BYTES)}. Save them in parts`,
  );
  const asBytes = (view: ArrayBufferView): Uint8Array => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
  return Promise.all(tensors.map((tensor) => readElements(tensor, "a tensor was saved", asBytes)));
}

function asSafetensors({ tensors, metadata }: EncodedCheckpoint<Tensor>): Promise<Bytes> {
  const headers = [...tensors].map(([name, { dtype, shape }]) => ({ name, dtype, shape }));
  const wide = headers.find(({ dtype }) => dtype === complex128);
  check(!wide, `torch.save: "${wide?.name}" is complex128, which safetensors cannot hold: pass { format: "pt" }`);
  return readAll([...tensors.values()]).then((contents) =>
    writeSafetensors(
      headers.map((header, index) => ({ ...header, bytes: contents[index] })),
      // Hugging Face's loaders ask for the `format`.
      { format: "pt", ...metadata },
    ),
  );
}

function asTorchFile({ tensors, value }: EncodedCheckpoint<Tensor>): Promise<Bytes> {
  const distinct: Tensor[] = [];
  const places = new Map<object, Map<string, number>>();
  // Tied weights are written once, and are tied when loaded.
  const placeOf = (tensor: Tensor): number => {
    const views = places.get(tensor.storage) ?? new Map<string, number>();
    const view = [tensor.storage_offset(), tensor.shape, tensor.stride()].join(";");
    const place = views.get(view) ?? distinct.push(tensor) - 1;
    places.set(tensor.storage, views.set(view, place));
    return place;
  };
  const pickle = pickleCheckpoint(value, (name) => {
    const tensor = tensors.get(name) as Tensor;
    const { dtype, shape, requires_grad: requiresGrad } = tensor;
    return { storage: placeOf(tensor), dtype, shape, requiresGrad, isParameter: tensor instanceof Parameter };
  });
  return readAll(distinct).then((storages) => writeTorchZip(pickle, storages));
}

/**
 * The bytes of a file with `value` as it is at the time of the call: a state dict, or any nest of tensors, numbers,
 * strings, arrays, Maps and plain objects, which `torch.load` restores.
 */
export function save(value: unknown, options?: SaveOptions): Promise<Uint8Array<ArrayBuffer>>;
export function save(value: unknown, ...rest: unknown[]): Promise<Bytes> {
  check(
    rest.every((options) => options === undefined || isPlainObject(options)),
    "torch.save: takes no path. It returns the file's bytes: const bytes = await torch.save(value)",
  );
  const { format = "safetensors" } = keywords<SaveOptions>("torch.save", ["format"], rest);
  check(
    format === "safetensors" || format === "pt",
    `torch.save: the format is "safetensors" or "pt", not "${format}"`,
  );
  const checkpoint = encodeCheckpoint(value, isTensor);
  return handOut(format === "pt" ? asTorchFile(checkpoint) : asSafetensors(checkpoint));
}
