import { memoize } from "../../../core/cache.ts";
import { invariant } from "../../../core/errors.ts";
import { faultError } from "../../../core/faults.ts";
import { resolveExtent } from "../../../ir/kernel.ts";
import type { Index, Instruction, Loop, Ref, ScalarType, Store } from "../../../ir/loop.ts";
import { axisMasks, roleMask, SCALAR_TYPES, sweepsBefore } from "../../../ir/loop.ts";
import { type Arguments, forEachPoint, type Memory } from "../interpreter/memory.ts";
import { randomBits } from "../interpreter/philox.ts";
import {
  applyUnary,
  binaryFunction,
  cast,
  combinerFunction,
  fromNumber,
  fromScalar,
  narrow,
  rounded,
} from "../interpreter/scalar.ts";
import type { Value } from "../interpreter/scalar.ts";

type Reduction = Extract<Instruction, { op: "reduce" | "dot" }>;
type Pure = Exclude<Instruction, Reduction | Store>;

/** Evaluates a loop point by point, and throws where the result would depend on the order of the points. */
export class LoopInterpreter {
  readonly #loop: Loop;
  readonly #arguments: Arguments;
  readonly #point: number[];
  readonly #values: Value[] = [];
  /** For each element that was stored to, the number of the outer point that did it. */
  readonly #writers = new Map<Memory, Int32Array>();
  #outerPoint = 0;
  /** What its moments have gathered, by their index. Only a later loop, which is given these, knows their values. */
  readonly samples = new Map<number, number[]>();
  readonly #gathered?: ReadonlyMap<number, number[]>;

  constructor(loop: Loop, launch: Arguments, gathered?: ReadonlyMap<number, number[]>) {
    this.#gathered = gathered;
    this.#loop = loop;
    this.#arguments = launch;
    this.#point = loop.axes.map(() => 0);
  }

