import { isFloat } from "../../core/dtype.ts";
import { isPlainObject } from "../../core/tree.ts";
import { checkSize, refuse, setOwn, startsWith, wellFormed } from "./bytes.ts";
import { CHECKPOINT_KEY, decodeCheckpoint, MAX_DEPTH } from "./checkpoint.ts";
import { describeForeign } from "./foreign.ts";
import { NPY_MAGIC, readNpy } from "./npy.ts";
import { PythonName, Stranger } from "./pickle.ts";
import { NumpyArray } from "./python-objects.ts";
import { isSafetensors, readSafetensors } from "./safetensors.ts";
import { StoredTensor } from "./stored-tensor.ts";
import { readTorchLegacy, readTorchZip } from "./torch-file.ts";
import { readZip } from "./zip.ts";

function readArchive(bytes: Uint8Array, lenient: boolean): unknown {
  const entries = readZip(bytes);
  const files = [...entries].filter(([name]) => !name.endsWith("/") && !name.startsWith("__MACOSX/"));
  const names = files.map(([name]) => name);
  const pickle = names.find((name) => /^([^/]*\/)?data\.pkl$/.test(name));
  if (pickle) return readTorchZip(entries, pickle.slice(0, -"data.pkl".length), lenient);
  if (!names.every((name) => name.endsWith(".npy"))) {
    refuse(
      `the file is a zip archive of ${names.slice(0, 4).join(", ")}, not one from torch.save or numpy.savez. Unpack it first`,
    );
  }
  const arrays = {};
  for (const [name, read] of files) setOwn(arrays, name.slice(0, -".npy".length), readNpy(read()));
  return arrays;
}

function readByContent(bytes: Uint8Array, lenient: boolean): unknown {
  if (isSafetensors(bytes)) {
    const { tensors, metadata } = readSafetensors(bytes);
    const structure = metadata[CHECKPOINT_KEY];
    return typeof structure === "string" ? decodeCheckpoint(structure, tensors) : tensors;
  }
  if (startsWith(bytes, "PK\x03\x04") || startsWith(bytes, "PK\x05\x06")) return readArchive(bytes, lenient);
  if (startsWith(bytes, NPY_MAGIC)) return readNpy(bytes);
  if (bytes[0] === 0x80 && bytes[1] >= 2 && bytes[1] <= 5) return readTorchLegacy(bytes, lenient);
  return refuse(`the file is ${describeForeign(bytes)}`);
}

/** Copies parsed data with `make` applied to each tensor. What the file shares stays shared, and is visited once. */
export function mapStored(root: unknown, make: (stored: StoredTensor) => unknown): unknown {
  const copies = new Map<object, unknown>();
  function copy(value: object, depth: number): unknown {
    const child = (item: unknown): unknown => visit(item, depth + 1);
    if (value instanceof StoredTensor) return make(value);
    if (value instanceof NumpyArray && value.content !== undefined) return child(value.content);
    if (value instanceof Stranger) return null;
    // A dtype, such as torch.float16, is pickled as its name.
    if (value instanceof PythonName) return value.path.replace(/^torch\.(?=\w+$)/, "");
    if (value instanceof Uint8Array) return value;
    if (Array.isArray(value)) return value.map(child);
    if (value instanceof Map) return new Map([...value].map(([key, item]) => [child(key), child(item)]));
    if (!isPlainObject(value)) refuse("the file holds a bare storage or NumPy dtype, which has no counterpart here");
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, child(item)]));
  }
  function visit(value: unknown, depth: number): unknown {
    if (typeof value !== "object" || value === null) return value;
    if (depth > MAX_DEPTH + 1) refuse(`the file's content contains itself, or is nested more than ${MAX_DEPTH} deep`);
    if (!copies.has(value)) copies.set(value, copy(value, depth));
    return copies.get(value);
  }
  return visit(root, 0);
}

/**
 * A file's content as plain data with `StoredTensor`s in it. Every check is made here, before any allocation.
 * If `lenient`, an instance of an unknown Python class is null.
 */
export function parseFile(bytes: Uint8Array, lenient = false): unknown {
  checkSize("it", bytes.length);
  return mapStored(readByContent(bytes, lenient), (stored) => {
    wellFormed(!stored.requiresGrad || isFloat(stored.storage.dtype), "an integer tensor requires a gradient");
    return stored;
  });
}
