import { position, siteOnStack } from "../../core/events.ts";
import type { DType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { type BlockInstruction, type BlockProgram, isPowerOfTwo } from "../../ir/block.ts";
import { simplifyBlocks } from "../../ir/block-passes.ts";
import { SCALAR_TYPES } from "../../ir/loop.ts";
import { Block, Pointer } from "./block.ts";
import { Trace, demand, describe, runTrace } from "./trace.ts";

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

/** A user's JavaScript can misuse a block in ways that the others cannot, and the library's own lines are not shown. */
type Author = "JavaScript" | "Python" | "library";

/** All that the body's result depends on. */
export interface Specialization {
  /** One for each pointer, and one value for each constant, in the signature's order. */
  readonly dtypes: readonly DType[];
  readonly constants: readonly Constant[];
  readonly gridRank: number;
  readonly threads: number;
  /** Whether to find each instruction's line on the stack, where nothing else names it. That is slow. */
  readonly locates?: boolean;
}

export function checkThreads(threads: unknown): void {
  check(
    typeof threads === "number" && isPowerOfTwo(threads) && threads <= 1024,
    () => `threads must be a power of two up to 1024, but got ${describe(threads)}`,
  );
}

const areSame = (a: readonly unknown[], b: readonly unknown[]): boolean => a.every((x, at) => Object.is(x, b[at]));

/** A kernel's body with its signature. It gives a block program for each specialization. */
export class Definition<S extends Signature = Signature> {
  /** The parameters by kind. Scalars are passed at each launch, and code is not specialised for them. */
  readonly names: Readonly<Record<"all" | "pointers" | "constants" | "sizes" | "scalars", readonly string[]>>;
  private latest: [Specialization, BlockProgram] | undefined;
  private readonly programs = new Map<string, BlockProgram>();

  constructor(
    readonly name: string,
    readonly signature: S,
    private readonly body: (args: BodyArguments<S>) => void,
    private readonly author: Author = "JavaScript",
    /** It is passed in, so that only `brazier/lang` carries the checks for JavaScript. */
    private readonly Recorder = Trace,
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
    const { dtypes, constants, gridRank, threads, locates } = specialization;
    // Nearly every launch repeats the last one, and comparing is cheaper than hashing text.
    const [last, known] = this.latest ?? [];
    if (last && known && last.gridRank === gridRank && last.threads === threads && last.locates === locates)
      if (areSame(last.dtypes, dtypes) && areSame(last.constants, constants)) return known;
    const key = `${dtypes.join()} ${constants.map((value) => (Object.is(value, -0) ? "-0" : value))} ${gridRank} ${threads} ${locates}`;
    let program = this.programs.get(key);
    if (!program) this.programs.set(key, (program = this.trace(specialization)));
    this.latest = [specialization, program];
    return program;
  }

  private trace({ dtypes, constants, gridRank, threads, locates }: Specialization): BlockProgram {
    const { name, signature, author } = this;
    const trace = new this.Recorder(name, () =>
      author === "library" ? 0 : position.site || (locates ? siteOnStack() : 0),
    );
    const { site } = position;
    const { builder } = trace;
    const { pointers, sizes } = this.names;
    const scalars = this.names.scalars.map((each) => ({ name: each, type: SCALAR_TYPES[signature[each] as DType] }));
    return runTrace(trace, () => {
      const args = Object.fromEntries([
        ...pointers.map((each, buffer) => [each, new Pointer(buffer, dtypes[buffer], new Block(builder.int(0)))]),
        ...sizes.map((each, slot) => [each, new Block(builder.value({ op: "size", slot }, "i32"))]),
        ...this.names.constants.map((each, at) => [each, constants[at]]),
      ]);
      // A flag that the body never asks for is no unused condition.
      scalars.forEach(({ name: each, type }, slot) => {
        const ref = builder.value({ op: "scalar", slot }, type);
        let block: Block | undefined;
        Object.defineProperty(args, each, { enumerable: true, get: () => (block ??= new Block(ref)) });
      });
      const result: unknown = this.body(args as BodyArguments<S>);
      demand(!(result instanceof Promise), () => "the body cannot be async");
      position.site = site;
      const isUpdate = result instanceof Block && builder.body[result.ref].op === "atomic";
      demand(result === undefined || isUpdate, () => "the body returns a value: write results with tl.store");
      demand(builder.depth === 0, () => "a tl.range loop was not run to its end: use it in a for...of statement");
      trace.finish?.(String(this.body), [...sizes, ...this.names.scalars]);
      const body = simplifyBlocks(builder.body);
      const buffers = pointers.map((each, buffer) => ({
        name: each,
        dtype: dtypes[buffer],
        access: accessOf(body, buffer),
      }));
      demand(
        author !== "JavaScript" ||
          buffers.some(({ access }) => access !== "read") ||
          body.some(({ op }) => op === "report"),
        () => "the body stores nothing: write results with tl.store",
      );
      return { name, buffers, scalars, sizes, gridRank, threads, checked: true, body };
    });
  }
}

function accessOf(body: readonly BlockInstruction[], buffer: number): "read" | "write" | "readwrite" {
  const uses = body.filter((instruction) => "buffer" in instruction && instruction.buffer === buffer);
  if (uses.every(({ op }) => op === "load")) return "read";
  return uses.some(({ op }) => op !== "store") ? "readwrite" : "write";
}
