import * as tl from "../../engine/backend/lang/index.ts";
import type { Combiner, Ref } from "../../engine/ir/loop.ts";
import { blockCase, defineKernel } from "./block-cases.ts";
import { type Fill, integers, type KernelCase, loopCase, type LoopBuilder } from "./builder.ts";
import type { Random } from "./random.ts";
import { scanCase, sortCase } from "./template-cases.ts";

const COMBINERS = ["sum", "prod", "min", "max"] as const;

function bits(random: Random): bigint {
  const parts = [0n, 16n, 32n, 48n].map((shift) => BigInt(random.integer(0, 0xffff)) << shift);
  return BigInt.asIntN(
    64,
    parts.reduce((x, y) => x | y),
  );
}

/** Of every length, from one bit to 64. */
const anyWidth: Fill = (_, random) => bits(random) >> BigInt(random.integer(0, 63));
/** Many share their high word, so that the low one has to decide. */
const crowded: Fill = (_, random) => (BigInt(random.integer(-2, 1)) << 32n) + BigInt.asUintN(32, bits(random));
/** Mostly odd, so that a long product is not zero. */
const factors =
  (count: number): Fill =>
  (_, random) =>
    (bits(random) | 1n) << BigInt(random.next() < 4 / count ? random.integer(1, 20) : 0);

const fillFor = (combiner: Combiner, count: number): Fill =>
  combiner === "prod" ? factors(count) : combiner === "sum" ? anyWidth : crowded;
const wide = (loop: LoopBuilder, strides?: number[], fill: Fill = anyWidth): Ref =>
  loop.input("int64", strides, { fill });

function arithmeticCases(): KernelCase[] {
  const halfway = [24n, 31n, 40n, 54n, 62n].flatMap((top) =>
    [-1n, 0n, 1n].flatMap((nudge) => [1n, 3n].map((odd) => (1n << top) + (odd << (top - 24n)) + nudge)),
  );
  const floats = [
    0.9,
    2 ** 23 + 1,
    2 ** 31,
    3e9,
    2 ** 32,
    1e15,
    2 ** 63 - 2 ** 39,
    2 ** 63,
    1e30,
    Infinity,
    NaN,
    1e-40,
  ];
  const exact = { rtol: 0, atol: 0 };
  return [
    ...[2000, 1999].map((count) =>
      loopCase(`arithmetic on ${count} int64s of every width`, { parallel: [count] }, (loop) => {
        const [x, y, shift] = [wide(loop), wide(loop), wide(loop, undefined, integers(0, 63))];
        const results = [
          ...(["add", "sub", "mul", "div", "rem", "min", "max"] as const).map((fn) => loop.binary(fn, x, y)),
          ...(["shl", "shr"] as const).map((fn) => loop.binary(fn, x, shift)),
        ];
        const output = loop.kernel.buffer("int64", "write", count * results.length);
        results.forEach((result, i) => loop.store(output, result, [1], { offset: i * count }));
      }),
    ),
    loopCase(
      "int64 to float32 and back, rounded once",
      { parallel: [600] },
      (loop) => {
        const ties = wide(loop, [1], [...halfway, ...halfway.map((x) => -x)]);
        for (const x of [ties, wide(loop)]) loop.output("float32", loop.cast("f32", x));
        const listed = loop.input("float32", [1], { fill: [...floats, ...floats.map((x) => -x)] });
        loop.output("int64", loop.cast("i64", listed));
      },
      exact,
    ),
    loopCase("int64s that come from int32s", { parallel: [6, 6] }, (loop) => {
      const fill = [-(2 ** 31), 2 ** 31 - 1, -1, 0, 7, -60000];
      const [x, y] = [0, 1].map((axis) => loop.cast("i64", loop.input("int32", loop.over(axis), { fill })));
      const fns = ["add", "sub", "mul", "div", "rem", "min", "max", "xor", "lt", "eq"] as const;
      const results = [
        ...fns.flatMap((fn) => [loop.binary(fn, x, y), ...[3, -1, 2 ** 31].map((c) => loop.binaryWith(fn, x, c))]),
        ...(["neg", "abs", "not"] as const).map((fn) => loop.unary(fn, x)),
        loop.binaryWith("shl", x, 20),
      ];
      const output = loop.kernel.buffer("int64", "write", 36 * results.length);
      results.forEach((result, i) => loop.store(output, loop.cast("i64", result), [6, 1], { offset: i * 36 }));
    }),
  ];
}

function reductionCase(combiner: Combiner, rows: number, length: number, across = false): KernelCase {
  const name = `a ${combiner} of wide int64, ${rows}x${length}${across ? ", across rows" : ""}`;
  return loopCase(name, { parallel: [rows], reduce: [length] }, (loop) => {
    const x = wide(loop, across ? loop.over(1, 0) : undefined, fillFor(combiner, length));
    loop.output("int64", loop.reduce(combiner, x), [1, 0]);
  });
}

