import { DTYPES } from "../../engine/core/dtype.ts";
import { integers, KernelBuilder, type KernelCase, loopCase, type LoopBuilder, uniform } from "./builder.ts";

function layoutCases(rows: number, columns: number, slots: boolean): KernelCase[] {
  const make = (name: string, write: (loop: LoopBuilder) => void): KernelCase =>
    loopCase(`${name} ${rows}x${columns}`, { parallel: [rows, columns] }, write, { slots });
  return [
    make("broadcasts", (loop) => {
      const terms = [loop.over(0, 1), loop.over(0), loop.over(1), loop.over()].map((s) => loop.input("float32", s));
      loop.output(
        "float32",
        terms.reduce((x, y) => loop.binary("add", x, y)),
      );
    }),
    make("transposes", (loop) => {
      const x = loop.binary("mul", loop.input("float32", loop.over(1, 0)), loop.input("float32"));
      loop.output("float32", x);
      loop.output("float16", x, loop.over(1, 0));
    }),
    make("slices and flips", (loop) => {
      const flipped = loop.input("float32", [columns, -1], { offset: columns - 1 });
      const x = loop.binary("sub", flipped, loop.input("float32", [2 * columns + 1, 2], { offset: 3 }));
      loop.output("float32", x, [columns + 3, 1], { offset: 1 });
      loop.output("bool", loop.binaryWith("lt", x, 0), [columns + 1, 1], { offset: 2 });
    }),
    make("an update in place", (loop) => {
      const buffer = loop.kernel.buffer("float32", "readwrite", rows * columns);
      loop.store(buffer, loop.binary("mul", loop.load(buffer), loop.scalar("f32", 0.9)));
      // It comes after the store, and still sees the old value.
      loop.output("float32", loop.load(buffer));
    }),
    make("padding by a masked load", (loop) => {
      const mask = loop.within(loop.index([0, 1], { offset: -2 }), columns - 3);
      const buffer = loop.kernel.buffer("float32", "read", rows * (columns - 3));
      loop.output("float32", loop.load(buffer, [columns - 3, 1], { offset: -2, mask }));
    }),
    make("masked stores", (loop) => {
      const mask = loop.binary("le", loop.index([0, 1]), loop.index([1, 0]));
      for (const dtype of ["float32", "int8", "bfloat16"] as const)
        loop.output(dtype, loop.input(dtype), undefined, { mask });
    }),
    make("random bits", (loop) => {
      loop.output("int32", loop.random());
      loop.output("int32", loop.random(loop.over(1, 0), { offset: 3 }));
    }),
    make("a gather of rows", (loop) => {
      const row = loop.bound(loop.input("int64", [1, 0], { fill: integers(0, 10) }), 11);
      const dynamic = loop.binary("mul", row, loop.index([0, 0], { offset: columns }));
      loop.output("float32", loop.load(loop.kernel.buffer("float32", "read", 11 * columns), [0, 1], { dynamic }));
    }),
    make("a masked gather of elements", (loop) => {
      const position = loop.input("int32", undefined, { fill: integers(-3, 8) });
      const mask = loop.within(position, 7);
      const dynamic = loop.bound(position, 7, mask);
      for (const dtype of ["float32", "uint8", "float16"] as const) {
        loop.output(dtype, loop.load(loop.kernel.buffer(dtype, "read", rows * 7), [7, 0], { dynamic, mask }));
      }
    }),
    make("a scatter of a permutation", (loop) => {
      const dynamic = loop.bound(loop.input("int64", [0, 1], { fill: (i) => columns - 1 - i }), columns);
      for (const dtype of ["float32", "bool", "int16"] as const) {
        loop.store(loop.kernel.buffer(dtype, "write", rows * columns), loop.input(dtype), [columns, 0], { dynamic });
      }
    }),
  ];
}

