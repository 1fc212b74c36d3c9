import type { Listing } from "../../../ir/kernel.ts";
import type { Block, FunctionBuilder, ModuleBuilder } from "./builder.ts";
import type { Expr } from "./expression.ts";
import { opcodeOf } from "./opcodes.ts";

function printFloat(value: number, single: boolean): string {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "nan" : value > 0 ? "inf" : "-inf";
  if (Object.is(value, -0)) return "-0";
  // The shortest decimal that reads back as the same float32.
  for (let digits = 1; single && digits <= 9; digits++) {
    const rounded = Number(value.toPrecision(digits));
    if (Math.fround(rounded) === Math.fround(value)) return String(rounded);
  }
  return String(value);
}

function printImmediates({ op, immediate, bytes }: Expr): string[] {
  if (op === "v128.const") {
    const { buffer } = new Uint8Array(bytes!);
    if (immediate === "i32") return ["i32x4", ...Array.from(new Int32Array(buffer), String)];
    if (immediate === "f32") return ["f32x4", ...Array.from(new Float32Array(buffer), (x) => printFloat(x, true))];
    return ["f64x2", ...Array.from(new Float64Array(buffer), (x) => printFloat(x, false))];
  }
  if (op === "f32.const" || op === "f64.const") return [printFloat(immediate as number, op === "f32.const")];
  if (op === "call") return [`$${immediate}`];
  if (op.startsWith("local.")) return [`$v${immediate}`];
  const lanes = bytes?.map(String) ?? [];
  if (opcodeOf(op).memory) return immediate ? [`offset=${immediate}`, ...lanes] : lanes;
  return immediate === undefined ? lanes : [String(immediate)];
}

const printExpr = (expr: Expr): string =>
  `(${[expr.op, ...printImmediates(expr), ...expr.args.map(printExpr)].join(" ")})`;

const LOCALS_A_LINE = 6;

/** The module in WebAssembly's text format, one statement a line. */
export function print(module: ModuleBuilder, title: string): Listing {
  const lines: string[] = [];
  const lineInstructions: number[] = [];
  const labels = new Map<Block, string>();
  const line = (depth: number, text: string, origin = -1): void => {
    lines.push("  ".repeat(depth) + text);
    lineInstructions.push(origin);
  };
  const close = (): void => void (lines[lines.length - 1] += ")");

  function printBlock(block: Block, depth: number): void {
    for (const statement of block) {
      const { origin } = statement;
      if (statement.kind === "do") line(depth, printExpr(statement.expr), origin);
      else if (statement.kind === "branch") {
        const { condition, target } = statement;
        line(
          depth,
          condition ? `(br_if ${labels.get(target)} ${printExpr(condition)})` : `(br ${labels.get(target)})`,
          origin,
        );
      } else if (statement.kind === "if") {
        line(depth, `(if ${printExpr(statement.condition)} (then`, origin);
        printBlock(statement.body, depth + 1);
        close();
        if (statement.otherwise.length > 0) {
          line(depth, "(else", origin);
          printBlock(statement.otherwise, depth + 1);
          close();
        }
        close();
      } else {
        labels.set(statement.body, `$${statement.kind}${labels.size}`);
        line(depth, `(${statement.kind} ${labels.get(statement.body)}`, origin);
        printBlock(statement.body, depth + 1);
        close();
      }
    }
  }

  function printFunction(name: string, { signature, locals, body }: FunctionBuilder): void {
    const count = signature.params.length;
    const declared = locals.map((type, local) => `(${local < count ? "param" : "local"} $v${local} ${type})`);
    const exported = module.exports.includes(name) ? [`(export "${name}")`] : [];
    const result = signature.result ? [`(result ${signature.result})`] : [];
    line(1, [`(func $${name}`, ...exported, ...declared.slice(0, count), ...result].join(" "));
    for (let i = count; i < locals.length; i += LOCALS_A_LINE) line(2, declared.slice(i, i + LOCALS_A_LINE).join(" "));
    printBlock(body, 2);
    close();
  }

  line(0, "(module");
  for (const [id, { from, name, params, result }] of module.imports) {
    const type = `(param ${params.join(" ")})${result ? ` (result ${result})` : ""}`;
    line(1, `(import "${from}" "${name}" (func $${id} ${type}))`);
  }
  line(1, `(import "env" "memory" (memory 1 65536${module.features.sharedMemory ? " shared" : ""}))`);
  for (const [name, f] of module.functions) printFunction(name, f);
  close();
  return { language: "wat", title, text: lines.join("\n"), lineInstructions };
}
