/** Python's brackets. Integers, slices and new axes make a view, and tensors and arrays then index that view. */
import { check } from "../../core/errors.ts";
import { isThenable } from "../../core/tasks.ts";
import { describeValue, modes, type Scalar, Tensor } from "../../host/index.ts";
import { handOut } from "./blocks.ts";
import { operator } from "./calls.ts";
import { checkGiven } from "./checks.ts";
import { parseIndexString, type Slice } from "./index-string.ts";
import { tensor as fromData, type TensorData } from "./from-data.ts";

type IndexArray = readonly (number | boolean | IndexArray)[] | Int32Array | Uint32Array | BigInt64Array;

/** An integer, a slice such as `"1:5:2"`, `"..."`, `null` for a new axis, or positions or a mask. */
export type TensorIndex = number | string | boolean | null | Tensor | IndexArray;

type Entry = number | Slice | "..." | boolean | null | Tensor;
type Indices = readonly (Tensor | null)[];

const read = operator<(source: Tensor, indices: Indices) => Tensor | Promise<Tensor>>("index");
const assign = operator<(target: Tensor, indices: Indices, value: Tensor | Scalar) => Tensor>("index_assign_");

const isMask = (index: Tensor): boolean => index.dtype === "bool" || index.dtype === "uint8";

/** How many dimensions of the indexed tensor an entry uses up. */
function reach(entry: Entry): number {
  if (entry instanceof Tensor) return isMask(entry) ? entry.ndim : 1;
  return entry === null || entry === "..." || typeof entry === "boolean" ? 0 : 1;
}

/** One use of the brackets, with the tensors that it made on the way. */
class Selection {
  view: Tensor;
  /** For the `index` operators: empty if the view is all there is to it. */
  readonly indices: (Tensor | null)[] = [];
  private readonly temporaries: Tensor[] = [];
  private readonly isCaptured = modes().capture !== undefined;
  /** The view's next dimension, and how many of those before it `indices` covers. */
  private dim = 0;
  private covered = 0;

  constructor(private readonly source: Tensor) {
    this.view = source;
  }

  apply(given: readonly TensorIndex[]): this {
    const entries = given.map((index) => this.parse(index));
    const used = entries.reduce<number>((count, entry) => count + reach(entry), 0);
    const { ndim, shape } = this.source;
    check(used <= ndim, () => `too many indices (${used}) for a tensor of shape [${shape.join(", ")}]`);
    check(entries.indexOf("...") === entries.lastIndexOf("..."), 'an index can have only one "..."');
    for (const entry of entries) {
      if (entry === "...") this.dim += ndim - used;
      else this.step(entry);
    }
    return this;
  }

  own(tensor: Tensor): Tensor {
    this.temporaries.push(tensor);
    return tensor;
  }

  /** An assignment, unlike `copy_`, takes a value that has further leading axes of size 1. */
  fit(value: Tensor): Tensor {
    const extra = value.shape.slice(0, Math.max(value.ndim - this.view.ndim, 0));
    return extra.length > 0 && extra.every((size) => size === 1) ? this.own(value.squeeze([...extra.keys()])) : value;
  }

  release(result?: Tensor): void {
    // A compiled function may need them again, to compute a result that it did not store.
    if (this.isCaptured) return;
    for (const tensor of this.temporaries) if (tensor !== result) tensor.dispose();
  }

  private parse(index: TensorIndex): Entry {
    if (typeof index === "string") return parseIndexString(index);
    if (index === null || index instanceof Tensor || typeof index === "boolean") return index;
    if (Array.isArray(index) || ArrayBuffer.isView(index)) return this.fromArray(index);
    checkGiven(Number.isInteger(index), "an index must be a whole number, a slice, null, an array or a tensor", index);
    return index as number;
  }

  private fromArray(array: IndexArray): Tensor {
    const leaves: unknown[] = Array.from(array as ArrayLike<unknown>).flat(64);
    const isBoolean = leaves.length > 0 && leaves.every((leaf) => typeof leaf === "boolean");
    check(
      isBoolean || leaves.every((leaf) => Number.isInteger(leaf) || typeof leaf === "bigint"),
      () =>
        `an array that is an index must hold whole numbers or booleans, but got ${describeValue(array)}; ` +
        "get takes one argument for each dimension",
    );
    return this.own(fromData(array as TensorData, isBoolean ? "bool" : "int64", this.source.device));
  }

  private step(entry: Exclude<Entry, "...">): void {
    const { view, dim } = this;
    if (typeof entry === "number") {
      this.view = this.own(view.select(dim, entry));
    } else if (entry === null || reach(entry) === 0) {
      // A single boolean is a new axis, which is then indexed.
      this.view = this.own(view.unsqueeze(dim));
      if (entry === null) this.dim++;
      else this.add(entry instanceof Tensor ? this.own(entry.unsqueeze(0)) : this.fromArray(entry ? [0] : []));
    } else if (entry instanceof Tensor) {
      this.add(entry);
    } else {
      const { start, end, step } = entry as Slice;
      if (start !== null || end !== null || step !== 1) this.view = this.own(view.slice(dim, start, end, step));
      this.dim++;
    }
  }

  private add(index: Tensor): void {
    for (; this.covered < this.dim; this.covered++) this.indices.push(null);
    this.indices.push(index);
    this.covered = this.dim += reach(index);
  }
}

/** Through a boolean mask the result is a promise, which the type does not show: `await` takes either. */
export function getItem(source: Tensor, given: readonly TensorIndex[]): Tensor {
  const selection = new Selection(source);
  let result: Tensor | Promise<Tensor> | undefined;
  try {
    const { view, indices } = selection.apply(given);
    result = indices.length > 0 ? read(view, indices) : view === source ? source.expand(source.shape) : view;
  } finally {
    if (!isThenable(result)) selection.release(result);
  }
  if (result instanceof Tensor) return result;
  return handOut(result.finally(() => selection.release())) as unknown as Tensor;
}

export function setItem(target: Tensor, given: readonly TensorIndex[], value: Tensor | Scalar): void {
  checkGiven(Array.isArray(given), 'set takes an array of indices, such as [0, ":"]', given);
  const isValue = value instanceof Tensor || ["number", "boolean", "bigint"].includes(typeof value);
  checkGiven(isValue, "set takes a tensor, a number or a boolean as its value", value);
  const selection = new Selection(target);
  try {
    const { view, indices } = selection.apply(given);
    if (indices.length > 0) assign(view, indices, value);
    else if (value instanceof Tensor) view.copy_(selection.fit(value));
    else view.copy_(typeof value === "boolean" ? Number(value) : value);
  } finally {
    selection.release();
  }
}
