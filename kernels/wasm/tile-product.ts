import { type Callee, type FunctionBuilder, integers, type ModuleBuilder } from "../../engine/codegen/wasm/builder.ts";
import {
  access,
  add,
  divide,
  type Expr,
  multiply,
  op,
  remainder,
  subtract,
} from "../../engine/codegen/wasm/expression.ts";
import { multiplyAdd } from "../../engine/codegen/wasm/vector-math.ts";

/** Rows in a panel of the left operand: a multiple of the vector's width and of both tile heights. */
export const PANEL_ROWS = 12;

/** Where the operands of `C = A · B` lie. All distances are in bytes. */
export interface ProductLayout {
  readonly type: "f32" | "f64";
  /** From a row of A to the next, from a panel of rows to the next, and from one step of the depth to the next. */
  readonly aRow: number;
  readonly aPanel: number;
  readonly aStep: number;
  /** A panel of B is two vectors wide. */
  readonly bPanel: number;
  readonly bStep: number;
  readonly cRow: number;
}

/** `(a, b, c, rows, columns, depth, accumulate)`. Columns are rounded up to whole vectors. */
export const PRODUCT_SIGNATURE = integers(7);

/** Keeps `rows` by `vectors` sums in registers for the whole depth. */
function defineTile(module: ModuleBuilder, name: string, layout: ProductLayout, rows: number, vectors: number): Callee {
  const shape = layout.type === "f32" ? "f32x4" : "f64x2";
  const broadcast = layout.type === "f32" ? "v128.load32_splat" : "v128.load64_splat";
  return module.define(`${name}_${rows}x${vectors}`, integers(5), (f, a, b, c, depth, accumulate) => {
    const sums = Array.from({ length: rows }, () =>
      Array.from({ length: vectors }, () => f.variable(f.vector("i32", 0))),
    );
    const end = f.let(add(b, multiply(depth, layout.bStep)));
    f.doWhile(op("i32.ne", b, end), () => {
      const right = sums[0].map((_, vector) => f.let(access("v128.load", b, 16 * vector)));
      sums.forEach((row, i) => {
        const left = f.let(access(broadcast, a, i * layout.aRow));
        row.forEach((sum, vector) => f.set(sum, multiplyAdd(f, shape, left, right[vector], sum)));
      });
      f.increase(a, layout.aStep);
      f.increase(b, layout.bStep);
    });
    const eachSum = (action: (sum: Expr, offset: number) => void): void =>
      sums.forEach((row, i) => row.forEach((sum, vector) => action(sum, i * layout.cRow + 16 * vector)));
    f.if(
      accumulate,
      () =>
        eachSum((sum, offset) =>
          f.do(access("v128.store", c, offset, op(`${shape}.add`, sum, access("v128.load", c, offset)))),
        ),
      () => eachSum((sum, offset) => f.do(access("v128.store", c, offset, sum))),
    );
  });
}

/** The body of a function with `PRODUCT_SIGNATURE`. A panel of B stays in the first cache while A streams by. */
export function productBody(name: string, layout: ProductLayout): (f: FunctionBuilder, ...params: Expr[]) => void {
  const lanes = layout.type === "f32" ? 4 : 2;
  return (f, a, b, c, rows, columns, depth, accumulate) => {
    // x86 has 15 free vector registers, and without FMA each product needs one more.
    const heights = f.module.features.relaxed ? [6, 4, 2, 1] : [4, 2, 1];
    const strip = (vectors: number): void => {
      const row = f.variable(0);
      for (const height of heights) {
        const tile = defineTile(f.module, name, layout, height, vectors);
        const left = add(
          multiply(divide(row, PANEL_ROWS), layout.aPanel),
          multiply(remainder(row, PANEL_ROWS), layout.aRow),
        );
        f.while(op("i32.le_s", row, subtract(rows, height)), () => {
          f.do(tile(add(a, left), b, add(c, multiply(row, layout.cRow)), depth, accumulate));
          f.increase(row, height);
        });
      }
    };
    f.while(op("i32.gt_s", columns, lanes), () => {
      strip(2);
      f.increase(b, layout.bPanel);
      f.increase(c, 32);
      f.increase(columns, -2 * lanes);
    });
    f.if(op("i32.gt_s", columns, 0), () => strip(1));
  };
}
