import type { DType } from "../../engine/core/dtype.ts";
import { SPMM_CHUNK } from "../../engine/ir/kernel.ts";
import { integers, KernelBuilder, type KernelCase, stridesOf } from "./builder.ts";

/** Empty rows, and rows that start, end and lie inside chunks in every way. */
const ROW_LENGTHS = [0, 3, SPMM_CHUNK - 3, SPMM_CHUNK, 1, 0, 3 * SPMM_CHUNK + 7, SPMM_CHUNK + 2, 5, 6 * SPMM_CHUNK, 0];

interface SpmmOptions {
  readonly combiner: "sum" | "min" | "max";
  readonly width: number;
  readonly chunked: boolean;
  /** The height of the dense matrix. */
  readonly depth?: number;
  readonly dtype?: DType;
  readonly transposed?: boolean;
}

function spmmCase(options: SpmmOptions): KernelCase {
  const { combiner, width, chunked, depth = 50, dtype = "float32", transposed } = options;
  const kernel = new KernelBuilder({ slots: width !== 32 });
  const edges = ROW_LENGTHS.reduce((all, length) => [...all, all[all.length - 1] + length], [0]);
  const [rows, entries] = [ROW_LENGTHS.length, edges[edges.length - 1]];
  const pointers = kernel.buffer("int32", "read", edges.length, edges);
  return kernel.finish(
    `spmm ${JSON.stringify(options).replace(/["{}]/g, "")}`,
    { rtol: 1e-4, atol: 1e-4 },
    {
      kind: "spmm",
      combiner,
      starts: kernel.view(pointers, [rows], [1], 0),
      ends: kernel.view(pointers, [rows], [1], 1),
      columns: kernel.operand("int32", "read", [entries], [1], { fill: integers(0, depth - 1) }),
      values: kernel.operand(dtype, "read", [entries], [transposed ? 0 : 1]),
      dense: kernel.operand(dtype, "read", [depth, width], stridesOf([depth, width], transposed ? [1, 0] : undefined)),
      output: kernel.operand(dtype, "write", [rows, width]),
      ...(chunked && { partials: kernel.operand(dtype, "read", [Math.floor(entries / SPMM_CHUNK), width]) }),
    },
  );
}

export const spmmCases = (): KernelCase[] =>
  [false, true].flatMap((chunked) => [
    ...[1, 7, 32, 55].map((width) => spmmCase({ combiner: "sum", width, chunked })),
    spmmCase({ combiner: "sum", width: 36, chunked, depth: 15_000 }),
    spmmCase({ combiner: "max", width: 20, chunked }),
    spmmCase({ combiner: "min", width: 5, chunked }),
    spmmCase({ combiner: "sum", width: 8, chunked, transposed: true }),
    spmmCase({ combiner: "max", width: 37, chunked, dtype: "float64" }),
  ]);
