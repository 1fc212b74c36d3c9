import { isComplex, partType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { geometryOf } from "../../core/geometry.ts";
import { keywords } from "../../core/signature.ts";
import { aliasOf, complexOf, deviceNamed, fromHost } from "../../host/index.ts";
import { Parameter } from "../nn/parameter.ts";
import { describeValue, type DeviceLike, type Tensor } from "../tensor/index.ts";
import { mapStored, parseFile } from "./parse.ts";
import type { StoredStorage, StoredTensor } from "./stored-tensor.ts";

export interface LoadOptions {
  /** Where the tensors go. The CPU unless given, whichever device they were saved from. */
  map_location?: DeviceLike | null;
  /** False gives null for an instance of a Python class, which is otherwise an error. No code from a file ever runs. */
  weights_only?: boolean;
}

export type FileBytes = ArrayBufferLike | ArrayBufferView;

function bytesOf(file: unknown): Uint8Array {
  if (ArrayBuffer.isView(file)) return new Uint8Array(file.buffer, file.byteOffset, file.byteLength);
  // The tag, unlike the class, is the same for a buffer from another realm.
  if (/ArrayBuffer$/.test(String(Object(file)[Symbol.toStringTag]))) return new Uint8Array(file as ArrayBuffer);
  const remedy =
    typeof file === "string" || file instanceof URL
      ? ": read or fetch the file first"
      : "arrayBuffer" in Object(file)
        ? ": pass await file.arrayBuffer()"
        : "";
  check(false, `torch.load: expected a file's bytes, but got ${describeValue(file)}${remedy}`);
}

/**
 * Reads a `.safetensors` file, a file of PyTorch's `torch.save`, or NumPy's `.npy` or `.npz`, told apart by content.
 * `T` states what the file holds, and is not checked.
 */
export function load<T = Record<string, Tensor>>(file: FileBytes, options?: LoadOptions | DeviceLike | null): T;
export function load(file: FileBytes, ...rest: unknown[]): unknown {
  const { map_location, weights_only } = keywords<LoadOptions>("torch.load", ["map_location", "weights_only"], rest);
  const device = deviceNamed(map_location ?? "cpu");
  const content = parseFile(bytesOf(file), weights_only === false);
  const uploaded = new Map<StoredStorage, Tensor>();
  const made: Tensor[] = [];

  const make = ({ storage, layout, requiresGrad, isParameter, isNegated, isConjugated }: StoredTensor): Tensor => {
    const width = isComplex(storage.dtype) ? 2 : 1;
    const whole =
      uploaded.get(storage) ?? fromHost(storage.elements(), [storage.count * width], partType(storage.dtype), device);
    uploaded.set(storage, whole);
    const { sizes, strides, offset } = layout;
    const geometry = geometryOf(
      width === 1 ? layout : { sizes: [...sizes, 2], strides: [...strides.map((stride) => 2 * stride), 1] },
    );
    let tensor = aliasOf({ storage: whole.storage, geometry, offset: offset * width });
    if (width === 2) tensor = complexOf(tensor);
    const replace = (stored: Tensor, method: "neg" | "conj_physical"): void => {
      made.push(stored);
      tensor = stored[method]();
      stored.dispose();
    };
    if (isNegated) replace(tensor, "neg");
    if (isConjugated) replace(tensor, "conj_physical");
    if (isParameter) {
      const data = tensor;
      tensor = new Parameter(data, false);
      data.dispose();
    }
    made.push(tensor);
    return tensor.requires_grad_(requiresGrad);
  };
  try {
    return mapStored(content, make);
  } catch (error) {
    for (const tensor of made) tensor.dispose();
    throw error;
  } finally {
    for (const whole of uploaded.values()) whole.dispose();
  }
}
