/** A complex tensor has no elements or history of its own. Both are those of its pairs: floats, with a last axis of size 2. */
import { complexType } from "../../core/dtype.ts";
import { StateError } from "../../core/errors.ts";
import { geometryOf } from "../../core/geometry.ts";
import type { Provider } from "./call.ts";
import { type Located, Storage } from "./storage.ts";
import { aliasOf, moveToScope, release, store, Tensor } from "./tensor.ts";

class Pairs implements Provider {
  constructor(
    readonly tensor: Tensor,
    private readonly isOwned: boolean,
  ) {}

  materialize(_: Storage, reason: string): never {
    throw new StateError(`${reason}, which takes no complex tensor: use torch.view_as_real`);
  }

  keep(): void {
    store(this.tensor);
  }

  release(): void {
    if (this.isOwned) release(this.tensor);
  }
}

/** Undefined for any other value. */
export function pairsOf(value: unknown): Tensor | undefined {
  const provider = value instanceof Tensor ? value.storage.provider : undefined;
  return provider instanceof Pairs ? provider.tensor : undefined;
}

/** What autograd and transfers work on: the pairs of a complex tensor, and any other value itself. */
export const asReal = <T>(value: T): T | Tensor => pairsOf(value) ?? value;

function outsideOf(pairs: Tensor, provider: Provider | undefined): Located {
  const { sizes, strides } = pairs.geometry;
  const storage = Object.assign(new Storage(pairs.storage.device, complexType(pairs.dtype)), { provider });
  const geometry = geometryOf({
    sizes: sizes.slice(0, -1),
    strides: strides.slice(0, -1).map((stride) => Math.ceil(stride / 2)),
  });
  return { storage, geometry, offset: pairs.offset >> 1 };
}

const over = (pairs: Tensor, isOwned: boolean): Tensor => aliasOf(outsideOf(pairs, new Pairs(pairs, isOwned)));

/** After its pairs have got another shape, dtype or device in place. */
export function refreshComplex(tensor: Tensor): void {
  const { storage, geometry, offset } = outsideOf(asReal(tensor), tensor.storage.provider);
  Object.assign(tensor, { storage: storage.retain(), geometry, offset });
}

/** It takes over one handle on the pairs. */
export const complexOf = (pairs: Tensor): Tensor => over(moveToScope(pairs, undefined), true);

const borrowed = new WeakMap<Tensor, Tensor>();

/** For pairs that somebody else frees, such as a gradient: always the same tensor, which works as long as they do. */
export function complexViewOf(pairs: Tensor): Tensor {
  let view = borrowed.get(pairs);
  if (!view?.handles) borrowed.set(pairs, (view = moveToScope(over(pairs, false), undefined)));
  return view;
}

/** `real` as the same kind of tensor as `model`. For a complex one, it takes over a handle. */
export const ofKind = (model: unknown, real: Tensor): Tensor => (pairsOf(model) ? complexOf(real) : real);
