import type { KernelOfKind } from "../../../ir/kernel.ts";
import { SCALAR_TYPES } from "../../../ir/loop.ts";
import { type Arguments, forEachPoint, viewOf } from "../interpreter/memory.ts";
import { combinerFunction, type Value } from "../interpreter/scalar.ts";

export function runScan(kernel: KernelOfKind<"scan">, launch: Arguments): void {
  const [input, output] = [viewOf(kernel.input, launch), viewOf(kernel.output, launch)];
  const combine = combinerFunction(kernel.combiner, SCALAR_TYPES[input.dtype]);
  const [outer, length, inner] = input.shape;
  forEachPoint([outer, inner], ([o, i]) => {
    let total = input.load(o, 0, i);
    for (let step = 0; step < length; step++) {
      if (step > 0) total = combine(total, input.load(o, step, i));
      output.store([o, step, i], total);
    }
  });
}

function compare(x: Value, y: Value): number {
  if (Number.isNaN(x) || Number.isNaN(y)) return Number(Number.isNaN(x)) - Number(Number.isNaN(y));
  return x < y ? -1 : x > y ? 1 : 0;
}

export function runSort(kernel: KernelOfKind<"sort">, launch: Arguments): void {
  const [input, output] = [viewOf(kernel.input, launch), viewOf(kernel.output, launch)];
  const [rows, length] = input.shape;
  const direction = kernel.descending ? -1 : 1;
  for (let row = 0; row < rows; row++) {
    const keys = Array.from({ length }, (_, i) => input.load(row, i));
    const order = keys.map((_, i) => i).sort((i, j) => direction * compare(keys[i], keys[j]));
    order.forEach((position, i) => output.store([row, i], BigInt(position)));
  }
}
