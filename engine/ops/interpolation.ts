/** Resizing images, one spatial dimension after another. */
import { type DType, isFloat, mathType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { gather, iota, positions, selecting, type Value, where } from "./prims/index.ts";
import { adaptiveAverage } from "./adaptive-pooling.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

interface Resize {
  readonly dim: number;
  readonly input: number;
  readonly output: number;
  /** The distance between two outputs, measured in inputs. */
  readonly scale: number;
  readonly alignCorners: boolean;
}

/** The elements at `places`, which are moved to the nearest edge if outside. */
function pick(x: Value, places: Value, { dim, input, output }: Resize): Value {
  const clamped = places
    .to("int32")
    .maximum(0)
    .minimum(input - 1);
  return gather(x, selecting(clamped, dim, x.ndim), x.sizes.with(dim, output));
}

const alongDim = (weights: Value, x: Value, dim: number): Value =>
  weights.reshape([...weights.sizes, ...range(x.ndim - dim - 1).fill(1)]);

function nearest(x: Value, resize: Resize, offset: number): Value {
  const { dim, input, output, scale } = resize;
  const factor = output / input;
  if (!Number.isInteger(factor) || scale !== input / output) {
    return pick(x, iota(output, "float32").add(offset).mul(scale), resize);
  }
  // A whole factor repeats elements, whose gradient is a plain sum.
  return x
    .unsqueeze(dim + 1)
    .expand(x.sizes.toSpliced(dim + 1, 0, factor))
    .reshape(x.sizes.with(dim, output));
}

function sourcePlaces({ output, scale, alignCorners }: Resize, dtype: DType): Value {
  const places = iota(output, dtype);
  return alignCorners ? places.mul(scale) : places.add(0.5).mul(scale).sub(0.5);
}

function linear(x: Value, resize: Resize): Value {
  if (resize.input === resize.output) return x;
  const source = sourcePlaces(resize, x.dtype).maximum(0);
  const left = source.floor();
  const share = alongDim(source.sub(left), x, resize.dim);
  return pick(x, left, resize)
    .mul(share.rsub(1))
    .add(pick(x, left.add(1), resize).mul(share));
}

/** Keys' cubic kernel, for distances up to 1 and from 1 to 2. */
const cubicNear = (d: Value, a: number): Value =>
  d
    .mul(a + 2)
    .sub(a + 3)
    .mul(d)
    .mul(d)
    .add(1);
const cubicFar = (d: Value, a: number): Value => d.sub(5).mul(d).add(8).mul(d).sub(4).mul(a);

/** The weights of the four neighbours of a point that lies `fraction` past the second one. */
export const cubicWeights = (fraction: Value): Value[] => [
  cubicFar(fraction.add(1), -0.75),
  cubicNear(fraction, -0.75),
  cubicNear(fraction.rsub(1), -0.75),
  cubicFar(fraction.rsub(2), -0.75),
];

function cubic(x: Value, resize: Resize): Value {
  if (resize.input === resize.output && resize.scale === 1) return x;
  const source = sourcePlaces(resize, x.dtype);
  const left = source.floor();
  return cubicWeights(source.sub(left))
    .map((weight, tap) => pick(x, left.add(tap - 1), resize).mul(alongDim(weight, x, resize.dim)))
    .reduce((sum, term) => sum.add(term));
}

/** Pillow's resampling, which widens the filter as the image shrinks. */
function antialiased(x: Value, { dim, input, output, scale }: Resize, isCubic: boolean): Value {
  const stretch = Math.max(scale, 1);
  const support = (isCubic ? 2 : 1) * stretch;
  const grid = [output, Math.ceil(support) * 2 + 1];
  const center = positions(grid, 0, x.dtype).add(0.5).mul(scale);
  const place = center
    .add(0.5 - support)
    .trunc()
    .maximum(0)
    .add(positions(grid, 1, x.dtype));
  const distance = place.sub(center).add(0.5).div(stretch).abs();
  const shape = isCubic ? where(distance.lt(1), cubicNear(distance, -0.5), cubicFar(distance, -0.5)) : distance.rsub(1);
  const raw = where(place.lt(input).and(distance.lt(isCubic ? 2 : 1)), shape, 0);
  const total = raw.sum([1], true);
  const weights = raw.div(where(total.eq(0), 1, total));
  const places = alongDim(place.to("int32").minimum(input - 1), x, dim);
  const addressing = range(x.ndim).map((axis) => (axis === dim ? places : axis < dim ? axis : axis + 1));
  return gather(x, addressing, x.sizes.toSpliced(dim, 1, ...grid))
    .mul(alongDim(weights, x, dim))
    .sum([dim + 1]);
}

/** The number of spatial dimensions that each blending mode is for. */
const BLENDING_RANKS: Readonly<Record<string, number | undefined>> = {
  linear: 1,
  bilinear: 2,
  bicubic: 2,
  trilinear: 3,
};

const sizeParams = { input: p.tensor, size: p.optional(p.ints), scale_factor: p.optional(p.floats) };
const modeParams = {
  ...sizeParams,
  mode: p.withDefault(
    p.choice("nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear", "area"),
    "nearest",
  ),
  align_corners: p.optional(p.bool),
};

export const interpolate = defineOp({
  name: "nn.functional.interpolate",
  aliases: ["nn.functional.upsample"],
  doc: "Resizes the spatial dimensions to `size`, or by `scale_factor`.",
  params: { ...modeParams, recompute_scale_factor: p.optional(p.bool), antialias: p.flag(false) },
  keepsOrder: true,
  autocast: { gpu: "float32" },
  decompose: ({ input, size, scale_factor: factors, mode, align_corners, recompute_scale_factor, antialias }) => {
    const [rank, blending] = [input.ndim - 2, BLENDING_RANKS[mode]];
    check(
      blending ? rank === blending : rank >= 1 && rank <= 3,
      () =>
        `the mode "${mode}" needs ${blending ? blending + 2 : "3 to 5"} dimensions, but got shape ${S.show(input.sizes)}`,
    );
    check(blending || align_corners === null, () => `align_corners cannot be set with the mode "${mode}"`);
    check(!antialias || blending === 2, "antialias is only for the bilinear and bicubic modes");
    const given = size ?? factors;
    check(given && !(size && factors), "give either size or scale_factor");
    check(!size || !recompute_scale_factor, "recompute_scale_factor has no meaning beside a size");
    check(
      given.length === 1 || given.length === rank,
      () => `an input of shape ${S.show(input.sizes)} has ${rank} spatial dimensions, but got ${S.show(given)}`,
    );
    const resizes = range(rank, 2).map((dim): Resize => {
      const [from, amount] = [input.size(dim), given[(dim - 2) % given.length]];
      const output = size ? amount : Math.floor(from * amount);
      check(
        from > 0 && output > 0 && output < Infinity,
        () => `cannot resize a dimension of size ${from} to ${output}`,
      );
      const plain = size || recompute_scale_factor ? from / output : 1 / amount;
      const scale = !align_corners ? plain : output > 1 ? (from - 1) / (output - 1) : 0;
      return { dim, input: from, output, scale, alignCorners: align_corners ?? false };
    });
    if (mode === "nearest" || mode === "nearest-exact") {
      return resizes.reduceRight((x, resize) => nearest(x, resize, mode === "nearest" ? 0 : 0.5), input);
    }
    const isBytes = input.dtype === "uint8" && blending === 2;
    check(isFloat(input.dtype) || isBytes, () => `the mode "${mode}" needs a float tensor, but got ${input.dtype}`);
    const wide = input.to(isBytes ? "float32" : mathType(input.dtype));
    if (mode === "area")
      return adaptiveAverage(
        wide,
        resizes.map((resize) => resize.output),
      ).to(input.dtype);
    const blend = mode === "bicubic" ? cubic : linear;
    const result = resizes.reduceRight(
      (x, resize) => (antialias ? antialiased(x, resize, blend === cubic) : blend(x, resize)),
      wide,
    );
    return (isBytes ? result.round().maximum(0).minimum(255) : result).to(input.dtype);
  },
});

defineOp({
  name: "nn.functional.upsample_nearest",
  doc: "interpolate with the nearest mode.",
  params: sizeParams,
  keepsOrder: true,
  decompose: (args) => interpolate(args),
});

defineOp({
  name: "nn.functional.upsample_bilinear",
  doc: "interpolate with the bilinear mode and aligned corners.",
  params: sizeParams,
  keepsOrder: true,
  decompose: (args) => interpolate({ ...args, mode: "bilinear", align_corners: true }),
});