  run(): void {
    const { axes, body } = this.#loop;
    const extents = axes.map((axis) => resolveExtent(axis.extent, this.#arguments.sizes));
    invariant(Math.min(...extents) >= 1, `a loop has the extents [${extents.join(", ")}]`);
    const outerAxes = axes.filter((axis) => axis.role !== "reduce").length;
    const [masks, sweeps, reduced] = [axisMasks(this.#loop), sweepsBefore(this.#loop), roleMask(this.#loop, "reduce")];
    const last = Math.max(0, ...sweeps);
    const pending: (() => void)[] = [];

    const passes = Array.from({ length: last + 1 }, (_, sweep) => {
      const once: (() => void)[] = [];
      const each: (() => void)[] = [];
      const after: (() => void)[] = [];
      let sweepIsUsed = false;
      body.forEach((instruction, ref) => {
        const varies = (masks[ref] & reduced) !== 0;
        if (instruction.op === "reduce" || instruction.op === "dot") {
          if (sweeps[ref] !== sweep + 1) return;
          const [add, finish] = this.#reduction(instruction, ref);
          each.push(add);
          after.push(finish);
          sweepIsUsed = true;
        } else if (instruction.op === "store") {
          if (sweep !== last) return;
          (varies ? each : once).push(this.#store(instruction, pending));
          sweepIsUsed ||= varies;
        } else if (varies ? sweeps[ref] <= sweep : sweeps[ref] === sweep) {
          const evaluate = this.#evaluator(instruction);
          (varies ? each : once).push(() => (this.#values[ref] = evaluate()));
        }
      });
      return { once, each: sweepIsUsed ? each : [], after };
    });

    const runAll = (steps: readonly (() => void)[]): void => {
      for (const step of steps) step();
    };
    const runOuterPoint = (): void => {
      this.#outerPoint++;
      for (const { once, each, after } of passes) {
        runAll(once);
        if (each.length > 0) forEachPoint(extents, () => runAll(each), this.#point, outerAxes);
        runAll(after);
      }
      runAll(pending.splice(0));
    };
    forEachPoint(extents, runOuterPoint, this.#point, 0, outerAxes);
  }

  #typeOf(ref: Ref): ScalarType {
    return (this.#loop.body[ref] as Pure).type;
  }

  #isOn(mask: Ref | undefined): boolean {
    return mask === undefined || this.#values[mask] !== 0;
  }

  #position({ offset, strides, dynamic }: Index): () => number {
    const { sizes } = this.#arguments;
    const start = resolveExtent(offset, sizes);
    const steps = strides.map((stride) => resolveExtent(stride, sizes));
    return () => {
      let position = start + (dynamic === undefined ? 0 : (this.#values[dynamic] as number));
      for (let axis = 0; axis < steps.length; axis++) position += steps[axis] * this.#point[axis];
      return position;
    };
  }

  #evaluator(instruction: Pure): () => Value {
    const values = this.#values;
    const { type } = instruction;
    switch (instruction.op) {
      case "constant":
      case "scalar": {
        const value =
          instruction.op === "constant"
            ? fromNumber(type, instruction.value)
            : fromScalar(type, this.#arguments.scalars[instruction.slot]);
        return () => value;
      }
      case "index": {
        const position = this.#position(instruction.index);
        return () => position() | 0;
      }
      case "load": {
        const memory = this.#arguments.memories[instruction.buffer];
        const position = this.#position(instruction.index);
        const zero = fromNumber(type, 0);
        return () => (this.#isOn(instruction.mask) ? memory.load(this.#unshared(memory, position())) : zero);
      }
      case "unary":
        return () => applyUnary(instruction.fn, this.#typeOf(instruction.x), values[instruction.x]);
      case "binary": {
        const apply = binaryFunction(instruction.fn, this.#typeOf(instruction.x));
        return () => apply(values[instruction.x], values[instruction.y]);
      }
      case "select":
        return () => values[values[instruction.condition] ? instruction.x : instruction.y];
      case "cast":
        return () => cast(this.#typeOf(instruction.x), type, values[instruction.x]);
      case "narrow":
        return () => narrow(instruction.dtype, values[instruction.x]);
      case "random": {
        const position = this.#position(instruction.index);
        const word = (ref: Ref): number => values[ref] as number;
        const { seedLow, seedHigh, offset } = instruction;
        return () => randomBits(word(seedLow), word(seedHigh), word(offset), position());
      }
      case "moment": {
        const position = this.#position(instruction.index);
        return () => {
          const all = this.#gathered?.get(position()) ?? [];
          if (instruction.order === 1)
            memoize(this.samples, position(), () => []).push(values[instruction.x] as number);
          const sum = all.reduce((total, x) => total + x, 0);
          const spread = all.reduce((total, x) => total + (x - sum / all.length) ** 2, 0);
          return rounded(type, instruction.order === 1 ? sum : spread);
        };
      }
      case "bound":
        return () => {
          const [x, limit] = [values[instruction.x], values[instruction.limit]];
          if (x >= 0 && x < limit) return Number(x);
          if (!this.#isOn(instruction.mask)) return 0;
          throw faultError(x, limit);
        };
    }
  }

  /** The step for each point of a sweep, and the step that ends it. */
  #reduction(instruction: Reduction, ref: Ref): [() => void, () => void] {
    const values = this.#values;
    const combine = combinerFunction(instruction.op === "dot" ? "sum" : instruction.combiner, instruction.type);
    const multiply = combinerFunction("prod", instruction.type);
    let total: Value | undefined;
    const add = (): void => {
      const x =
        instruction.op === "dot" ? multiply(values[instruction.x], values[instruction.y]) : values[instruction.x];
      total = total === undefined ? x : combine(total, x);
    };
    const finish = (): void => {
      values[ref] = rounded(instruction.type, total as Value);
      total = undefined;
    };
    return [add, finish];
  }

  #store({ buffer, index, x, mask, combiner }: Store, pending: (() => void)[]): () => void {
    const memory = this.#arguments.memories[buffer];
    const position = this.#position(index);
    const combine = combiner && combinerFunction(combiner, SCALAR_TYPES[memory.dtype]);
    const writers = this.#writers.get(memory) ?? new Int32Array(memory.length);
    this.#writers.set(memory, writers);
    return () => {
      if (!this.#isOn(mask)) return;
      const [at, value] = [position(), this.#values[x]];
      if (index.dynamic === undefined) writers[this.#unshared(memory, at)] = this.#outerPoint;
      pending.push(() => memory.store(at, combine ? combine(memory.load(at), value) : value));
    };
  }

  #unshared(memory: Memory, position: number): number {
    const writer = this.#writers.get(memory)?.[position];
    if (!writer || writer === this.#outerPoint) return position;
    invariant(false, `element ${position} of ${memory.name} is written by one point of a loop and used by another`);
  }
}
