import { ELEMENT_BYTES, isFloat, mathType } from "../core/dtype.ts";
import { invariant } from "../core/errors.ts";
import {
  isProduct,
  type Kernel,
  type KernelOfKind,
  loopsOf,
  type Operand,
  operandsByName,
  resolveExtent,
} from "./kernel.ts";
import { printKernel } from "./loop-printer.ts";
import type { BinaryOp, Extent, Instruction, Loop, Ref, ScalarType, UnaryOp } from "./loop.ts";
import { areTwinDots, AXIS_ROLES, axisMasks, operandsOf, roleMask, SCALAR_TYPES, unaryResult } from "./loop.ts";
import { operandReductions } from "./operand-reductions.ts";

const FLOATS: readonly ScalarType[] = ["f32", "f64"];
const INTEGERS: readonly ScalarType[] = ["i32", "i64"];
const NUMBERS = [...INTEGERS, ...FLOATS];
const BITS: readonly ScalarType[] = ["bool", ...INTEGERS];

function operandTypes(fn: UnaryOp | BinaryOp): readonly ScalarType[] {
  if (["not", "and", "or", "xor"].includes(fn)) return BITS;
  if (["shl", "shr"].includes(fn)) return INTEGERS;
  if (["eq", "ne"].includes(fn)) return ["bool", ...NUMBERS];
  return ["neg", "abs", "add", "sub", "mul", "div", "rem", "min", "max", "lt", "le"].includes(fn) ? NUMBERS : FLOATS;
}

type Demand = (condition: unknown, rule: string) => void;

interface Context {
  readonly kernel: Kernel;
  readonly sizes: readonly number[] | undefined;
  readonly demand: Demand;
}

function verifyExtent({ sizes, demand }: Context, extent: Extent, least = -Infinity): void {
  if (typeof extent !== "number" && !sizes) return;
  const value = resolveExtent(extent, sizes ?? []);
  demand(Number.isInteger(value), `${JSON.stringify(extent)} is ${value}, not an integer`);
  demand(value >= least, `an extent is ${value}, below ${least}`);
}

function verifyAccess({ kernel, demand }: Context, buffer: number, use: "read" | "write"): void {
  const access = kernel.buffers[buffer]?.access;
  demand(access === use || access === "readwrite", `cannot ${use} buffer ${buffer}, whose access is ${access}`);
}

function verifyTypes(context: Context, loop: Loop, instruction: Instruction): void {
  const { kernel, demand } = context;
  const typeOf = (ref: Ref): ScalarType => (loop.body[ref] as { type: ScalarType }).type;
  const expect = (ref: Ref | undefined, ...types: readonly ScalarType[]): void => {
    if (ref !== undefined) demand(types.includes(typeOf(ref)), `v${ref} is ${typeOf(ref)}, not ${types.join(" or ")}`);
  };
  const gives = (type: ScalarType | undefined): void =>
    demand("type" in instruction && instruction.type === type, `its type must be ${type}`);

  if ("mask" in instruction) expect(instruction.mask, "bool");
  if ("index" in instruction) {
    const { offset, strides, dynamic } = instruction.index;
    demand(strides.length === loop.axes.length, "an index needs one stride for each axis");
    for (const extent of [offset, ...strides]) verifyExtent(context, extent);
    expect(dynamic, "i32");
  }
  switch (instruction.op) {
    case "constant":
    case "cast":
      return;
    case "scalar":
      return gives(kernel.scalars[instruction.slot]);
    case "index":
      return gives("i32");
    case "load":
      verifyAccess(context, instruction.buffer, "read");
      return gives(SCALAR_TYPES[kernel.buffers[instruction.buffer].dtype]);
    case "unary":
    case "binary":
      expect(instruction.x, ...operandTypes(instruction.fn));
      if (instruction.op === "binary") expect(instruction.y, typeOf(instruction.x));
      if (instruction.op === "unary") return gives(unaryResult(instruction.fn, typeOf(instruction.x)));
      return gives(["eq", "ne", "lt", "le"].includes(instruction.fn) ? "bool" : typeOf(instruction.x));
    case "select":
      expect(instruction.condition, "bool");
      expect(instruction.x, instruction.type);
      return expect(instruction.y, instruction.type);
    case "narrow":
      expect(instruction.x, instruction.type);
      return gives(SCALAR_TYPES[instruction.dtype]);
    case "random":
      for (const ref of [instruction.seedLow, instruction.seedHigh, instruction.offset]) expect(ref, "i32");
      return gives("i32");
    case "bound":
      for (const ref of [instruction.x, instruction.limit]) expect(ref, ...INTEGERS);
      return gives("i32");
    case "moment":
      return expect(instruction.x, "f32");
    case "reduce":
    case "dot":
      expect(instruction.x, ...NUMBERS);
      if (instruction.op === "dot") expect(instruction.y, instruction.type);
      return gives(typeOf(instruction.x));
    case "store": {
      verifyAccess(context, instruction.buffer, "write");
      const { dtype } = kernel.buffers[instruction.buffer];
      expect(instruction.x, SCALAR_TYPES[dtype]);
      if (!instruction.combiner) return;
      demand(ELEMENT_BYTES[dtype] >= 4, `cannot combine into ${dtype}`);
      const loaded = loop.body.some((other) => other.op === "load" && other.buffer === instruction.buffer);
      return demand(!loaded, "a buffer that is combined into is also loaded");
    }
  }
}

