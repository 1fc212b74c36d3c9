/** What the models' attention layers share. */
import { check } from "../core/errors.ts";
import type { Tensor } from "../index.ts";
import { asUserCode, isBuiltIn } from "../torch/tensor/scope.ts";
import type { StaticCache } from "./cache.ts";
import type { Collector } from "./layer-outputs.ts";
import * as torch from "../index.ts";

const F = torch.nn.functional;

/** Who may see whom, worked out once for all the layers. */
export interface AttentionContext {
  readonly attn_mask?: Tensor | null;
  readonly is_causal?: boolean;
  readonly cache?: StaticCache | null;
  /** In causal self-attention, the places of the new tokens in their sequence. */
  readonly places?: Tensor;
  /** Lets the cache forget the keys that are further back. */
  readonly window?: number;
  /** Gets each layer's weights. */
  readonly collector?: Collector;
}

function checkMask(mask: Tensor, batch: number, lengths: readonly number[]): void {
  check(
    mask.shape[0] === batch && lengths.includes(mask.shape[1]),
    () => `The attention mask has shape [${mask.shape}], but there are ${batch} sequences of ${lengths[0]} tokens`,
  );
}

/** Every query sees all the positions of `source` but its padding. */
export function padding_context(
  source: Tensor,
  mask: Tensor | null,
  cache: StaticCache | null = null,
): AttentionContext {
  if (mask) checkMask(mask, source.shape[0], [source.shape[1]]);
  return { attn_mask: mask?.ne(0).get(":", null, null), cache };
}

/** Each token sees those before it, the cache's included. `limit` is the most that the model has positions for. */
export function causal_context(
  tokens: Tensor,
  mask: Tensor | null,
  cache: StaticCache | null,
  limit = Infinity,
): AttentionContext & { readonly places: Tensor } {
  const { device, shape } = tokens;
  const total = shape[1] + (cache?.get_seq_length() ?? 0);
  check(total <= limit, () => `The sequence has ${total} tokens, but the model has positions for only ${limit}`);
  cache?.reserve(total);
  const keys = cache?.max_cache_len ?? total;
  if (mask) checkMask(mask, shape[0], [total, keys]);
  const places = cache?.advance(shape[1], device) ?? torch.arange(total, { device });
  if (!mask && !cache) return { places, is_causal: true };
  const earlier = torch.arange(keys, { device }).le(places.unsqueeze(1));
  if (!mask) return { places, cache, attn_mask: earlier };
  const whole = mask.shape[1] === keys ? mask : F.pad(mask, [0, keys - total]);
  return { places, cache, attn_mask: earlier.logical_and(whole.ne(0).get(":", null, null)) };
}

/** The same, where a token sees only the last `window` of those, its own included. */
export function within_window<Context extends AttentionContext & { readonly places: Tensor }>(
  context: Context,
  window: number | null,
): Context {
  const { places, cache, attn_mask } = context;
  const keys = cache?.max_cache_len ?? places.size(0);
  if (window === null) return context;
  // A cache of the user's may keep its keys in any way.
  const forgetting = cache && isBuiltIn(cache.constructor) ? { ...context, window } : context;
  if (keys <= window) return forgetting;
  const held = cache?.places_of_keys(places, forgetting.window) ?? places;
  const behind = places.unsqueeze(1).sub(held);
  const allowed = attn_mask?.index_select(-1, held.clamp_min(0)).logical_and(held.ge(0)) ?? behind.ge(0);
  return { ...forgetting, is_causal: false, attn_mask: behind.lt(window).logical_and(allowed) };
}

/** [batch, heads, queries, keys]. A row that the mask hides altogether is zeros, as in the kernels. */
function weightsOf(
  query: Tensor,
  key: Tensor,
  { attn_mask, is_causal }: AttentionContext,
  scale: number | null,
): Tensor {
  const products = query.matmul(key.repeat_interleave(query.size(1) / key.size(1), 1).mT);
  const scores = products.float().mul(scale ?? query.size(-1) ** -0.5);
  const earlier = is_causal ? scores.new_ones(scores.shape.slice(-2), { dtype: torch.bool }).tril() : null;
  const apply = (x: Tensor, mask?: Tensor | null): Tensor =>
    !mask ? x : mask.dtype === torch.bool ? x.where(mask, -Infinity) : x.add(mask);
  const masked = apply(apply(scores, attn_mask), earlier);
  const isHidden = masked.amax(-1, true).eq(-Infinity);
  return masked.masked_fill(isHidden, 0).softmax(-1).masked_fill(isHidden, 0).to(query.dtype);
}

/** [batch, tokens, heads × width] as [batch, heads, tokens, width]. */
export const split_heads = (x: Tensor, heads: number): Tensor => x.unflatten(-1, [heads, -1]).transpose(1, 2);

/**
 * Attention with the heads joined again. `layer` names its entry in the cache. `project` gives the keys and values; in
 * cross-attention with a cache it runs only once.
 */
export function attend(
  layer: torch.nn.Module,
  query: Tensor,
  project: () => [keys: Tensor, values: Tensor],
  { attn_mask = null, is_causal = false, cache, places, window, collector }: AttentionContext = {},
  { dropout = 0, scale = null }: { dropout?: number; scale?: number | null } = {},
): Tensor {
  const recall = (from: StaticCache): [Tensor, Tensor] =>
    places ? from.update(layer, ...project(), places, window) : from.once(layer, project);
  const [key, value] = !cache
    ? project()
    : isBuiltIn(cache.constructor)
      ? recall(cache)
      : asUserCode(null, () => recall(cache));
  if (collector) {
    const all = F.dropout(weightsOf(query, key, { attn_mask, is_causal }, scale), dropout, layer.training);
    const inOrder = (from: StaticCache, own: Tensor): Tensor =>
      all
        .new_zeros(all.shape.with(3, from.max_cache_len))
        .index_add(3, from.places_of_keys(own, window).clamp_min(0), all)
        .narrow(3, 0, from.get_seq_length());
    collector.addAttention(cache && places ? inOrder(cache, places) : all);
    return all
      .matmul(value.repeat_interleave(query.size(1) / value.size(1), 1))
      .transpose(1, 2)
      .flatten(2);
  }
  const enable_gqa = key.shape[1] !== query.shape[1];
  const options = { attn_mask, is_causal, scale, enable_gqa, dropout_p: layer.training ? dropout : 0 };
  return F.scaled_dot_product_attention(query, key, value, options).transpose(1, 2).flatten(2);
}
