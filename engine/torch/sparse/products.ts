/** `torch.sparse`. */
import { check } from "../../core/errors.ts";
import { describeValue, keywords, temporaries, type Tensor } from "../tensor/index.ts";
import type { Reduce } from "./entries.ts";
import { SparseTensor } from "./sparse-tensor.ts";

const REDUCTIONS: Readonly<Record<string, Reduce>> = {
  sum: "sum",
  mean: "mean",
  amax: "amax",
  amin: "amin",
  max: "amax",
  min: "amin",
};

export type Reduction = Reduce | "max" | "min";

/** A sparse matrix times a dense one. With CSR, `reduce` may take the place of the sum over each row's entries. */
export function mm(mat1: SparseTensor, mat2: Tensor, ...rest: [reduce?: Reduction | { reduce?: Reduction }]): Tensor {
  const { reduce = "sum" } = keywords<{ reduce: string }>("sparse.mm", ["reduce"], rest);
  check(mat1 instanceof SparseTensor, () => `sparse.mm: mat1 must be a sparse tensor, but is ${describeValue(mat1)}`);
  check(
    Object.hasOwn(REDUCTIONS, reduce),
    () => `sparse.mm: reduce must be sum, mean, amax or amin, not ${describeValue(reduce)}`,
  );
  return mat1.mm(mat2, REDUCTIONS[reduce]);
}

/** `beta · mat + alpha · (mat1 @ mat2)`, where `mat1` is sparse. */
export function addmm(
  mat: Tensor,
  mat1: SparseTensor,
  mat2: Tensor,
  options: { beta?: number; alpha?: number } = {},
): Tensor {
  const { beta = 1, alpha = 1 } = keywords<typeof options>("sparse.addmm", ["beta", "alpha"], [options]);
  return temporaries(() => {
    const product = mm(mat1, mat2).mul(alpha);
    return beta === 0 ? product : product.add(mat.expand(product.shape), beta);
  });
}
