import { operator, temporaries, type Tensor } from "../tensor/index.ts";

export type Reduce = "sum" | "mean" | "amax" | "amin";

/** A matrix as the kernels take it. The indices are int32, and have been checked. */
export interface Entries {
  readonly rows: Tensor;
  readonly columns: Tensor;
  /** Null stands for ones. */
  readonly values: Tensor | null;
  readonly height: number;
  /** Where each row starts, if the entries are in the order of their rows. */
  readonly pointers?: Tensor;
}

const compressedProduct =
  operator<(...args: [Tensor, Tensor, Tensor, Tensor, Tensor, Reduce]) => Tensor>("sparse_csr_mm");
const scatteredProduct =
  operator<(...args: [Tensor, Tensor, Tensor | null, Tensor, number, Reduce]) => Tensor>("sparse_coo_mm");

/** As int32. A position outside [0, size) is an error: at once on the CPU, at the next read on a GPU. */
export const checkPositions =
  operator<(positions: Tensor, size: number, requirement: "sparseRow" | "sparseColumn" | "edge") => Tensor>(
    "sparse_positions",
  );

/** Row `r` of the result reduces `value · dense[column]` over the entries of row `r`, and is zero if it has none. */
export function multiplyEntries(
  { rows, columns, values, height, pointers }: Entries,
  dense: Tensor,
  reduce: Reduce,
): Tensor {
  if (!pointers) return scatteredProduct(rows, columns, values, dense, height, reduce);
  if (values) return compressedProduct(pointers, rows, columns, values, dense, reduce);
  return temporaries(() =>
    compressedProduct(pointers, rows, columns, dense.new_ones([]).expand(rows.shape), dense, reduce),
  );
}
