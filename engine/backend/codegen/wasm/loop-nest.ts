import {
  axisMasks,
  type Combiner,
  type Instruction,
  type Loop,
  type Ref,
  roleMask,
  type ScalarType,
  type Store,
  sweepsBefore,
} from "../../../ir/loop.ts";
import { axesOf, coneOf, costOf, EXPENSIVE, refsOf, totalCost } from "./analysis.ts";
import { cast, choose, combine, identityOf } from "./arithmetic.ts";
import type { BodyEmitter } from "./body.ts";
import { access, type Expr, type Int, shuffle } from "./expression.ts";
import {
  assign,
  isFloatType,
  isWide,
  LANE_INDICES,
  LANES,
  laneOf,
  type Value,
  valueOf,
  variableOf,
  vectorOf,
} from "./value.ts";
import { rangeOf, rootScope, type Scope, walk, type Walk } from "./walk.ts";

/** How a pointwise or reduction loop runs. */
export interface Schedule {
  /** The role whose last axis is vectorised. Across `parallel`, each lane has a reduction of its own. */
  readonly vector: "parallel" | "reduce" | "none";
  /** With `parallel`: how many vectors go side by side. */
  readonly unroll: number;
  /** Whether float sums are long enough to need blocks, which are added up in float64. */
  readonly blocked: boolean;
  /** With `reduce`: whether a row's costly values are kept in scratch memory for later sweeps. */
  readonly keepRows: boolean;
}

/** How many values each lane of an accumulator takes before the total does. */
export const SUM_BLOCK = 64;

/** One pass over the `reduce` axes. */
interface Sweep {
  readonly reductions: readonly Ref[];
  readonly stores: readonly Ref[];
  /** Values that it writes to, and reads from, the row in scratch memory. */
  readonly keeps: Ref[];
  readonly reuses: Ref[];
  cost: number;
}

export interface Sweeps {
  readonly sweeps: readonly Sweep[];
  /** Stores that run once for each row. */
  readonly rowStores: readonly Ref[];
  readonly kept: readonly Ref[];
}

export function planSweeps<S>(loop: Loop<S>, keepRows: boolean): Sweeps {
  const { body } = loop;
  const masks = axisMasks(loop);
  const before = sweepsBefore(loop);
  const reduceMask = roleMask(loop, "reduce");
  const reduceAxes = axesOf(loop, "reduce");
  const perPoint = (ref: Ref): boolean => {
    const { strides, dynamic } = (body[ref] as Store<S>).index;
    return (
      reduceAxes.some((axis) => strides[axis] !== 0) || (dynamic !== undefined && (masks[dynamic] & reduceMask) !== 0)
    );
  };
  const stores = refsOf(loop, "store");
  const pointStores = stores.filter(perPoint);
  const reductions = refsOf(loop, "reduce");
  const count = Math.max(0, ...reductions.map((ref) => before[ref]));
  // Stores may share the last reducing sweep, unless a load that comes after it would see them.
  const written = new Set(pointStores.map((ref) => (body[ref] as Store<S>).buffer));
  const readLate = body.some(
    (load, ref) => load.op === "load" && written.has(load.buffer) && (masks[ref] & reduceMask) === 0,
  );
  const storeSweep = !readLate && pointStores.every((ref) => before[ref] < count) ? count : count + 1;
  const sweeps: Sweep[] = [];
  for (let number = 1; number <= (pointStores.length > 0 ? storeSweep : count); number++) {
    const own = reductions.filter((ref) => before[ref] === number);
    sweeps.push({ reductions: own, stores: number === storeSweep ? pointStores : [], keeps: [], reuses: [], cost: 0 });
  }

  const inner = (ref: Ref): boolean => (masks[ref] & (1 << reduceAxes.at(-1)!)) !== 0;
  const worthKeeping = (ref: Ref): boolean =>
    !isWide((body[ref] as { type: ScalarType }).type) &&
    [...coneOf(loop, [ref], (other) => !inner(other))].some(
      (other) => inner(other) && costOf(body[other]) >= EXPENSIVE,
    );
  const computedIn = new Map<Ref, Sweep>();
  const kept: Ref[] = [];
  for (const sweep of sweeps) {
    const roots = [...sweep.reductions.map((ref) => (body[ref] as { x: Ref }).x), ...sweep.stores];
    const reusable = (ref: Ref): boolean => keepRows && computedIn.has(ref) && worthKeeping(ref);
    for (const ref of coneOf(loop, roots, (other) => !inner(other) || reusable(other))) {
      if (!inner(ref)) continue;
      if (!reusable(ref)) {
        computedIn.set(ref, sweep);
        sweep.cost += totalCost(loop, [ref]);
        continue;
      }
      sweep.reuses.push(ref);
      if (kept.includes(ref)) continue;
      kept.push(ref);
      computedIn.get(ref)!.keeps.push(ref);
    }
  }
  return { sweeps, rowStores: stores.filter((ref) => !perPoint(ref)), kept };
}

/** The running state of one reduction for one row, or for one vector of rows. */
class Accumulator {
  private readonly emitter: BodyEmitter;
  private readonly combiner: Combiner;
  private readonly identity: Value;
  private readonly partials: Value[];
  private readonly acrossLanes: boolean;
  private readonly total?: Value;

  constructor(emitter: BodyEmitter, ref: Ref, { vector, blocked }: Schedule, copies: number) {
    const { f } = emitter;
    const { combiner, type } = emitter.loop.body[ref] as Extract<Instruction<Int>, { op: "reduce" }>;
    this.emitter = emitter;
    this.combiner = combiner;
    this.identity = identityOf(combiner, type);
    this.acrossLanes = vector === "reduce";
    this.partials = Array.from({ length: copies }, () => variableOf(f, this.identity, vector !== "none"));
    if (blocked && combiner === "sum" && isFloatType(type))
      this.total = variableOf(f, identityOf("sum", "f64"), vector === "parallel");
  }

