import { cast } from "../../engine/backend/codegen/wasm/arithmetic.ts";
import {
  type Callee,
  type FunctionBuilder,
  integers,
  type ModuleBuilder,
} from "../../engine/backend/codegen/wasm/builder.ts";
import { loadElement, storeElement } from "../../engine/backend/codegen/wasm/elements.ts";
import {
  access,
  add,
  constant,
  type Expr,
  type Int,
  minimum,
  multiply,
  op,
  select,
  subtract,
} from "../../engine/backend/codegen/wasm/expression.ts";
import { isFloatType, type Value, valueOf } from "../../engine/backend/codegen/wasm/value.ts";
import { type KernelOfKind, resolveExtent } from "../../engine/ir/kernel.ts";
import { shifted, sliced, viewOf } from "./inline-loop.ts";
import { type Dispatch, divideWork, forEachTask, type Planner, type Target } from "./template.ts";

/** An `i64` key, then the element's position. One vector move copies it. */
const RECORD_BYTES = 16;
const LARGEST_KEY = 2n ** 63n - 1n;

/** An `i64` that orders as the value does. */
function keyOf(f: FunctionBuilder, value: Value): Expr {
  if (!isFloatType(value.type)) return cast(f, "i64", value).parts[0];
  const [x] = cast(f, "f64", value).parts;
  const magnitude = f.let(op("i64.reinterpret_f64", op("f64.abs", x)));
  const signed = select(op("f64.lt", x, constant("f64", 0)), op("i64.sub", constant("i64", 0), magnitude), magnitude);
  return select(op("f64.ne", x, x), constant("i64", LARGEST_KEY), signed);
}

/** Merges two neighbouring runs of records. The choice has no branch, which would be mispredicted half the time. */
function defineMerge(module: ModuleBuilder): Callee {
  return module.define("merge", integers(4), (f, left, middle, end, target) => {
    const right = f.variable(middle);
    const move = (source: Expr): void => {
      f.do(access("v128.store", target, 0, access("v128.load", source)));
      f.increase(target, RECORD_BYTES);
    };
    f.while(op("i32.and", op("i32.ne", left, middle), op("i32.ne", right, end)), () => {
      const takesRight = f.let(op("i64.lt_s", access("i64.load", right), access("i64.load", left)));
      move(select(takesRight, right, left));
      f.increase(right, multiply(takesRight, RECORD_BYTES));
      f.increase(left, multiply(subtract(1, takesRight), RECORD_BYTES));
    });
    for (const [source, stop] of [
      [left, middle],
      [right, end],
    ]) {
      f.while(op("i32.ne", source, stop), () => {
        move(source);
        f.increase(source, RECORD_BYTES);
      });
    }
  });
}

function buildSort(target: Target, { input, output, descending }: KernelOfKind<"sort">): void {
  const merge = defineMerge(target.module);
  forEachTask(target, (f, row, scratch) => {
    const args = target.argumentsOf(f);
    const length = args.size(input.sizes[1]);
    const [values, positions] = [input, output].map((operand) => sliced(f, viewOf(f, args, operand), row));
    const record = (base: Int, position: Int): Int => add(base, multiply(position, RECORD_BYTES));
    const [from, to] = [f.variable(scratch), f.variable(record(scratch, length))];
    f.for(0, length, 1, (i) => {
      const key = keyOf(f, loadElement(f, values.dtype, { base: shifted(f, values, i).address, offset: 0 }));
      f.do(access("i64.store", record(from, i), 0, descending ? op("i64.xor", key, constant("i64", -1)) : key));
      f.do(access("i32.store", record(from, i), 8, i));
    });
    const width = f.variable(1);
    f.while(op("i32.lt_s", width, length), () => {
      f.for(0, length, multiply(width, 2), (start) => {
        const [middle, end] = [1, 2].map((runs) => record(from, minimum(add(start, multiply(width, runs)), length)));
        f.do(merge(record(from, start), middle, end, record(to, start)));
      });
      const emptied = f.variable(from);
      f.set(from, to);
      f.set(to, emptied);
      f.increase(width, width);
    });
    f.for(0, length, 1, (i) => {
      const position = valueOf(f, "i32", access("i32.load", record(from, i), 8));
      storeElement(f, positions.dtype, { base: shifted(f, positions, i).address, offset: 0 }, position);
    });
  });
}

/** A bottom-up merge sort, a row for each task. */
export function sortPlanner(kernel: KernelOfKind<"sort">): Planner {
  return (sizes) => {
    const [rows, length] = kernel.input.sizes.map((size) => resolveExtent(size, sizes));
    const dispatch: Dispatch = {
      ...divideWork(rows, 30 * length * Math.log2(length + 1)),
      title: "sort",
      variant: "",
      scratchBytes: 2 * RECORD_BYTES * length,
      build: (target) => buildSort(target, kernel),
    };
    return { dispatches: [dispatch] };
  };
}
