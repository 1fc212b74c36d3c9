/** Rotary positions: how far each pair of a head's channels turns from one position to the next. */
import { check } from "../core/errors.ts";
import * as torch from "../index.ts";
import type { Tensor } from "../index.ts";
import { check_setting } from "./config.ts";

/** transformers' `rope_parameters`. */
export interface RopeParameters {
  rope_type?: string;
  /** The older name of `rope_type`. */
  type?: string;
  rope_theta?: number;
  partial_rotary_factor?: number | null;
  factor?: number | null;
  original_max_position_embeddings?: number;
  attention_factor?: number | null;
  low_freq_factor?: number;
  high_freq_factor?: number;
  beta_fast?: number | null;
  beta_slow?: number | null;
  mscale?: number | null;
  mscale_all_dim?: number | null;
  truncate?: boolean;
  short_factor?: number[];
  long_factor?: number[];
}

/** Plain numbers, since `half()` would round a buffer. */
export interface Rope {
  readonly inv_freq: readonly number[];
  /** The frequencies for a text that is longer than `after`. */
  readonly long?: { readonly inv_freq: readonly number[]; readonly after: number };
  /** Of the cosines and the sines. */
  readonly scaling: number;
}

export type Rotation = readonly [cos: Tensor, sin: Tensor];

const clamp = (share: number): number => Math.min(1, Math.max(0, share));

/** `positions` is the config's `max_position_embeddings`. */
export function rope_of(rope: RopeParameters, head_dim: number, positions: number): Rope {
  const kind = rope.rope_type ?? rope.type ?? "default";
  check_setting("rope_type", kind, ["default", "linear", "llama3", "yarn", "longrope"]);
  const width = Math.floor(head_dim * (rope.partial_rotary_factor ?? 1));
  check(
    width > 0 && width <= head_dim && width % 2 === 0,
    `Rotary positions cannot turn ${width} of ${head_dim} channels`,
  );
  const { rope_theta: theta = 10000, original_max_position_embeddings: trained = positions } = rope;
  const factor = rope.factor ?? (kind === "yarn" || kind === "longrope" ? positions / trained : 1);
  const plain = Array.from({ length: width / 2 }, (_, pair) => theta ** ((-2 * pair) / width));
  /** `kept` is 1 for a pair that turns as it was trained to, and 0 for one that is slowed by the whole factor. */
  const slowed = (kept: (turn: number, pair: number) => number): number[] =>
    plain.map((turn, pair) => turn * (clamp(kept(turn, pair)) * (1 - 1 / factor) + 1 / factor));

  if (kind === "llama3") {
    // Only the pairs that made few turns over the trained length are slowed.
    const { low_freq_factor: low = 1, high_freq_factor: high = 4 } = rope;
    return { inv_freq: slowed((turn) => ((trained * turn) / (2 * Math.PI) - low) / (high - low)), scaling: 1 };
  }
  if (kind === "yarn") {
    const pairWith = (turns: number): number =>
      (width * Math.log(trained / (turns * 2 * Math.PI))) / (2 * Math.log(theta));
    const [fast, slow] = [pairWith(rope.beta_fast || 32), pairWith(rope.beta_slow || 1)];
    const low = Math.max(rope.truncate === false ? fast : Math.floor(fast), 0);
    const high = Math.min(rope.truncate === false ? slow : Math.ceil(slow), width - 1);
    const gain = (weight: number): number => (factor <= 1 ? 1 : 0.1 * weight * Math.log(factor) + 1);
    const usual = rope.mscale && rope.mscale_all_dim ? gain(rope.mscale) / gain(rope.mscale_all_dim) : gain(1);
    return {
      inv_freq: slowed((_, pair) => 1 - (pair - low) / (high - low || 0.001)),
      scaling: rope.attention_factor ?? usual,
    };
  }
  if (kind === "longrope") {
    const [short, long] = [rope.short_factor, rope.long_factor].map((factors) => {
      check(
        factors?.length === plain.length,
        `longrope needs ${plain.length} numbers in short_factor and in long_factor`,
      );
      return plain.map((turn, pair) => turn / factors[pair]);
    });
    const usual = factor <= 1 ? 1 : Math.sqrt(1 + Math.log(factor) / Math.log(trained));
    const differs = long.some((turn, pair) => turn !== short[pair]);
    return {
      inv_freq: short,
      ...(differs && { long: { inv_freq: long, after: trained } }),
      scaling: rope.attention_factor ?? usual,
    };
  }
  return { inv_freq: kind === "linear" ? plain.map((turn) => turn / factor) : plain, scaling: 1 };
}

/** For `positions` of [tokens] or [batch, tokens], in a shape that broadcasts to [batch, heads, tokens, channels]. */
export function rotation_at({ inv_freq, long, scaling }: Rope, positions: Tensor, dtype: Tensor["dtype"]): Rotation {
  const twice = (turns: readonly number[]): Tensor =>
    torch.tensor(Float32Array.of(...turns, ...turns), { device: positions.device });
  const turns = long ? twice(long.inv_freq).where(positions.amax().ge(long.after), twice(inv_freq)) : twice(inv_freq);
  const angles = positions.float().get("...", null, ":", null).mul(turns);
  const scaled = (x: Tensor): Tensor => (scaling === 1 ? x : x.mul(scaling)).to(dtype);
  return [scaled(angles.cos()), scaled(angles.sin())];
}
