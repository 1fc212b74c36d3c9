/** Rewrites of a user's block program that let the back ends see what it does. */
import { type BlockEffect, type BlockInstruction, type BlockValue, blockOperands, bodyEnds } from "./block.ts";
import { isEffect, mapBlockOperands } from "./block.ts";
import { BlockBuilder } from "./block-builder.ts";
import type { Combiner, Ref } from "./loop.ts";

const COMBINERS: Readonly<Record<string, Combiner>> = { add: "sum", min: "min", max: "max" };

/** An atomic whose result is not used is a combining store, which is faster, and works in 64 bits on a GPU. */
function withoutUnusedResults(body: readonly BlockInstruction[]): BlockInstruction[] {
  const used = new Set(body.flatMap(blockOperands));
  // A float is combined into by taking it out for a moment, so the two forms cannot meet in one buffer.
  const fetched = new Set(
    body.flatMap((each, ref) => (each.op === "atomic" && (used.has(ref) || !COMBINERS[each.fn]) ? [each.buffer] : [])),
  );
  return body.map((each) => {
    if (each.op !== "atomic" || fetched.has(each.buffer)) return each;
    const { buffer, index, x, mask, origin } = each;
    return {
      op: "store",
      buffer,
      index,
      x,
      mask,
      combiner: COMBINERS[each.fn],
      contended: true,
      type: "bool",
      shape: [],
      origin,
    };
  });
}

/** A variable to which one loop adds the same in each iteration. */
interface Induction {
  readonly loop: Ref;
  readonly end: Ref;
  readonly assignment: Ref;
  readonly stride: Ref;
}

const PURE = [
  "constant",
  "scalar",
  "size",
  "program_id",
  "num_programs",
  "arange",
  "expand",
  "broadcast",
  "cast",
  "unary",
  "binary",
  "select",
];

function findInductions(body: readonly BlockInstruction[]): Map<Ref, Induction> {
  const ends = bodyEnds(body);
  const open: Ref[] = [];
  const owners = body.map(({ op }, ref) => {
    if (op === "else" || op === "end") open.pop();
    const owner = open.at(-1);
    if (op === "for" || op === "if" || op === "else") open.push(ref);
    return owner;
  });
  const isFixed = (ref: Ref, loop: Ref): boolean =>
    ref < loop || (PURE.includes(body[ref].op) && blockOperands(body[ref]).every((operand) => isFixed(operand, loop)));

  const inductions = new Map<Ref, Induction>();
  body.forEach((assign, assignment) => {
    const loop = owners[assignment];
    if (assign.op !== "assign" || loop === undefined || body[loop].op !== "for") return;
    const { variable } = assign;
    const [sum, end] = [body[assign.x], ends.get(loop) as Ref];
    if (owners[variable] !== owners[loop] || sum.op !== "binary" || sum.fn !== "add" || sum.type !== "i32") return;
    if (body.some((other, ref) => other.op === "assign" && other.variable === variable && ref !== assignment)) return;
    if (body.some(({ op }, ref) => op === "break" && owners[ref] === loop)) return;
    const isCurrent = (ref: Ref): boolean => ref > loop && body[ref].op === "read" && body[ref].variable === variable;
    const stride = isCurrent(sum.x) ? sum.y : isCurrent(sum.y) ? sum.x : undefined;
    if (stride !== undefined && isFixed(stride, loop)) inductions.set(variable, { loop, end, assignment, stride });
  });
  return inductions;
}

/**
 * Turns `pointers += step` into `start + iteration · step`. The offsets then need no registers, their alignment is known,
 * and the next iteration's block can be fetched ahead.
 */
function withoutInductions(body: readonly BlockInstruction[]): readonly BlockInstruction[] {
  const inductions = findInductions(body);
  if (inductions.size === 0) return body;
  const builder = new BlockBuilder();
  const copies: Ref[] = [];
  const copy = (instruction: BlockInstruction, map: (ref: Ref) => Ref): Ref => {
    const { type, shape, origin: _origin, name: _name, ...rest } = mapBlockOperands(instruction, map);
    return isEffect(instruction) ? builder.effect(rest as BlockEffect) : builder.value(rest as BlockValue, type, shape);
  };

  function valueAt(ref: Ref, variable: Ref, { loop, end, assignment, stride }: Induction): Ref {
    const again = (inner: Ref): Ref => (inner < loop ? copies[inner] : copy(body[inner], again));
    const [initial] = blockOperands(body[variable]).map(again);
    if (ref < loop) return initial;
    const [start, limit, step] = blockOperands(body[loop]).map(again);
    const reached =
      ref < end ? copies[loop] : builder.binary("add", limit, builder.binary("sub", step, builder.int(1)));
    let count = builder.binary("div", builder.binary("sub", reached, start), step);
    if (ref > end) count = builder.binary("max", count, builder.int(0));
    else if (ref > assignment) count = builder.binary("add", count, builder.int(1));
    return builder.binary("add", initial, builder.binary("mul", count, again(stride)));
  }

  body.forEach((instruction, ref) => {
    const map = (operand: Ref): Ref => copies[operand];
    const variable = "variable" in instruction ? instruction.variable : ref;
    const induction = inductions.get(variable);
    builder.origin = instruction.origin;
    if (induction) copies[ref] = instruction.op === "read" ? valueAt(ref, variable, induction) : -1;
    else if (instruction.op === "for")
      copies[ref] = builder.openLoop(map(instruction.start), map(instruction.end), map(instruction.step));
    else if (instruction.op === "if") builder.openIf(map(instruction.condition));
    else if (instruction.op === "else") builder.openElse();
    else if (instruction.op === "end") builder.close();
    else copies[ref] = copy(instruction, map);
  });
  return builder.body;
}

export const simplifyBlocks = (body: readonly BlockInstruction[]): readonly BlockInstruction[] =>
  withoutInductions(withoutUnusedResults(body));
