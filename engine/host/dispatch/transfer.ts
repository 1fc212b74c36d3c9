/** Moves elements between the host and the devices. */
import type { DType } from "../../core/dtype.ts";
import { ArgumentError, StateError } from "../../core/errors.ts";
import { denseGeometry } from "../../core/geometry.ts";
import type { HostArray } from "../../core/host-array.ts";
import { checkShapeLimits } from "../../core/limits.ts";
import { modes, preserveModes, withModes } from "../../core/modes.ts";
import type { Runtime } from "../../backend/runtime/backend.ts";
import { activeCapture } from "./apply.ts";
import { type Device, reportFault } from "../tensor/devices.ts";
import { gradientEdge, setHistory } from "./history.ts";
import { yieldIfDue } from "../tensor/memory.ts";
import { sharding } from "./sharding.ts";
import { Storage } from "../tensor/storage.ts";
import { type Edge, gradientTypeOf, GradNode } from "../tensor/tape.ts";
import { realize, Tensor } from "../tensor/tensor.ts";

const singles = new WeakMap<Storage, HostArray>();

/** The one element of a tensor that is as it came from the host, such as a count in a checkpoint. */
export const uploadedElement = ({ storage, geometry }: Tensor): HostArray | undefined =>
  storage.version === 0 && geometry.numel === 1 ? singles.get(storage) : undefined;

/** A contiguous tensor of elements that are in the dtype's stored form. */
export function fromHost(data: HostArray, shape: readonly number[], dtype: DType, device: Device): Tensor {
  checkShapeLimits(shape);
  if (dtype === "float64" && !device.backend.runtime.target.hasFloat64) {
    throw new ArgumentError("float64 is not available on a GPU: use float32, or the cpu device");
  }
  const tensor = new Tensor(new Storage(device, dtype), denseGeometry(shape));
  try {
    device.backend.runtime.upload(tensor.storage.allocate(data.length), dtype, data);
  } catch (error) {
    tensor.dispose();
    throw error;
  }
  if (data.length === 1 && device.name !== "cpu") singles.set(tensor.storage, data.slice());
  modes().capture?.noteUpload?.(tensor.storage, data);
  return tensor;
}

function download<T>(
  tensor: Tensor,
  reason: string,
  read: (runtime: Runtime, ...range: Parameters<Runtime["download"]>) => T,
): T {
  const { traced, sharded } = tensor.storage;
  if (!tensor.storage.buffer && modes().capture?.shapesOnly) activeCapture()?.flush(reason);
  if (sharded) {
    const whole = withModes({ grad: false }, () => sharding.gather(tensor));
    try {
      return download(whole, reason, read);
    } finally {
      whole.dispose();
    }
  }
  if (traced) return download(traced.elementsOf(tensor, reason), reason, read);
  realize(tensor, reason);
  const dense = tensor.geometry.contiguous
    ? tensor
    : withModes({ grad: false, capture: undefined }, () => tensor.contiguous());
  const { storage, geometry, offset } = dense;
  if (!storage.buffer) throw new StateError("a tensor was read after its memory was freed");
  try {
    return read(
      storage.device.backend.runtime,
      storage.buffer,
      storage.dtype,
      geometry.numel === 0 ? 0 : offset,
      geometry.numel,
    );
  } finally {
    if (dense !== tensor) dense.dispose();
  }
}

/** The elements as they are at the time of the call, in row-major order and stored form, passed through `convert`. */
export function readElements<T>(tensor: Tensor, reason: string, convert: (elements: HostArray) => T): Promise<T> {
  const reading = download(tensor, reason, (runtime, ...range) => runtime.download(...range));
  const { device } = tensor.storage;
  return preserveModes(
    Promise.all([reading, yieldIfDue()]).then(([elements]) => (reportFault(device), convert(elements))),
  );
}

/** The same with no wait, or undefined where the device's memory is not the host's. */
export function readElementsNow(tensor: Tensor, reason: string): HostArray | undefined {
  if (!tensor.storage.device.backend.runtime.downloadNow) return undefined;
  return download(tensor, reason, (runtime, ...range) => runtime.downloadNow?.(...range));
}

class TransferNode extends GradNode {
  constructor(
    edge: Edge,
    result: Tensor,
    private readonly source: Device,
  ) {
    super("ToCopyBackward", [edge], [gradientTypeOf(result)]);
  }

  backward([grad]: readonly (Tensor | null)[]): (Tensor | null)[] {
    if (grad && !grad.storage.device.backend.runtime.downloadNow) {
      throw new StateError(
        `a gradient cannot flow from ${grad.device} back to ${this.source.name} without waiting: ` +
          "move the tensor first, and then call requires_grad_()",
      );
    }
    return [grad && moveNow(grad, this.source)];
  }
}

/** Gives the function that makes the moved tensor, as the source and the grad mode are now. */
function arrival(tensor: Tensor, device: Device): (elements: HostArray) => Tensor {
  const { shape, dtype, storage } = tensor;
  if (storage.traced)
    throw new StateError("a tensor cannot change its device inside a torch.func transform: move it before");
  const edge = modes().grad ? gradientEdge(tensor) : null;
  return (elements) => {
    const moved = fromHost(elements, shape, dtype, device);
    if (edge) setHistory(moved, { node: new TransferNode(edge, moved, storage.device), output: 0 });
    return moved;
  };
}

export function moveNow(tensor: Tensor, device: Device): Tensor {
  if (tensor.storage.device === device) return tensor;
  const elements = readElementsNow(tensor, "a tensor was moved to another device");
  if (elements) return arrival(tensor, device)(elements);
  throw new ArgumentError(
    `a tensor cannot move from ${tensor.device} to ${device.name} without waiting: use await t.cpu()`,
  );
}

export function move(tensor: Tensor, device: Device): Promise<Tensor> {
  if (tensor.storage.device === device) return preserveModes(tensor);
  return readElements(tensor, "a tensor was moved to another device", arrival(tensor, device));
}
