import { check } from "../core/errors.ts";
import * as torch from "../index.ts";
import type { Tensor } from "../index.ts";
import { temporaries } from "../torch/tensor/index.ts";
import { builtIn } from "../torch/tensor/scope.ts";

type KeysAndValues = [keys: Tensor, values: Tensor];

/** The room for `count` tokens. There are few such lengths, so that calls share kernels and graphs. */
export const roomFor = (count: number): number =>
  count > 1024 ? 1024 * Math.ceil(count / 1024) : Math.max(64, 2 ** Math.ceil(Math.log2(count)));

/**
 * A layer with a sliding window keeps its keys in a ring, with room for this many more: so many can be cropped, or be
 * written before they are attended to.
 */
const SLACK = 256;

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
  /** The size of each layer's ring, where it has a window. */
  readonly #rings = new Map<object, number>();
  #room: number;
  #length = 0;
  /** The most tokens that it held before a crop. */
  #reached = 0;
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
      const added = Math.min(room, this.#rings.get(layer) ?? room) - held[0].size(2);
      if (added === 0) continue;
      this.#layers.set(layer, kept(held.map((x) => torch.nn.functional.pad(x, [0, 0, 0, added]))));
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

  /** The place in the sequence of each key that `update` gives for this window. One that is negative holds nothing. */
  places_of_keys(places: Tensor, window = Infinity): Tensor {
    const size = Math.min(this.#room, window + SLACK);
    const slots = torch.arange(size, { device: places.device });
    if (size === this.#room) return slots;
    const isLong = places.size(0) > SLACK;
    const last = isLong ? places.get(0).sub(1) : places.get(-1);
    const ring = last.sub(last.sub(slots).remainder(size));
    return isLong ? torch.cat([ring, places]) : ring;
  }

  /** Writes a layer's new [batch, heads, tokens, width] keys and values at `places`, and gives all that they may see. */
  update(layer: object, keys: Tensor, values: Tensor, places: Tensor, window = Infinity): KeysAndValues {
    const size = Math.min(this.#room, window + SLACK);
    const blank = (like: Tensor): Tensor => like.new_zeros(like.shape.with(2, size));
    const held = this.#layers.get(layer) ?? kept([blank(keys), blank(values)]);
    this.#layers.set(layer, held);
    if (window < Infinity) this.#rings.set(layer, window + SLACK);
    check(
      held[0].size(0) === keys.size(0),
      () => `The cache holds ${held[0].size(0)} sequences, but got ${keys.size(0)}: reset() it, or make a new one`,
    );
    const added = [keys, values];
    const isRing = size < this.#room;
    const seen = isRing && places.size(0) > SLACK ? held.map((old, at) => torch.cat([old, added[at]], 2)) : held;
    const latest = (x: Tensor, dim: number): Tensor => (x.size(dim) > size ? x.narrow(dim, -size, size) : x);
    const slots = isRing ? latest(places, 0).remainder(size) : places;
    held.forEach((tensor, at) => tensor.index_copy_(2, slots, latest(added[at], 2)));
    return seen as KeysAndValues;
  }

  /** For cross-attention, whose keys and values are the same at every step. */
  once(layer: object, make: () => KeysAndValues): KeysAndValues {
    const held = this.#constants.get(layer) ?? kept(make());
    this.#constants.set(layer, held);
    return held;
  }

  /** @internal Whether every layer still has the keys that a token at this place would see. */
  canKeep(length: number): boolean {
    const reached = Math.max(this.#reached, this.#length);
    return length === 0 || reached - length <= SLACK || reached <= Math.min(...this.#rings.values());
  }

  /** Keeps the first `max_length` tokens, or with a negative number drops so many from the end. */
  crop(max_length: number): void {
    check(Number.isInteger(max_length), () => `crop: expected a whole number of tokens, but got ${max_length}`);
    const length = max_length < 0 ? Math.max(0, this.#length + max_length) : Math.min(this.#length, max_length);
    check(
      this.canKeep(length),
      `crop: a layer with a sliding window can go back only ${SLACK} tokens. reset() the cache, or give it to generate`,
    );
    this.#reached = length && Math.max(this.#reached, this.#length);
    this.#length = length;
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
    this.#rings.clear();
    this.#length = this.#reached = 0;
    this.#next = undefined;
    this.tokens = [];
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
