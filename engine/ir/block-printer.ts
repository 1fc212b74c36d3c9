import { type BlockInstruction, type BlockProgram, blockOperands, isEffect } from "./block.ts";
import type { Listing } from "./kernel.ts";
import { type BinaryOp, DTYPE_OF_TYPE, type Ref, type ScalarType, type UnaryOp } from "./loop.ts";

const dtypeName = (type: ScalarType): string => `tl.${DTYPE_OF_TYPE[type]}`;
const BINARY_FUNCTIONS: Partial<Record<BinaryOp, string>> = { min: "minimum", max: "maximum", atan2: "atan2" };
const UNARY_METHODS: readonly UnaryOp[] = ["neg", "not"];
const ATOMICS = { sum: "atomic_add", prod: "atomic_mul", min: "atomic_min", max: "atomic_max" } as const;
const ORDERED: readonly BlockInstruction["op"][] = [
  "store",
  "atomic",
  "assign",
  "break",
  "report",
  "for",
  "if",
  "else",
  "end",
];
const ALWAYS_INLINE: readonly BlockInstruction["op"][] = ["constant", "scalar", "size"];
const LONGEST_INLINE = 60;
const LONGEST_LINE = 100;

function formatNumber(type: ScalarType, value: number): string {
  if (type === "bool") return String(value !== 0);
  return Object.is(value, -0) ? "-0" : String(value);
}

class Printer {
  readonly lines: [text: string, origin: number][] = [];
  private readonly texts: string[] = [];
  private readonly users: Ref[][];
  private readonly taken: Set<string>;
  private indent = "    ";

  constructor(private readonly program: BlockProgram) {
    const { body, buffers, scalars, sizes } = program;
    this.taken = new Set([...buffers.map(({ name }) => name), ...scalars.map(({ name }) => name), ...sizes]);
    this.users = body.map(() => []);
    for (let ref = body.length - 1; ref >= 0; ref--) {
      if (this.isLive(ref)) for (const operand of blockOperands(body[ref])) this.users[operand].push(ref);
    }
    const closers: string[] = [];
    body.forEach((instruction, ref) => this.isLive(ref) && this.statement(instruction, ref, closers));
  }

  private isLive(ref: Ref): boolean {
    return this.users[ref].length > 0 || ORDERED.includes(this.program.body[ref].op);
  }

  private statement(instruction: BlockInstruction, ref: Ref, closers: string[]): void {
    const { op, origin } = instruction;
    if (op === "else" || op === "end") this.indent = this.indent.slice(2);
    const line = (text: string): void => void this.lines.push([this.indent + text, origin]);
    if (op === "end") return line(closers.pop() as string);
    const text = op === "else" ? "}, () => {" : this.expression(instruction);
    if (op === "for" || op === "if" || op === "else") {
      line(op === "for" ? `for (const ${this.declare(ref)} of ${text}) {` : text);
      if (op !== "else") closers.push(op === "for" ? "}" : "});");
      this.indent += "  ";
    } else if (isEffect(instruction)) {
      line(`${text};`);
    } else if (this.canInline(ref, text)) {
      this.texts[ref] = text;
    } else {
      line(`const ${this.declare(ref)} = ${op === "read" ? `${text}.get()` : text};`);
    }
  }

  /** A value is written where it is used if that keeps its meaning, and each line keeps one origin. */
  private canInline(ref: Ref, text: string): boolean {
    const { body } = this.program;
    const { op, name, origin } = body[ref];
    if (ALWAYS_INLINE.includes(op)) return true;
    const [user, ...others] = this.users[ref];
    if (op === "load" || op === "atomic" || op === "variable" || name !== undefined || others.length > 0) return false;
    if (body.slice(ref, user).some((between) => ORDERED.includes(between.op))) return false;
    return text.length <= LONGEST_INLINE && (origin === -1 || origin === body[user].origin);
  }

  private declare(ref: Ref): string {
    const { name, origin } = this.program.body[ref];
    const hint = name ?? (origin < 0 || this.program.checked ? "t" : `v${origin}`);
    let unique = hint;
    for (let count = 1; this.taken.has(unique); count++) unique = `${hint}_${count}`;
    this.taken.add(unique);
    return (this.texts[ref] = unique);
  }

  /** A constant is a plain number where the language gives it the right type. */
  private operand(ref: Ref, implied: ScalarType): string {
    const instruction = this.program.body[ref];
    const plain = instruction.op === "constant" && instruction.type === implied;
    return plain ? formatNumber(implied, instruction.value) : this.texts[ref];
  }

