/** One run of a checkpointed function, whose memory is given up afterwards. Enter it as the `region` mode. */
import { StateError } from "../../core/errors.ts";
import { show } from "../../core/size.ts";
import { targetsOf } from "../dispatch/apply.ts";
import { collectSaved, type SavedTensor } from "../dispatch/saved-tensor.ts";
import type { Application } from "../tensor/call.ts";
import { Storage } from "../tensor/storage.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { Recipe } from "./recipe.ts";
import { Segment } from "./segment.ts";

export class Region {
  segment: Segment | undefined;
  private recipe: Recipe | undefined;
  private readonly firstSerial = Storage.count;
  private readonly saved: SavedTensor[] = [];
  private readonly outerSaved = collectSaved(this.saved);
  private types = "";

  record(application: Application): void {
    const segment = (this.segment ??= new Segment(application.device));
    const recipe = (this.recipe ??= new Recipe(segment, "checkpoint", false));
    for (const { storage } of targetsOf(application)) if (!segment.made.has(storage)) recipe.protect(storage);
    segment.add(application);
  }

  /** Call it when the function has returned or thrown. */
  end(): void {
    collectSaved(this.outerSaved);
    this.segment?.close();
    this.types = this.saved.map(({ storage, geometry }) => storage.dtype + show(geometry.sizes)).join();
  }

  /**
   * Frees what autograd saved of the tensors that were made here. The backward pass calls `recomputer` back when it
   * needs them. False if there were none.
   */
  evict(recomputer: unknown, doubtful: readonly Tensor[]): boolean {
    const own = this.saved.filter(({ storage }) => storage.serial >= this.firstSerial);
    for (const storage of this.vacate(doubtful).values()) storage.release();
    for (const saved of own) saved.evict(recomputer);
    return own.length > 0;
  }

  /** Hands what this second run saved to the graph of the first. */
  restore(first: Region, doubtful: readonly Tensor[]): void {
    if (first.types !== this.types)
      throw new StateError("checkpoint: the function did other work when it was called the second time");
    const moved = this.vacate(doubtful);
    first.saved.forEach((saved, index) => saved.restore(this.saved[index], moved.get(this.saved[index].storage)));
    for (const each of [...this.saved, ...moved.values()]) each.release();
  }

  /**
   * `doubtful` are tensors that a front end with no reference counts has most likely dropped. Their elements move to
   * the storages that are returned, and they get a recipe.
   */
  private vacate(doubtful: readonly Tensor[]): Map<Storage, Storage> {
    const counts = new Map<Storage, number>();
    for (const { storage } of [...doubtful, ...this.saved]) counts.set(storage, (counts.get(storage) ?? 0) + 1);
    const moved = new Map<Storage, Storage>();
    for (const { storage } of doubtful) {
      const isVacant = storage.references === counts.get(storage) && storage.buffer && this.segment?.made.has(storage);
      if (!isVacant) continue;
      const heir = new Storage(storage.device, storage.dtype).retain();
      heir.takeOver(storage);
      heir.autogradVersion = storage.autogradVersion;
      moved.set(storage, heir);
      this.recipe?.defer(storage);
    }
    if (moved.size === 0) this.recipe?.dropOriginals();
    return moved;
  }
}
