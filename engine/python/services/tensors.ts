/** What is asked of a tensor, or done to it, other than by an operator. */
import { type DType, isComplex, partType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { denseGeometry, geometryOf } from "../../core/geometry.ts";
import { HOST_ARRAYS, type HostArray } from "../../core/host-array.ts";
import {
  aliasOf,
  asReal,
  assignData,
  complexOf,
  ofKind,
  pairsOf,
  refreshComplex,
  beginMove,
  callOperator,
  detachInPlace,
  type DeviceLike,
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
import { set_default_dtype } from "../../torch/api/dtypes.ts";
import { load } from "../../torch/serialization/load.ts";
import { compositeOf } from "../../torch/tensor/composite.ts";
import { formatWith, set_printoptions } from "../../torch/tensor/format.ts";
import { Owned, typeOf } from "../bridge/values.ts";
import { elementsOf, needing, type Services } from "../bridge/work.ts";

const upload = (bytes: Uint8Array<ArrayBuffer>, shape: number[], dtype: DType, device: string): Tensor =>
  isComplex(dtype)
    ? complexOf(upload(bytes, [...shape, 2], partType(dtype), device))
    : fromHost(new HOST_ARRAYS[dtype](bytes.buffer), shape, dtype, deviceNamed(device));

const asComplex = ({ value }: Owned): Owned => new Owned(complexOf(value as Tensor));

const detach = (tensor: Tensor): Tensor => callOperator(operatorNamed("detach"), [[tensor]]) as Tensor;

export const tensorServices = {
  upload: (...args: Parameters<typeof upload>) => new Owned(upload(...args)),
  uploadAs(handle: number, ...args: Parameters<typeof upload>) {
    this.handles.put(handle, upload(...args));
  },
  read: (tensor: Tensor, reason: string) => elementsOf(tensor, reason),
  *move(tensor: Tensor, device: string) {
    const real = asReal(tensor);
    if (device === "meta") return new Owned(ofKind(tensor, moveNow(real, deviceNamed(device))));
    const reason = "a tensor was moved to another device";
    yield* needing(real, reason);
    const arrive = beginMove(real, deviceNamed(device));
    return new Owned(ofKind(tensor, arrive(yield* elementsOf(real, reason))));
  },
  *format(tensor: Tensor, suffixes: string[]) {
    if (compositeOf(tensor) || tracedState(asReal(tensor))?.isExample) return tensor.toString();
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
  loadFile: (bytes: Uint8Array, device: DeviceLike) => new Owned(load(bytes, device)),
  setDefaultDtype: set_default_dtype,
  requiresGrad: (tensor: Tensor) => tracedState(asReal(tensor))?.requiresGrad ?? requiresGrad(asReal(tensor)),
  setRequiresGrad: (tensor: Tensor, wanted: boolean) => setRequiresGrad(asReal(tensor), wanted),
  isLeaf: (tensor: Tensor) => isLeaf(asReal(tensor)),
  offsetOf: (tensor: Tensor) => tensor.offset,
  storageOf(tensor: Tensor) {
    const { serial, count, version, autogradVersion } = asReal(tensor).storage;
    return [serial, isComplex(tensor.dtype) ? count / 2 : count, version, autogradVersion];
  },
  /** A row over a part of the tensor's storage, whose writes autograd overlooks. */
  rowOf(tensor: Tensor, start: number, count: number): Owned {
    if (isComplex(tensor.dtype))
      return asComplex(tensorServices.withLayout(asReal(tensor), [count, 2], [2, 1], 2 * start));
    realize(tensor, "a tensor's storage was asked for");
    const row = aliasOf({ storage: tensor.storage, geometry: denseGeometry([count]), offset: start });
    return new Owned(Object.assign(row, { hidesWrites: true }));
  },
  /** Another tensor over the same storage, with no history. */
  withLayout(tensor: Tensor, sizes: number[], strides: number[], offset: number): Owned {
    if (isComplex(tensor.dtype))
      return asComplex(
        tensorServices.withLayout(
          asReal(tensor),
          [...sizes, 2],
          [...strides.map((stride) => 2 * stride), 1],
          2 * offset,
        ),
      );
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
    const hidden = detach(tensor);
    asReal(hidden).hidesWrites = true;
    this.handles.put(handle, hidden);
  },
  assignData(tensor: Tensor, source: Tensor) {
    const isSame = (["storage", "geometry", "offset"] as const).every((field) => tensor[field] === source[field]);
    check(!pairsOf(tensor) === !pairsOf(source), "a real tensor and a complex one cannot take each other's data");
    if (!isSame) assignData(asReal(tensor), asReal(source));
    if (pairsOf(tensor)) refreshComplex(tensor);
  },
  detachInPlace: (tensor: Tensor) => detachInPlace(asReal(tensor)),
  reshapeInPlace: (tensor: Tensor, name: string, args: unknown[]) => (
    reshapeInPlace(tensor, name, args),
    typeOf(tensor)
  ),
} satisfies Services;
