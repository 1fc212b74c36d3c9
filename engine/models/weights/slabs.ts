/**
 * Dawn rounds a buffer of under 4 MiB up to a power of two, which costs a 4-bit model of four billion parameters 170 MiB.
 * So the parts of quantized weights that would be rounded become views of a few larger tensors.
 */
import { ELEMENT_BYTES } from "../../core/dtype.ts";
import * as torch from "../../index.ts";
import type { Tensor } from "../../index.ts";
import type { TensorType } from "./checkpoint.ts";
import { bytesOf } from "./layers.ts";

const ROUNDED_BELOW = 2 ** 22;
/** A view's offset is a number that its kernels are given, so up to this loss the parts stay apart. */
const TOLERATED_BYTES = 2 ** 25;
const SLAB_BYTES = 2 ** 24;
const ALIGNMENT = 256;

const lossOf = (bytes: number): number => (bytes < ROUNDED_BELOW ? 2 ** Math.ceil(Math.log2(bytes)) - bytes : 0);
const roomOf = (type: TensorType): number => ALIGNMENT * Math.ceil(bytesOf(type) / ALIGNMENT);

function cut(types: readonly TensorType[], device: torch.device): [TensorType, Tensor][] {
  const [{ dtype }] = types;
  // With no view at offset 0, all layers share their kernels.
  let end = ALIGNMENT;
  const starts = types.map((type) => (end += roomOf(type)) - roomOf(type));
  const width = ELEMENT_BYTES[dtype];
  return torch.scope(() => {
    const slab = torch.empty([end / width], { dtype, device });
    return types.map((type, at) => [
      type,
      slab
        .narrow(0, starts[at] / width, bytesOf(type) / width)
        .view(type.shape)
        .detach(),
    ]);
  });
}

/** Uninitialised tensors for those of `types` that are better off together. */
export function inSlabs(types: readonly TensorType[], device: torch.device): Map<TensorType, Tensor> {
  const rounded = types.filter((type) => lossOf(bytesOf(type)) > 0);
  const loss = rounded.reduce((sum, type) => sum + lossOf(bytesOf(type)), 0);
  if (device !== "webgpu" || loss <= TOLERATED_BYTES) return new Map();
  const slabs: { readonly types: TensorType[]; room: number }[] = [];
  for (const type of rounded.toSorted((a, b) => bytesOf(b) - bytesOf(a))) {
    const fits = ({ types: [{ dtype }], room }: (typeof slabs)[number]): boolean =>
      dtype === type.dtype && room >= roomOf(type);
    const slab = slabs.find(fits) ?? slabs[slabs.push({ types: [], room: SLAB_BYTES - ALIGNMENT }) - 1];
    slab.types.push(type);
    slab.room -= roomOf(type);
  }
  return new Map(slabs.flatMap((slab) => cut(slab.types, device)));
}
