/** Records what a function does, and runs none of it. */
import type { HostArray } from "../../core/host-array.ts";
import type { Application, Capture, Provider } from "../tensor/call.ts";
import type { Modes } from "../tensor/modes.ts";
import type { Storage } from "../tensor/storage.ts";
import { realize, type Tensor } from "../tensor/tensor.ts";
import { Transaction } from "../tensor/transaction.ts";
import { Recipe } from "./recipe.ts";
import { Segment } from "./segment.ts";
import { TrieNode } from "./trie.ts";

export abstract class Trace implements Capture, Provider {
  /** Absent until an operator is called. */
  segment: Segment | undefined;
  /** The elements of the tensors that were made on the host. */
  readonly uploads = new Map<Storage, HostArray>();
  private readonly transaction = new Transaction(false);
  /** Enter these around the function. */
  readonly modes: Partial<Modes> = { capture: this, transaction: this.transaction };
  private hasEnded = false;

  /** With `shapesOnly` the calls need not make one graph, and their tensors need no elements. */
  constructor(
    readonly shapesOnly: boolean,
    protected readonly root = new TrieNode(),
  ) {}

  /** Throws through the function, where it needs something to have run. */
  protected abstract refuse(reason: string): void;

  record(application: Application): boolean {
    const { signature, device, inputs, outputs } = application;
    // An async function goes on after its first await, when nothing can be recorded any more.
    if (this.hasEnded) this.refuse("the function awaited");
    const segment = (this.segment ??= new Segment(device, this.root));
    if (this.shapesOnly) {
      const { measured, record } = signature.call;
      if (measured === null && signature.returned.length > 0)
        this.refuse(`the shape of ${record.name}'s result depends on data`);
    } else {
      this.admit(inputs);
      const conflict = segment.conflict(application);
      if (conflict) this.refuse(conflict);
      signature.outputs.forEach(({ kind }, index) => kind !== "view" && (outputs[index].storage.provider = this));
    }
    segment.add(application);
    return true;
  }

  protected admit(inputs: readonly Tensor[]): void {
    for (const input of inputs)
      if (input.storage.provider !== this) realize(input, "a tensor of another graph was used");
  }

  noteUpload(storage: Storage, data: HostArray): void {
    this.uploads.set(storage, data.slice());
  }

  materialize(_: Storage, reason: string): void {
    this.refuse(reason);
  }

  flush(reason: string, storage?: Storage): void {
    if (!storage) this.refuse(reason);
  }

  /** Takes back what the function changed. A tensor that it has left somewhere is computed if it is used. */
  end(owner: string): void {
    const { segment } = this;
    this.hasEnded = true;
    this.transaction.undo();
    if (!segment) return;
    const recipe = new Recipe(segment, owner);
    for (const storage of segment.overwritten) if (storage.provider === this) storage.provider = undefined;
    for (const storage of segment.made.keys())
      if (storage.provider === this && storage.references > 0) recipe.defer(storage);
    segment.close();
  }
}
