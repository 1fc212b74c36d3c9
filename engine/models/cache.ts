import { check } from "../core/errors.ts";
import * as torch from "../index.ts";
import type { Tensor } from "../index.ts";
import { temporaries } from "../torch/tensor/index.ts";
import { builtIn } from "../torch/tensor/scope.ts";

type KeysAndValues = [keys: Tensor, values: Tensor];

/** The room for `count` tokens. There are few such lengths, so that calls share kernels and graphs. */
export const roomFor = (count: number): number =>
  count > 1024 ? 1024 * Math.ceil(count / 1024) : Math.max(64, 2 ** Math.ceil(Math.log2(count)));

const kept = (tensors: readonly Tensor[]): KeysAndValues =>
  tensors.map((tensor) => torch.keep(tensor)) as KeysAndValues;

/**
 * The keys and values of the tokens so far, in tensors of a fixed length. The place to write at is a tensor too, so
 * every step of decoding has the same shapes and arguments: it builds no kernel, and compiles once.
 */
export class StaticCache {
  /** @internal The rows of tokens that it holds the first of, where `generate` filled it. */
  tokens: readonly (readonly number[])[] = [];
  readonly #layers = new Map<object, KeysAndValues>();
  readonly #constants = new Map<object, KeysAndValues>();
  #room: number;
  #length = 0;
  #next: Tensor | undefined;

  constructor({ max_cache_len }: { max_cache_len: number }) {
    check(
      Number.isInteger(max_cache_len) && max_cache_len > 0,
      () => `StaticCache: max_cache_len must be a positive whole number, not ${max_cache_len}`,
    );
    this.#room = max_cache_len;
  }

  get max_cache_len(): number {
    return this.#room;
  }

  get_seq_length(): number {
    return this.#length;
  }

  /** Makes sure that it has room for `total` tokens. */
  reserve(total: number): void {
    check(total <= this.#room, () => `The cache holds ${this.#room} tokens, too few for ${total}: raise max_cache_len`);
  }

  protected grow(room: number): void {
    for (const [layer, held] of this.#layers) {
      this.#layers.set(layer, kept(held.map((x) => torch.nn.functional.pad(x, [0, 0, 0, room - this.#room]))));
      for (const tensor of held) tensor.dispose();
    }
    this.#room = room;
  }

  /** Makes room for `count` more tokens, and gives their places. */
  advance(count: number, device: torch.device): Tensor {
    this.reserve(this.#length + count);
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
    const blank = (like: Tensor): Tensor => like.new_zeros(like.shape.with(2, this.#room));
    const held = this.#layers.get(layer) ?? kept([blank(keys), blank(values)]);
    this.#layers.set(layer, held);
    check(
      held[0].size(0) === keys.size(0),
      () => `The cache holds ${held[0].size(0)} sequences, but got ${keys.size(0)}: reset() it, or make a new one`,
    );
    held[0].index_copy_(2, places, keys);
    held[1].index_copy_(2, places, values);
    return held;
  }

  /** For cross-attention, whose keys and values are the same at every step. */
  once(layer: object, make: () => KeysAndValues): KeysAndValues {
    const held = this.#constants.get(layer) ?? kept(make());
    this.#constants.set(layer, held);
    return held;
  }

  /** Keeps the first `max_length` tokens, or with a negative number drops so many from the end. */
  crop(max_length: number): void {
    check(Number.isInteger(max_length), () => `crop: expected a whole number of tokens, but got ${max_length}`);
    this.#length = max_length < 0 ? Math.max(0, this.#length + max_length) : Math.min(this.#length, max_length);
    this.tokens = this.tokens.map((row) => row.slice(0, this.#length));
    this.#next?.fill_(this.#length);
  }

  /** Makes each sequence a copy of the one that `beam_idx` names, as beam search needs. */
  reorder_cache(beam_idx: Tensor): void {
    this.tokens = [];
    for (const tensor of [...this.#layers.values()].flat())
      temporaries(() => tensor.copy_(tensor.index_select(0, beam_idx)));
  }

  /** Forgets the tokens, and frees their memory. */
  reset(): void {
    for (const layers of [this.#layers, this.#constants]) {
      for (const tensor of [...layers.values()].flat()) tensor.dispose();
      layers.clear();
    }
    this.#next?.dispose();
    [this.#length, this.#next, this.tokens] = [0, undefined, []];
  }
}

/** A cache that grows as it must, in a few large steps. Pass one to `generate` for each turn of a chat. */
export class DynamicCache extends StaticCache {
  constructor() {
    super({ max_cache_len: roomFor(1) });
  }

  override reserve(total: number): void {
    if (total > this.max_cache_len) this.grow(roomFor(total));
  }
}

builtIn(StaticCache, DynamicCache);
