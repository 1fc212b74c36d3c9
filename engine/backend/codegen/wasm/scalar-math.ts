import type { FunctionBuilder, Signature } from "./builder.ts";
import { constant, type Expr, op, select } from "./expression.ts";

const doubles = (count: number): Signature => ({ params: new Array<"f64">(count).fill("f64"), result: "f64" });
const double = (value: number): Expr => constant("f64", value);

/** A call to the host's `Math` object, which every module may import from. */
export function hostMath(f: FunctionBuilder, name: string, ...args: Expr[]): Expr {
  return f.module.import("Math", name, doubles(args.length))(...args);
}

/** C's `pow`: JavaScript's gives NaN for 1 to the NaN, and for ±1 to an infinite power. */
export function power(f: FunctionBuilder, x: Expr, y: Expr): Expr {
  const infinitePower = op("f64.eq", op("f64.abs", y), double(Infinity));
  const base = select(infinitePower, op("f64.abs", x), x);
  return select(op("f64.eq", base, double(1)), double(1), hostMath(f, "pow", x, y));
}

/** C's `fmod`, by long division, in which every step is exact. */
export function floatRemainder({ module }: FunctionBuilder, dividend: Expr, divisor: Expr): Expr {
  return module.define("fmod", doubles(2), (f, x, y) => {
    const rest = f.variable(op("f64.abs", x));
    const unit = f.let(op("f64.abs", y));
    const defined = op("i32.and", op("f64.lt", rest, double(Infinity)), op("f64.gt", unit, double(0)));
    f.if(op("i32.eqz", defined), () => f.return(double(NaN)));
    const multiple = f.variable(unit);
    const doubled = op("f64.add", multiple, multiple);
    f.while(op("f64.le", doubled, rest), () => f.set(multiple, doubled));
    f.while(op("f64.ge", rest, unit), () => {
      f.set(rest, select(op("f64.ge", rest, multiple), op("f64.sub", rest, multiple), rest));
      f.set(multiple, op("f64.mul", multiple, double(0.5)));
    });
    f.return(op("f64.copysign", rest, x));
  })(dividend, divisor);
}

const ERF_SERIES_LIMIT = 1.5;
const ERF_SERIES_TERMS = 26;
const ERF_FRACTION_DEPTH = 120;

/** Both sums run from their smallest term, which keeps the result within a few units in the last place. */
export function errorFunction({ module }: FunctionBuilder, argument: Expr): Expr {
  return module.define("erf", doubles(1), (f, x) => {
    const t = f.let(op("f64.min", op("f64.abs", x), double(7)));
    const square = f.let(op("f64.mul", t, t));
    const bell = f.let(op("f64.div", hostMath(f, "exp", op("f64.neg", square)), double(Math.sqrt(Math.PI))));
    const countDown = (from: number, build: (n: Expr) => void): void => {
      const n = f.variable(double(from));
      f.doWhile(op("f64.gt", n, double(0)), () => {
        build(n);
        f.set(n, op("f64.sub", n, double(1)));
      });
    };
    f.if(op("f64.lt", t, double(ERF_SERIES_LIMIT)), () => {
      // erf(x) = 2x · bell · Σ (2x²)ⁿ / (2n + 1)!!
      const sum = f.variable(double(1));
      countDown(ERF_SERIES_TERMS, (n) => {
        const ratio = op("f64.div", square, op("f64.add", n, double(0.5)));
        f.set(sum, op("f64.add", double(1), op("f64.mul", sum, ratio)));
      });
      f.return(op("f64.mul", x, op("f64.mul", op("f64.add", bell, bell), sum)));
    });
    // erfc(t) = bell / (t + ½ / (t + 1 / (t + 1½ / …)))
    const fraction = f.variable(t);
    countDown(ERF_FRACTION_DEPTH, (n) =>
      f.set(fraction, op("f64.add", t, op("f64.div", op("f64.mul", n, double(0.5)), fraction))),
    );
    f.return(op("f64.copysign", op("f64.sub", double(1), op("f64.div", bell, fraction)), x));
  })(argument);
}
