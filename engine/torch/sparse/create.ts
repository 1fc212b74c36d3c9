/** Making sparse tensors, from their parts or from dense ones. */
import { isInteger } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { afterwards } from "../tensor/blocks.ts";
import { as_tensor, type TensorData, type TensorOptions } from "../tensor/from-data.ts";
import { checkGiven, keywords, temporaries, Tensor } from "../tensor/index.ts";
import { SparseTensor } from "./sparse-tensor.ts";

type Data = Tensor | TensorData;

export interface SparseOptions extends TensorOptions {
  size?: readonly number[];
  /** Accepted for PyTorch's sake: the indices are always checked. */
  check_invariants?: boolean;
  /** Promises that the indices are sorted, with no position twice. */
  is_coalesced?: boolean;
}

const OPTIONS = ["size", "dtype", "device", "requires_grad", "check_invariants", "is_coalesced"] as const;
type Rest = [options?: SparseOptions] | [size: readonly number[], options?: SparseOptions];

function valuesFrom(data: Data, indices: Data, { dtype, device, requires_grad }: SparseOptions): Tensor {
  const home = device ?? [data, indices].find((given) => given instanceof Tensor)?.device;
  const values = as_tensor(data, { dtype, device: home });
  return requires_grad && !values.requires_grad ? values.detach().requires_grad_() : values;
}

function indicesFrom(name: string, data: Data, rank: number, { device }: Tensor): Tensor {
  const isWhole = !Array.isArray(data) || data.flat(2).every((x) => typeof x !== "number" || Number.isInteger(x));
  const indices = as_tensor(data, { device, dtype: Array.isArray(data) && isWhole ? "int64" : null });
  checkGiven(
    isInteger(indices.dtype) && indices.ndim === rank,
    `${name} must be a ${rank}-D tensor of integers ({ dtype: torch.int64 })`,
    indices,
  );
  return indices;
}

/** One more than the largest position, which only a plain array can tell without a read. */
function extentOf(caller: string, positions: unknown): number {
  check(Array.isArray(positions), `${caller}: give size, since it cannot follow from a tensor without a read`);
  return positions.reduce((largest: number, position) => Math.max(largest, Number(position) + 1), 0);
}

function checkSize(caller: string, size: readonly number[]): readonly number[] {
  checkGiven(
    Array.isArray(size) && size.every((length) => Number.isInteger(length) && length >= 0 && length < 2 ** 31),
    `${caller}: size must be an array of whole numbers below 2^31`,
    size,
  );
  return [...size];
}

/** Makes a sparse tensor from a [sparse dimensions, entries] matrix of positions, and a value for each entry. */
export function sparse_coo_tensor(indices: Data, values: Data, ...rest: Rest): SparseTensor {
  const caller = "sparse_coo_tensor";
  const options = keywords<SparseOptions>(caller, OPTIONS, rest);
  return temporaries(() => {
    const elements = valuesFrom(values, indices, options);
    const positions = indicesFrom(`${caller}: indices`, indices, 2, elements);
    const [[dims, count], dense] = [positions.shape, elements.shape.slice(1)];
    const given = Array.isArray(indices) ? indices : [indices];
    const size = checkSize(caller, options.size ?? [...given.map((row) => extentOf(caller, row)), ...dense]);
    check(
      dims > 0 && size.length === dims + dense.length && elements.shape.join() === [count, ...size.slice(dims)].join(),
      () =>
        `${caller}: indices [${dims}, ${count}] and values [${elements.shape.join(", ")}] do not fit size [${size.join(", ")}]`,
    );
    return SparseTensor.fromCoordinates(positions, elements, size, options.is_coalesced ?? false);
  });
}

/** Makes a sparse matrix whose row `r` has the entries from `crow_indices[r]` up to `crow_indices[r + 1]`. */
export function sparse_csr_tensor(crow_indices: Data, col_indices: Data, values: Data, ...rest: Rest): SparseTensor {
  const caller = "sparse_csr_tensor";
  const options = keywords<SparseOptions>(caller, OPTIONS.slice(0, -1), rest);
  return temporaries(() => {
    const elements = valuesFrom(values, col_indices, options);
    const pointers = indicesFrom(`${caller}: crow_indices`, crow_indices, 1, elements);
    const columns = indicesFrom(`${caller}: col_indices`, col_indices, 1, elements);
    const size = checkSize(caller, options.size ?? [pointers.numel() - 1, extentOf(caller, col_indices)]);
    check(size.length === 2, () => `${caller}: size must be that of a matrix, but is [${size.join(", ")}]`);
    check(
      pointers.numel() === size[0] + 1,
      () =>
        `${caller}: crow_indices must have ${size[0] + 1} elements for ${size[0]} rows, but has ${pointers.numel()}`,
    );
    check(
      elements.shape.join() === columns.shape.join(),
      () => `${caller}: there are ${columns.numel()} col_indices, but values has shape [${elements.shape.join(", ")}]`,
    );
    return SparseTensor.fromCompressed(pointers, columns, elements, size);
  });
}

function toSparse(this: Tensor): Promise<SparseTensor> {
  check(this.ndim > 0, "to_sparse: the tensor must have at least one dimension");
  const collect = (positions: Tensor): SparseTensor => {
    const indices = positions.t();
    positions.dispose();
    return SparseTensor.fromCoordinates(indices, this.get(...indices.unbind()), this.shape, true);
  };
  return afterwards(this.nonzero(), (positions) => temporaries(() => collect(positions)));
}

function to_sparse_csr(this: Tensor): Promise<SparseTensor> {
  return afterwards(this.to_sparse(), (entries) => entries.to_sparse_csr().finally(() => entries.dispose()));
}

declare module "../../host/index.ts" {
  interface Tensor {
    /** The elements that are not zero, in the COO layout. */
    to_sparse(): Promise<SparseTensor>;
    to_sparse_coo(): Promise<SparseTensor>;
    /** The elements of a matrix that are not zero, in the CSR layout. */
    to_sparse_csr(): Promise<SparseTensor>;
  }
}

for (const [name, value] of Object.entries({ to_sparse: toSparse, to_sparse_coo: toSparse, to_sparse_csr }))
  Object.defineProperty(Tensor.prototype, name, { value, writable: true, configurable: true });
