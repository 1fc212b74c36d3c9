/** `Tensor.to`. */
import { type DType, isComplex, isDType } from "../../core/dtype.ts";
import { keywords } from "../../core/signature.ts";
import { isPlainObject } from "../../core/tree.ts";
import { asReal, type DeviceLike, deviceNamed, moveNow, ofKind, parseDeviceName, Tensor } from "../../host/index.ts";
import { checkGiven } from "./checks.ts";

export type MemoryFormat = "preserve_format" | "contiguous_format" | "channels_last" | "channels_last_3d";

export interface ToOptions {
  device?: DeviceLike | null;
  dtype?: DType | null;
  copy?: boolean;
  non_blocking?: boolean;
  memory_format?: MemoryFormat;
}

const OPTIONS = ["device", "dtype", "non_blocking", "copy", "memory_format"] as const;
const EXPECTED = 'to: expected a device ("cpu", "webgpu", "mps"), a dtype (torch.float32) or a tensor';

/** Sorts the arguments of `to`, which come in any order. */
export function parseTo(args: readonly unknown[]): ToOptions {
  const [, copy] = args.filter((arg) => typeof arg === "boolean");
  const target: ToOptions = { copy };
  for (const arg of args) {
    if (arg instanceof Tensor) Object.assign(target, { device: arg.device, dtype: arg.dtype });
    else if (isDType(arg) || isComplex(arg)) target.dtype = arg as DType;
    else if (parseDeviceName(arg)) target.device = deviceNamed(arg as string).name;
    else if (isPlainObject(arg)) Object.assign(target, keywords<ToOptions>("to", OPTIONS, [arg]));
    else checkGiven(typeof (arg ?? false) === "boolean", EXPECTED, arg);
  }
  return target;
}

export function checkDType(caller: string, dtype: unknown): void {
  if (dtype && !isComplex(dtype) && !isDType(dtype))
    checkGiven(false, `${caller}: dtype must be a dtype, such as torch.float32`, dtype);
}

export function convert(tensor: Tensor, { device, dtype, copy, memory_format }: ToOptions): Tensor {
  checkDType("to", dtype);
  // The dtype changes first, since a GPU cannot hold float64.
  const cast = tensor.type(dtype ?? tensor.dtype);
  const isThere = !device || deviceNamed(device) === cast.storage.device;
  const moved = isThere ? cast : ofKind(cast, moveNow(asReal(cast), deviceNamed(device)));
  if (cast !== tensor && cast !== moved) cast.dispose();
  if (copy && moved === tensor) return tensor.clone({ memory_format });
  return memory_format && memory_format !== "preserve_format" ? moved.contiguous({ memory_format }) : moved;
}