/** Runs `verify` on each instruction, with a context that names it. */
function forEachInstruction(
  context: Context,
  loop: Loop,
  verify: (context: Context, instruction: Instruction, ref: Ref) => void,
): void {
  loop.body.forEach((instruction, ref) => {
    const demand: Demand = (condition, rule) => {
      if (!condition) context.demand(false, `instruction ${ref} (${instruction.op}): ${rule}`);
    };
    verify({ ...context, demand }, instruction, ref);
  });
}

function verifyDependence(context: Context, loop: Loop): void {
  const masks = axisMasks(loop);
  const afterDot: boolean[] = [];
  // Nothing varies along an axis of one point, whatever its stride.
  const live = loop.axes.reduce((mask, { extent }, axis) => (extent === 1 ? mask : mask | (1 << axis)), 0);
  const [row, column, reduced] = (["row", "column", "reduce"] as const).map((role) => roleMask(loop, role) & live);
  forEachInstruction(context, loop, ({ kernel, demand }, instruction, ref) => {
    if (instruction.op === "random") {
      const varies = masks[instruction.seedLow] | masks[instruction.seedHigh] | masks[instruction.offset];
      demand(!(varies & live), "its seed and offset must depend on no axis");
    } else if (instruction.op === "dot") {
      demand(!(masks[instruction.x] & column), "x depends on a column axis");
      demand(!(masks[instruction.y] & row), "y depends on a row axis");
    } else if (instruction.op === "store" && masks[ref] & reduced) {
      const { strides, dynamic } = instruction.index;
      const moves = strides.some((stride, axis) => stride !== 0 && reduced & (1 << axis));
      demand(
        moves || (dynamic !== undefined && masks[dynamic] & reduced),
        "it varies along a reduce axis, but its index does not",
      );
    }
    afterDot[ref] = instruction.op === "dot" || operandsOf(instruction).some((operand) => afterDot[operand]);
    if (isProduct(kernel) && (instruction.op === "store" || afterDot[ref])) {
      demand(!(masks[ref] & reduced), "an epilogue uses a reduce axis");
    }
  });
}

function verifyLoop(context: Context, loop: Loop): void {
  const { kernel, demand } = context;
  const ranks = loop.axes.map((axis) => AXIS_ROLES.indexOf(axis.role));
  demand(loop.axes.length <= 31, "a loop has more than 31 axes");
  demand(
    ranks.every((rank, axis) => rank >= (ranks[axis - 1] ?? 0)),
    "the axes are not in the order of their roles",
  );
  for (const axis of loop.axes) verifyExtent(context, axis.extent, 1);

  const count = (op: Instruction["op"]): number => loop.body.filter((instruction) => instruction.op === op).length;
  const multiplies = isProduct(kernel);
  demand(
    count("dot") === Number(multiplies) || (multiplies && areTwinDots(loop)),
    "a matmul has one dot or twins, and other kernels have none",
  );
  const reduces = kernel.kind === "bundle" ? count("reduce") > 0 : kernel.kind === "reduction";
  demand(
    multiplies ? operandReductions(loop) !== null : count("reduce") > 0 === reduces,
    "a reduction, and only that, has reduce instructions",
  );
  demand(multiplies || !(roleMask(loop, "row") | roleMask(loop, "column")), "only a matmul has row and column axes");
  demand(multiplies || reduces || !roleMask(loop, "reduce"), "a pointwise loop has reduce axes");

  forEachInstruction(context, loop, (inner, instruction, ref) => {
    for (const operand of operandsOf(instruction)) {
      inner.demand(
        operand < ref && loop.body[operand] && loop.body[operand].op !== "store",
        `v${operand} is no earlier value`,
      );
    }
    verifyTypes(inner, loop, instruction);
  });
  verifyDependence(context, loop);
}

