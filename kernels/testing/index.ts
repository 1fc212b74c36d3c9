import type { KernelCase } from "./builder.ts";
import { matmulCases } from "./matmul-cases.ts";
import { pointwiseCases } from "./pointwise-cases.ts";
import { reductionCases } from "./reduction-cases.ts";
import { scalarCases } from "./scalar-cases.ts";
import { spmmCases } from "./spmm-cases.ts";
import { attentionCases, scanCases, sortCases } from "./template-cases.ts";

export * from "./builder.ts";
export * from "./compare.ts";
export * from "./matmul-cases.ts";
export * from "./random-cases.ts";
export * from "./random.ts";
export * from "./template-cases.ts";
export { pointwiseCases, reductionCases, scalarCases, spmmCases };

/** Every hand-built case. Filter it with `canRun`, and pass each to `compareWithReference`. */
export const catalogue = (): KernelCase[] =>
  [scalarCases, pointwiseCases, reductionCases, matmulCases, attentionCases, scanCases, sortCases, spmmCases].flatMap(
    (cases) => cases(),
  );
export * from "./block-cases.ts";
export * from "./product-loop-cases.ts";
export * from "./random-block-cases.ts";
export { extremeCases } from "./extreme-cases.ts";
export { int64Cases } from "./int64-cases.ts";
export { int8Cases } from "./int8-cases.ts";
export * from "./joined-product-cases.ts";
