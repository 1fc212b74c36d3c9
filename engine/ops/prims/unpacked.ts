import { batchAlike } from "./batching.ts";
import { definePrimitive, type Node } from "./primitive.ts";
import { bind, type Value } from "./value.ts";

const unpackedPrimitive = definePrimitive({
  name: "unpacked",
  cost: 0,
  batch: batchAlike,
  infer: ([x]) => [x],
  vjp: ({ grad }) => [grad],
  element: (body, { inputs: [x] }, at) => body.read(x, at),
});

/** Marks a value that is far larger than what it is made from. It is never stored or saved: each reader computes it. */
export const unpacked = (x: Value): Value => bind(unpackedPrimitive, [x], undefined);

export const isUnpacked = ({ op }: Node): boolean => op === unpackedPrimitive.name;
