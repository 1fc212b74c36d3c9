import { check } from "../core/errors.ts";
import * as torch from "../index.ts";
import type { Tensor } from "../index.ts";

type KeysAndValues = [keys: Tensor, values: Tensor];

/** The room for `count` tokens. There are few such lengths, so that calls share kernels and graphs. */
export const roomFor = (count: number): number =>
  count > 1024 ? 1024 * Math.ceil(count / 1024) : Math.max(64, 2 ** Math.ceil(Math.log2(count)));

/**
 * The keys and values of the tokens so far, in tensors of a fixed length. The place to write at is a tensor too, so
 * every step of decoding has the same shapes and arguments: it builds no kernel, and compiles once.
 */
export class StaticCache {
  readonly max_cache_len: number;
  readonly #layers = new Map<object, KeysAndValues>();
  #length = 0;
  #next: Tensor | undefined;

  constructor({ max_cache_len }: { max_cache_len: number }) {
    check(
      Number.isInteger(max_cache_len) && max_cache_len > 0,
      () => `StaticCache: max_cache_len must be a positive whole number, not ${max_cache_len}`,
    );
    this.max_cache_len = max_cache_len;
  }

  get_seq_length(): number {
    return this.#length;
  }

  /** Makes room for `count` more tokens, and gives their places. */
  advance(count: number, device: torch.device): Tensor {
    check(
      this.#length + count <= this.max_cache_len,
      () => `The cache holds ${this.max_cache_len} tokens, too few for ${this.#length + count}: raise max_cache_len`,
    );
    this.#length += count;
    this.#next ??= torch.keep(torch.zeros([], { dtype: torch.int64, device }));
    const places = torch.arange(count, { device }).add(this.#next);
    this.#next.add_(count);
    return places;
  }

  /** @internal Counts tokens that a recording has added, which moves only the tensors. */
  countReplayed(count: number): void {
    this.#length += count;
  }

  /** Writes a layer's new [batch, heads, tokens, width] keys and values at `places`, and gives all that it holds. */
  update(layer: object, keys: Tensor, values: Tensor, places: Tensor): KeysAndValues {
    const blank = (like: Tensor): Tensor => like.new_zeros(like.shape.with(2, this.max_cache_len));
    const held = this.once(layer, () => [blank(keys), blank(values)]);
    held[0].index_copy_(2, places, keys);
    held[1].index_copy_(2, places, values);
    return held;
  }

  /** For cross-attention, whose keys and values are the same at every step. */
  once(layer: object, make: () => KeysAndValues): KeysAndValues {
    const held = this.#layers.get(layer) ?? (make().map((tensor) => torch.keep(tensor)) as KeysAndValues);
    this.#layers.set(layer, held);
    return held;
  }

  /** Forgets the tokens, and frees their memory. */
  reset(): void {
    for (const tensor of [...this.#layers.values()].flat()) tensor.dispose();
    this.#layers.clear();
    this.#next?.dispose();
    [this.#length, this.#next] = [0, undefined];
  }
}
