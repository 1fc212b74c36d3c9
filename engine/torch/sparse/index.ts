export { sparse_coo_tensor, sparse_csr_tensor, type SparseOptions } from "./create.ts";
export * as sparse from "./products.ts";
export { type SparseLayout, SparseTensor } from "./sparse-tensor.ts";

export const sparse_coo = "sparse_coo";
export const sparse_csr = "sparse_csr";
