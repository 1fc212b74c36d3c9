/** A pointer into a strided tensor sees all the memory from its first element to its last. */
import { geometryOf } from "../../core/geometry.ts";
import { range } from "../../core/layout.ts";
import { aliasOf, modes } from "../../host/index.ts";
import type { Tensor } from "../tensor/index.ts";

/** A contiguous tensor of that memory. Where it has to be a copy, `writeBack` takes the tensor's elements from it. */
export function windowOf(tensor: Tensor, isWritten: boolean): { window: Tensor; writeBack?(): void } {
  const { sizes, strides, contiguous } = tensor.geometry;
  if (contiguous) return { window: tensor };
  const distinct = strides.reduce(
    (part, stride, dim) => (stride === 0 ? part.narrow(dim, 0, 1) : part),
    tensor.detach(),
  );
  const ordered = distinct.permute(range(sizes.length).sort((a, b) => strides[b] - strides[a]));
  if (ordered.geometry.contiguous) return { window: ordered };
  const span = sizes.reduce((last, size, dim) => last + (size - 1) * strides[dim], 1);
  const { storage, offset } = tensor;
  // A graph knows nothing of the gaps, and another parameter may be written in them.
  if (!isWritten && !storage.provider && !modes().capture)
    return { window: aliasOf({ storage, offset, geometry: geometryOf({ sizes: [span], strides: [1] }) }) };
  const window = distinct.new_zeros([span]);
  const elements = window.as_strided(distinct.shape, [...strides]).copy_(distinct);
  return { window, writeBack: isWritten ? () => void distinct.copy_(elements) : undefined };
}
