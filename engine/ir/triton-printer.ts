/** A generated block program as a Triton module. Importing this file adds that to the listings of kernels. */
import { type DType, isHalf } from "../core/dtype.ts";
import { type BlockInstruction, type BlockProgram, blockOperands, isEffect } from "./block.ts";
import { type Launch, otherLanguages } from "./block-printer.ts";
import type { Listing } from "./kernel.ts";
import { INFIX } from "./loop-printer.ts";
import { type BinaryOp, DTYPE_OF_TYPE, type Ref, SCALAR_TYPES, type ScalarType } from "./loop.ts";

const dtypeName = (dtype: DType): string => `tl.${dtype === "bool" ? "int1" : dtype}`;
const typeName = (type: ScalarType): string => dtypeName(DTYPE_OF_TYPE[type]);
const isFloatType = (type: ScalarType): boolean => type[0] === "f";

/** How Triton divides depends on the type. */
const SYMBOLS: Partial<Record<BinaryOp, string>> = { ...INFIX, div: undefined };
const OWN_FUNCTIONS = ["abs", "exp", "log", "sqrt", "rsqrt", "sin", "cos", "erf", "floor", "ceil"];
const ATOMICS = { sum: "add", min: "min", max: "max" } as const;

/** What Triton lacks, or does otherwise than PyTorch. A module has those that it calls. */
const HELPERS: Readonly<Record<string, readonly [parameters: string, ...lines: string[]]>> = {
  minimum: ["a, b", "return tl.where((a < b) | (a != a), a, b)"],
  maximum: ["a, b", "return tl.where((a > b) | (a != a), a, b)"],
  multiply: ["a, b", "return a * b"],
  philox_word: [
    "seed_low, seed_high, stream, index",
    "seed = (seed_high.to(tl.int64) << 32) | seed_low.to(tl.uint32).to(tl.int64)",
    "zero = index * 0",
    "a, b, c, d = tl.philox(seed, index >> 2, zero, zero + stream, zero)",
    "word = tl.where((index & 2) == 0, tl.where((index & 1) == 0, a, b), tl.where((index & 1) == 0, c, d))",
    "return word.to(tl.int32, bitcast=True)",
  ],
};

function literal(type: ScalarType, value: number): string {
  if (type === "bool") return value ? "True" : "False";
  if (!isFloatType(type)) {
    const limit = type === "i32" ? 2n ** 31n : 2n ** 63n;
    return String(value >= limit ? limit - 1n : value < -limit ? -limit : BigInt(value));
  }
  if (!Number.isFinite(value))
    return `float("${String(value)
      .slice(0, value < 0 ? 4 : 3)
      .toLowerCase()}")`;
  return Object.is(value, -0) ? "-0.0" : /[.e]/.test(String(value)) ? String(value) : `${value}.0`;
}

class Printer {
  readonly lines: [text: string, origin: number][] = [];
  private readonly names: string[] = [];
  private readonly taken: Set<string>;

  constructor(private readonly program: BlockProgram) {
    const { body, buffers, scalars, sizes } = program;
    this.taken = new Set([
      ...[...buffers, ...scalars].map(({ name }) => name),
      ...sizes,
      ...Object.keys(HELPERS),
      "tl",
      "in",
    ]);
    const live = new Set<Ref>();
    for (let ref = body.length - 1; ref >= 0; ref--)
      if (live.has(ref) || isEffect(body[ref]) || body[ref].op === "for")
        for (const each of [ref, ...blockOperands(body[ref])]) live.add(each);
    let depth = 1;
    body.forEach((instruction, ref) => {
      const { op, origin } = instruction;
      if (op === "else" || op === "end") depth--;
      const text = live.has(ref) && op !== "end" ? this.statement(instruction, ref) : undefined;
      if (text) this.lines.push(["    ".repeat(depth) + text, origin]);
      if (op === "for" || op === "if" || op === "else") depth++;
    });
  }

