/** `torch.sparse`. */
import { checkChoice, checkGiven, keywords, temporaries, type Tensor } from "../tensor/index.ts";
import type { Reduce } from "./entries.ts";
import { SparseTensor } from "./sparse-tensor.ts";

export type Reduction = Reduce | "max" | "min";

/** A sparse matrix times a dense one. With CSR, `reduce` may take the place of the sum over each row's entries. */
export function mm(mat1: SparseTensor, mat2: Tensor, ...rest: [reduce?: Reduction | { reduce?: Reduction }]): Tensor {
  const { reduce = "sum" } = keywords<{ reduce: Reduction }>("sparse.mm", ["reduce"], rest);
  checkGiven(mat1 instanceof SparseTensor, "sparse.mm: mat1 must be a sparse tensor", mat1);
  checkChoice("sparse.mm: reduce", reduce, ["sum", "mean", "amax", "amin", "max", "min"]);
  return mat1.mm(mat2, reduce === "max" || reduce === "min" ? `a${reduce}` : reduce);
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
