import { type KernelOfKind, SPMM_CHUNK } from "../../../ir/kernel.ts";
import { SCALAR_TYPES } from "../../../ir/loop.ts";
import { type Arguments, forEachPoint, viewOf } from "../interpreter/memory.ts";
import { combinerFunction, type Value } from "../interpreter/scalar.ts";

export function runSpmm(kernel: KernelOfKind<"spmm">, launch: Arguments): void {
  const [starts, ends, columns, values, dense, output] = (
    ["starts", "ends", "columns", "values", "dense", "output"] as const
  ).map((name) => viewOf(kernel[name], launch));
  const partials = kernel.partials && viewOf(kernel.partials, launch);
  const type = SCALAR_TYPES[dense.dtype];
  const [combine, multiply] = [combinerFunction(kernel.combiner, type), combinerFunction("prod", type)];
  forEachPoint(output.shape, ([row, feature]) => {
    const terms: Value[] = [];
    const end = Number(ends.load(row));
    for (let entry = Number(starts.load(row)); entry < end;) {
      if (partials && entry % SPMM_CHUNK === 0 && entry + SPMM_CHUNK <= end) {
        terms.push(partials.load(entry / SPMM_CHUNK, feature));
        entry += SPMM_CHUNK;
      } else terms.push(multiply(values.load(entry), dense.load(Number(columns.load(entry++)), feature)));
    }
    output.store([row, feature], terms.length === 0 ? 0 : terms.reduce((a, b) => combine(a, b)));
  });
}