  add(copy: number, value: Value, active: Value | undefined): void {
    const { f } = this.emitter;
    const term = active && this.acrossLanes ? choose(f, active, value, this.identity) : value;
    assign(f, this.partials[copy], combine(f, this.combiner, this.partials[copy], term));
  }

  endBlock(): void {
    const { f } = this.emitter;
    if (!this.total) return;
    assign(f, this.total, combine(f, "sum", this.total, cast(f, "f64", this.fold())));
    for (const partial of this.partials) assign(f, partial, this.identity);
  }

  result(): Value {
    return this.total ? cast(this.emitter.f, this.identity.type, this.total) : this.fold();
  }

  private fold(): Value {
    const { f } = this.emitter;
    const merge = (values: readonly Value[]): Value => {
      const half = values.length >> 1;
      return half === 0
        ? values[0]
        : combine(f, this.combiner, merge(values.slice(0, half)), merge(values.slice(half)));
    };
    let merged = merge(this.partials);
    if (!this.acrossLanes) return merged;
    if (isWide(merged.type)) return merge(LANE_INDICES.map((lane) => laneOf(f, merged, lane)));
    for (const lanes of [
      [2, 3, 0, 1],
      [1, 0, 3, 2],
    ]) {
      merged = merge([merged, valueOf(f, merged.type, shuffle(merged.parts[0], merged.parts[0], lanes))]);
    }
    return laneOf(f, merged, 0);
  }
}

/** Independent accumulators hide the latency of a cheap body; a costly one has enough to do without. */
function unrollOf({ cost, reductions }: Sweep): number {
  return cost <= 8 && reductions.length <= 2 ? 4 : cost <= 16 ? 2 : 1;
}

function emitSweep(
  emitter: BodyEmitter,
  rows: readonly Scope[],
  schedule: Schedule,
  sweep: Sweep,
  kept: readonly Ref[],
  scratch: Int,
): void {
  const { f, loop, extents } = emitter;
  const vector = schedule.vector === "reduce";
  const unroll = vector ? unrollOf(sweep) : 1;
  const accumulators = rows.map(() =>
    sweep.reductions.map((ref) => emitter.on(ref, () => new Accumulator(emitter, ref, schedule, unroll))),
  );
  const eachAccumulator = (row: number, action: (accumulator: Accumulator, ref: Ref) => void): void =>
    sweep.reductions.forEach((ref, position) => emitter.on(ref, () => action(accumulators[row][position], ref)));
  const after = (): void => rows.forEach((_, row) => eachAccumulator(row, (accumulator) => accumulator.endBlock()));
  const runs =
    schedule.blocked && sweep.reductions.length > 0
      ? { length: SUM_BLOCK * unroll * (vector ? LANES : 1), after }
      : undefined;
  const cursor = sweep.keeps.length + sweep.reuses.length > 0 ? f.variable(scratch) : undefined;

  walk(f, rows, { axes: axesOf(loop, "reduce"), extents, vector, unroll, runs }, (scopes) => {
    const copies = scopes.length / rows.length;
    scopes.forEach((scope, position) => {
      const slot = (ref: Ref): number => 16 * (position * kept.length + kept.indexOf(ref));
      for (const ref of sweep.reuses) {
        const { type } = loop.body[ref] as { type: ScalarType };
        emitter.on(ref, () => emitter.define(scope, ref, valueOf(f, type, access("v128.load", cursor!, slot(ref)))));
      }
      for (const ref of sweep.keeps) {
        emitter.on(ref, () => f.do(access("v128.store", cursor!, slot(ref), vectorOf(f, emitter.value(scope, ref)))));
      }
      eachAccumulator(Math.floor(position / copies), (accumulator, ref) =>
        accumulator.add(position % copies, emitter.value(scope, (loop.body[ref] as { x: Ref }).x), scope.lanes?.active),
      );
      emitter.stores([scope], sweep.stores);
    });
    if (cursor) f.increase(cursor, 16 * scopes.length * kept.length);
  });
  rows.forEach((scope, row) =>
    eachAccumulator(row, (accumulator, ref) => emitter.define(scope, ref, accumulator.result())),
  );
}

/** The multiple that the last parallel axis is padded to, in the flat positions that `emitLoop` takes. */
export const paddingOf = ({ vector, unroll }: Schedule): number => (vector === "parallel" ? LANES * unroll : 1);

/**
 * Emits a pointwise or reduction loop, whole or for a part of the flat positions of its parallel axes.
 * With `keepRows`, `scratch` has 16 bytes for each kept value and each vector of a row.
 */
export function emitLoop(
  emitter: BodyEmitter,
  schedule: Schedule,
  part?: { begin: Expr; count: Int; scratch: Expr },
): void {
  const { f, loop, extents } = emitter;
  const { sweeps, rowStores, kept } = planSweeps(loop, schedule.keepRows);
  const vector = schedule.vector === "parallel";
  const whole: Walk = {
    axes: axesOf(loop, "parallel"),
    extents,
    vector,
    unroll: schedule.unroll,
    padding: paddingOf(schedule),
  };
  const range = part && rangeOf(f, whole, part.begin, part.count);
  walk(f, [rootScope(f)], { ...whole, range }, (rows) => {
    for (const sweep of sweeps) {
      if (sweep.reductions.length === 0) for (const row of rows) emitter.prepareStores(row, rowStores);
      emitSweep(emitter, rows, schedule, sweep, kept, part?.scratch ?? 0);
    }
    emitter.stores(rows, rowStores);
  });
}
