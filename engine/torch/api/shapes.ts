import { check } from "../../core/errors.ts";
import { broadcastSizes } from "../../core/layout.ts";
import { hint } from "../../core/size.ts";
import type { Tensor } from "../tensor/index.ts";

/** The shape that tensors of these shapes broadcast to. */
export function broadcast_shapes(...shapes: readonly (number | readonly number[])[]): number[] {
  const lists = shapes.map((shape) => [shape].flat());
  check(
    lists.flat().every((size) => Number.isInteger(size) && size >= 0),
    "broadcast_shapes: a shape must be an array of whole numbers that are not negative",
  );
  return broadcastSizes([], ...lists).map(hint);
}

export const numel = (input: Tensor): number => input.numel();
