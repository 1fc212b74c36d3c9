/** Keeps one version of a storage for those that still need it, by a copy just before it is overwritten. */
import { check } from "../../core/errors.ts";
import { memoize } from "../../core/cache.ts";
import type { DType } from "../../core/dtype.ts";
import { denseGeometry } from "../../core/geometry.ts";
import { flushInterrupted } from "../tensor/call.ts";
import { modes, withModes } from "../tensor/modes.ts";
import type { Located, Storage } from "../tensor/storage.ts";
import { aliasOf, release, type Tensor } from "../tensor/tensor.ts";
import { aboutToChange } from "../tensor/transaction.ts";
import { bindOperator } from "./bind.ts";
import { execute } from "./executor.ts";
import { operatorNamed } from "./operators.ts";
import { eagerReport } from "./report.ts";
import { signatureOf } from "./signatures.ts";

/** Runs an operator beneath every layer, and gives its first output. */
function runBare(name: string, sources: readonly Located[], named?: Record<string, unknown>): Located | null {
  return withModes({ scope: undefined }, () => {
    const tensors = sources.map(aliasOf);
    const { device } = sources[0].storage;
    try {
      const signature = signatureOf(bindOperator(operatorNamed(name), [tensors, named]), device, []);
      return execute(signature.program, tensors, {
        device,
        scalars: [],
        symbols: [],
        report: eagerReport(signature),
      })[0];
    } finally {
      tensors.forEach(release);
    }
  });
}

const wholeOf = (storage: Storage): Located => ({ storage, geometry: denseGeometry([storage.count]), offset: 0 });

const cloned = (source: Located): Located =>
  runBare("clone", [source], { memory_format: "contiguous_format" }) as Located;

export const denseCopy = (source: Located): Tensor => aliasOf(cloned(source));

/** The caller has one reference to the copy. */
export const copyStorage = (storage: Storage): Storage => cloned(wholeOf(storage)).storage.retain();

export const castStorage = (storage: Storage, dtype: DType): Storage =>
  (runBare("type", [wholeOf(storage)], { dtype }) as Located).storage.retain();

export const copyInto = (target: Located, source: Located): void => void runBare("copy_", [target, source]);

const latest = new WeakMap<Storage, Snapshot>();
const ALWAYS = (): boolean => true;

export class Snapshot {
  copy: Storage | undefined;
  private holders = 0;
  private readonly needs = new Set<() => boolean>();

  /** `isNeeded` is asked only at a write. Every snapshot that is taken must be released. */
  static take(storage: Storage, isNeeded = ALWAYS): Snapshot {
    const snapshot = memoize(latest, storage, () => new Snapshot());
    snapshot.holders++;
    snapshot.needs.add(isNeeded);
    return snapshot;
  }

  static beforeWrite(storage: Storage): void {
    const snapshot = latest.get(storage);
    if (!snapshot) return;
    latest.delete(storage);
    if (storage.hasElements && [...snapshot.needs].some((isNeeded) => isNeeded())) snapshot.copy = copyStorage(storage);
  }

  release(): void {
    if (--this.holders > 0) return;
    this.needs.clear();
    this.copy?.release();
    this.copy = undefined;
  }
}

/** Every write passes through here, when it runs or is recorded. */
export function beforeWrite(tensor: Tensor): void {
  const { storage } = tensor;
  const { transaction } = modes();
  check(!storage.readOnly, () => storage.readOnly as string);
  if (storage.agreement) [storage.agreement.isBroken, storage.agreement] = [true, undefined];
  flushInterrupted(storage);
  if (transaction?.covers(storage)) {
    aboutToChange(tensor.origin?.base ?? tensor);
    transaction.note(storage, () => {
      const { version, autogradVersion } = storage;
      const snapshot = transaction.restoresElements ? Snapshot.take(storage) : undefined;
      return () => {
        if (snapshot?.copy && storage.buffer) copyInto(wholeOf(storage), wholeOf(snapshot.copy));
        Object.assign(storage, { version, autogradVersion });
        snapshot?.release();
      };
    });
  }
  if (transaction?.restoresElements !== false) Snapshot.beforeWrite(storage);
}
