/** Moves elements between the host and the devices. */
import { allArrived, isLate, later } from "../../backend/runtime/late.ts";
import type { Runtime } from "../../backend/runtime/backend.ts";
import type { DType } from "../../core/dtype.ts";
import { ArgumentError, check, StateError } from "../../core/errors.ts";
import { denseGeometry } from "../../core/geometry.ts";
import type { HostArray } from "../../core/host-array.ts";
import { checkShapeLimits } from "../../core/limits.ts";
import { type Device, inBackground, reportFault } from "../tensor/devices.ts";
import { modes } from "../tensor/modes.ts";
import type { Storage } from "../tensor/storage.ts";
import { type Edge, gradientTypeOf, GradNode } from "../tensor/tape.ts";
import { blankTensor, checkAlive, realize, release, type Tensor } from "../tensor/tensor.ts";
import { gradientEdge, setHistory } from "./history.ts";
import { denseCopy } from "./snapshot.ts";

const singles = new WeakMap<Storage, HostArray>();

/** The one element of a tensor that is as it came from the host, such as a count in a checkpoint. */
export const uploadedElement = ({ storage, geometry }: Tensor): HostArray | undefined =>
  storage.version === 0 && geometry.numel === 1 ? singles.get(storage) : undefined;

type Elements = HostArray | Promise<HostArray>;

/** A contiguous tensor of elements that are in the dtype's stored form. Work on it waits for a promise of them. */
export function fromHost(data: Elements, shape: readonly number[], dtype: DType, device: Device): Tensor {
  checkShapeLimits(shape);
  if (dtype === "float64" && !device.backend.runtime.target.hasFloat64) {
    throw new ArgumentError("float64 is not available on a GPU: use float32, or the cpu device");
  }
  const tensor = blankTensor(device, dtype, denseGeometry(shape));
  try {
    const buffer = tensor.storage.allocate(tensor.geometry.numel);
    const upload = (elements: HostArray): void => device.backend.runtime.upload(buffer, dtype, elements);
    if (data instanceof Promise) return (inBackground(device, later([buffer], upload, data)), tensor);
    upload(data);
  } catch (error) {
    release(tensor);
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
  const { capture } = modes();
  if (!tensor.storage.hasElements && capture?.shapesOnly) capture.flush(reason);
  checkAlive(tensor);
  const plain = tensor.storage.provider?.plain?.(tensor, reason);
  if (!plain) realize(tensor, reason);
  const copy = plain ?? (tensor.geometry.contiguous ? undefined : denseCopy(tensor));
  try {
    if (copy) return download(copy, reason, read);
    const {
      storage,
      geometry: { numel },
      offset,
    } = tensor;
    if (!storage.buffer) throw new StateError("a tensor was read after its memory was freed");
    return read(storage.device.backend.runtime, storage.buffer, storage.dtype, numel === 0 ? 0 : offset, numel);
  } finally {
    if (copy) release(copy);
  }
}

/** The elements as they are at the time of the call, in row-major order and stored form. */
export function read(tensor: Tensor, reason: string): Promise<HostArray> {
  const { device } = tensor.storage;
  return download(tensor, reason, (runtime, ...range) =>
    isLate(range[0]) ? later([range[0]], () => runtime.download(...range)) : runtime.download(...range),
  ).then((elements) => (reportFault(device), elements));
}

/** The same with no wait, or undefined where the device's memory is not the host's, or the elements are late. */
export function readNow(tensor: Tensor, reason: string): HostArray | undefined {
  if (!tensor.storage.device.backend.runtime.downloadNow) return undefined;
  return download(tensor, reason, (runtime, ...range) =>
    isLate(range[0]) ? undefined : runtime.downloadNow?.(...range),
  );
}

/** Waits until the device has done all the work that it was given. */
export function waitFor(device: Device): Promise<void> {
  modes().capture?.flush("synchronize() was called");
  device.step?.flush();
  const synchronize = (): Promise<void> => device.backend.runtime.synchronize();
  return (allArrived()?.then(synchronize) ?? synchronize()).then(() => reportFault(device));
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
    return [grad && moveWithoutWaiting(grad, this.source)];
  }
}

/** Gives the function that makes the tensor on another device from its elements, as the source and the grad mode are now. */
export function beginMove(tensor: Tensor, device: Device): (elements: Elements) => Tensor {
  const { geometry, dtype, storage } = tensor;
  if (storage.provider?.transform)
    throw new StateError("a tensor cannot change its device inside a torch.func transform: move it before");
  const edge = modes().grad ? gradientEdge(tensor) : null;
  edge?.node.retain();
  return (elements) => {
    const moved = fromHost(elements, geometry.sizes, dtype, device);
    if (edge) setHistory(moved, { node: new TransferNode(edge, moved, storage.device), output: 0 });
    edge?.node.release();
    return moved;
  };
}

function moveWithoutWaiting(tensor: Tensor, device: Device): Tensor {
  const reason = "a tensor was moved to another device";
  const elements = readNow(tensor, reason) ?? read(tensor, reason);
  return beginMove(tensor, device)(elements);
}

export function moveNow(tensor: Tensor, device: Device): Tensor {
  if (tensor.storage.device === device) return tensor;
  if (device.name === "meta") return beginMove(tensor, device)(new Uint8Array());
  check(
    tensor.storage.device.backend.runtime.downloadNow,
    () => `a tensor cannot move from ${tensor.device} to ${device.name} without waiting: use await t.cpu()`,
  );
  return moveWithoutWaiting(tensor, device);
}
