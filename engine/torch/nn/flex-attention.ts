/** `nn.attention.flex_attention`. */
import { mathType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { bindCall, type Call, defineSignature } from "../../core/signature.ts";
import { type Device, deviceNamed } from "../../host/index.ts";
import { FormulaTrace, type Traced, withFormula } from "../func/formula-trace.ts";
import { vmap } from "../func/vmap.ts";
import * as torch from "../tensor/generated/torch.ts";
import { type DeviceLike, keep, operator, temporaries, Tensor } from "../tensor/index.ts";

/** Each argument is one element: the score, and the int32 positions of the batch, the head, the query and the key. */
export type ScoreMod = (score: Tensor, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) => Tensor;
/** True where the query may see the key. */
export type MaskMod = (b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) => Tensor;

const [flex, blockStates, blockTable] = ["_flex_attention", "_block_states", "_block_table"].map(
  operator<(...args: unknown[]) => never>,
);
const INDICES = ["int32", "int32", "int32", "int32"] as const;
const [PARTIAL, FULL] = [1, 2];
const DEFAULT_BLOCK_SIZE = 128;

const withMask = <T>(mask_mod: MaskMod, device: Device, use: (traced: Traced) => T): T =>
  withFormula(new FormulaTrace("mask_mod", INDICES, device), (b, h, q, kv) => [mask_mod(b, h, q, kv)], use);

export const noop_mask: MaskMod = (b) => b.new_ones([], { dtype: "bool" });

export const and_masks =
  (...mask_mods: MaskMod[]): MaskMod =>
  (...at) =>
    mask_mods.reduce((all, each) => all.logical_and(each(...at)), noop_mask(...at));

export const or_masks =
  (...mask_mods: MaskMod[]): MaskMod =>
  (...at) =>
    mask_mods.reduce((any, each) => any.logical_or(each(...at)), noop_mask(...at).logical_not());

type Pair = readonly [queries: number, keys: number];
const pairOf = (size: number | readonly number[]): Pair =>
  typeof size === "number" ? [size, size] : [size[0], size[1]];

/** Which blocks of the score matrix are hidden, partly visible or full. Attention never touches the hidden ones. */
export class BlockMask {
  /** @internal What the kernels walk, along the queries and along the keys. */
  readonly tables: Tensor[];

  /** @internal `states` is [B, H, query blocks, key blocks]. */
  constructor(
    private readonly states: Tensor,
    readonly seq_lengths: Pair,
    readonly BLOCK_SIZE: Pair,
    readonly mask_mod: MaskMod,
  ) {
    this.tables = temporaries(() => [keep(states), states.mT].map((each) => keep(blockTable(each))));
  }

  /** From the number of blocks that each row of blocks sees, and their positions. `mask_mod` applies to those that are not full. */
  static from_kv_blocks(kv_num_blocks: Tensor, kv_indices: Tensor, ...args: Call<typeof fromBlocks>): BlockMask {
    const given = bindCall("from_kv_blocks", fromBlocks, args);
    const sizes = pairOf(given.BLOCK_SIZE);
    const lengths = pairOf(given.seq_lengths ?? [kv_indices.size(-2) * sizes[0], kv_indices.size(-1) * sizes[1]]);
    const listed = (counts: Tensor, indices: Tensor): Tensor => {
      const isListed = torch.arange(indices.size(-1), { device: indices.device }).lt(counts.unsqueeze(-1));
      const none = indices.new_zeros(indices.shape.with(-1, Math.ceil(lengths[1] / sizes[1])), { dtype: "int32" });
      return none.scatter_add(-1, indices.long().mul(isListed), isListed.int()).clamp({ max: 1 });
    };
    const states = temporaries(() => {
      const partial = listed(kv_num_blocks, kv_indices);
      const { full_kv_num_blocks: counts, full_kv_indices: indices } = given;
      const all = counts && indices ? partial.maximum(listed(counts, indices).mul(FULL)) : partial;
      return all.reshape([1, 1, ...all.shape].slice(-4));
    });
    return new BlockMask(states, lengths, sizes, given.mask_mod ?? noop_mask);
  }

  private counts(state: number, states = this.states): Tensor {
    return states.eq(state).sum(-1).int();
  }
  private indices(state: number, states = this.states): Tensor {
    return states.ne(state).int().argsort({ dim: -1, stable: true }).int();
  }

  get kv_num_blocks(): Tensor {
    return this.counts(PARTIAL);
  }
  get kv_indices(): Tensor {
    return this.indices(PARTIAL);
  }
  get full_kv_num_blocks(): Tensor {
    return this.counts(FULL);
  }
  get full_kv_indices(): Tensor {
    return this.indices(FULL);
  }
  get shape(): number[] {
    return [...this.states.shape.slice(0, 2), ...this.seq_lengths];
  }

  /** For each block, 1 unless it is hidden. */
  to_dense(): Tensor {
    return this.states.clamp({ max: 1 });
  }

  /** The percentage of the blocks that are hidden. */
  async sparsity(): Promise<number> {
    const computed = await temporaries(() => this.to_dense().sum()).item();
    return 100 * (1 - computed / this.states.numel());
  }

  to(device: DeviceLike): BlockMask {
    return new BlockMask(this.states.to(device), this.seq_lengths, this.BLOCK_SIZE, this.mask_mod);
  }
}

const fromBlocks = defineSignature(
  (
    full_kv_num_blocks: Tensor | null = null,
    full_kv_indices: Tensor | null = null,
    BLOCK_SIZE: number | readonly number[] = DEFAULT_BLOCK_SIZE,
    mask_mod: MaskMod | null = null,
    seq_lengths: readonly number[] | null = null,
  ) => ({ full_kv_num_blocks, full_kv_indices, BLOCK_SIZE, mask_mod, seq_lengths }),
);

const extents = defineSignature(
  (
    B: number | null,
    H: number | null,
    Q_LEN: number,
    KV_LEN: number,
    device: DeviceLike | null = null,
    BLOCK_SIZE: number | readonly number[] = DEFAULT_BLOCK_SIZE,
  ) => ({
    B,
    H,
    Q_LEN,
    KV_LEN,
    device,
    BLOCK_SIZE,
  }),
);

/** A batch size or a count of heads that is null means the same mask for all. No dense mask is ever in memory. */
export function create_block_mask(mask_mod: MaskMod, ...args: Call<typeof extents>): BlockMask {
  const { B, H, Q_LEN, KV_LEN, device, BLOCK_SIZE } = bindCall("create_block_mask", extents, args);
  check(typeof mask_mod === "function", "create_block_mask takes a function of (b, h, q_idx, kv_idx) first");
  const [place, sizes] = [deviceNamed(device ?? undefined), pairOf(BLOCK_SIZE)];
  const all = [B ?? 1, H ?? 1, Q_LEN, KV_LEN, ...sizes];
  const states = withMask(mask_mod, place, ({ formula, tensors, numbers }): Tensor =>
    blockStates(formula, all, tensors, numbers, place.name),
  );
  return new BlockMask(states, [Q_LEN, KV_LEN], sizes, mask_mod);
}

/** The dense mask, [B, H, Q_LEN, KV_LEN], as `scaled_dot_product_attention` takes it. */
export function create_mask(mask_mod: MaskMod, ...args: Call<typeof extents>): Tensor {
  const { B, H, Q_LEN, KV_LEN, device } = bindCall("create_mask", extents, args);
  const [b, h, q, kv] = [B ?? 1, H ?? 1, Q_LEN, KV_LEN].map((size) => torch.arange(size, { dtype: "int32", device }));
  const mapped = [3, 2, 1, 0].reduce(
    (fn, at) =>
      vmap(
        fn,
        INDICES.map((_, other) => (other === at ? 0 : null)),
      ),
    mask_mod,
  );
  return mapped(b, h, q, kv);
}

const settings = defineSignature(
  (
    score_mod: ScoreMod | null = null,
    block_mask: BlockMask | null = null,
    scale: number | null = null,
    enable_gqa = false,
    return_lse = false,
    kernel_options: object | null = null,
  ) => ({ score_mod, block_mask, scale, enable_gqa, return_lse, kernel_options }),
);

type Options = Partial<ReturnType<typeof settings>>;

/** Attention whose scores pass through `score_mod`, in one kernel that skips what `block_mask` hides. */
export function flex_attention(
  query: Tensor,
  key: Tensor,
  value: Tensor,
  options: Options & { return_lse: true },
): [Tensor, Tensor];
export function flex_attention(query: Tensor, key: Tensor, value: Tensor, ...args: Call<typeof settings>): Tensor;
export function flex_attention(query: Tensor, key: Tensor, value: Tensor, ...args: unknown[]): Tensor | Tensor[] {
  const { score_mod, block_mask: mask, scale, enable_gqa, return_lse } = bindCall("flex_attention", settings, args);
  check(query instanceof Tensor, "flex_attention takes a query, a key and a value first");
  check(!mask || mask instanceof BlockMask, "flex_attention: block_mask must come from create_block_mask");
  const { device } = query.storage;
  const attend = (scores: Traced, masks?: Traced): Tensor[] => {
    const tensors = [...scores.tensors, ...(mask?.tables ?? []), ...(masks?.tensors ?? [])];
    const [numbers, sizes] = [
      [...scores.numbers, ...(masks?.numbers ?? [])],
      mask ? [...mask.seq_lengths, ...mask.BLOCK_SIZE] : [],
    ];
    return flex(query, key, value, scale, enable_gqa, scores.formula, tensors, numbers, masks?.formula ?? -1, sizes);
  };
  const [output, logSumExp] = withFormula(
    new FormulaTrace("score_mod", [mathType(query.dtype), ...INDICES], device),
    (score, b, h, q, kv) => [score_mod ? score_mod(score, b, h, q, kv) : score],
    (scores) => (mask ? withMask(mask.mask_mod, device, (masks) => attend(scores, masks)) : attend(scores)),
  );
  return return_lse ? [output, logSumExp] : (logSumExp.dispose(), output);
}
