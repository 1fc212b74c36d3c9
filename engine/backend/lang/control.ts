import type { Ref } from "../../ir/loop.ts";
import { Block, type BlockLike, Variable, boolRef, integerRef, printShape } from "./block.ts";
import { blockOf, where } from "./math.ts";
import { currentBuilder, currentTrace, demand, describe } from "./trace.ts";

function gridValue(op: "program_id" | "num_programs", axis: number): Block {
  demand([0, 1, 2].includes(axis), () => `${op} takes the axis 0, 1 or 2, but got ${describe(axis)}`);
  return new Block(currentBuilder().value({ op, axis }, "i32"));
}

/** This program's position along an axis of the launch grid. */
export const program_id = (axis: 0 | 1 | 2): Block => gridValue("program_id", axis);
export const num_programs = (axis: 0 | 1 | 2): Block => gridValue("num_programs", axis);

export const variable = (initial: BlockLike): Variable =>
  new Variable(currentBuilder().variable(blockOf("variable", initial).ref));

function scalarRef(what: string, ref: Ref, remedy = ""): Ref {
  const shape = currentBuilder().shapeOf(ref);
  demand(shape.length === 0, () => `${what} must be a scalar, but has the shape ${printShape(shape)}${remedy}`);
  return ref;
}

const conditionRef = (fn: string, condition: BlockLike): Ref =>
  scalarRef(`${fn}'s condition`, boolRef(`${fn}'s condition`, condition), ": use tl.where or a mask");

/** Gives the loop's counter to the body once, and leaves the loop open. */
function* iteration(open: () => Block): Generator<Block> {
  let finished = false;
  try {
    yield open();
    finished = true;
  } finally {
    // If the body threw, JavaScript passes that error on and drops this one.
    demand(
      finished,
      () => "break and return cannot leave a tl.range loop: use tl.break_if, or guard the rest of it with tl.when",
    );
  }
}

const textOf = (body: readonly object[]): string =>
  JSON.stringify(body, (key, value: unknown) => (key === "origin" ? 0 : value));

/** Runs the body twice, so that what JavaScript carries from one iteration to the next is an error, and is not lost. */
function* loop(open: () => Block): Generator<Block> {
  const trace = currentTrace();
  const { builder, isTrial } = trace;
  let first: string | undefined;
  if (!isTrial) {
    trace.isTrial = true;
    yield* iteration(open);
    trace.isTrial = false;
    first = textOf(builder.abandon());
  }
  const start = builder.body.length;
  yield* iteration(open);
  demand(
    isTrial || first === textOf(builder.body.slice(start)),
    () => "a JavaScript value changes from one iteration of tl.range to the next: keep it in a tl.variable",
  );
  builder.close();
}

/**
 * A loop of the kernel: `for (const k of tl.range(0, K, BLOCK)) { ... }`. JavaScript only records its body, so carry
 * values from one iteration to the next in a `variable`. A plain JavaScript loop over numbers is unrolled instead.
 */
export function range(start: BlockLike, end?: BlockLike, step: BlockLike = 1): Iterable<Block> {
  const open = loopOpener(end === undefined ? [0, start, step] : [start, end, step]);
  return { [Symbol.iterator]: () => loop(open) };
}

/** Gives what opens the loop, and gives its counter. */
export function loopOpener(bounds: readonly BlockLike[]): () => Block {
  const [from, to, by] = bounds.map((bound) => scalarRef("a bound of range", integerRef("a bound of range", bound)));
  const builder = currentBuilder();
  const stride = builder.valueOf(by);
  demand(stride !== 0, () => "range's step must not be zero");
  if (stride !== undefined && stride > 0) return () => new Block(builder.openLoop(from, to, by));
  // The IR's loops only count up, so one that may count down counts its iterations.
  const [origin, limit, delta] = [from, to, by].map((ref) => new Block(ref));
  const count = limit
    .sub(origin)
    .add(delta)
    .sub(where(delta.lt(0), -1, 1))
    .idiv(delta).ref;
  const [zero, one] = [builder.int(0), builder.int(1)];
  return () => new Block(builder.openLoop(zero, count, one)).mul(delta).add(origin);
}

/** Leaves the `range` loop in whose own body it stands, if the scalar holds. */
export function break_if(condition: BlockLike): void {
  const builder = currentBuilder();
  demand(builder.isInLoop, () => "break_if must stand directly in a tl.range loop, and not in a branch");
  builder.effect({ op: "break", condition: conditionRef("break_if", condition) });
}

/** A loop that runs as long as `condition` gives a true scalar. */
export function while_loop(condition: () => BlockLike, body: () => void): void {
  const rounds = range(0, 2 ** 31 - 1)[Symbol.iterator]();
  while (!rounds.next().done) {
    break_if(blockOf("while_loop", condition()).not());
    body();
  }
}

/** In a checked run, prints each element with its program and its place in the block. */
export function device_print(text: string, ...values: BlockLike[]): void {
  demand(typeof text === "string", () => `device_print takes a text first, but got ${describe(text)}`);
  if (values.length === 0) currentBuilder().effect({ op: "report", text });
  for (const value of values) currentBuilder().effect({ op: "report", text, x: blockOf("device_print", value).ref });
}

/** In a checked run, fails where the condition is false. Other runs ignore it, as Triton's do. */
export function device_assert(condition: BlockLike, message = ""): void {
  currentBuilder().effect({ op: "report", text: message, condition: boolRef("device_assert's condition", condition) });
}

/** A branch of the kernel, on a scalar. A JavaScript `if` can only test what is known while the body runs. */
export function when(condition: BlockLike, body: () => void, otherwise?: () => void): void {
  const test = conditionRef("when", condition);
  const areFunctions = typeof body === "function" && (otherwise === undefined || typeof otherwise === "function");
  demand(areFunctions, () => "when takes a function for each branch");
  const builder = currentBuilder();
  builder.openIf(test);
  body();
  if (otherwise) {
    builder.openElse();
    otherwise();
  }
  builder.close();
}
