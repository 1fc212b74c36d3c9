import type { DType } from "../core/dtype.ts";
import { invariant } from "../core/errors.ts";
import {
  type BlockEffect,
  type BlockInstruction,
  type BlockShape,
  type BlockValue,
  blockOperands,
  broadcastBlocks,
  sameShape,
} from "./block.ts";
import { type BinaryOp, type Combiner, type Ref, type ScalarType, type UnaryOp, unaryResult } from "./loop.ts";

const COMPARISONS: readonly BinaryOp[] = ["eq", "ne", "lt", "le"];
/** Their value depends on when they run. */
const IMPURE: readonly BlockValue["op"][] = ["load", "atomic", "variable", "read", "for"];

/** A number is a `Ref`; an `i32` constant is written `builder.int(n)`. Equal pure values get one `Ref`. */
export class BlockBuilder {
  readonly body: BlockInstruction[] = [];
  /** Stamped on each instruction that is added. */
  origin = -1;
  private readonly scopes: { readonly start: Ref; readonly known: Map<string, Ref> }[] = [
    { start: -1, known: new Map() },
  ];
  /** For each instruction, the start of the body that holds it. */
  private readonly owners: Ref[] = [];

  /** How many bodies are open. */
  get depth(): number {
    return this.scopes.length - 1;
  }

  /** Whether the innermost open body is a loop's. */
  get isInLoop(): boolean {
    return this.body[this.scopes[this.depth].start]?.op === "for";
  }

  isInScope(ref: Ref): boolean {
    return this.scopes.some(({ start }) => start === this.owners[ref]);
  }

  shapeOf(ref: Ref): BlockShape {
    return this.body[ref].shape;
  }

  typeOf(ref: Ref): ScalarType {
    return this.body[ref].type;
  }

  valueOf(ref: Ref): number | undefined {
    const instruction = this.body[ref];
    return instruction.op === "constant" ? instruction.value : undefined;
  }

  /** Without a shape, that of the operands broadcast together. */
  value(value: BlockValue, type: ScalarType, shape = this.broadcastShape(blockOperands(value))): Ref {
    if (IMPURE.includes(value.op)) return this.append({ ...value, type, shape });
    const detail = value.op === "constant" && Object.is(value.value, -0) ? "-0" : Object.values(value).join();
    const key = `${detail} ${type} ${shape.join()}`;
    const known = this.scopes.find((scope) => scope.known.has(key))?.known.get(key);
    if (known !== undefined) return known;
    this.scopes[this.depth].known.set(key, this.body.length);
    return this.append({ ...value, type, shape });
  }

  effect(effect: BlockEffect): Ref {
    return this.append({ ...effect, type: "bool", shape: [] });
  }

  /** Gives a value a name for listings, unless it has one. */
  named(name: string, ref: Ref): Ref {
    if (this.body[ref].op !== "constant") this.body[ref] = { name, ...this.body[ref] };
    return ref;
  }

  constant(type: ScalarType, value: number): Ref {
    return this.value({ op: "constant", value }, type);
  }

  int(value: number): Ref {
    return this.constant("i32", value);
  }

  arange(length: number): Ref {
    return this.value({ op: "arange" }, "i32", [length]);
  }

  expand(x: Ref, axis: number): Ref {
    return this.value({ op: "expand", x, axis }, this.typeOf(x), this.shapeOf(x).toSpliced(axis, 0, 1));
  }

  broadcast(x: Ref, shape: BlockShape): Ref {
    return sameShape(this.shapeOf(x), shape) ? x : this.value({ op: "broadcast", x }, this.typeOf(x), shape);
  }

  unary(fn: UnaryOp, x: Ref): Ref {
    return this.value({ op: "unary", fn, x }, unaryResult(fn, this.typeOf(x)));
  }

  binary(fn: BinaryOp, x: Ref, y: Ref): Ref {
    const simpler = this.typeOf(x) === "i32" ? this.simplifyIndex(fn, x, y) : undefined;
    return simpler ?? this.value({ op: "binary", fn, x, y }, COMPARISONS.includes(fn) ? "bool" : this.typeOf(x));
  }

  /** The conjunction of the masks that are present. */
  all(masks: readonly (Ref | undefined)[]): Ref | undefined {
    const present = masks.filter((mask) => mask !== undefined);
    return present.length === 0 ? undefined : present.reduce((x, y) => this.binary("and", x, y));
  }

  select(condition: Ref, x: Ref, y: Ref): Ref {
    return this.value({ op: "select", condition, x, y }, this.typeOf(x));
  }

  cast(x: Ref, type: ScalarType): Ref {
    return this.typeOf(x) === type ? x : this.value({ op: "cast", x }, type);
  }

  narrow(x: Ref, dtype: DType): Ref {
    return this.value({ op: "narrow", dtype, x }, this.typeOf(x));
  }

  reduce(combiner: Combiner, x: Ref, axis: number): Ref {
    return this.value({ op: "reduce", combiner, x, axis }, this.typeOf(x), this.shapeOf(x).toSpliced(axis, 1));
  }

  variable(x: Ref): Ref {
    return this.value({ op: "variable", x }, this.typeOf(x));
  }

  read(variable: Ref): Ref {
    return this.value({ op: "read", variable }, this.typeOf(variable));
  }

  assign(variable: Ref, x: Ref): void {
    this.effect({ op: "assign", variable, x });
  }

  /** Opens a loop, and gives its counter. */
  openLoop(start: Ref, end: Ref, step: Ref): Ref {
    const counter = this.value({ op: "for", start, end, step }, "i32");
    this.owners[counter] = counter;
    return this.open(counter);
  }

  openIf(condition: Ref): void {
    this.open(this.effect({ op: "if", condition }));
  }

  openElse(): void {
    this.scopes.pop();
    this.open(this.effect({ op: "else" }));
  }

  close(): void {
    this.scopes.pop();
    this.effect({ op: "end" });
  }

  /** Takes back the innermost open body, with the instruction that opened it, and gives what it held. */
  abandon(): BlockInstruction[] {
    const { start } = this.scopes[this.depth];
    this.scopes.pop();
    this.owners.length = start;
    return this.body.splice(start);
  }

  private open(start: Ref): Ref {
    this.scopes.push({ start, known: new Map() });
    return start;
  }

  private append(instruction: (BlockValue | BlockEffect) & Pick<BlockInstruction, "type" | "shape">): Ref {
    this.owners.push(this.scopes[this.depth].start);
    return this.body.push({ ...instruction, origin: this.origin }) - 1;
  }

  private broadcastShape(refs: readonly Ref[]): BlockShape {
    const shape = broadcastBlocks(refs.map((ref) => this.shapeOf(ref)));
    invariant(shape, "the shapes of a block instruction's operands do not broadcast");
    return shape;
  }

  private simplifyIndex(fn: BinaryOp, x: Ref, y: Ref): Ref | undefined {
    const [left, right] = [this.valueOf(x), this.valueOf(y)];
    if (left !== undefined && right !== undefined) {
      if (fn === "add" || fn === "sub") return this.int((fn === "add" ? left + right : left - right) | 0);
      if (fn === "mul") return this.int(Math.imul(left, right));
      if (fn === "div") return this.int((left / right) | 0);
    }
    if (right === 0 && (fn === "add" || fn === "sub")) return x;
    if (right === 1 && (fn === "mul" || fn === "div")) return x;
    return (left === 0 && fn === "add") || (left === 1 && fn === "mul") ? y : undefined;
  }
}
