import type { DType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { type BlockInstruction, type BlockProgram, isPowerOfTwo } from "../../ir/block.ts";
import { SCALAR_TYPES } from "../../ir/loop.ts";
import { Block, Pointer } from "./block.ts";
import { findTestedBlock } from "./tested-blocks.ts";
import { CANNOT_TEST, Trace, demand, describe, runTrace } from "./trace.ts";

/** A tensor argument. */
export const pointer = "pointer";
/** An argument that is known while the body runs. Each new value builds the kernel again. */
export const constexpr = "constexpr";

const SCALAR_KINDS = ["bool", "int32", "int64", "float32", "float64"] as const;
export type ParameterKind = typeof pointer | typeof constexpr | (typeof SCALAR_KINDS)[number];
export type Signature = Readonly<Record<string, ParameterKind>>;

/** What the body gets for each parameter. A constant is a number, or a flag or a name that is compared with one. */
export type BodyArguments<S extends Signature> = {
  readonly [Name in keyof S]: S[Name] extends typeof pointer
    ? Pointer
    : S[Name] extends typeof constexpr
      ? number
      : Block;
};

export type Constant = number | boolean;

/** All that the body's result depends on. */
export interface Specialization {
  /** One for each pointer, and one value for each constant, in the signature's order. */
  readonly dtypes: readonly DType[];
  readonly constants: readonly Constant[];
  readonly gridRank: number;
  readonly threads: number;
}

export function checkThreads(threads: unknown): void {
  check(
    typeof threads === "number" && isPowerOfTwo(threads) && threads <= 1024,
    () => `threads must be a power of two up to 1024, but got ${describe(threads)}`,
  );
}

/** A kernel's body with its signature. It gives a block program for each specialization. */
export class Definition<S extends Signature = Signature> {
  /** The parameters by kind. Scalars are passed at each launch, and code is not specialised for them. */
  readonly names: Readonly<Record<"all" | "pointers" | "constants" | "sizes" | "scalars", readonly string[]>>;
  private readonly programs = new Map<string, BlockProgram>();

  constructor(
    readonly name: string,
    readonly signature: S,
    private readonly body: (args: BodyArguments<S>) => void,
  ) {
    check(typeof name === "string" && typeof body === "function", "tl.kernel takes a name, a signature and a function");
    check(typeof signature === "object" && signature !== null, `the signature of kernel ${name} must be an object`);
    for (const [parameter, kind] of Object.entries(signature)) {
      check(/^[A-Za-z_$][\w$]*$/.test(parameter), `kernel ${name}'s parameter ${describe(parameter)} is no identifier`);
      check(
        [pointer, constexpr, ...SCALAR_KINDS].includes(kind),
        `kernel ${name}'s parameter ${parameter} must be tl.pointer, tl.constexpr or one of ` +
          `${SCALAR_KINDS.map((each) => `tl.${each}`).join(", ")}, but is ${describe(kind)}`,
      );
    }
    const all = Object.keys(signature);
    const of = (...kinds: ParameterKind[]): string[] => all.filter((each) => kinds.includes(signature[each]));
    const scalars = of("bool", "int64", "float32", "float64");
    this.names = { all, pointers: of(pointer), constants: of(constexpr), sizes: of("int32"), scalars };
  }

  /** The body runs once for each specialization, so it must depend on nothing but its arguments. */
  program(specialization: Specialization): BlockProgram {
    const { dtypes, constants, gridRank, threads } = specialization;
    const key = `${dtypes.join()} ${constants.map((value) => (Object.is(value, -0) ? "-0" : value))} ${gridRank} ${threads}`;
    let program = this.programs.get(key);
    if (!program) this.programs.set(key, (program = this.trace(specialization)));
    return program;
  }

  private trace({ dtypes, constants, gridRank, threads }: Specialization): BlockProgram {
    const { name, signature } = this;
    const trace = new Trace(name);
    const { builder } = trace;
    const { pointers, sizes } = this.names;
    const scalars = this.names.scalars.map((each) => ({ name: each, type: SCALAR_TYPES[signature[each] as DType] }));
    return runTrace(trace, () => {
      const args = Object.fromEntries([
        ...pointers.map((each, buffer) => [each, new Pointer(buffer, dtypes[buffer], new Block(builder.int(0)))]),
        ...sizes.map((each, slot) => [each, new Block(builder.value({ op: "size", slot }, "i32"))]),
        ...this.names.constants.map((each, position) => [each, constants[position]]),
      ]);
      // A flag that the body never asks for is no unused condition.
      scalars.forEach(({ name: each, type }, slot) => {
        const ref = builder.value({ op: "scalar", slot }, type);
        let block: Block | undefined;
        Object.defineProperty(args, each, { enumerable: true, get: () => (block ??= new Block(ref)) });
      });
      const result: unknown = this.body(args as BodyArguments<S>);
      demand(!(result instanceof Promise), () => "the body cannot be async");
      demand(result === undefined, () => "the body returns a value: write results with tl.store");
      demand(builder.depth === 0, () => "a tl.range loop was not run to its end: use it in a for...of statement");
      for (const error of trace.unusedConditions.values()) throw error;
      const tested = findTestedBlock(String(this.body), [...sizes, ...this.names.scalars]);
      demand(tested === undefined, () => `${tested} is used as a condition. ${CANNOT_TEST}`);
      const { body } = builder;
      const buffers = pointers.map((each, buffer) => ({
        name: each,
        dtype: dtypes[buffer],
        access: accessOf(body, buffer),
      }));
      demand(
        buffers.some(({ access }) => access !== "read"),
        () => "the body stores nothing: write results with tl.store",
      );
      return { name, buffers, scalars, sizes, gridRank, threads, checked: true, body };
    });
  }
}

function accessOf(body: readonly BlockInstruction[], buffer: number): "read" | "write" | "readwrite" {
  const uses = body.filter((instruction) => "buffer" in instruction && instruction.buffer === buffer);
  if (uses.every(({ op }) => op === "load")) return "read";
  return uses.some(({ op }) => op === "load") ? "readwrite" : "write";
}
