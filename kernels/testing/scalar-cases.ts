import { type DType, DTYPES, isFloat, rangeOf } from "../../engine/core/dtype.ts";
import { type BinaryOp, FLOAT_UNARY_OPS, SCALAR_TYPES } from "../../engine/ir/loop.ts";
import { type KernelCase, loopCase, type LoopBuilder, stridesOf, uniform } from "./builder.ts";

const SPECIAL = [NaN, Infinity, -Infinity, 0, -0, 1, -1, 0.5, -0.5, 2, -2, 2.5, -3, 3.5];
const EXTREME = [1e-20, -1e-7, 1e-4, -0.999, 9.5, -12, 20, -45, 80, 100, -110, 8388609, 1e20, -3e37];
const INT32_EDGES = [0, 1, -1, 2, -2, 3, 7, -7, 255, 46341, 2 ** 31 - 1, -(2 ** 31)];
const INT64_EDGES = [0n, 1n, -1n, 3n, -7n, 2n ** 31n, 2n ** 32n + 5n, -(2n ** 53n) - 1n, 2n ** 63n - 1n, -(2n ** 63n)];
const COMPARISONS = ["eq", "ne", "lt", "le"] as const;

/** Stores values side by side in one buffer, so that many operations need few bindings. */
function outputAll(loop: LoopBuilder, dtype: DType, refs: readonly number[]): void {
  const count = loop.shape.reduce((product, size) => product * size, 1);
  const buffer = loop.kernel.buffer(dtype, "write", count * refs.length);
  refs.forEach((ref, i) => loop.store(buffer, ref, stridesOf(loop.shape), { offset: i * count }));
}

/** Each operation on every pair of `values`. */
function pairs(dtype: DType, values: readonly (number | bigint)[], fns: readonly BinaryOp[], wide = false): KernelCase {
  const write = (loop: LoopBuilder): void => {
    const [x, y] = [0, 1].map((axis) => loop.input(dtype, loop.over(axis), { fill: values }));
    const results = fns.map((fn) => loop.binary(fn, x, y));
    outputAll(loop, loop.typeOf(results[0]) === "bool" ? "bool" : dtype, results);
  };
  const name = `${fns.join(" ")} on pairs of ${wide ? "wide " : ""}${dtype}`;
  return loopCase(name, { parallel: [values.length, values.length] }, write);
}

function floatCases(dtype: DType): KernelCase[] {
  const unary = [...FLOAT_UNARY_OPS, "neg", "abs"] as const;
  const arithmetic = ["add", "sub", "mul", "div", "rem", "pow", "atan2", "min", "max"] as const;
  return [
    ...unary.map((fn) => {
      const periodic = fn === "sin" || fn === "cos";
      const listed = [...SPECIAL, ...EXTREME.filter((x) => !periodic || Math.abs(x) <= 110)];
      const fill = (i: number): number => listed[i] ?? (i - 128) * 0.0473;
      return loopCase(
        `${fn} of ${dtype}`,
        { parallel: [256] },
        (loop) => loop.output(dtype, loop.unary(fn, loop.input(dtype, [1], { fill }))),
        { atol: periodic || fn === "log" ? 2e-6 : 1e-37 },
      );
    }),
    ...arithmetic.map((fn) => pairs(dtype, SPECIAL, [fn])),
    pairs(dtype, SPECIAL, COMPARISONS),
    loopCase(`pow and atan2 of ordinary ${dtype}`, { parallel: [203] }, (loop) => {
      const [x, y] = [loop.input(dtype, [1], { fill: uniform(0.01, 9) }), loop.input(dtype)];
      outputAll(loop, dtype, [loop.binary("pow", x, y), loop.binary("atan2", y, loop.binaryWith("sub", x, 4))]);
    }),
    loopCase(`${dtype} divided by itself, and less itself`, { parallel: [8] }, (loop) => {
      const x = loop.input(dtype, [1], { fill: [0, -0, 0.25, NaN, Infinity, -Infinity, 3e38, -3] });
      outputAll(loop, dtype, [loop.binary("div", x, x), loop.binary("sub", x, x)]);
    }),
    loopCase(`signs of ${dtype} zeros`, { parallel: [8] }, (loop) => {
      const x = loop.input(dtype, [1], { fill: [0, -0, 0.25, -0.25, Infinity, -Infinity, 3, -3] });
      const results = (["neg", "abs", "ceil", "trunc", "round"] as const).map((fn) => loop.unary(fn, x));
      outputAll(
        loop,
        "bool",
        [x, ...results].map((ref) => loop.unary("signbit", ref)),
      );
    }),
    loopCase(`special ${dtype} constants and scalars`, { parallel: [6] }, (loop) => {
      const [x, condition, type] = [loop.input(dtype), loop.input("bool"), SCALAR_TYPES[dtype]];
      const values = [NaN, Infinity, -Infinity, 0.1].flatMap((v) => [loop.constant(type, v), loop.scalar(type, v)]);
      outputAll(
        loop,
        dtype,
        values.flatMap((v) => [loop.select(condition, x, v), loop.binary("max", x, v)]),
      );
    }),
  ];
}