const productCase = (rows: number, columns: number, depth: number): KernelCase =>
  loopCase(
    `a product of wide int64, ${rows}x${columns}x${depth}`,
    { row: [rows], column: [columns], reduce: [depth] },
    (loop) => loop.output("int64", loop.dot(wide(loop, loop.over(0, 2)), wide(loop, loop.over(2, 1))), loop.over(0, 1)),
  );

function scatterCase(combiner: Combiner, updates: number, targets: number, features: number): KernelCase {
  const name = `a ${combiner} scatter of ${updates}x${features} wide int64s to ${targets} rows`;
  return loopCase(name, { parallel: [updates, features] }, (loop) => {
    const fill = fillFor(combiner, updates / targets);
    const row = loop.bound(wide(loop, [1, 0], integers(0, targets - 1)), targets);
    const buffer = loop.kernel.buffer("int64", "readwrite", targets * features, fill);
    loop.store(buffer, wide(loop, undefined, fill), [0, 1], {
      dynamic: loop.binaryWith("mul", row, features),
      combiner,
    });
  });
}

function indexCases(): KernelCase[] {
  const placing = loopCase("a scatter of wide int64s that replaces", { parallel: [400] }, (loop) => {
    const dynamic = loop.bound(
      wide(loop, [1], (i) => (i * 7) % 500),
      500,
    );
    loop.store(loop.kernel.buffer("int64", "readwrite", 500, crowded), wide(loop), [0], { dynamic });
  });
  const outside = [2 ** 32 + 1, 2 ** 31, 1 - 2 ** 32, -(2 ** 40)].map((index) =>
    loopCase(
      `index ${index} of 13`,
      { parallel: [4] },
      (loop) => loop.output("int32", loop.bound(wide(loop, [1], [0, 12, index, 3]), 13)),
      { indexError: [index, 13] },
    ),
  );
  return [placing, ...outside];
}

function blockKernelCases(): KernelCase[] {
  const signature = { x: tl.pointer, seen: tl.pointer, totals: tl.pointer, out: tl.pointer, by: tl.int64 } as const;
  const statistics = defineKernel("wide statistics", signature, ({ x, seen, totals, out, by }) => {
    const at = tl.program_id(0).mul(256).add(tl.arange(0, 256));
    // What follows depends on a store of its own, and the other stores must not happen twice.
    tl.store(seen.add(at), tl.load(seen.add(at)).add(by).xor(0x123456789abcdef1n));
    const values = tl.load(x.add(at)).add(tl.load(seen.add(at)));
    [tl.atomic_add, tl.atomic_min, tl.atomic_max].forEach((atomic, i) =>
      atomic(totals.add(at.rem(3).add(3 * i)), values),
    );
    tl.atomic_mul(totals.add(at.rem(3).add(9)), values.or(1));
    tl.atomic_add(out, tl.max(values).rem(1000).to(tl.int32));
  });
  const turned = defineKernel("wide transpose", { x: tl.pointer, out: tl.pointer }, ({ x, out }) => {
    const at = tl.arange(0, 16).unsqueeze(1).mul(16).add(tl.arange(0, 16));
    const block = tl.variable(tl.load(x.add(at)));
    for (const step of tl.range(3)) block.set(tl.trans(block).mul(tl.sum(block, 0)).add(step));
    tl.store(out.add(at), block);
  });
  const tensor = (count: number) => ({ count, dtype: "int64", fill: anyWidth }) as const;
  const args = { x: tensor(1280), seen: tensor(1280), totals: tensor(12), out: { count: 1, dtype: "int32" } } as const;
  return [
    blockCase(statistics, { grid: [5], args: { ...args, by: 2 ** 40 + 3 } }),
    blockCase(turned, { grid: [1], args: { x: tensor(256), out: tensor(256) } }),
  ];
}

/** Every kind of kernel on values that need both words of an int64. */
export function int64Cases(): KernelCase[] {
  return [
    ...arithmeticCases(),
    ...COMBINERS.flatMap((combiner) => [
      reductionCase(combiner, 5, 333),
      reductionCase(combiner, 16, 300, true),
      scanCase("int64", combiner, [2, 2500, 1], undefined, fillFor(combiner, 2500)),
      scatterCase(combiner, 3000, 7, 4),
      scatterCase(combiner, 9000, 900, 3),
    ]),
    reductionCase("sum", 1, 100_000),
    reductionCase("min", 2, 50_001),
    ...[false, true].flatMap((descending) => [
      sortCase("int64", [2, 3001], descending, crowded),
      sortCase("int64", [3, 11], descending, [2n ** 63n - 1n, 0n, -(2n ** 63n), -1n, 2n ** 63n - 1n, 2n ** 32n]),
    ]),
    productCase(20, 24, 50),
    productCase(9, 11, 3),
    productCase(4, 4, 8000),
    ...indexCases(),
    ...blockKernelCases(),
  ];
}
