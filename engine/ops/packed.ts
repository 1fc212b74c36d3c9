/** Layers over weights of a few bits, which are unpacked as they are read. Saved programs name these operators. */
import { type DType, isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { blockLength, planesOf, WORDS_IN_BLOCK } from "../core/packing.ts";
import * as S from "../core/size.ts";
import { iota, unpacked, type Value, where } from "./prims/index.ts";
import { type Arguments, defineOp } from "./define.ts";
import { embedding } from "./embedding.ts";
import { linear } from "./matmul.ts";
import * as p from "./parameters.ts";

/**
 * `qweight` is [rows, words], as `core/packing.ts` lays it out. `scales` is [rows, groups, 1] for signed integers, or
 * [rows, groups, 2] for unsigned ones with an offset. Integer scales are multiplied by the `super_scales` of their groups.
 */
const packed = { qweight: p.tensor, scales: p.tensor, super_scales: p.optional(p.tensor), bits: p.int };
type Packed = Arguments<typeof packed>;
const internal = { only: "internal" } as const;

/** Up to this many rows, a product is bound by reading the weight, and rounding that would only add work. */
const FEW_ROWS = 4;

function lengthOf({ qweight, scales, super_scales, bits }: Packed): number {
  const length = (32 * qweight.size(-1)) / bits;
  const covers = (x: Value): boolean =>
    x.ndim === qweight.ndim + 1 && length % x.size(-2) === 0 && x.size(-1) === scales.size(-1) && x.size(-1) <= 2;
  check(
    qweight.dtype === "int32" && bits >= 2 && bits <= 8 && length % blockLength(bits) === 0 && length > 0,
    () => `${qweight.dtype} words of shape ${S.show(qweight.sizes)} are no rows of ${bits}-bit integers`,
  );
  check(covers(scales) && covers(super_scales ?? scales), () => `the scales do not fit rows of ${length} weights`);
  return length;
}

function integersOf({ qweight, bits }: Packed, length: number, isSigned: boolean): Value {
  const rows = qweight.sizes.slice(0, -1);
  let start = 0;
  let integers: Value | undefined;
  for (const width of planesOf(bits)) {
    const count = (length * width) / 32;
    const words = qweight
      .slice(rows.length, start, count)
      .reshape([...rows, count / WORDS_IN_BLOCK, 1, WORDS_IN_BLOCK]);
    const shifts = iota(32 / width)
      .mul(width)
      .unsqueeze(1);
    const fields =
      isSigned && !integers
        ? words.shl(shifts.rsub(32 - width)).shr(32 - width)
        : words.shr(shifts).and(2 ** width - 1);
    const plane = fields.reshape([...rows, length]);
    integers = integers ? integers.shl(width).or(plane) : plane;
    start += count;
  }
  return integers as Value;
}

/** The weights, for any leading sizes. */
function unpack(args: Packed, dtype: DType): Value {
  const { scales, super_scales } = args;
  const length = lengthOf(args);
  const rows = args.qweight.sizes.slice(0, -1);
  const spread = (groups: Value, part: number): Value =>
    groups
      .slice(rows.length + 1, part, 1)
      .to("float32")
      .expand([...rows, groups.size(-2), length / groups.size(-2)])
      .reshape([...rows, length]);
  const factor = (part: number): Value =>
    super_scales ? spread(super_scales, part).mul(spread(scales, part)) : spread(scales, part);
  const hasOffsets = scales.size(-1) === 2;
  const scaled = integersOf(args, length, !hasOffsets).to("float32").mul(factor(0));
  return unpacked((hasOffsets ? scaled.add(factor(1)) : scaled).to(dtype));
}

defineOp({
  name: "packed_weight",
  doc: "The values of a packed weight, in float32.",
  params: packed,
  ...internal,
  decompose: (args) => unpack(args, "float32"),
});

defineOp({
  name: "packed_linear",
  doc: "`linear` with a packed weight.",
  params: { input: p.tensor, ...packed, bias: p.optional(p.tensor) },
  ...internal,
  decompose: ({ input, bias, ...args }) => {
    check(isFloat(input.dtype), () => `expected a floating point input, but got ${input.dtype}`);
    // Operands that are exact in float16 may go to a GPU's matrix units.
    const isRounded = input.dtype === "float16" && S.hint(S.product(input.sizes.slice(0, -1))) > FEW_ROWS;
    const weight = unpack(args, isRounded ? "float16" : "float32").to("float32");
    return linear({ input: input.to("float32"), weight, bias: bias?.to("float32") }).to(input.dtype);
  },
});

defineOp({
  name: "packed_embedding",
  doc: "`embedding` with a packed table.",
  params: { input: p.index, ...packed, dtype: p.dtype },
  ...internal,
  decompose: ({ input, qweight, scales, super_scales, bits, dtype }) => {
    const rows = (table: Value): Value =>
      embedding({ input, weight: table.reshape([table.sizes[0], S.product(table.sizes.slice(1))]) }).reshape([
        ...input.sizes,
        ...table.sizes.slice(1),
      ]);
    return unpack(
      { qweight: rows(qweight), scales: rows(scales), super_scales: super_scales && rows(super_scales), bits },
      dtype,
    );
  },
});

defineOp({
  name: "pack_int4",
  doc: "The words and the scales of a matrix in 4 bits. The largest weight of each group becomes -8, as in GGUF's Q4_0.",
  params: { input: p.tensor, group_size: p.int },
  ...internal,
  decompose: ({ input, group_size }) => {
    const [rows, length] = [input.sizes[0], input.size(1)];
    const groups = input.to("float32").reshape([rows, length / group_size, group_size]);
    const [low, high] = [groups.amin([2], true), groups.amax([2], true)];
    const scales = where(high.gt(low.neg()), high, low).div(-8).to("float16");
    const steps = groups.div(where(scales.eq(0), 1, scales.to("float32")));
    const integers = steps.round().maximum(-8).minimum(7).to("int32");
    const fields = integers.reshape([rows, length / blockLength(4), 8, WORDS_IN_BLOCK]).and(15);
    const words = fields.shl(iota(8).mul(4).unsqueeze(1)).sum([2]);
    return [words.reshape([rows, length / 8]), scales];
  },
});
