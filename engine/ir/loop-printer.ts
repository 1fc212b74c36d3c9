import { printBlockProgram } from "./block-printer.ts";
import { bufferName, type Kernel, type Listing, loopsOf, operandsByName } from "./kernel.ts";
import { axisMasks, type BinaryOp, type Extent, type Index, type Instruction, type Loop, roleMask } from "./loop.ts";

const AXIS_LETTERS = { parallel: "i", row: "m", column: "n", reduce: "k" } as const;

export const INFIX: Partial<Record<BinaryOp, string>> = {
  add: "+",
  sub: "-",
  mul: "*",
  div: "/",
  rem: "%",
  and: "&",
  or: "|",
  xor: "^",
  shl: "<<",
  shr: ">>",
  eq: "==",
  ne: "!=",
  lt: "<",
  le: "<=",
};

const printExtent = (extent: Extent): string => (typeof extent === "number" ? String(extent) : `size${extent.slot}`);
const printExtents = (extents: readonly Extent[]): string => `[${extents.map(printExtent).join(", ")}]`;

function axisNames({ axes }: Loop): string[] {
  return axes.map(({ role }, position) => {
    const first = axes.findIndex((axis) => axis.role === role);
    const alone = axes.filter((axis) => axis.role === role).length === 1;
    return AXIS_LETTERS[role] + (alone ? "" : position - first);
  });
}

interface Names {
  readonly axes: readonly string[];
  readonly buffers: readonly string[];
  value(ref: number): string;
}

function printIndex({ offset, strides, dynamic }: Index, names: Names): string {
  const terms = strides.flatMap((stride, axis) =>
    stride === 0 ? [] : [stride === 1 ? names.axes[axis] : `${printExtent(stride)} * ${names.axes[axis]}`],
  );
  if (dynamic !== undefined) terms.push(names.value(dynamic));
  if (offset !== 0 || terms.length === 0) terms.push(printExtent(offset));
  return terms.join(" + ").replaceAll("+ -", "- ");
}

function printExpression(instruction: Instruction, names: Names): string {
  const { value, buffers } = names;
  const call = (name: string, ...refs: number[]): string => `${name}(${refs.map(value).join(", ")})`;
  switch (instruction.op) {
    case "constant":
      if (instruction.type === "bool") return String(instruction.value !== 0);
      return Object.is(instruction.value, -0) ? "-0" : String(instruction.value);
    case "scalar":
      return `scalar${instruction.slot}`;
    case "index":
      return printIndex(instruction.index, names);
    case "load":
      return `${buffers[instruction.buffer]}[${printIndex(instruction.index, names)}]`;
    case "unary":
      return call(instruction.fn, instruction.x);
    case "binary": {
      const { fn, x, y } = instruction;
      return INFIX[fn] ? `${value(x)} ${INFIX[fn]} ${value(y)}` : call(fn, x, y);
    }
    case "select":
      return `${value(instruction.condition)} ? ${value(instruction.x)} : ${value(instruction.y)}`;
    case "cast":
      return call(instruction.type, instruction.x);
    case "narrow":
      return `narrow(${value(instruction.x)}, ${instruction.dtype})`;
    case "random": {
      const { seedLow, seedHigh, offset, index } = instruction;
      return `${call("philox", seedLow, seedHigh, offset)}[${printIndex(index, names)}]`;
    }
    case "bound":
      return call("bound", instruction.x, instruction.limit);
    case "moment":
      return call(instruction.order === 1 ? "channel_sum" : "channel_squared_deviations", instruction.x);
    case "reduce":
      return call(`reduce_${instruction.combiner}`, instruction.x);
    case "dot":
      return call("dot", instruction.x, instruction.y);
    case "store": {
      const { buffer, index, combiner, x } = instruction;
      return `${buffers[buffer]}[${printIndex(index, names)}] ${combiner ?? ""}= ${value(x)}`;
    }
  }
}

type Emit = (text: string, ref?: number) => void;

/** What varies along the `reduce` axes is indented one step further. */
function printLoop(loop: Loop, first: number, buffers: readonly string[], emit: Emit): void {
  const names: Names = { axes: axisNames(loop), buffers, value: (ref) => `v${first + ref}` };
  const ranges = (reduce: boolean): string =>
    loop.axes
      .flatMap(({ role, extent }, a) =>
        (role === "reduce") === reduce ? `${names.axes[a]} < ${printExtent(extent)}` : [],
      )
      .join(", ");
  const [masks, reduced] = [axisMasks(loop), roleMask(loop, "reduce")];
  emit(`  ${ranges(false) ? `for ${ranges(false)}` : "once"}${reduced ? ` over ${ranges(true)}` : ""}:`);
  loop.body.forEach((instruction, ref) => {
    const indent = masks[ref] & reduced ? "      " : "    ";
    const result = instruction.op === "store" ? "" : `${names.value(ref)}: ${instruction.type} = `;
    const mask = "mask" in instruction && instruction.mask !== undefined ? ` if ${names.value(instruction.mask)}` : "";
    emit(indent + result + printExpression(instruction, names) + mask, first + ref);
  });
}

function printSettings(kernel: Kernel): string[] {
  if (kernel.kind === "scan" || kernel.kind === "spmm") return [`combiner = ${kernel.combiner}`];
  if (kernel.kind === "sort") return [`descending = ${kernel.descending}`];
  if (kernel.kind !== "attention" && kernel.kind !== "attention_backward") return [];
  const settings = [`scale = scalar${kernel.scale}`, `causal = ${kernel.causal}`];
  if (!kernel.dropout) return settings;
  const { rate, seedLow, seedHigh, offset } = kernel.dropout;
  return [...settings, `dropout = ${rate} by philox(scalar${seedLow}, scalar${seedHigh}, scalar${offset})`];
}

export function printKernel(kernel: Kernel): Listing {
  if (kernel.kind === "block") return printBlockProgram(kernel.program);
  const lines: string[] = [];
  const lineInstructions: number[] = [];
  const emit: Emit = (text, ref = -1) => {
    lines.push(text);
    lineInstructions.push(ref);
  };
  const buffers = kernel.buffers.map(({ access }, i) => bufferName(access, i));
  const parameters = [
    ...kernel.buffers.map(({ dtype }, i) => `${buffers[i]}: ${dtype}[]`),
    ...kernel.scalars.map((type, slot) => `scalar${slot}: ${type}`),
  ];
  emit(`${kernel.kind}(${parameters.join(", ")}):`);
  let first = 0;
  for (const loop of loopsOf(kernel)) {
    printLoop(loop, first, buffers, emit);
    first += loop.body.length;
  }
  for (const [name, { buffer, offset, sizes, strides }] of operandsByName(kernel)) {
    const layout = `sizes ${printExtents(sizes)}, strides ${printExtents(strides)}, offset ${printExtent(offset)}`;
    emit(`  ${name} = view(${buffers[buffer]}, ${layout})`);
  }
  for (const setting of printSettings(kernel)) emit(`  ${setting}`);
  return { language: "loop", title: kernel.kind, text: lines.join("\n"), lineInstructions };
}
