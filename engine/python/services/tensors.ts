/** What is asked of a tensor, or done to it, other than by an operator. */
import type { DType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { denseGeometry, geometryOf } from "../../core/geometry.ts";
import { HOST_ARRAYS, type HostArray } from "../../core/host-array.ts";
import {
  aliasOf,
  assignData,
  beginMove,
  callOperator,
  detachInPlace,
  deviceNamed,
  fromHost,
  isLeaf,
  moveNow,
  operatorNamed,
  realize,
  release,
  requiresGrad,
  reshapeInPlace,
  retain,
  setRequiresGrad,
  type Tensor,
  tracedState,
} from "../../host/index.ts";
import { compositeOf } from "../../torch/tensor/composite.ts";
import { formatWith, set_printoptions } from "../../torch/tensor/format.ts";
import { Owned, typeOf } from "../bridge/values.ts";
import { elementsOf, type Services } from "../bridge/work.ts";

const upload = (bytes: Uint8Array<ArrayBuffer>, shape: number[], dtype: DType, device: string): Tensor =>
  fromHost(new HOST_ARRAYS[dtype](bytes.buffer), shape, dtype, deviceNamed(device));

const detach = (tensor: Tensor): Tensor => callOperator(operatorNamed("detach"), [[tensor]]) as Tensor;

export const tensorServices = {
  upload: (...args: Parameters<typeof upload>) => new Owned(upload(...args)),
  uploadAs(handle: number, ...args: Parameters<typeof upload>) {
    this.handles.put(handle, upload(...args));
  },
  read: (tensor: Tensor, reason: string) => elementsOf(tensor, reason),
  *move(tensor: Tensor, device: string) {
    if (device === "meta") return new Owned(moveNow(tensor, deviceNamed(device)));
    const arrive = beginMove(tensor, deviceNamed(device));
    return new Owned(arrive(yield* elementsOf(tensor, "a tensor was moved to another device")));
  },
  *format(tensor: Tensor, suffixes: string[]) {
    if (compositeOf(tensor) || tracedState(tensor)?.isExample) return tensor.toString();
    const read = (shown: Tensor, finish: (elements: HostArray) => string): [Tensor, typeof finish] => [
      retain(shown),
      finish,
    ];
    const [shown, finish] = formatWith(tensor, read, suffixes);
    try {
      return finish(yield* elementsOf(shown, "a tensor was printed"));
    } finally {
      release(shown);
    }
  },
  setPrintOptions: (options: Parameters<typeof set_printoptions>[0]) => set_printoptions(options),
  requiresGrad: (tensor: Tensor) => tracedState(tensor)?.requiresGrad ?? requiresGrad(tensor),
  setRequiresGrad,
  isLeaf,
  offsetOf: (tensor: Tensor) => tensor.offset,
  storageOf: ({ storage }: Tensor) => [storage.serial, storage.count, storage.version, storage.autogradVersion],
  /** A row over a part of the tensor's storage, whose writes autograd overlooks. */
  rowOf(tensor: Tensor, start: number, count: number) {
    realize(tensor, "a tensor's storage was asked for");
    const row = aliasOf({ storage: tensor.storage, geometry: denseGeometry([count]), offset: start });
    return new Owned(Object.assign(row, { hidesWrites: true }));
  },
  /** Another tensor over the same storage, with no history. */
  withLayout(tensor: Tensor, sizes: number[], strides: number[], offset: number) {
    realize(tensor, "a tensor's storage was asked for");
    const { storage } = tensor;
    const geometry = geometryOf({ sizes, strides });
    const fits = [offset, ...sizes, ...strides].every((each) => Number.isInteger(each) && each >= 0);
    check(
      fits && sizes.length === strides.length && (geometry.numel === 0 || offset + geometry.span <= storage.count),
      () => `sizes [${sizes}], strides [${strides}] and offset ${offset} do not fit ${storage.count} elements`,
    );
    return new Owned(aliasOf({ storage, geometry, offset }));
  },
  /** PyTorch's `data`. */
  hideAs(handle: number, tensor: Tensor) {
    this.handles.put(handle, Object.assign(detach(tensor), { hidesWrites: true }));
  },
  assignData(tensor: Tensor, source: Tensor) {
    const isSame = (["storage", "geometry", "offset"] as const).every((field) => tensor[field] === source[field]);
    if (!isSame) assignData(tensor, source);
  },
  detachInPlace,
  reshapeInPlace: (tensor: Tensor, name: string, args: unknown[]) => (
    reshapeInPlace(tensor, name, args),
    typeOf(tensor)
  ),
} satisfies Services;
