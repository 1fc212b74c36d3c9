/** Finds the device of a call, and brings its tensors there. */
import { ArgumentError } from "../../core/errors.ts";
import { geometryOf } from "../../core/geometry.ts";
import type { BoundCall } from "../tensor/call.ts";
import { type Device, deviceNamed } from "../tensor/devices.ts";
import { blankTensor, type Tensor } from "../tensor/tensor.ts";
import { moveNow } from "./transfer.ts";

/** A `_like` function on another device needs only its argument's shape and dtype. */
function standIn({ dtype, geometry: { sizes } }: Tensor, device: Device): Tensor {
  const tensor = blankTensor(device, dtype, geometryOf({ sizes, strides: sizes.map(() => 0) }));
  tensor.storage.allocate(1);
  return tensor;
}

/** As in PyTorch, 0-dim tensors and indices on the CPU follow the other tensors. The copies replace them in the call. */
export function settleDevice(call: BoundCall): Device {
  const { tensors } = call;
  const first = tensors[0]?.storage.device;
  if (call.device || !first) {
    const device = deviceNamed(call.device);
    const onlyShape = /_like$|^new_/.test(call.form.record.name);
    tensors.forEach((tensor, index) => {
      if (tensor.storage.device !== device)
        tensors[index] = onlyShape ? standIn(tensor, device) : moveNow(tensor, device);
    });
    return device;
  }
  const follows = (tensor: Tensor, index: number): boolean =>
    tensor.device === "cpu" &&
    (tensor.ndim === 0 || call.movable?.includes(index) === true) &&
    !(index === 0 && isInplace(call));
  const [leader, ...others] = tensors.filter((tensor, index) => !follows(tensor, index));
  const { device } = (leader ?? tensors[0]).storage;
  const stray = others.find((tensor) => tensor.storage.device !== device);
  if (stray) {
    const cause =
      stray.device === device.name
        ? `two sessions of ${device.name}: the device was started again`
        : `${device.name} and ${stray.device}`;
    throw new ArgumentError(
      `${call.form.record.name}: expected all tensors to be on the same device, but found ${cause}`,
    );
  }
  tensors.forEach((tensor, index) => (tensors[index] = moveNow(tensor, device)));
  return device;
}

const isInplace = (call: BoundCall): boolean => call.inplace || call.form.record.name.endsWith("_");