  private expression(instruction: BlockInstruction): string {
    const { program, texts } = this;
    const { type, shape } = instruction;
    const x = "x" in instruction && instruction.x !== undefined ? texts[instruction.x] : "";
    const mask =
      "mask" in instruction && instruction.mask !== undefined ? `, { mask: ${texts[instruction.mask]} }` : "";
    const pointer = ({ buffer, index }: { buffer: number; index: Ref }): string =>
      `${program.buffers[buffer].name}.add(${this.operand(index, "i32")})`;
    const integers = (...refs: Ref[]): string => refs.map((ref) => this.operand(ref, "i32")).join(", ");
    switch (instruction.op) {
      case "constant":
        return `tl.full([], ${formatNumber(type, instruction.value)}, ${dtypeName(type)})`;
      case "scalar":
        return program.scalars[instruction.slot].name;
      case "size":
        return program.sizes[instruction.slot];
      case "program_id":
      case "num_programs":
        return `tl.${instruction.op}(${instruction.axis})`;
      case "arange":
        return `tl.arange(0, ${shape[0]})`;
      case "expand":
        return `${x}.unsqueeze(${instruction.axis})`;
      case "broadcast":
        return program.body[instruction.x].op === "constant"
          ? `tl.full([${shape.join(", ")}], ${this.operand(instruction.x, type)}, ${dtypeName(type)})`
          : `tl.broadcast_to(${x}, [${shape.join(", ")}])`;
      case "transpose":
        return `tl.trans(${x})`;
      case "cast":
        return `${x}.to(${dtypeName(type)})`;
      case "narrow":
        return `${x}.to(tl.${instruction.dtype})`;
      case "load":
        return `tl.load(${pointer(instruction)}${mask})`;
      case "take":
        return `tl.take(${x}, ${texts[instruction.index]})`;
      case "atomic":
        return `tl.atomic_${instruction.fn}(${pointer(instruction)}, ${instruction.y === undefined ? "" : `${texts[instruction.y]}, `}${x}${mask})`;
      case "break":
        return `tl.break_if(${texts[instruction.condition]})`;
      case "report":
        return instruction.condition === undefined
          ? `tl.device_print(${JSON.stringify(instruction.text)}${x && `, ${x}`})`
          : `tl.device_assert(${texts[instruction.condition]}, ${JSON.stringify(instruction.text)})`;
      case "unary":
        return UNARY_METHODS.includes(instruction.fn) ? `${x}.${instruction.fn}()` : `tl.${instruction.fn}(${x})`;
      case "binary": {
        const y = this.operand(instruction.y, program.body[instruction.x].type);
        const fn = BINARY_FUNCTIONS[instruction.fn];
        const method = instruction.fn === "div" && type[0] === "i" ? "idiv" : instruction.fn;
        return fn ? `tl.${fn}(${x}, ${y})` : `${x}.${method}(${y})`;
      }
      case "select":
        return `tl.where(${texts[instruction.condition]}, ${x}, ${this.operand(instruction.y, type)})`;
      case "random":
        return `tl.philox(${integers(instruction.seedLow, instruction.seedHigh, instruction.offset, instruction.index)})`;
      case "bound":
        return `tl.check_index(${x}, ${integers(instruction.limit)}${mask})`;
      case "reduce":
        return `tl.${instruction.combiner}(${x}, ${instruction.axis})`;
      case "dot":
        return `tl.dot(${x}, ${texts[instruction.y]}, ${texts[instruction.accumulator]})`;
      case "variable":
        return `tl.variable(${x})`;
      case "read":
        return texts[instruction.variable];
      case "assign":
        return `${texts[instruction.variable]}.set(${x})`;
      case "for":
        return `tl.range(${integers(instruction.start, instruction.end, instruction.step)})`;
      case "if":
        return `tl.when(${texts[instruction.condition]}, () => {`;
      case "store":
        return `tl.${instruction.combiner ? ATOMICS[instruction.combiner] : "store"}(${pointer(instruction)}, ${x}${mask})`;
      default:
        return "";
    }
  }
}

/** An object literal that is an argument: on one line if it fits. */
function wrap(entries: readonly string[]): string[] {
  const line = `  { ${entries.join(", ")} },`;
  return line.length <= LONGEST_LINE ? [line] : ["  {", ...entries.map((entry) => `    ${entry},`), "  },"];
}

export interface Launch {
  readonly grid: readonly number[];
  readonly sizes: readonly number[];
}

/** The program in the kernel language: a module that runs as it is. `launch` adds the grid and sizes of one launch. */
export function printBlockProgram(program: BlockProgram, launch?: Launch): Listing {
  const parameters = [
    ...program.buffers.map(({ name }) => [name, "tl.pointer"]),
    ...program.sizes.map((name) => [name, "tl.int32"]),
    ...program.scalars.map(({ name, type }) => [name, dtypeName(type)]),
  ];
  const list = (entries: readonly string[]): string => (entries.length > 0 ? `{ ${entries.join(", ")} }` : "{}");
  // A flag that the body takes and never uses is an error.
  const { lines } = new Printer(program);
  const isNeeded = (name: string): boolean => lines.some(([text]) => text.split(/[^\w$]+/).includes(name));
  const taken = parameters.filter(([name, type]) => type !== "tl.bool" || isNeeded(name));
  const head = [
    'import * as tl from "brazier/lang";',
    "",
    "export const kernel = tl.kernel(",
    `  ${JSON.stringify(program.name)},`,
    ...wrap(parameters.map(([name, type]) => `${name}: ${type}`)),
    `  (${list(taken.map(([name]) => name))}) => {`,
  ];
  const tail = ["  },", `  { threads: ${program.threads} },`, ");"];
  if (launch) {
    tail.push(
      "",
      "// To run it: kernel.launch(grid, { ...sizes, ...yourTensorsAndScalars })",
      `export const grid = [${launch.grid.join(", ")}];`,
      `export const sizes = ${list(program.sizes.map((name, slot) => `${name}: ${launch.sizes[slot]}`))};`,
      `export const dtypes = ${list(program.buffers.map(({ name, dtype }) => `${name}: tl.${dtype}`))};`,
    );
  }
  return {
    language: "block",
    title: program.name,
    text: [...head, ...lines.map(([text]) => text), ...tail].join("\n"),
    lineInstructions: [...head.map(() => -1), ...lines.map(([, origin]) => origin), ...tail.map(() => -1)],
  };
}

/** Only the playground shows these, so it adds them, and the library does without their printers. */
export const otherLanguages: ((program: BlockProgram, launch: Launch) => Listing[])[] = [];

export const listBlockProgram = (program: BlockProgram, launch: Launch): Listing[] => [
  printBlockProgram(program, launch),
  ...otherLanguages.flatMap((print) => print(program, launch)),
];