  private declare(ref: Ref): string {
    const { name, origin } = this.program.body[ref];
    const hint = name ?? (origin < 0 ? "t" : `v${origin}`);
    let unique = hint;
    for (let count = 1; this.taken.has(unique); count++) unique = `${hint}_${count}`;
    this.taken.add(unique);
    return (this.names[ref] = unique);
  }

  /** A constant that meets a block of its own type can be a plain number. */
  private weak(ref: Ref): string {
    const instruction = this.program.body[ref];
    return instruction.op === "constant" && instruction.type !== "bool"
      ? literal(instruction.type, instruction.value)
      : this.names[ref];
  }

  /** Pointers for the whole access, and its mask. */
  private access(
    { buffer, index, mask }: { buffer: number; index: Ref; mask?: Ref },
    shape: readonly number[],
  ): [string, string] {
    const { buffers, body } = this.program;
    const isWhole = body[index].shape.join() === shape.join();
    const offsets = isWhole ? this.weak(index) : `tl.broadcast_to(${this.names[index]}, [${shape.join(", ")}])`;
    return [`${buffers[buffer].name} + ${offsets}`, mask === undefined ? "" : `, mask=${this.names[mask]}`];
  }

  private statement(instruction: BlockInstruction, ref: Ref): string | undefined {
    const { names, program } = this;
    switch (instruction.op) {
      case "constant":
        return void (names[ref] =
          `tl.full([], ${literal(instruction.type, instruction.value)}, ${typeName(instruction.type)})`);
      case "size":
        return void (names[ref] = program.sizes[instruction.slot]);
      case "scalar":
        return void (names[ref] = `tl.cast(${program.scalars[instruction.slot].name}, ${typeName(instruction.type)})`);
      case "for":
        return `for ${this.declare(ref)} in range(${blockOperands(instruction)
          .map((bound) => this.weak(bound))
          .join(", ")}):`;
      case "if":
        return `if ${names[instruction.condition]}:`;
      case "else":
        return "else:";
      case "assign": {
        const [own, value] = [instruction.variable, instruction.x].map((each) => program.body[each].shape.join(", "));
        return `${names[instruction.variable]} = ${own === value ? names[instruction.x] : `tl.broadcast_to(${names[instruction.x]}, [${own}])`}`;
      }
      case "store": {
        const [pointers, mask] = this.access(instruction, program.body[instruction.index].shape);
        const fn = instruction.combiner ? `atomic_${ATOMICS[instruction.combiner as keyof typeof ATOMICS]}` : "store";
        return `tl.${fn}(${pointers}, ${names[instruction.x]}${mask})`;
      }
      default: {
        const value = this.expression(instruction);
        return `${this.declare(ref)} = ${value}`;
      }
    }
  }

