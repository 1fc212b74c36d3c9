/** `torch.tensor`: from numbers, nested arrays and typed arrays. */
import { type DType, isComplex, isInteger, partType, rangeOf, defaultFloat } from "../../core/dtype.ts";
import { ArgumentError, check } from "../../core/errors.ts";
import { encodeElements, HOST_ARRAYS, type HostArray } from "../../core/host-array.ts";
import { keywords } from "../../core/signature.ts";
import { isPlainObject } from "../../core/tree.ts";
import { complexOf, describeValue, type DeviceLike, deviceNamed, fromHost, Tensor } from "../../host/index.ts";
import { checkDType } from "./convert.ts";

type Element = number | boolean | bigint;
type TypedArray = HostArray | Uint32Array | Uint8ClampedArray;
export type TensorData =
  Element | { readonly real: number; readonly imag: number } | TypedArray | readonly TensorData[];

export interface TensorOptions {
  dtype?: DType | null;
  device?: DeviceLike | null;
  requires_grad?: boolean;
}

/** Unsigned types that PyTorch barely supports go to the next wider signed one. */
const TYPED_ARRAYS: Record<string, DType> = {
  Float32Array: "float32",
  Float64Array: "float64",
  Int8Array: "int8",
  Int16Array: "int16",
  Int32Array: "int32",
  BigInt64Array: "int64",
  Uint8Array: "uint8",
  Uint8ClampedArray: "uint8",
  Uint16Array: "int32",
  Uint32Array: "int64",
};

const dtypeOfArray = (data: unknown): DType | undefined =>
  ArrayBuffer.isView(data) ? TYPED_ARRAYS[(data as TypedArray)[Symbol.toStringTag]] : undefined;
const isSequence = (data: unknown): data is ArrayLike<unknown> =>
  Array.isArray(data) || dtypeOfArray(data) !== undefined;

function flatten(data: unknown): { shape: number[]; elements: ArrayLike<Element>; dtype: DType } {
  const shape: number[] = [];
  let own: DType | undefined;
  for (let level = data; isSequence(level); level = level[0]) {
    check(shape.push(level.length) <= 64, "torch.tensor: the array is nested more than 64 deep, or contains itself");
    own = dtypeOfArray(level);
  }
  if (own && shape.length === 1) return { shape, elements: data as TypedArray, dtype: own };
  const elements: Element[] = [];
  const kinds = new Set<string>();
  const visit = (level: unknown, depth: number): void => {
    if (depth < shape.length) {
      check(
        isSequence(level) && level.length === shape[depth],
        () =>
          `torch.tensor: expected an array of length ${shape[depth]} at depth ${depth}, but got ${describeValue(level)}`,
      );
      for (let index = 0; index < level.length; index++) visit(level[index], depth + 1);
    } else if (typeof level === "number" || typeof level === "boolean" || typeof level === "bigint") {
      kinds.add(typeof level);
      elements.push(level);
    } else {
      const asComplex = startsComplex(level) ? "; pass { dtype: torch.complex64 }" : "";
      const remedy = level instanceof Tensor ? "; join tensors with torch.stack" : asComplex;
      throw new ArgumentError(`torch.tensor: expected a number or a boolean, but got ${describeValue(level)}${remedy}`);
    }
  };
  visit(data, 0);
  const natural = kinds.has("number") || kinds.size === 0 ? defaultFloat() : kinds.has("bigint") ? "int64" : "bool";
  return { shape, elements, dtype: own ?? natural };
}

function checkRange(elements: ArrayLike<Element>, dtype: DType): void {
  const [lowest, highest] = rangeOf(dtype);
  for (let index = 0; index < elements.length; index++) {
    const element = elements[index];
    const value = typeof element === "bigint" ? element : Math.trunc(Number(element));
    if (!(value >= lowest && value <= highest) || value === 2n ** 63n)
      throw new ArgumentError(`torch.tensor: the value ${elements[index]} does not fit ${dtype}`);
  }
}

/** Only the first element is looked at, so that real data costs no second pass. */
const startsComplex = (data: unknown, depth = 0): boolean =>
  Array.isArray(data) ? depth < 64 && startsComplex(data[0], depth + 1) : isPlainObject(data) && "imag" in data;

function inPairs(data: unknown): unknown {
  if (isSequence(data)) return Array.from(data, inPairs);
  return isPlainObject(data) ? [data.real, data.imag] : [data, 0];
}

/** Copies data into a new tensor. Plain numbers give float32, and a typed array gives its own dtype. */
export function tensor(data: TensorData | Tensor, options?: TensorOptions): Tensor;
export function tensor(
  data: TensorData | Tensor,
  dtype: DType | null,
  device?: DeviceLike | null,
  requires_grad?: boolean,
): Tensor;
export function tensor(data: TensorData | Tensor, ...rest: unknown[]): Tensor {
  const options = keywords<TensorOptions>("torch.tensor", ["dtype", "device", "requires_grad"], rest);
  checkDType("torch.tensor", options.dtype);
  const requiresGrad = options.requires_grad ?? false;
  if (data instanceof Tensor) {
    return data.detach().to({ dtype: options.dtype, device: options.device, copy: true }).requires_grad_(requiresGrad);
  }
  const isPairs = options.dtype ? isComplex(options.dtype) : startsComplex(data);
  const { shape, elements, dtype: natural } = flatten(isPairs ? inPairs(data) : data);
  if (isPairs && elements.length === 0) shape.push(2);
  const dtype = options.dtype ? partType(options.dtype) : natural;
  const isStoredForm = dtype === natural && elements instanceof HOST_ARRAYS[dtype];
  if (!isStoredForm && isInteger(dtype)) checkRange(elements, dtype);
  const stored = isStoredForm ? (elements as HostArray) : encodeElements(elements, dtype);
  const made = fromHost(stored, shape, dtype, deviceNamed(options.device ?? undefined));
  return (isPairs ? complexOf(made) : made).requires_grad_(requiresGrad);
}

/** Like `torch.tensor`, but a tensor that needs no conversion is returned as it is, with its history. */
export function as_tensor(data: TensorData | Tensor, options: Omit<TensorOptions, "requires_grad"> = {}): Tensor {
  return data instanceof Tensor ? data.to(options) : tensor(data, options);
}
