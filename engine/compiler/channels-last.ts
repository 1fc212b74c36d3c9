/**
 * A float16 convolution reads eight channels in one load if they lie side by side. It asks for that with a
 * `channels_last` node, and the images around it are then stored so too, which spares them a copy.
 */
import { range } from "../core/layout.ts";
import { type Graph, primitiveNamed, type Value } from "../ops/prims/index.ts";

export const withInnermost = ({ ndim }: Value, axis: number): number[] => [...range(ndim).toSpliced(axis, 1), axis];

/** Gives the order of an image's axes in memory. It knows an image by its count of channels; any order would be right. */
export function imageOrders({ nodes }: Graph): (value: Value) => number[] | undefined {
  const asked = nodes.flatMap(({ op, outputs: [x] }) => (op === "channels_last" && x.ndim > 4 ? [x] : []));
  const channels = new Set(asked.flatMap(({ sizes }) => sizes.slice(1, 3)));
  return (value) => {
    // The channels of a depthwise convolution's result are its groups.
    const axis = value.sizes[1] === 1 ? 0 : 1;
    // A pooling's gradient is scattered into flat images, and a template has its own order.
    const { op } = value.node;
    const isImage = value.ndim > (op === "scatter" ? 2 : 3) && primitiveNamed(op).reads !== "memory";
    return isImage && channels.has(value.sizes[axis]) ? withInnermost(value, axis) : undefined;
  };
}
