import type { Ref } from "../../engine/ir/loop.ts";
import { integers, type KernelCase, loopCase, type LoopBuilder } from "./builder.ts";

type Form = (loop: LoopBuilder, x: Ref) => Ref;

const NEGATIONS: Readonly<Record<string, Form>> = {
  "abs(x)": (loop, x) => loop.unary("abs", x),
  "-x": (loop, x) => loop.unary("neg", x),
  "0 - x": (loop, x) => loop.binary("sub", loop.constant("i32", 0), x),
  "3 - x": (loop, x) => loop.binary("sub", loop.constant("i32", 3), x),
  "x * -1": (loop, x) => loop.binaryWith("mul", x, -1),
  "-abs(x)": (loop, x) => loop.unary("neg", loop.unary("abs", x)),
  "where(x < 0, -x, x)": (loop, x) => loop.select(loop.binaryWith("lt", x, 0), loop.unary("neg", x), x),
};

const input = (loop: LoopBuilder): Ref => loop.input("int32", undefined, { fill: integers(-20, 20) });

function casesOf(name: string, form: Form, fn: "min" | "max"): KernelCase[] {
  const nested = (operands: string, make: (loop: LoopBuilder, x: Ref) => readonly Ref[]): KernelCase =>
    loopCase(`${fn} of ${operands}, where f is ${name}`, { parallel: [64] }, (loop) => {
      const extreme = make(loop, input(loop)).reduce((a, b) => loop.binary(fn, a, b));
      loop.output("int32", extreme);
    });
  return [
    nested("f(x), y, z", (loop, x) => [form(loop, x), input(loop), input(loop)]),
    nested("x, f(x), y", (loop, x) => [x, form(loop, x), input(loop)]),
    nested("f(x), f(y), f(z)", (loop, x) => [x, input(loop), input(loop)].map((each) => form(loop, each))),
    ...[3, 8].flatMap((length) =>
      [false, true].map((columns) =>
        loopCase(
          `${fn} of ${name} over ${columns ? "columns" : "rows"} of ${length}`,
          { parallel: [8], reduce: [length] },
          (loop) => {
            const x = loop.input("int32", columns ? [1, 8] : undefined, { fill: integers(-20, 20) });
            loop.output("int32", loop.reduce(fn, form(loop, x)), [1, 0]);
          },
        ),
      ),
    ),
  ];
}

/** NVIDIA's compiler joins two integer maxima into one instruction, and can lose an operand's negation in doing so. */
export const extremeCases = (): KernelCase[] =>
  Object.entries(NEGATIONS).flatMap(([name, form]) =>
    (["min", "max"] as const).flatMap((fn) => casesOf(name, form, fn)),
  );
