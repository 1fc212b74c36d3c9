import { memoize } from "../../core/cache.ts";
import type { DType } from "../../core/dtype.ts";
import { StateError } from "../../core/errors.ts";
import { nameOfSite } from "../../core/events.ts";
import type { Geometry } from "../../core/geometry.ts";
import { show } from "../../core/size.ts";
import type { Device } from "../tensor/devices.ts";
import { type Located, Storage } from "../tensor/storage.ts";
import type { Edge, GradNode } from "../tensor/tape.ts";
import { aliasOf, setEdge, type Tensor } from "../tensor/tensor.ts";
import { Snapshot } from "./snapshot.ts";

let collected: SavedTensor[] | undefined;

/** From now on, lists in `list` all that autograd saves. Gives the list that was in use. */
export function collectSaved(list: SavedTensor[] | undefined): SavedTensor[] | undefined {
  const outer = collected;
  collected = list;
  return outer;
}

/** Elements that a backward pass needs, as they were. */
export class SavedTensor implements Located {
  /** Once the elements are let go, a storage that holds nothing: the real one must be free to be collected. */
  storage: Storage;
  geometry: Geometry;
  offset: number;
  /** Set while the elements are evicted: the front end's function that makes them again. */
  recomputer: unknown;
  private version: number;
  private released = false;
  private guard: { readonly snapshot: Snapshot; readonly applies: () => boolean } | undefined;

  constructor({ storage, geometry, offset }: Located, version = storage.autogradVersion) {
    this.storage = storage.retain();
    this.geometry = geometry;
    this.offset = offset;
    this.version = version;
    collected?.push(this);
  }

  /** Lets it survive a write, where `applies` holds: our derivatives save some tensors that PyTorch's do not. */
  survivesWrites(applies: (() => boolean) | undefined): this {
    if (applies) this.guard = { snapshot: Snapshot.take(this.storage, applies), applies };
    return this;
  }

  /** Whether its elements are at hand, and are some that PyTorch would have saved too. */
  get isPackable(): boolean {
    return (
      !(this.released || this.recomputer || this.guard?.applies()) && this.version === this.storage.autogradVersion
    );
  }

  evict(recomputer: unknown): void {
    if (this.released) return;
    this.letGo();
    this.recomputer = recomputer;
  }

  /** Shares the elements of `other`, which are now in `storage`, if its own are evicted. */
  restore(other: SavedTensor, storage = other.storage): void {
    if (!this.recomputer) return;
    ({ geometry: this.geometry, offset: this.offset, version: this.version, released: this.released } = other);
    this.storage = storage.retain();
    this.recomputer = undefined;
  }

  /** Throws unless the elements are still there, and unchanged. */
  verify(node: GradNode): this {
    // FSDP frees gathered parameters after the forward pass, and gathers them again on demand.
    if (!this.released && !this.storage.hasElements) this.storage.provider?.materialize(this.storage, "it was saved");
    const copy = this.guard?.snapshot.copy;
    if (copy && this.guard?.applies()) {
      copy.retain();
      this.letGo();
      [this.storage, this.version] = [copy, copy.autogradVersion];
    }
    if (!this.released && this.storage.autogradVersion === this.version) return this;
    const owner = node.site === 0 ? node.name() : `${node.name()} (${nameOfSite(node.site)})`;
    throw new StateError(
      this.released
        ? `trying to backward through the graph a second time, but the tensors that ${owner} saved have been freed: ` +
            "pass { retain_graph: true } to the first backward, or detach() what is carried from one step to the next"
        : "one of the variables needed for gradient computation has been modified by an inplace operation: " +
            `a ${this.storage.dtype} tensor of shape ${show(this.geometry.sizes)}, saved by ${owner}, ` +
            `is at version ${this.storage.autogradVersion}; expected version ${this.version}`,
    );
  }

  private letGo(): void {
    const { storage } = this;
    this.storage = nothingLike(storage);
    storage.release();
    this.guard?.snapshot.release();
    this.guard = undefined;
  }

  /** A new tensor of the elements, whose gradient goes to `edge`. */
  unpack(edge: Edge | null): Tensor {
    const tensor = aliasOf(this);
    setEdge(tensor, edge);
    tensor.needsGrad = tensor.interior = edge !== null;
    return tensor;
  }

  release(): void {
    if (!this.released && !this.recomputer) this.letGo();
    this.recomputer = undefined;
    this.released = true;
  }
}

const nothing = new WeakMap<Device, Partial<Record<DType, Storage>>>();
const nothingLike = ({ device, dtype }: Storage): Storage =>
  (memoize(nothing, device, (): Partial<Record<DType, Storage>> => ({}))[dtype] ??= new Storage(device, dtype));
