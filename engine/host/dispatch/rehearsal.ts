/** Runs code for real, and then takes back what it did to tensors and to the engine's own state. */
import { denseGeometry } from "../../core/geometry.ts";
import { type Journal, modes, withModes } from "../../core/modes.ts";
import { Storage } from "../tensor/storage.ts";
import { Tensor } from "../tensor/tensor.ts";

const OUTSIDE = { grad: false, capture: undefined, scope: undefined, journal: undefined };

function withWhole<T>(storage: Storage, use: (whole: Tensor) => T): T {
  return withModes(OUTSIDE, () => {
    const whole = new Tensor(storage, denseGeometry([storage.count]));
    try {
      return use(whole);
    } finally {
      whole.dispose();
    }
  });
}

/** All the elements of a storage, in a new one that no scope or capture knows of. */
export const copyStorage = (storage: Storage): Tensor => withWhole(storage, (whole) => whole.clone());

export class Rehearsal implements Journal {
  private readonly firstSerial = Storage.count;
  private readonly undos = new Map<object, () => void>();

  note(holder: object, save: () => () => void): void {
    if (!this.undos.has(holder)) this.undos.set(holder, save());
  }

  /** Before a change to its `grad`, its history or the storage that it points at. */
  remember(tensor: Tensor): void {
    if (tensor.storage.serial >= this.firstSerial) return;
    this.note(tensor, () => {
      const { storage, geometry, offset, accumulated, origin, edge, needsGrad, interior } = tensor;
      storage.retain();
      tensor.gradIsPrivate = false;
      return () => {
        (tensor.disposed ? storage : tensor.storage).release();
        Object.assign(tensor, { storage, geometry, offset, accumulated, origin, edge, needsGrad, interior });
        tensor.gradIsPrivate = false;
        tensor.history++;
      };
    });
  }

  /** Before a write. */
  preserve(tensor: Tensor): void {
    const { storage } = tensor;
    if (storage.serial >= this.firstSerial) return;
    this.remember(tensor.origin?.base ?? tensor);
    this.note(storage, () => {
      const [copy, { version }] = [copyStorage(storage), storage];
      return () => {
        if (storage.buffer) withWhole(storage, (whole) => whole.copy_(copy));
        storage.version = version;
        copy.dispose();
      };
    });
  }

  undo(): void {
    for (const undo of [...this.undos.values()].reverse()) undo();
    this.undos.clear();
  }
}

export const activeRehearsal = (): Rehearsal | undefined => modes().journal as Rehearsal | undefined;
