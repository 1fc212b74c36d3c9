/** `flex_attention`, whose functions the engine traces from recordings of Python's. */
import type { Tensor } from "../../host/index.ts";
import { type BlockMask, create_block_mask, flex_attention } from "../../torch/nn/flex-attention.ts";
import type { DeviceLike } from "../../torch/tensor/index.ts";
import { temporaries } from "../../torch/tensor/scope.ts";
import { fromLibrary, type Services, waitOn } from "../bridge/work.ts";
import type { Source } from "./programs.ts";

const functionOf =
  ({ module }: Source) =>
  (...inputs: Tensor[]): Tensor =>
    (module(...inputs) as Tensor[])[0];

export const flexAttentionServices = {
  blockMask: (source: Source, sizes: [number, number, number, number], device: DeviceLike, block: number | number[]) =>
    source.attempt(() => temporaries(() => create_block_mask(functionOf(source), ...sizes, device, block))),
  sparsityOf: (mask: BlockMask) => waitOn(mask.sparsity()),
  flexAttention(inputs: [Tensor, Tensor, Tensor], scores: Source | null, block_mask: BlockMask | null, rest: object) {
    const options = { ...rest, block_mask, score_mod: scores && functionOf(scores) };
    const attend = (): unknown => fromLibrary(() => flex_attention(...inputs, options));
    return scores ? scores.attempt(attend) : attend();
  },
} satisfies Services;
