import type { Block, FunctionBuilder, ModuleBuilder, Signature } from "./builder.ts";
import type { Expr } from "./expression.ts";
import { opcodeOf, TYPE_CODES } from "./opcodes.ts";

const END = 0x0b;
const EMPTY_TYPE = 0x40;
const MAXIMUM_PAGES = 65536;
const floatView = new DataView(new ArrayBuffer(8));

class Writer {
  readonly bytes: number[] = [];

  byte(...values: number[]): void {
    for (const value of values) this.bytes.push(value);
  }

  unsigned(value: number): void {
    for (; value > 127; value >>>= 7) this.bytes.push((value & 127) | 128);
    this.bytes.push(value);
  }

  signed(value: number): void {
    for (; value < -64 || value > 63; value >>= 7) this.bytes.push((value & 127) | 128);
    this.bytes.push(value & 127);
  }

  signed64(value: bigint): void {
    for (; value < -64n || value > 63n; value >>= 7n) this.bytes.push(Number(value & 127n) | 128);
    this.bytes.push(Number(value & 127n));
  }

  name(text: string): void {
    this.unsigned(text.length);
    for (let i = 0; i < text.length; i++) this.bytes.push(text.charCodeAt(i));
  }

  list<T>(items: readonly T[], write: (item: T, position: number) => void): void {
    this.unsigned(items.length);
    items.forEach(write);
  }

  /** Writes a part after its length, which takes four bytes so that it can be filled in afterwards. */
  sized(write: () => void): void {
    const start = this.bytes.push(0, 0, 0, 0);
    write();
    const length = this.bytes.length - start;
    for (let i = 0; i < 4; i++) this.bytes[start - 4 + i] = ((length >>> (7 * i)) & 127) | (i < 3 ? 128 : 0);
  }

  section(id: number, write: () => void): void {
    this.byte(id);
    this.sized(write);
  }
}

function writeExpr(out: Writer, expr: Expr, callees: ReadonlyMap<string, number>): void {
  for (const arg of expr.args) writeExpr(out, arg, callees);
  const { prefix, code, memory } = opcodeOf(expr.op);
  if (prefix === undefined) out.bytes.push(code);
  else {
    out.bytes.push(prefix);
    out.unsigned(code);
  }
  const { immediate } = expr;
  if (memory) out.bytes.push(0);
  if (expr.op === "i32.const") out.signed(immediate as number);
  else if (expr.op === "i64.const") out.signed64(BigInt(immediate!));
  else if (expr.op === "f32.const" || expr.op === "f64.const") {
    if (expr.type === "f32") floatView.setFloat32(0, immediate as number, true);
    else floatView.setFloat64(0, immediate as number, true);
    for (let i = 0; i < (expr.type === "f32" ? 4 : 8); i++) out.bytes.push(floatView.getUint8(i));
  } else if (expr.op === "call") out.unsigned(callees.get(immediate as string)!);
  else if (typeof immediate === "number") out.unsigned(immediate);
  if (expr.bytes) out.byte(...expr.bytes);
}

function writeBlock(out: Writer, block: Block, labels: Block[], callees: ReadonlyMap<string, number>): void {
  labels.push(block);
  for (const statement of block) {
    if (statement.kind === "do") writeExpr(out, statement.expr, callees);
    else if (statement.kind === "branch") {
      if (statement.condition) writeExpr(out, statement.condition, callees);
      out.byte(statement.condition ? 0x0d : 0x0c);
      out.unsigned(labels.length - 1 - labels.lastIndexOf(statement.target));
    } else {
      if (statement.kind === "if") writeExpr(out, statement.condition, callees);
      out.byte({ block: 0x02, loop: 0x03, if: 0x04 }[statement.kind], EMPTY_TYPE);
      writeBlock(out, statement.body, labels, callees);
      if (statement.kind === "if" && statement.otherwise.length > 0) {
        out.byte(0x05);
        writeBlock(out, statement.otherwise, labels, callees);
      }
      out.byte(END);
    }
  }
  labels.pop();
}

function writeFunction(out: Writer, f: FunctionBuilder, callees: ReadonlyMap<string, number>): void {
  out.list(f.locals.slice(f.signature.params.length), (type) => out.byte(1, TYPE_CODES[type]));
  writeBlock(out, f.body, [], callees);
  out.byte(END);
}

/** The module in WebAssembly's binary format. Each function has a type of its own, with its number. */
export function encode(module: ModuleBuilder): Uint8Array<ArrayBuffer> {
  const imports = [...module.imports.values()];
  const functions = [...module.functions.values()];
  const callees = new Map([...module.imports.keys(), ...module.functions.keys()].map((name, index) => [name, index]));
  const signatures: Signature[] = [...imports, ...functions.map((f) => f.signature)];
  const out = new Writer();
  out.byte(0, 0x61, 0x73, 0x6d, 1, 0, 0, 0);
  out.section(1, () =>
    out.list(signatures, ({ params, result }) => {
      out.byte(0x60);
      for (const types of [params, result ? [result] : []]) out.list(types, (type) => out.byte(TYPE_CODES[type]));
    }),
  );
  out.section(2, () => {
    out.unsigned(imports.length + 1);
    imports.forEach(({ from, name }, index) => {
      out.name(from);
      out.name(name);
      out.byte(0);
      out.unsigned(index);
    });
    out.name("env");
    out.name("memory");
    out.byte(2, module.features.sharedMemory ? 3 : 1, 1);
    out.unsigned(MAXIMUM_PAGES);
  });
  out.section(3, () => out.list(functions, (_, index) => out.unsigned(imports.length + index)));
  out.section(7, () =>
    out.list(module.exports, (name) => {
      out.name(name);
      out.byte(0);
      out.unsigned(callees.get(name)!);
    }),
  );
  out.section(10, () => out.list(functions, (f) => out.sized(() => writeFunction(out, f, callees))));
  return new Uint8Array(out.bytes);
}