  private expression(instruction: BlockInstruction): string {
    const { names, program } = this;
    const { type, shape } = instruction;
    const x = "x" in instruction && instruction.x !== undefined ? names[instruction.x] : "";
    switch (instruction.op) {
      case "program_id":
      case "num_programs":
        return `tl.${instruction.op}(${instruction.axis})`;
      case "arange":
        return `tl.arange(0, ${shape[0]})`;
      case "expand":
        return shape.length === 2
          ? `${x}[${instruction.axis === 0 ? "None, :" : ":, None"}]`
          : `tl.expand_dims(${x}, ${instruction.axis})`;
      case "broadcast":
        return `tl.broadcast_to(${x}, [${shape.join(", ")}])`;
      case "transpose":
        return `tl.trans(${x})`;
      case "cast":
        return `tl.cast(${x}, ${typeName(type)})`;
      case "narrow":
        return `${x}.to(${dtypeName(instruction.dtype)}).to(${typeName(type)})`;
      case "load": {
        const { dtype } = program.buffers[instruction.buffer];
        const [pointers, mask] = this.access(instruction, shape);
        const widens = isHalf(dtype) || DTYPE_OF_TYPE[SCALAR_TYPES[dtype]] !== dtype || dtype === "bool";
        return `tl.load(${pointers}${mask && `${mask}, other=0`})${widens ? `.to(${typeName(type)})` : ""}`;
      }
      case "unary": {
        const { fn } = instruction;
        if (fn === "neg" || fn === "not") return (fn === "neg" ? "-" : "~") + x;
        if (fn === "reinterpret") return `${x}.to(${typeName(type)}, bitcast=True)`;
        if (fn === "signbit") return `libdevice.signbit(${x}) != 0`;
        return OWN_FUNCTIONS.includes(fn) ? `tl.${fn}(${x})` : `libdevice.${fn === "round" ? "rint" : fn}(${x})`;
      }
      case "binary": {
        const { fn, y } = instruction;
        if (fn === "min" || fn === "max")
          return isFloatType(type) ? `${fn}imum(${x}, ${names[y]})` : `tl.${fn}imum(${x}, ${this.weak(y)})`;
        if (fn === "pow" || fn === "atan2") return `libdevice.${fn}(${x}, ${names[y]})`;
        return `${x} ${SYMBOLS[fn] ?? (isFloatType(type) ? "/" : "//")} ${this.weak(y)}`;
      }
      case "select":
        return `tl.where(${names[instruction.condition]}, ${x}, ${this.weak(instruction.y)})`;
      case "random":
        return `philox_word(${[instruction.seedLow, instruction.seedHigh, instruction.offset, instruction.index].map((each) => names[each]).join(", ")})`;
      case "bound":
        return `tl.where((${x} >= 0) & (${x} < ${this.weak(instruction.limit)}), ${x}, 0).to(tl.int32)`;
      case "reduce": {
        const { combiner, axis } = instruction;
        const isOwn = combiner === "sum" || (combiner !== "prod" && !isFloatType(type));
        return isOwn
          ? `tl.${combiner}(${x}, ${axis})`
          : `tl.reduce(${x}, ${axis}, ${combiner === "prod" ? "multiply" : `${combiner}imum`})`;
      }
      default:
        return instruction.op === "read" ? names[instruction.variable] : x;
    }
  }
}

function printTriton(program: BlockProgram, { grid, sizes }: Launch): Listing {
  const { lines } = new Printer(program);
  const text = lines.map(([line]) => line).join("\n");
  const jitted = (name: string, parameters: string): string[] => ["", "", "@triton.jit", `def ${name}(${parameters}):`];
  const helpers = Object.entries(HELPERS)
    .filter(([name]) => new RegExp(`[ (]${name}[()]`).test(text))
    .flatMap(([name, [parameters, ...body]]) => [...jitted(name, parameters), ...body.map((line) => `    ${line}`)]);
  const parameters = [
    ...program.buffers.map(({ name }) => name),
    ...program.sizes,
    ...program.scalars.map(({ name }) => name),
  ];
  const head = [
    "import torch",
    "import triton",
    "import triton.language as tl",
    ...(text.includes("libdevice.") ? ["from triton.language.extra import libdevice"] : []),
    ...helpers,
    ...jitted("kernel", parameters.join(", ")),
  ];
  const tail = [
    "",
    "",
    "# To run it: kernel[grid](**sizes, **your_tensors_and_scalars)",
    `grid = (${grid.join(", ")}${grid.length === 1 ? "," : ""})`,
    `sizes = dict(${program.sizes.map((name, slot) => `${name}=${sizes[slot]}`).join(", ")})`,
    `dtypes = dict(${program.buffers.map(({ name, dtype }) => `${name}=torch.${dtype}`).join(", ")})`,
  ];
  return {
    language: "triton",
    title: program.name,
    text: [...head, text, ...tail].join("\n"),
    lineInstructions: [...head.map(() => -1), ...lines.map(([, origin]) => origin), ...tail.map(() => -1)],
  };
}

// Triton cannot multiply atomically.
otherLanguages.push((program, launch) =>
  program.body.some((each) => each.op === "store" && each.combiner === "prod") ? [] : [printTriton(program, launch)],
);
