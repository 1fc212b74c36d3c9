import type { DType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { denseGeometry } from "../../core/geometry.ts";
import { type BoundCall, refuseWrites } from "../../host/index.ts";
import { afterwards, handOut } from "../tensor/blocks.ts";
import { composed, Composite, compositeOf, CompositeTensor, withPartsOnCpu } from "../tensor/composite.ts";
import { stack } from "../tensor/generated/torch.ts";
import { describeValue, type DeviceLike, isTensor, operator, temporaries, Tensor } from "../tensor/index.ts";
import { own } from "../tensor/scope.ts";
import { checkPositions, type Entries, multiplyEntries, type Reduce } from "./entries.ts";

export type SparseLayout = "sparse_coo" | "sparse_csr";

const compressRows = operator<(sortedRows: Tensor, count: number) => Tensor>("sparse_compress_rows");
const expandRows = operator<(pointers: Tensor, count: number) => [Tensor, Tensor]>("sparse_expand_rows");

interface Parts {
  readonly shape: readonly number[];
  /** For each sparse dimension, every entry's position along it, as checked int32. */
  readonly coordinates: readonly Tensor[];
  readonly values: Tensor;
  /** Only the CSR layout has them. */
  readonly pointers?: Tensor;
  /** Whether the entries are sorted, with no position twice. */
  readonly coalesced: boolean;
}

const widened = (positions: Tensor): Tensor =>
  refuseWrites(positions.long(), "a sparse tensor's indices are a copy, so a write would not reach it: clone() them");

class OfEntries extends Composite {
  shard({ form, tensors: [first, second] }: BoundCall): unknown {
    const { name } = form.record;
    check(
      ["mm", "mv", "matmul"].includes(name) && first instanceof SparseTensor && !compositeOf(second),
      () => `${name} does not take a sparse tensor here: use its to_dense()`,
    );
    return name === "mm" ? first.mm(second) : first.matmul(second);
  }
}

/** A tensor that stores only its listed entries. Gradients flow to its values. */
export class SparseTensor extends CompositeTensor {
  readonly #parts: Parts;

  /** @internal Use `torch.sparse_coo_tensor` or `torch.sparse_csr_tensor`. */
  constructor(parts: Parts) {
    const held = [...parts.coordinates, parts.values, parts.pointers].filter(isTensor);
    const provider = new OfEntries(held, "a sparse tensor does not allow: use its to_dense() or values()");
    super(...composed(provider, parts.values, denseGeometry(parts.shape)));
    this.#parts = parts;
  }

  /** @internal */
  static fromCoordinates(indices: Tensor, values: Tensor, shape: readonly number[], coalesced: boolean): SparseTensor {
    return temporaries(() => {
      const coordinates = indices
        .unbind()
        .map((positions, dim) => checkPositions(positions, shape[dim], dim === 0 ? "sparseRow" : "sparseColumn"));
      return new SparseTensor({ shape, coordinates, values, coalesced });
    });
  }

  /** @internal */
  static fromCompressed(crow: Tensor, columns: Tensor, values: Tensor, shape: readonly number[]): SparseTensor {
    const [pointers, rows] = expandRows(crow, values.size(0));
    const coordinates = [rows, checkPositions(columns, shape[1], "sparseColumn")];
    return new SparseTensor({ shape, coordinates, values, pointers, coalesced: false });
  }

  get layout(): SparseLayout {
    return this.#parts.pointers ? "sparse_csr" : "sparse_coo";
  }

  get is_sparse(): boolean {
    return this.layout === "sparse_coo";
  }

  get is_sparse_csr(): boolean {
    return this.layout === "sparse_csr";
  }

  get dtype(): DType {
    return this.#parts.values.dtype;
  }

  get requires_grad(): boolean {
    return this.#parts.values.requires_grad;
  }

  sparse_dim(): number {
    return this.#parts.coordinates.length;
  }

  dense_dim(): number {
    return this.ndim - this.sparse_dim();
  }

  /** The number of stored entries. */
  _nnz(): number {
    return this.#parts.values.size(0);
  }

  is_coalesced(): boolean {
    return this.#parts.coalesced;
  }

  /** The stored values themselves: a write to them changes this tensor. */
  values(): Tensor {
    return own(this.#parts.values);
  }

  _values(): Tensor {
    return this.values();
  }

  /** A read-only copy of the positions, with a row for each sparse dimension. */
  indices(): Tensor {
    this.#expect("sparse_coo", "indices");
    return temporaries(() => widened(stack(this.#parts.coordinates)));
  }

  _indices(): Tensor {
    return this.indices();
  }

  /** A read-only copy of where each row starts. */
  crow_indices(): Tensor {
    this.#expect("sparse_csr", "crow_indices");
    return widened(this.#parts.pointers as Tensor);
  }

  /** A read-only copy of each entry's column. */
  col_indices(): Tensor {
    this.#expect("sparse_csr", "col_indices");
    return widened(this.#parts.coordinates[1]);
  }

  /** Entries at one position add up. */
  to_dense(): Tensor {
    const { shape, coordinates, values } = this.#parts;
    return temporaries(() => values.new_zeros(shape).index_put(coordinates, values, true));
  }

  /** Sorts the entries, and adds up those at one position. Their number depends on the data, hence the promise. */
  coalesce(): Promise<SparseTensor> {
    this.#expect("sparse_coo", "coalesce");
    const { shape, coordinates, values, coalesced } = this.#parts;
    if (coalesced) return handOut(Promise.resolve(this));
    const merge = ([positions, targets]: Tensor[]): SparseTensor => {
      const sums = values.new_zeros(values.shape.with(0, positions.size(1))).index_add(0, targets, values);
      const merged = new SparseTensor({ shape, coordinates: positions.unbind(), values: sums, coalesced: true });
      for (const tensor of [stacked, positions, targets]) tensor.dispose();
      return merged;
    };
    const stacked = stack(coordinates);
    const unique = stacked.unique({ dim: 1, return_inverse: true }) as Promise<Tensor[]>;
    return afterwards(unique, (found) => temporaries(() => merge(found)));
  }

  to_sparse_coo(): SparseTensor {
    return new SparseTensor({ ...this.#parts, pointers: undefined });
  }

  /** Coalesces first, hence the promise. */
  to_sparse_csr(): Promise<SparseTensor> {
    if (this.is_sparse_csr) return handOut(Promise.resolve(this));
    this.#expectMatrix("to_sparse_csr");
    const compress = (coalesced: SparseTensor): SparseTensor => {
      const parts = coalesced.#parts;
      const compressed = new SparseTensor({ ...parts, pointers: compressRows(parts.coordinates[0], parts.shape[0]) });
      if (coalesced !== this) coalesced.dispose();
      return compressed;
    };
    return afterwards(this.coalesce(), (coalesced) => temporaries(() => compress(coalesced)));
  }

  /** The transposed matrix, in the same layout. For CSR it sorts the entries, and so copies the values. */
  t(): SparseTensor {
    this.#expectMatrix("t");
    const { values, pointers } = this.#parts;
    const [shape, coordinates] = [this.shape.reverse(), this.#parts.coordinates.toReversed()];
    if (!pointers) return new SparseTensor({ shape, coordinates, values, coalesced: false });
    return temporaries(() => {
      const order = coordinates[0].argsort({ stable: true });
      const [rows, columns, sorted] = [...coordinates, values].map((part) => part.index_select(0, order));
      const turned = { coordinates: [rows, columns], values: sorted, pointers: compressRows(rows, shape[0]) };
      return new SparseTensor({ ...this.#parts, shape, ...turned });
    });
  }

  /** Converts the values, or moves from the CPU to a GPU. */
  to(target: DeviceLike | DType): SparseTensor {
    return temporaries(() => {
      const values = this.#parts.values.to(target);
      const coordinates = this.#parts.coordinates.map((part) => part.to(values.device));
      return new SparseTensor({
        ...this.#parts,
        values,
        coordinates,
        pointers: this.#parts.pointers?.to(values.device),
      });
    });
  }

  cpu(): Promise<SparseTensor> {
    const given = [this.#parts.pointers, this.#parts.values, ...this.#parts.coordinates];
    return withPartsOnCpu(
      given,
      ([pointers, values, ...coordinates]) => new SparseTensor({ ...this.#parts, pointers, values, coordinates }),
    );
  }

  /** The product with a dense matrix. `reduce` takes the place of the sum over each row's entries. */
  mm(dense: Tensor, reduce: Reduce = "sum"): Tensor {
    const entries = this.entries("mm");
    check(
      dense instanceof Tensor && dense.ndim === 2 && dense.size(0) === this.size(1),
      () => `mm: a sparse matrix of shape [${this.shape.join(", ")}] cannot be multiplied by ${describeValue(dense)}`,
    );
    check(
      reduce === "sum" || this.is_sparse_csr,
      `mm: reduce "${reduce}" needs the CSR layout: use await to_sparse_csr()`,
    );
    return multiplyEntries(entries, dense, reduce);
  }

  /** The product with a dense matrix or vector. */
  matmul(dense: Tensor): Tensor {
    return dense?.ndim === 1 ? temporaries(() => this.mm(dense.unsqueeze(1)).squeeze(1)) : this.mm(dense);
  }

  /** @internal */
  entries(caller: string): Entries & { readonly values: Tensor } {
    this.#expectMatrix(caller);
    const { shape, coordinates, values, pointers } = this.#parts;
    return { rows: coordinates[0], columns: coordinates[1], values, height: shape[0], pointers };
  }

  override toString(): string {
    return `tensor(size=(${this.shape.join(", ")}), nnz=${this._nnz()}, dtype=torch.${this.dtype}, layout=torch.${this.layout})`;
  }

  #expect(layout: SparseLayout, caller: string): void {
    check(this.layout === layout, `${caller} needs the layout ${layout}, but the tensor has ${this.layout}`);
  }

  #expectMatrix(caller: string): void {
    check(
      this.ndim === 2 && this.dense_dim() === 0,
      () => `${caller} needs a sparse matrix, but got ${this.toString()}`,
    );
  }
}
