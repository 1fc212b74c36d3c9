/** Makes shards of the tensors that the ranks already have. */
import { check } from "../../core/errors.ts";
import { describeValue, type Tensor } from "../tensor/index.ts";
import type { DeviceMesh } from "./mesh.ts";
import type { Placement } from "./placement.ts";
import { isTracked, positionsOf } from "./redistribute.ts";
import { cutsOf, localShape, type Shards } from "./spec.ts";

/** Another handle on the same elements, which gradients flow through. */
export const viewOf = (local: Tensor): Tensor => local.expand(local.shape);

export function join(
  sources: readonly Tensor[],
  mesh: DeviceMesh,
  placements: readonly Placement[],
  given?: readonly number[],
): Shards {
  const [first] = sources;
  const isFirstCopy = (position: number, dims: readonly number[]): boolean =>
    dims.every((dim) => mesh.coordinate(position, dim) === 0);
  const sizeOf = (_: number, dim: number): number => {
    const others = mesh.dims.filter((meshDim) => !cutsOf(placements, dim).some((cut) => cut.meshDim === meshDim));
    const parts = sources.filter((_, position) => isFirstCopy(position, others));
    return parts.reduce((sum, { shape }) => sum + (shape[dim] ?? 0), 0);
  };
  const spec = { mesh, placements, shape: given ?? first.shape.map(sizeOf) };
  sources.forEach((source, position) => {
    const expected = localShape(spec, position);
    check(
      source.shape.join() === expected.join() && source.dtype === first.dtype && source.device === first.device,
      () =>
        `from_local: rank ${mesh.ranks[position]} has ${describeValue(source)} on ${source.device}, but its part of ` +
        `[${spec.shape.join(", ")}] is a ${first.dtype} tensor of shape [${expected.join(", ")}] on ${first.device}`,
    );
  });
  // A tensor that several ranks were given is copied for each, and the gradients of mere replicas count once.
  const copied = mesh.dims.filter((dim) => placements[dim].is_replicate());
  const locals = positionsOf(mesh).map((position) => {
    const source = sources[position];
    if (sources.indexOf(source) === sources.lastIndexOf(source)) return viewOf(source);
    const shared = copied.filter((dim) =>
      mesh.groups(dim).some((group) => group.includes(position) && sources[group[0]] === source),
    );
    return isFirstCopy(position, shared) || !isTracked([source]) ? source.clone() : mutedCopy(source);
  });
  return { ...spec, locals };
}

/** A copy that requires grad, as its twins on other ranks do, but passes back only zeros. */
const mutedCopy = (source: Tensor): Tensor => source.where(source.new_zeros([], { dtype: "bool" }), source.detach());