function integerCases(
  dtype: DType,
  values: readonly (number | bigint)[],
  shifts: readonly number[],
  wide = false,
): KernelCase[] {
  const write = (loop: LoopBuilder): void => {
    const [x, count] = [loop.input(dtype, [1, 0], { fill: values }), loop.input(dtype, [0, 1], { fill: shifts })];
    const unary = (["neg", "abs", "not"] as const).map((fn) => loop.unary(fn, x));
    const byConstants = [0, -1, 4, 7].flatMap((c) => [loop.binaryWith("div", x, c), loop.binaryWith("rem", x, c)]);
    outputAll(loop, dtype, [...unary, loop.binary("shl", x, count), loop.binary("shr", x, count), ...byConstants]);
  };
  const name = `unary operations, shifts and constant divisors on ${wide ? "wide " : ""}${dtype}`;
  return [
    pairs(dtype, values, ["add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "xor"], wide),
    pairs(dtype, values, COMPARISONS, wide),
    loopCase(name, { parallel: [values.length, shifts.length] }, write),
  ];
}

function conversionCases(): KernelCase[] {
  const samples = (dtype: DType): readonly number[] => {
    if (isFloat(dtype)) return [0, -0, 0.4, -0.9, 1, 1.5, -2.5, 127.9, 128, 255, 257, -129, 1.00048828125, 2049, 40000];
    return dtype === "bool" ? [0, 1, 1] : [0, 1, -1, 127, 128, -129, 255, 256, 2049, 32768, -70000, 16777217];
  };
  const groups: DType[][] = [
    ["bool", "uint8", "int8", "int16", "int32"],
    ["int64", "float16", "bfloat16", "float32"],
    ["float64"],
  ];
  const casts = DTYPES.flatMap((from) =>
    groups.map((targets) =>
      loopCase(`casts from ${from} to ${targets.join(" ")}`, { parallel: [37] }, (loop) => {
        const x = loop.input(from, [1], { fill: samples(from) });
        for (const to of targets) loop.output(to, loop.cast(SCALAR_TYPES[to], x));
      }),
    ),
  );
  const exact = { rtol: 0, atol: 0 };
  const halves = [...SPECIAL, 65504, 65519, 65520, 1e9, 2049, 2051, 257, 259, 0.1, 6e-5, 3e-6, 6e-8, 2e-8];
  return [
    ...casts,
    loopCase(
      "narrowing of floats",
      { parallel: [halves.length] },
      (loop) => {
        const x = loop.input("float32", [1], { fill: halves });
        outputAll(loop, "float32", [loop.narrow("float16", x), loop.narrow("bfloat16", x)]);
        for (const dtype of ["float16", "bfloat16"] as const) loop.output(dtype, x);
      },
      exact,
    ),
    loopCase("narrowing of integers", { parallel: [12] }, (loop) => {
      const x = loop.input("int32", [1], { fill: samples("int32") });
      outputAll(
        loop,
        "int32",
        (["uint8", "int8", "int16"] as const).map((dtype) => loop.narrow(dtype, x)),
      );
    }),
    loopCase("saturating casts", { parallel: [8] }, (loop) => {
      const x = loop.input("float32", [1], { fill: [Infinity, -Infinity, 3e9, -3e9, 2 ** 31, 2147483520, -7.9, 1e30] });
      loop.output("int32", loop.cast("i32", x));
      loop.output("bool", loop.cast("bool", loop.input("float32", [1], { fill: SPECIAL })));
    }),
    loopCase("casts of wide int64", { parallel: [INT64_EDGES.length] }, (loop) => {
      const x = loop.input("int64", [1], { fill: INT64_EDGES });
      for (const to of ["bool", "int32", "float32", "float64"] as const)
        loop.output(to, loop.cast(SCALAR_TYPES[to], x));
      loop.output("int64", loop.cast("i64", loop.input("float64", [1], { fill: [1e19, -1e19, 2 ** 40 + 0.5] })));
      loop.output("int64", loop.binary("add", x, loop.scalar("i64", 2 ** 40 + 1)));
    }),
    loopCase("int64 scalars with all their bits", { parallel: [INT64_EDGES.length] }, (loop) => {
      const x = loop.input("int64", [1], { fill: INT64_EDGES });
      const scalars = [
        -1,
        -(2 ** 32),
        2 ** 53 - 1,
        1 - 2 ** 53,
        2n ** 53n + 1n,
        2n ** 63n - 1n,
        -(2n ** 63n),
        1n - 2n ** 63n,
      ];
      outputAll(
        loop,
        "int64",
        scalars.map((value) => loop.binary("xor", x, loop.scalar("i64", value))),
      );
    }),
    loopCase("int64 constants at the ends of the range", { parallel: [9] }, (loop) => {
      const [low, high] = rangeOf("int64");
      loop.output("int64", loop.binaryWith("min", loop.binaryWith("max", loop.input("int64"), low), high));
    }),
  ];
}

/** Every scalar operation on every type, at its special values. */
export function scalarCases(): KernelCase[] {
  return [
    ...floatCases("float32"),
    ...floatCases("float64"),
    ...integerCases("int32", INT32_EDGES, [0, 1, 5, 31]),
    ...integerCases("int64", [0, 1, -1, 2, -3, 7, -100, 30000], [0, 1, 5, 12]),
    ...integerCases("int64", INT64_EDGES, [0, 1, 33, 63], true),
    pairs("bool", [0, 1], ["and", "or", "xor", "eq", "ne"]),
    loopCase("select and not on every type, with scalars", { parallel: [21] }, (loop) => {
      const condition = loop.unary("not", loop.input("bool"));
      for (const [dtype, value] of [
        ["bool", 1],
        ["int32", -5],
        ["int64", -77],
      ] as const) {
        loop.output(dtype, loop.select(condition, loop.input(dtype), loop.scalar(SCALAR_TYPES[dtype], value)));
      }
    }),
    ...conversionCases(),
  ];
}
