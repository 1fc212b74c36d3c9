/** The pieces that the primitives' rules for `vmap` are made of. */
import * as S from "../../core/size.ts";
import type { BatchContext } from "./primitive.ts";
import type { Value } from "./value.ts";

/** Puts axes of size 1 after the batch axis, so that each example broadcasts as a tensor of `rank` would. */
export const alignBatch = (x: Value, rank: number): Value =>
  x.reshape(x.sizes.toSpliced(1, 0, ...new Array<number>(rank + 1 - x.ndim).fill(1)));

/** The inputs, each with a batch axis: those that had none are repeated, which costs no memory. */
export const allBatched = <A>({ inputs, mapped, size }: BatchContext<A>): Value[] =>
  inputs.map((input, index) => (mapped[index] ? input : input.expand([size, ...input.sizes])));

export function batchPointwise<A>({ inputs, mapped, attrs, rebind }: BatchContext<A>): Value[] {
  const rank = Math.max(...inputs.map((input, index) => input.ndim - Number(mapped[index])));
  return rebind(
    inputs.map((input, index) => (mapped[index] ? alignBatch(input, rank) : input)),
    attrs,
  );
}

/** For a primitive that does not look at shapes. */
export const batchAlike = <A>(context: BatchContext<A>): Value[] => context.rebind(allBatched(context), context.attrs);

export const batchAlongDim = <A extends { readonly dim: number }>(context: BatchContext<A>): Value[] =>
  context.rebind(allBatched(context), { ...context.attrs, dim: context.attrs.dim + 1 });

export const batchAlongDims = <A extends { readonly dims: readonly number[] }>(context: BatchContext<A>): Value[] =>
  context.rebind(allBatched(context), { ...context.attrs, dims: context.attrs.dims.map((dim) => dim + 1) });

/** For a primitive whose first axis is a batch already, in its inputs and in its results. */
export function batchIntoFirstAxis<A>(context: BatchContext<A>): Value[] {
  const inputs = allBatched(context);
  const both = inputs[0].sizes.slice(0, 2);
  const merged = inputs.map((input) => input.reshape([S.product(both), ...input.sizes.slice(2)]));
  return context.rebind(merged, context.attrs).map((result) => result.reshape([...both, ...result.sizes.slice(1)]));
}
