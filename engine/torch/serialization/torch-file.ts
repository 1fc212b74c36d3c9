import { bytesPerElement, complex64, complex128, type DType } from "../../core/dtype.ts";
import { ByteReader, checkSize, decodeText, refuse, wellFormed } from "./bytes.ts";
import { PythonName, readPickle } from "./pickle.ts";
import { torchRules } from "./python-objects.ts";
import { isCount, TorchStorage } from "./stored-tensor.ts";

export const STORAGE_CLASSES: Readonly<Record<DType, string>> = {
  bool: "BoolStorage",
  uint8: "ByteStorage",
  int8: "CharStorage",
  int16: "ShortStorage",
  int32: "IntStorage",
  int64: "LongStorage",
  float16: "HalfStorage",
  bfloat16: "BFloat16Storage",
  float32: "FloatStorage",
  float64: "DoubleStorage",
  [complex64]: "ComplexFloatStorage",
  [complex128]: "ComplexDoubleStorage",
};

type Storages = Map<string, TorchStorage>;

/** Reads a pickle, and adds to `storages` those that it refers to, still without their bytes. */
function readObject(reader: ByteReader, storages: Storages = new Map(), lenient = false): unknown {
  const rules = torchRules((id) => {
    wellFormed(Array.isArray(id), "a storage's reference is malformed");
    const [kind, type, key, , count, view] = id as unknown[];
    // The old format refers to a module's class, with its source, in this way.
    if (kind === "module") return type ?? null;
    wellFormed(
      type instanceof PythonName && typeof key === "string" && isCount(count),
      "a storage's reference is malformed",
    );
    if (view) refuse("the file has views of storages, from before PyTorch 0.4. Load and save it with a newer PyTorch");
    const name = type.path.slice(type.path.lastIndexOf(".") + 1);
    const dtype =
      name === "UntypedStorage"
        ? "uint8"
        : (Object.keys(STORAGE_CLASSES) as DType[]).find((each) => STORAGE_CLASSES[each] === name);
    if (!dtype) refuse(`the file holds a ${type.path}, whose dtype is not supported`);
    const storage = storages.get(key) ?? new TorchStorage(dtype, count);
    wellFormed(storage.stated === dtype || count === 0, `the storage ${key} has two dtypes`);
    checkSize(`the storage ${key}`, count * bytesPerElement(dtype));
    storages.set(key, storage);
    return storage;
  }, lenient);
  const value = readPickle(reader, rules);
  rules.finish(value);
  return value;
}

function checkFilled(storages: Storages): void {
  for (const [key, { isFilled }] of storages)
    wellFormed(isFilled, `the storage ${key} is missing or has the wrong size`);
}

/** A zip's data.pkl, and the storages that it refers to, by their keys. */
export function readTorchPickle(bytes: Uint8Array, lenient: boolean): [unknown, Storages] {
  const storages: Storages = new Map();
  return [readObject(new ByteReader(bytes, "its pickle"), storages, lenient), storages];
}

/** `torch.save` since PyTorch 1.6. `folder` is the archive's one top folder, with its slash. */
export function readTorchZip(
  entries: ReadonlyMap<string, () => Uint8Array>,
  folder: string,
  lenient: boolean,
): unknown {
  const entry = (name: string): Uint8Array => entries.get(folder + name)?.() ?? new Uint8Array();
  if (entries.has(`${folder}constants.pkl`)) {
    refuse(
      "the file is a TorchScript program, not a checkpoint. Save its weights: torch.save(model.state_dict(), path)",
    );
  }
  const [value, storages] = readTorchPickle(entry("data.pkl"), lenient);
  const bigEndian = decodeText(entry("byteorder").subarray(0, 8)) === "big";
  for (const [key, storage] of storages) storage.fill(entry(`data/${key}`), bigEndian);
  checkFilled(storages);
  return value;
}

const LEGACY_MAGIC = 0x1950a86a20f9469cfc6cn;

/** `torch.save` before PyTorch 1.6: five pickles in a row, then the storages. */
export function readTorchLegacy(bytes: Uint8Array, lenient: boolean): unknown {
  const reader = new ByteReader(bytes, "the PyTorch checkpoint");
  if (readObject(reader) !== LEGACY_MAGIC) refuse("the file is a plain Python pickle, not one that torch.save wrote");
  const storages: Storages = new Map();
  const [, , value, keys] = [undefined, undefined, storages, undefined].map((into) =>
    readObject(reader, into, lenient),
  );
  wellFormed(Array.isArray(keys), "its list of storages is missing");
  for (const key of keys) {
    const storage = storages.get(key);
    wellFormed(storage, "it lists a storage that no tensor uses");
    storage.fill(reader.take(reader.unsigned(8) * bytesPerElement(storage.stated)));
  }
  checkFilled(storages);
  return value;
}
