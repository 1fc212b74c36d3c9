export const DTYPES = [
  "bool",
  "uint8",
  "int8",
  "int16",
  "int32",
  "int64",
  "float16",
  "bfloat16",
  "float32",
  "float64",
] as const;

export type DType = (typeof DTYPES)[number];

export const ELEMENT_BYTES: Readonly<Record<DType, number>> = {
  bool: 1,
  uint8: 1,
  int8: 1,
  int16: 2,
  int32: 4,
  int64: 8,
  float16: 2,
  bfloat16: 2,
  float32: 4,
  float64: 8,
};

/**
 * The complex dtypes. Only a tensor's outside has one: storage, graphs and kernels hold pairs of floats. So `DType` does
 * not list them, and no table of the compiler's has an entry for them; as arguments they pass for one.
 */
export const complex64 = "complex64" as DType;
export const complex128 = "complex128" as DType;

export const isComplex = (dtype: unknown): boolean => dtype === complex64 || dtype === complex128;

/** The dtype of the real and the imaginary part. A real dtype is its own. */
export const partType = (dtype: DType): DType =>
  dtype === complex64 ? "float32" : dtype === complex128 ? "float64" : dtype;

export const bytesPerElement = (dtype: DType): number => ELEMENT_BYTES[partType(dtype)] * (isComplex(dtype) ? 2 : 1);

/** The narrowest complex dtype that holds the values of `dtype`. */
export const complexType = (dtype: DType): DType => (partType(dtype) === "float64" ? complex128 : complex64);

/** Whether it is a dtype that storage can have. */
export const isDType = (value: unknown): value is DType =>
  typeof value === "string" && Object.hasOwn(ELEMENT_BYTES, value);
export const isHalf = (dtype: DType): boolean => dtype === "float16" || dtype === "bfloat16";
export const isFloat = (dtype: DType): boolean => dtype === "float32" || dtype === "float64" || isHalf(dtype);
export const isInteger = (dtype: DType): boolean => dtype !== "bool" && !isFloat(dtype) && !isComplex(dtype);

let chosenFloat: DType = "float32";

/** What a float is where nothing says which. */
export const defaultFloat = (): DType => chosenFloat;

/** Gives the one that it replaces. */
export function setDefaultFloat(dtype: DType): DType {
  const old = chosenFloat;
  chosenFloat = dtype;
  return old;
}

/** The dtype that arithmetic runs in: half floats are widened. */
export const mathType = (dtype: DType): DType => (isHalf(dtype) ? "float32" : dtype);

const RANGES: Readonly<Record<DType, readonly [number, number]>> = {
  bool: [0, 1],
  uint8: [0, 255],
  int8: [-128, 127],
  int16: [-32768, 32767],
  int32: [-(2 ** 31), 2 ** 31 - 1],
  int64: [-(2 ** 63), 2 ** 63],
  float16: [-65504, 65504],
  bfloat16: [-3.3895313892515355e38, 3.3895313892515355e38],
  float32: [-3.4028234663852886e38, 3.4028234663852886e38],
  float64: [-Number.MAX_VALUE, Number.MAX_VALUE],
};

/** The lowest and the highest finite value. */
export const rangeOf = (dtype: DType): readonly [number, number] => RANGES[dtype];

/** 0 for bool, 1 for integers, 2 for floats, 3 for complex numbers. */
export const category = (dtype: DType): number =>
  dtype === "bool" ? 0 : isFloat(dtype) ? 2 : isComplex(dtype) ? 3 : 1;

/** Whether a result of one dtype may be written into a tensor of another. */
export const canCast = (from: DType, to: DType): boolean => category(from) <= category(to);

export function promoteTypes(a: DType, b: DType): DType {
  if (a === b) return a;
  if (isComplex(a) || isComplex(b)) return complexType(promoteTypes(partType(a), partType(b)));
  if (isHalf(a) && isHalf(b)) return "float32";
  if ((a === "uint8" && b === "int8") || (a === "int8" && b === "uint8")) return "int16";
  return DTYPES.indexOf(a) > DTYPES.indexOf(b) ? a : b;
}

export interface PromotionOperand {
  readonly dtype: DType;
  readonly ndim: number;
  /** A plain number or boolean from the caller. */
  readonly weak?: boolean;
}

/** PyTorch's rule: tensors outrank 0-dim tensors, which outrank numbers, unless of a lower category. */
export function resultType(operands: readonly PromotionOperand[]): DType {
  if (operands.some(({ dtype }) => isComplex(dtype)))
    return complexType(resultType(operands.map(({ dtype, ndim, weak }) => ({ dtype: partType(dtype), ndim, weak }))));
  const ranks: (DType | undefined)[] = [undefined, undefined, undefined];
  for (const { dtype, ndim, weak } of operands) {
    const rank = weak ? 2 : ndim === 0 ? 1 : 0;
    const own = weak && isFloat(dtype) ? chosenFloat : dtype;
    ranks[rank] = promoteTypes(ranks[rank] ?? own, own);
  }
  const present = ranks.filter((dtype) => dtype !== undefined);
  return present.reduce((stronger, weaker) => (category(weaker) > category(stronger) ? weaker : stronger));
}
