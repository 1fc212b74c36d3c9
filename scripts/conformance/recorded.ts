/** The format of an operator's recording. Nothing here needs Node. */
export interface RecordedTensor {
  readonly tensor: keyof typeof ARRAYS;
  readonly shape: number[];
  /** Base64 of the little-endian, row-major elements. A complex one is two floats. */
  readonly data: string;
  readonly requires_grad?: boolean;
}

export type Recorded =
  | number
  | boolean
  | string
  | null
  | Recorded[]
  | { readonly float: "inf" | "-inf" | "nan" | "-0" }
  | { readonly dtype: string }
  | RecordedTensor;

export interface RecordedCase {
  readonly id: string;
  readonly call: "function" | "method";
  readonly args: Recorded[];
  readonly kwargs: Record<string, Recorded>;
  readonly out?: Recorded;
  /** Whether `out` is not the factors of a decomposition, but what does not depend on their phases. */
  readonly invariants?: boolean;
  /** PyTorch's exception, where the call must throw. */
  readonly error?: string;
  readonly rtol: number;
  readonly atol: number;
  /** One for each leaf of `out`. */
  readonly cotangents?: (RecordedTensor | null)[];
  /** One for each tensor in `args`, then `kwargs`. */
  readonly grads?: (RecordedTensor | null)[];
}

export interface OperatorFile {
  readonly op: string;
  readonly cases: RecordedCase[];
}

const ARRAYS = {
  float32: Float32Array,
  complex64: Float32Array,
  float64: Float64Array,
  complex128: Float64Array,
  int32: Int32Array,
  int64: BigInt64Array,
  bool: Uint8Array,
};

function bytesOf(base64: string): Uint8Array<ArrayBuffer> {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

export function elementsOf({
  tensor,
  data,
}: RecordedTensor): Float32Array | Float64Array | Int32Array | BigInt64Array | Uint8Array {
  return new ARRAYS[tensor](bytesOf(data).buffer);
}

export const isRecordedTensor = (value: Recorded): value is RecordedTensor => "tensor" in Object(value);

const SPECIAL_FLOATS = { inf: Infinity, "-inf": -Infinity, nan: NaN, "-0": -0 };

/** A recorded value as an argument, with `makeTensor` called on its tensors depth first. */
export function decode(value: Recorded, makeTensor: (recorded: RecordedTensor) => unknown): unknown {
  if (Array.isArray(value)) return value.map((item) => decode(item, makeTensor));
  if (value === null || typeof value !== "object") return value;
  if ("tensor" in value) return makeTensor(value);
  return "float" in value ? SPECIAL_FLOATS[value.float] : value.dtype;
}
