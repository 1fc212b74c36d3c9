import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { gather, positions, type Value, where } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import { cubicWeights } from "./interpolation.ts";
import * as p from "./parameters.ts";

interface Sampling {
  readonly mode: "bilinear" | "nearest" | "bicubic";
  readonly padding_mode: "zeros" | "border" | "reflection";
  readonly align_corners: boolean;
}

/** Brings a place outside the image back in, unless the padding is zeros. At the border its gradient is 0. */
function confine(place: Value, size: number, { padding_mode: padding, align_corners: aligned }: Sampling): Value {
  if (padding === "zeros") return place;
  let inside = place;
  if (padding === "reflection" && size > 1) {
    const [low, span] = aligned ? [0, size - 1] : [-0.5, size];
    const distance = place.sub(low).abs();
    const extra = distance.rem(span);
    inside = where(distance.div(span).floor().rem(2).eq(0), extra, extra.rsub(span)).add(low);
  }
  return where(inside.le(0), 0, where(inside.ge(size - 1), size - 1, inside));
}

interface Tap {
  readonly place: Value;
  readonly weight: Value;
}

/** The neighbours along one axis of a coordinate in [-1, 1]. */
function tapsOf(coordinate: Value, size: number, sampling: Sampling): Tap[] {
  const shifted = coordinate.add(1);
  const raw = sampling.align_corners ? shifted.mul((size - 1) / 2) : shifted.mul(size).sub(1).div(2);
  const place = sampling.mode === "bicubic" ? raw : confine(raw, size, sampling);
  // The weight of 1 keeps the grid attached, with a gradient of zero.
  if (sampling.mode === "nearest") return [{ place: place.round(), weight: where(place.isnan(), place, 1) }];
  const left = place.floor().detach();
  const fraction = place.sub(left);
  if (sampling.mode === "bilinear") {
    return [fraction.rsub(1), fraction].map((weight, tap) => ({ place: left.add(tap), weight }));
  }
  return cubicWeights(fraction).map((weight, tap) => ({ place: confine(left.add(tap - 1), size, sampling), weight }));
}

defineOp({
  name: "nn.functional.grid_sample",
  doc: "Samples an image at the points of `grid`, whose (x, y) or (x, y, z) coordinates run from -1 to 1.",
  params: {
    input: p.tensor,
    grid: p.tensor,
    mode: p.withDefault(p.choice("bilinear", "nearest", "bicubic"), "bilinear"),
    padding_mode: p.withDefault(p.choice("zeros", "border", "reflection"), "zeros"),
    align_corners: p.flag(false),
  },
  promotion: "floatOnly",
  decompose: ({ input, grid, ...sampling }) => {
    const rank = input.ndim - 2;
    check(
      (rank === 2 || rank === 3) &&
        grid.ndim === input.ndim &&
        grid.size(-1) === rank &&
        S.equal(grid.sizes[0], input.sizes[0]),
      () => `a grid of shape ${S.show(grid.sizes)} does not fit an input of shape ${S.show(input.sizes)}`,
    );
    check(rank === 2 || sampling.mode !== "bicubic", "bicubic sampling needs a 4-D input");
    const space = range(rank, 2).map((dim) => input.size(dim));
    const sizes = [...input.sizes.slice(0, 2), ...grid.sizes.slice(1, -1)];
    const taps = space.map((size, axis) => tapsOf(grid.select(rank + 1, rank - 1 - axis).unsqueeze(1), size, sampling));
    const blend = (places: readonly Value[]): Value => {
      const axis = places.length;
      if (axis === rank) return gather(input, [0, 1, ...places], sizes);
      const terms = taps[axis].map(({ place, weight }) => {
        const inside = place.ge(0).and(place.le(space[axis] - 1));
        return where(inside, blend([...places, where(inside, place, 0).to("int32")]).mul(weight), 0);
      });
      return terms.reduce((sum, term) => sum.add(term));
    };
    return blend([]);
  },
});

defineOp({
  name: "nn.functional.affine_grid",
  doc: "The grid for grid_sample that applies a batch of affine matrices to images of shape `size`.",
  params: { theta: p.tensor, size: p.sizes, align_corners: p.flag(false) },
  promotion: "floatOnly",
  decompose: ({ theta, size, align_corners: aligned }) => {
    const rank = size.length - 2;
    check(
      (rank === 2 || rank === 3) && S.allEqual(theta.sizes, [size[0], rank, rank + 1]),
      () => `matrices of shape ${S.show(theta.sizes)} do not fit images of shape ${S.show(size)}`,
    );
    const space = size.slice(2).map(S.concrete);
    const column = (index: number): Value => theta.select(2, index).reshape([size[0], ...space.map(() => 1), rank]);
    return space.reduce((sum, length, axis) => {
      const centered = positions([...space, 1], axis, theta.dtype)
        .mul(2)
        .sub(length - 1);
      return sum.add(centered.div(aligned ? Math.max(length - 1, 1) : length).mul(column(rank - 1 - axis)));
    }, column(rank));
  },
});
