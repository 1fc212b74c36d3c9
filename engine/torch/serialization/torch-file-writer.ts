/** Writes what PyTorch's `torch.save` writes: a zip of one pickle and the storages that it refers to. */
import type { DType } from "../../core/dtype.ts";
import { denseLayout } from "../../core/layout.ts";
import type { Encoded } from "./checkpoint.ts";
import { PickleWriter } from "./pickle-writer.ts";
import { STORAGE_CLASSES } from "./torch-file.ts";
import { writeZip } from "./zip.ts";

export interface TensorRecord {
  /** The place of its elements among the file's storages. */
  readonly storage: number;
  readonly dtype: DType;
  readonly shape: readonly number[];
  readonly requiresGrad: boolean;
  readonly isParameter: boolean;
}

function writeTensor(pickle: PickleWriter, record: TensorRecord): void {
  const { storage, dtype, shape, requiresGrad, isParameter } = record;
  const gradientAndHooks = (flag: boolean): void => {
    pickle.value(flag);
    pickle.call("collections", "OrderedDict");
  };
  const values = (...items: readonly Encoded[]): void => items.forEach((item) => pickle.value(item));
  const plain = (): void =>
    pickle.call("torch._utils", "_rebuild_tensor_v2", () => {
      const count = shape.reduce((product, size) => product * size, 1);
      pickle.tuple(() => {
        values("storage");
        pickle.global("torch", STORAGE_CLASSES[dtype]);
        values(String(storage), "cpu", count);
      });
      pickle.opcodes("Q"); // BINPERSID
      values(0);
      pickle.tuple(() => values(...shape));
      pickle.tuple(() => values(...denseLayout(shape).strides));
      gradientAndHooks(requiresGrad && !isParameter);
    });
  if (!isParameter) return plain();
  pickle.call("torch._utils", "_rebuild_parameter", () => {
    plain();
    gradientAndHooks(requiresGrad);
  });
}

export function pickleCheckpoint(value: Encoded, recordOf: (name: string) => TensorRecord): Uint8Array {
  const pickle: PickleWriter = new PickleWriter((name) => writeTensor(pickle, recordOf(name)));
  pickle.value(value);
  return pickle.finish();
}

export function writeTorchZip(pickle: Uint8Array, storages: readonly Uint8Array[]): Uint8Array<ArrayBuffer> {
  const encoder = new TextEncoder();
  return writeZip([
    ["archive/data.pkl", pickle],
    ["archive/byteorder", encoder.encode("little")],
    ...storages.map((bytes, index) => [`archive/data/${index}`, bytes] as const),
    ["archive/version", encoder.encode("3\n")],
  ]);
}
