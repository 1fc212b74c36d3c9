import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { full, gather, pad, positions, sizeValue, type Value, where } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

interface Margin {
  readonly dim: number;
  readonly before: Size;
  readonly after: Size;
}

/** `amounts` holds a pair for the last dimension, then one for the dimension before it, and so on. */
function marginsOf(input: Value, amounts: readonly Size[]): Margin[] {
  check(
    amounts.length % 2 === 0 && amounts.length <= 2 * input.ndim,
    () => `pad ${S.show(amounts)} must hold at most one pair for each dimension of shape ${S.show(input.sizes)}`,
  );
  return range(amounts.length / 2).map((i) => ({
    dim: input.ndim - 1 - i,
    before: amounts[2 * i],
    after: amounts[2 * i + 1],
  }));
}

function padConstant(input: Value, amounts: readonly Size[], value: Value | null): Value {
  const margins = marginsOf(input, amounts);
  for (const { dim, before, after } of margins) {
    check(
      S.atMost(0, S.total([input.sizes[dim], S.min(before, 0), S.min(after, 0)])),
      () => `pad ${S.show(amounts)} crops more than there is of shape ${S.show(input.sizes)}`,
    );
  }
  const grow = (x: Value): Value =>
    margins.reduce((grown, { dim, before, after }) => pad(grown, dim, before, after), x);
  if (!value || Object.is(value.known, 0)) return grow(input);
  return where(grow(full(input.sizes, 1, "bool")), grow(input), value.to(input.dtype));
}

type Mode = "reflect" | "replicate" | "circular";

/** Where in a dimension of `size` the element at `place`, which may be outside it, comes from. */
function sourceOf(mode: Mode, place: Value, size: Size, { before, after }: Margin): Value {
  const last = sizeValue(S.sub(size, 1), "int32");
  if (mode === "replicate") return place.maximum(0).minimum(last);
  const widest = S.max(before, after);
  const tooWide = (): string =>
    `${mode} padding of ${S.hint(widest)} is too wide for a dimension of size ${S.hint(size)}`;
  if (mode === "reflect") {
    check(S.less(widest, size), tooWide);
    return last.sub(last.sub(place.abs()).abs());
  }
  check(S.atMost(widest, size), tooWide);
  // What is cropped away does not come round again.
  const first = S.max(S.mul(before, -1), 0);
  const length = S.add(S.sub(size, first), S.min(after, 0));
  check(S.atMost(1, length), "circular padding cannot crop a whole dimension");
  const [start, period] = [first, length].map((amount) => sizeValue(amount, "int32"));
  return place
    .sub(start)
    .add(sizeValue(S.mul(length, size === length ? 1 : S.ceilDiv(size, length)), "int32"))
    .rem(period)
    .add(start);
}

function padFromInput(input: Value, amounts: readonly Size[], mode: Mode): Value {
  const margins = marginsOf(input, amounts);
  check(
    margins.length >= 1 && margins.length <= 3 && [1, 2].includes(input.ndim - margins.length),
    () =>
      `${mode} padding of ${margins.length} dimensions needs 1 or 2 more before them, but the shape is ${S.show(input.sizes)}`,
  );
  const sizes = [...input.sizes];
  for (const { dim, before, after } of margins) {
    sizes[dim] = S.total([sizes[dim], before, after]);
    check(S.atMost(1, sizes[dim]), () => `pad ${S.show(amounts)} leaves nothing of shape ${S.show(input.sizes)}`);
  }
  const addressing: (Value | number)[] = range(input.ndim);
  for (const margin of margins) {
    const place = positions(sizes, margin.dim).sub(sizeValue(margin.before, "int32"));
    addressing[margin.dim] = sourceOf(mode, place, input.sizes[margin.dim], margin);
  }
  return gather(input, addressing, sizes);
}

const fillValue = p.optional(p.knowing(p.scalar, [0]));

export const padOperator = defineOp({
  name: "nn.functional.pad",
  doc: "Adds margins: `pad` holds a pair for the last dimension, then one for the dimension before it, and so on.",
  params: {
    input: p.tensor,
    pad: p.sizes,
    mode: p.withDefault(p.choice("constant", "reflect", "replicate", "circular"), "constant"),
    value: fillValue,
  },
  keepsOrder: true,
  decompose: ({ input, pad: amounts, mode, value }) => {
    if (mode === "constant") return padConstant(input, amounts, value);
    check(!value || value.known === 0, () => `the mode "${mode}" takes no value`);
    return padFromInput(input, amounts, mode);
  },
});

defineOp({
  name: "constant_pad_nd",
  doc: "Adds margins that hold `value`.",
  params: { input: p.tensor, pad: p.sizes, value: fillValue },
  only: "function",
  keepsOrder: true,
  decompose: ({ input, pad: amounts, value }) => padConstant(input, amounts, value),
});
