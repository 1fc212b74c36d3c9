/** Windows that slide over the last dimensions of a tensor: what convolution, pooling and `unfold` share. */
import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { defineComposite, pad, type Value, window } from "./prims/index.ts";
import * as p from "./parameters.ts";

/** Tap `k` of window `o` lies at `o · stride + k · dilation - before` in the input. */
export interface Sweep {
  readonly input: Size;
  readonly output: Size;
  readonly kernel: number;
  readonly stride: number;
  readonly dilation: number;
  readonly before: number;
}

export type PerAxis = number | readonly number[];

/** One integer for all spatial dimensions, or one for each. Unlike `ints`, it is never spread over arguments. */
export const perAxis = p.literal<PerAxis>("number | readonly number[]");

export function expandPerAxis(name: string, value: unknown, rank: number, least: number): number[] {
  const list: unknown[] = Array.isArray(value) ? value : [value];
  check(
    (list.length === 1 || list.length === rank) && list.every((entry) => Number.isInteger(entry)),
    () => `${name} must be an integer${rank > 1 ? ` or ${rank} integers` : ""}, but is ${JSON.stringify(value)}`,
  );
  const numbers = range(rank).map((axis) => Number(list[axis % list.length]));
  check(Math.min(...numbers) >= least, () => `${name} must be at least ${least}, but is ${JSON.stringify(value)}`);
  return numbers;
}

export const spanOf = ({ kernel, dilation }: Pick<Sweep, "kernel" | "dilation">): number => (kernel - 1) * dilation + 1;

/** Counts the windows that fit. With `ceil`, the last may hang over the end, if it starts inside the input. */
export function fitWindows(sweep: Omit<Sweep, "output">, after = sweep.before, ceil = false): Sweep {
  const { input, stride, before } = sweep;
  const room = S.add(input, before + after - spanOf(sweep) + (ceil ? stride - 1 : 0));
  check(
    S.atMost(0, room),
    () =>
      `a window of ${spanOf(sweep)} does not fit a dimension of size ${S.hint(input) + before + after}, with padding`,
  );
  const last = S.floorDiv(room, stride);
  const startsOutside = ceil && S.atMost(S.add(input, before), S.mul(last, stride));
  return { ...sweep, output: startsOutside ? last : S.add(last, 1) };
}

/** Accepts [C, …] or [N, C, …] with `rank` spatial dimensions, of which only the batch may be empty. */
export function checkSpatial(input: Value, rank: number): void {
  check(
    (input.ndim === rank + 1 || input.ndim === rank + 2) &&
      input.sizes.slice(-rank - 1).every((size) => !S.equal(size, 0)),
    () =>
      `expected a ${rank + 1}-D input, or a ${rank + 2}-D batch, with no empty dimension but the batch; ` +
      `got shape ${S.show(input.sizes)}`,
  );
}

interface Sliding {
  readonly sweeps: readonly Sweep[];
  /** What a tap outside the input reads. */
  readonly fill?: number;
}

/** [lead…, inputs…] as [lead…, outputs…, kernels…]. It takes no memory. */
export const slide: (inputs: readonly Value[], attrs: Sliding) => Value = defineComposite<Sliding>({
  name: "slide",
  forward: ([x], { sweeps, fill = 0 }) => {
    const lead = x.ndim - sweeps.length;
    const padded = sweeps.reduce((grown, sweep, axis) => {
      const reach = S.add(S.mul(S.sub(sweep.output, 1), sweep.stride), spanOf(sweep) - sweep.before);
      return pad(grown, lead + axis, sweep.before, S.max(S.sub(reach, sweep.input), 0), { value: fill });
    }, x);
    const sizes = [...x.sizes.slice(0, lead), ...sweeps.map((s) => s.output), ...sweeps.map((s) => s.kernel)];
    const steps = range(x.ndim).map((dim) => {
      const row = sizes.map(() => 0);
      if (dim < lead) return row.with(dim, 1);
      return row.with(dim, sweeps[dim - lead].stride).with(dim + sweeps.length, sweeps[dim - lead].dilation);
    });
    return window(padded, { sizes, starts: steps.map(() => 0), steps });
  },
  vjp: ({ attrs, grad }) => [overlapAdd([grad], attrs)],
});