/** Each letter of a pattern names a size that all operands must agree on. */
function verifyShapes(context: Context, patterns: Readonly<Record<string, string>>, written: readonly string[]): void {
  const { kernel, sizes, demand } = context;
  const known = new Map<string, number>();
  for (const [name, operand] of operandsByName(kernel)) {
    const pattern = patterns[name];
    verifyAccess(context, operand.buffer, written.includes(name) ? "write" : "read");
    demand(operand.sizes.length === pattern.length, `${name} needs ${pattern.length} sizes`);
    demand(operand.strides.length === pattern.length, `${name} needs ${pattern.length} strides`);
    for (const extent of [operand.offset, ...operand.strides]) verifyExtent(context, extent);
    operand.sizes.forEach((extent, axis) => {
      verifyExtent(context, extent, 1);
      if (typeof extent !== "number" && !sizes) return;
      const size = resolveExtent(extent, sizes ?? []);
      demand((known.get(pattern[axis]) ?? size) === size, `size ${axis} of ${name} differs from another operand's`);
      known.set(pattern[axis], size);
    });
  }
  demand((known.get("H") ?? 0) % (known.get("K") ?? 1) === 0, "the key heads do not divide the query heads");
}

const ATTENTION_SHAPES = {
  query: "BHLE",
  key: "BKSE",
  value: "BKSV",
  bias: "BHLS",
  lengths: "B",
  output: "BHLV",
  logSumExp: "BHL",
  gradOutput: "BHLV",
  gradLogSumExp: "BHL",
  keyBlocks: "BHRC",
  queryBlocks: "BHCR",
  gradQuery: "BHLE",
  gradKey: "BHSE",
  gradValue: "BHSV",
  gradBias: "BHLS",
};

function verifyAttention(context: Context, kernel: KernelOfKind<"attention" | "attention_backward">): void {
  const { demand } = context;
  const written =
    kernel.kind === "attention" ? ["output", "logSumExp"] : ["gradQuery", "gradKey", "gradValue", "gradBias"];
  verifyShapes(context, ATTENTION_SHAPES, written);
  const { dtype } = kernel.buffers[kernel.query.buffer];
  demand(isFloat(dtype), "the query is not a float");
  for (const [name, { buffer }] of operandsByName(kernel)) {
    const own = kernel.buffers[buffer].dtype;
    if (name === "bias" || name === "gradBias") demand(isFloat(own) || own === "bool", `${name} is ${own}`);
    else if (name === "lengths" || name.endsWith("Blocks")) demand(own === "int32", `${name} is ${own}`);
    else
      demand(
        own === (/logSumExp/i.test(name) ? (kernel.flex ? mathType(dtype) : "float32") : dtype),
        `${name} is ${own}`,
      );
  }
  demand(kernel.scalars[kernel.scale] === "f32", "the scale is not an f32 scalar");
  if (!kernel.dropout) return;
  const { rate, seedLow, seedHigh, offset } = kernel.dropout;
  demand(rate >= 0 && rate <= 1, `the dropout rate is ${rate}`);
  for (const slot of [seedLow, seedHigh, offset])
    demand(kernel.scalars[slot] === "i32", `scalar ${slot} is not an i32`);
}

/** Throws, with the kernel's listing, if it breaks a rule of the IR. With `sizes`, the slots are checked too. */
export function verifyKernel(kernel: Kernel, sizes?: readonly number[]): void {
  const demand: Demand = (condition, rule) => {
    if (!condition) invariant(false, `invalid kernel: ${rule}\n${printKernel(kernel).text}`);
  };
  const context: Context = { kernel, sizes, demand };
  for (const loop of loopsOf(kernel)) verifyLoop(context, loop);
  if (kernel.kind === "attention" || kernel.kind === "attention_backward") verifyAttention(context, kernel);
  if (kernel.kind === "spmm") {
    const patterns = { starts: "R", ends: "R", columns: "N", values: "N", dense: "CF", partials: "PF", output: "RF" };
    verifyShapes(context, patterns, ["output"]);
  }
  if (kernel.kind === "scan" || kernel.kind === "sort") {
    const pattern = kernel.kind === "scan" ? "OLI" : "OL";
    verifyShapes(context, { input: pattern, output: pattern }, ["output"]);
    const [input, output] = [kernel.input, kernel.output].map(({ buffer }: Operand) => kernel.buffers[buffer].dtype);
    demand(ELEMENT_BYTES[input] >= 4, `cannot ${kernel.kind} ${input}`);
    demand(output === (kernel.kind === "sort" ? "int64" : input), `the output is ${output}`);
  }
}