function scatterCases(): KernelCase[] {
  return (["float32", "int32", "int64", "float64"] as const).flatMap((dtype) =>
    (["sum", "prod", "min", "max"] as const).map((combiner) => {
      const write = (loop: LoopBuilder): void => {
        const row = loop.bound(loop.input("int64", [1, 0], { fill: integers(0, 4) }), 5);
        const x = loop.input(dtype, undefined, { fill: combiner === "prod" ? [1, -1, 1, 2, 1, 1, -1] : undefined });
        const buffer = loop.kernel.buffer(dtype, "readwrite", 5 * 12);
        loop.store(buffer, x, [0, 1], { dynamic: loop.binaryWith("mul", row, 12), combiner });
      };
      return loopCase(`a ${combiner} scatter of ${dtype}`, { parallel: [70, 12] }, write, { atol: 5e-5, slots: true });
    }),
  );
}

function bundleCase(counts: readonly number[], slots: boolean): KernelCase {
  const kernel = new KernelBuilder({ slots });
  for (const count of counts) {
    const loop = kernel.loop({ parallel: [count] });
    const parameter = kernel.buffer("float32", "readwrite", count);
    const step = loop.unary("sqrt", loop.input("float32", [1], { fill: uniform(0, 2) }));
    loop.store(
      parameter,
      loop.binary("sub", loop.load(parameter), loop.binary("mul", step, loop.scalar("f32", 1 / count))),
    );
  }
  return kernel.finish(`a bundle of ${counts.join(", ")}${slots ? ", in slots" : ""}`);
}

/** The loops write neighbouring bytes of one buffer, as a concatenation does. */
function concatenationCase(): KernelCase {
  const kernel = new KernelBuilder();
  const output = kernel.buffer("uint8", "write", 6 * 10);
  for (const [offset, width] of [
    [0, 3],
    [3, 5],
    [8, 2],
  ]) {
    const loop = kernel.loop({ parallel: [6, width] });
    loop.store(output, loop.input("uint8"), [10, 1], { offset });
  }
  return kernel.finish("a bundle that concatenates bytes");
}

/** Layouts, masks, gathers, scatters and bundles. */
export function pointwiseCases(): KernelCase[] {
  const add = (loop: LoopBuilder): void =>
    loop.output("float32", loop.binary("add", loop.input("float32"), loop.input("float32")));
  const gatherAt = (index: number) => (loop: LoopBuilder) => {
    const dynamic = loop.bound(loop.input("int64", [1], { fill: [0, 12, index, 3, 1] }), 13);
    loop.output("float32", loop.load(loop.kernel.buffer("float32", "read", 13), [0], { dynamic }));
  };
  return [
    ...[[], [1], [3], [4], [1023], [1024], [70_001], [3, 1, 5, 2, 4]].flatMap((parallel) =>
      [false, true].map((slots) => loopCase(`add [${parallel.join(", ")}]`, { parallel }, add, { slots })),
    ),
    ...DTYPES.flatMap((dtype) =>
      [0, 3].map((offset) =>
        loopCase(
          `a copy of ${dtype} at offset ${offset}`,
          { parallel: [offset ? 67 : 64] },
          (loop) => loop.output(dtype, loop.input(dtype, [1], { offset: offset * 3 }), [1], { offset }),
          { slots: true },
        ),
      ),
    ),
    ...layoutCases(8, 16, false),
    ...layoutCases(7, 13, false),
    ...layoutCases(8, 13, true),
    ...layoutCases(36, 68, true),
    ...layoutCases(33, 67, true),
    ...scatterCases(),
    loopCase("NaN through min and max scatters", { parallel: [8] }, (loop) => {
      const dynamic = loop.binaryWith("rem", loop.index([1]), 3);
      const x = loop.input("float32", [1], { fill: [1, NaN, -Infinity, -4, 2, Infinity, 3, 0] });
      for (const combiner of ["min", "max"] as const) {
        loop.store(loop.kernel.buffer("float32", "readwrite", 3), x, [0], { dynamic, combiner });
      }
    }),
    ...[13, 57, -21].map((index) =>
      loopCase(`index ${index} of 13`, { parallel: [5] }, gatherAt(index), { indexError: [index, 13] }),
    ),
    bundleCase([1, 64, 1027], false),
    bundleCase([300, 8, 4096], true),
    concatenationCase(),
  ];
}