/**
 * A sweep run backwards, as a sweep of stride 1 over its outputs. Input positions are split into rows of `stride`
 * phases; a position meets only every `stride`-th tap, so no work goes to the taps that miss it.
 */
export function reversed(sweep: Sweep): Sweep {
  const { input, output, stride, before } = sweep;
  const kernel = stride === 1 ? sweep.kernel : Math.ceil(spanOf(sweep) / stride);
  const dilation = stride === 1 ? sweep.dilation : 1;
  return {
    input: output,
    output: S.ceilDiv(S.add(input, before % stride), stride),
    kernel,
    stride: 1,
    dilation,
    before: (kernel - 1) * dilation - Math.floor(before / stride),
  };
}

/** Splits the last dimensions, the taps of `sweeps`, into [taps of the reversed sweeps…, phases…]. */
export function splitTaps(x: Value, sweeps: readonly Sweep[]): Value {
  const lead = x.ndim - sweeps.length;
  const taps = sweeps.map((sweep) => reversed(sweep).kernel);
  const filled = sweeps.reduce(
    (grown, sweep, axis) =>
      sweep.stride === 1
        ? grown
        : pad(grown, lead + axis, 0, taps[axis] * sweep.stride - spanOf(sweep), { step: sweep.dilation }),
    x,
  );
  const tapDims = sweeps.map((_, axis) => lead + 2 * axis);
  return filled
    .reshape([...x.sizes.slice(0, lead), ...sweeps.flatMap((sweep, axis) => [taps[axis], sweep.stride])])
    .flip(tapDims.filter((_, axis) => taps[axis] > 1))
    .permute([...range(lead), ...tapDims, ...tapDims.map((dim) => dim + 1)]);
}

/** Interleaves [lead…, rows…, phases…] into [lead…, inputs…]. */
export function joinPhases(x: Value, sweeps: readonly Sweep[]): Value {
  const rank = sweeps.length;
  const lead = x.ndim - 2 * rank;
  const joined = x
    .permute([...range(lead), ...range(rank, lead).flatMap((dim) => [dim, dim + rank])])
    .reshape([...x.sizes.slice(0, lead), ...sweeps.map((sweep, axis) => S.mul(x.sizes[lead + axis], sweep.stride))]);
  return sweeps.reduce((cut, sweep, axis) => cut.slice(lead + axis, sweep.before % sweep.stride, sweep.input), joined);
}

/** The transpose of `slide`: each input position adds up the taps that cover it, so nothing is scattered. */
export const overlapAdd: (inputs: readonly Value[], attrs: Sliding) => Value = defineComposite<Sliding>({
  name: "overlap_add",
  forward: ([columns], { sweeps }) => {
    const rank = sweeps.length;
    const lead = columns.ndim - 2 * rank;
    const back = sweeps.map(reversed);
    const padded = back.reduce(
      (grown, sweep, axis) => {
        const after = S.sub(S.add(sweep.output, spanOf(sweep) - 1 - sweep.before), sweep.input);
        return pad(grown, lead + axis, sweep.before, after);
      },
      splitTaps(columns, sweeps),
    );
    const sizes = padded.sizes.toSpliced(lead, rank, ...back.map((sweep) => sweep.output));
    const steps = sizes.map((_, dim) => {
      const row = sizes.map((_, axis) => Number(axis === dim));
      return dim >= lead && dim < lead + rank ? row.with(dim + rank, back[dim - lead].dilation) : row;
    });
    const covering = window(padded, { sizes, starts: sizes.map(() => 0), steps });
    return joinPhases(covering.sum(range(rank, lead + rank)), sweeps);
  },
  vjp: ({ attrs: { sweeps }, grad }) => [slide([grad], { sweeps })],
});
