/** Takes back what code did to tensors, to generators and to the state of the libraries. */
import { modes } from "./modes.ts";
import { Storage } from "./storage.ts";
import { type GradNode, nextSequence } from "./tape.ts";
import { hold, release, retain, setEdge, setGrad, setOrigin, Tensor } from "./tensor.ts";

export class Transaction {
  private readonly firstSerial = Storage.count;
  private readonly firstNode = nextSequence();
  private readonly undos = new Map<object, () => void>();

  /** Without `restoresElements` only versions are put back: for writes that were recorded, and never ran. */
  constructor(readonly restoresElements: boolean) {}

  /** `save` is called once for each holder, and gives what restores it. */
  note(holder: object, save: () => () => void): void {
    if (!this.undos.has(holder)) this.undos.set(holder, save());
  }

  /** Whether the storage was there when it began. */
  covers({ serial }: Storage): boolean {
    return serial < this.firstSerial;
  }

  isLaterThan({ sequence }: GradNode): boolean {
    return sequence < this.firstNode;
  }

  undo(): void {
    for (const undo of [...this.undos.values()].reverse()) undo();
    this.undos.clear();
  }
}

function saveTensor(tensor: Tensor): () => void {
  const { storage, geometry, offset, accumulated, origin, edge, needsGrad, interior } = tensor;
  storage.retain();
  edge?.node.retain();
  if (accumulated) retain(accumulated);
  if (origin) hold(origin.base, 1);
  return () => {
    (tensor.handles > 0 ? tensor.storage : storage).release();
    Object.assign(tensor, { storage, geometry, offset, needsGrad, interior });
    setEdge(tensor, edge);
    setOrigin(tensor, origin);
    if (tensor.holders >= 0) setGrad(tensor, accumulated);
    tensor.history++;
    edge?.node.release();
    if (accumulated) release(accumulated);
    if (origin) hold(origin.base, -1);
  };
}

function saveEntries(map: Map<unknown, unknown>): () => void {
  const entries = [...map];
  return () => (map.clear(), entries.forEach(([key, value]) => map.set(key, value)));
}

function saveFields(holder: object): () => void {
  const fields = { ...holder };
  return () => {
    for (const name of Object.keys(holder)) if (!(name in fields)) Reflect.deleteProperty(holder, name);
    Object.assign(holder, fields);
  };
}

/** Call it before a change to an object's fields, a Map's entries, or a tensor's gradient, history or storage. */
export function aboutToChange(holder: object): void {
  const { transaction } = modes();
  if (!transaction || (holder instanceof Tensor && !transaction.covers(holder.storage))) return;
  transaction.note(holder, () =>
    holder instanceof Tensor ? saveTensor(holder) : holder instanceof Map ? saveEntries(holder) : saveFields(holder),
  );
}
