import {
  type Callee,
  type FunctionBuilder,
  integers,
  type ModuleBuilder,
} from "../../engine/backend/codegen/wasm/builder.ts";
import {
  access,
  add,
  divide,
  type Expr,
  multiply,
  op,
  remainder,
  subtract,
} from "../../engine/backend/codegen/wasm/expression.ts";
import { multiplyAdd } from "../../engine/backend/codegen/wasm/vector-math.ts";
import { memoize } from "../../engine/core/cache.ts";
import { type Format, PANEL_LINE_BYTES, PANEL_ROWS } from "./panels.ts";
import type { Library } from "./template.ts";

/** Where the operands of `C = A · B` lie, in bytes: from a row to the next, and from a line of the depth to the next. */
export interface ProductLayout {
  readonly format: Format;
  readonly aRow: number;
  readonly aLine: number;
  readonly bLine: number;
  readonly cRow: number;
}

/** `(a, aPanelBytes, b, bPanelBytes, c, rows, columns, lines, accumulate)`. Columns are rounded up to whole vectors. */
export const PRODUCT_SIGNATURE = integers(9);

/** `sum + x · y`, where `x` is the left operand's. */
function addProduct(f: FunctionBuilder, { name }: Format, x: Expr, y: Expr, sum: Expr): Expr {
  if (name === "f32" || name === "f64") return multiplyAdd(f, name === "f32" ? "f32x4" : "f64x2", x, y, sum);
  if (name === "i32" || name === "i16")
    return op("i32x4.add", sum, op(name === "i16" ? "i32x4.dot_i16x8_s" : "i32x4.mul", x, y));
  const bytes = name === "i8 by i7" ? [x, y] : [y, x];
  if (f.module.features.byteDot === "quads") return op("i32x4.relaxed_dot_i8x16_i7x16_add_s", ...bytes, sum);
  // V8 would emit these same steps, but make the vector of ones anew for each.
  const pairs = op("i16x8.relaxed_dot_i8x16_i7x16_s", ...bytes);
  return op("i32x4.add", sum, op("i32x4.dot_i16x8_s", pairs, f.vector("i32", 0x10001)));
}

const shapeOf = ({ name }: Format): string => (name === "f32" ? "f32x4" : name === "f64" ? "f64x2" : "i32x4");

/** Keeps `rows` by `vectors` sums in registers for the whole depth. */
function defineTile(module: ModuleBuilder, name: string, layout: ProductLayout, rows: number, vectors: number): Callee {
  const { format } = layout;
  const shape = shapeOf(format);
  return module.define(`${name}_${rows}x${vectors}`, integers(5), (f, a, b, c, lines, accumulate) => {
    const sums = Array.from({ length: rows }, () =>
      Array.from({ length: vectors }, () => f.variable(f.vector("i32", 0))),
    );
    const end = f.let(add(b, multiply(lines, layout.bLine)));
    f.doWhile(op("i32.ne", b, end), () => {
      const right = sums[0].map((_, vector) => f.let(access("v128.load", b, 16 * vector)));
      sums.forEach((row, i) => {
        const left = f.let(access(`v128.load${8 * format.bytes}_splat`, a, i * layout.aRow));
        row.forEach((sum, vector) => f.set(sum, addProduct(f, format, left, right[vector], sum)));
      });
      f.increase(a, layout.aLine);
      f.increase(b, layout.bLine);
    });
    const storeSums = (total: (sum: Expr, offset: number) => Expr) => (): void =>
      sums.forEach((row, i) =>
        row.forEach((sum, vector) => {
          const offset = i * layout.cRow + 16 * vector;
          f.do(access("v128.store", c, offset, total(sum, offset)));
        }),
      );
    f.if(
      accumulate,
      storeSums((sum, offset) => op(`${shape}.add`, sum, access("v128.load", c, offset))),
      storeSums((sum) => sum),
    );
  });
}

/** The body of a function with `PRODUCT_SIGNATURE`. A panel of B stays in the first cache while A streams by. */
export function productBody(name: string, layout: ProductLayout): (f: FunctionBuilder, ...params: Expr[]) => void {
  const lanes = 16 / layout.format.bytes;
  return (f, a, aPanel, b, bPanel, c, rows, columns, lines, accumulate) => {
    // x86 has 15 free vector registers, and without FMA each product needs one more.
    const fused = f.module.features.relaxed && shapeOf(layout.format) !== "i32x4";
    const strip = (vectors: number): void => {
      const row = f.variable(0);
      for (const height of fused ? [6, 4, 2, 1] : [4, 2, 1]) {
        const tile = defineTile(f.module, name, layout, height, vectors);
        const left = add(multiply(divide(row, PANEL_ROWS), aPanel), multiply(remainder(row, PANEL_ROWS), layout.aRow));
        f.while(op("i32.le_s", row, subtract(rows, height)), () => {
          f.do(tile(add(a, left), b, add(c, multiply(row, layout.cRow)), lines, accumulate));
          f.increase(row, height);
        });
      }
    };
    f.while(op("i32.gt_s", columns, lanes), () => {
      strip(2);
      f.increase(b, bPanel);
      f.increase(c, PANEL_LINE_BYTES);
      f.increase(columns, -2 * lanes);
    });
    f.if(op("i32.gt_s", columns, 0), () => strip(1));
  };
}

const libraries = new Map<string, Library>();

/** Exports the product of packed panels. */
export function packedProduct(format: Format, cRow: number): Library {
  const layout = { format, aRow: format.bytes, aLine: PANEL_ROWS * format.bytes, bLine: PANEL_LINE_BYTES, cRow };
  return memoize(libraries, `${format.name} ${cRow}`, () => ({
    title: "tile product",
    build: (module) => module.export("product", PRODUCT_SIGNATURE, productBody("tile", layout)),
  }));
}

export const importPackedProduct = (module: ModuleBuilder): Callee =>
  module.import("library", "product", PRODUCT_SIGNATURE);
