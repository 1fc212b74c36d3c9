import { isFloat, mathType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { uniform, type Value, where } from "./prims/index.ts";
import { SELU_FLOOR } from "./activations.ts";
import { drawRandomState } from "./context.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";
import { either } from "./unary.ts";

type Drop = (x: Value, kept: Value, chance: number) => Value;

const zeroing: Drop = (x, kept, chance) => x.mul(either(kept, 1 / (1 - chance), 0, x));

/** Drops to SELU's floor, then restores the mean and the variance. */
const saturating: Drop = (x, kept, chance) => {
  const scale = 1 / Math.sqrt((SELU_FLOOR ** 2 * chance + 1) * (1 - chance));
  return where(kept, x, SELU_FLOOR)
    .sub(SELU_FLOOR * chance)
    .mul(scale);
};

/** Zeroes each element with probability `chance`, and scales the others to keep the mean. */
export function dropout(input: Value, chance: number, maskSizes = input.sizes, drop = zeroing): Value {
  if (chance === 0) return input;
  check(isFloat(input.dtype), () => `expected a floating point tensor, but got ${input.dtype}`);
  const x = input.to(mathType(input.dtype));
  return (chance === 1 ? x.mul(0) : drop(x, uniform(maskSizes, drawRandomState()).ge(chance), chance)).to(input.dtype);
}

const leading = (input: Value, count: number): Size[] => input.sizes.map((size, axis) => (axis < count ? size : 1));

function channels(input: Value): Size[] {
  check(input.ndim >= 2, () => `expected at least 2 dimensions, but got shape ${S.show(input.sizes)}`);
  return leading(input, 2);
}

function sequenceChannels(input: Value): Size[] {
  check(input.ndim === 2 || input.ndim === 3, () => `expected 2 or 3 dimensions, but got ${S.show(input.sizes)}`);
  return leading(input, input.ndim - 1);
}

const elements = (input: Value): readonly Size[] => input.sizes;
const volumeChannels = (input: Value): Size[] => leading(input, input.ndim === 5 ? 2 : 1);

for (const [name, what, maskOf, drop, topLevel] of [
  ["dropout", "elements", elements, zeroing, "dropout"],
  ["dropout1d", "whole channels of sequences", sequenceChannels, zeroing, null],
  ["dropout2d", "whole channels of images", channels, zeroing, "feature_dropout"],
  ["dropout3d", "whole channels of volumes", volumeChannels, zeroing, null],
  ["alpha_dropout", "elements", elements, saturating, "alpha_dropout"],
  ["feature_alpha_dropout", "whole channels", channels, saturating, "feature_alpha_dropout"],
] as const) {
  const kept = drop === zeroing ? "the mean" : "the mean and the variance of SELU's results";
  const common = {
    doc: `In training, drops ${what} with probability \`p\`, and rescales to keep ${kept}.`,
    only: "function",
    aliasing: "self",
    keepsOrder: true,
  } as const;
  const apply = (input: Value, chance: number, training: boolean): Value => {
    check(chance >= 0 && chance <= 1, () => `the probability p must be between 0 and 1, but is ${chance}`);
    return training && chance > 0 ? dropout(input, chance, maskOf(input), drop) : input;
  };
  defineOp({
    name: `nn.functional.${name}`,
    ...common,
    params: {
      input: p.tensor,
      p: p.withDefault(p.float, 0.5),
      training: p.flag(drop === zeroing),
      inplace: p.flag(false),
    },
    decompose: (args) => apply(args.input, args.p, args.training),
  });
  if (topLevel) {
    defineOp({
      name: topLevel,
      ...common,
      params: { input: p.tensor, p: p.float, train: p.bool },
      inplace: true,
      decompose: (args) => apply(args.input, args.p, args.train),
    });
  }
}
