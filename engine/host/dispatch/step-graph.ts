/**
 * A training step as one graph. A compiled backward pass waits here for what follows it, such as clipping and the
 * optimizer, and all of it runs as one plan. Touching the elements of a tensor that it writes runs it at once.
 */
import { joinPrograms, type Part } from "../../compiler/join.ts";
import type { OutputSpec } from "../../compiler/lower.ts";
import type { Program } from "../../compiler/program.ts";
import { memoize } from "../../core/cache.ts";
import type { DType } from "../../core/dtype.ts";
import { denseGeometry, type Geometry } from "../../core/geometry.ts";
import { isDense, memoryOrder, range } from "../../core/layout.ts";
import { nextTask } from "../../core/tasks.ts";
import { interrupted, type ScalarValue } from "../tensor/call.ts";
import { type Device, inBackground } from "../tensor/devices.ts";
import { frontEnd } from "../tensor/modes.ts";
import { type Located, type Postponed, Storage } from "../tensor/storage.ts";
import { EarlyRun, harmlessSteps, type LastRun, lastRunOf, LEAST_STEPS } from "./early-run.ts";
import { type BoundPlan, execute, type Invocation, latestPlanOf, prepare, writesAlias } from "./executor.ts";
import { Report } from "./report.ts";

/** Past this many graphs that begin with one program, a step ends where it leaves the known ones. */
const MOST_GRAPHS = 16;

/** A tensor of the step. */
interface Cell extends Located, Postponed {
  readonly id: number;
  /** Absent for one from outside. */
  readonly spec?: OutputSpec;
  isWritten: boolean;
  /** Whether the step also reads its storage in another layout. */
  isAliased: boolean;
}

interface Joined {
  readonly program: Program;
  readonly report: Report | undefined;
  /** The part that each node came from. */
  readonly partOf: readonly number[];
  forecast?: Forecast;
}

/** A step's run, and for each of its first sequences how many steps of its plan need no later one. */
interface Forecast extends LastRun {
  readonly ready: ReadonlyMap<Sequence, number>;
}

/** A sequence of runs. `inputs` has the cell of each of the last run's inputs. */
interface Sequence {
  readonly previous: Sequence | undefined;
  readonly program: Program;
  readonly report: Report | undefined;
  readonly inputs: readonly number[];
  readonly next: Sequence[];
  /** By the cells that are stored. */
  readonly graphs: Map<string, Joined>;
}

const beginnings = new WeakMap<Program, { readonly sequences: Sequence[]; graphs: number; forecast?: Forecast }>();
const beginningOf = (program: Program): NonNullable<ReturnType<typeof beginnings.get>> =>
  memoize(beginnings, program, () => ({ sequences: [], graphs: 0 }));

const plans = new WeakMap<Report, Map<Program, BoundPlan>>();

/** The plans of the steps that a compiled graph has begun. */
export const stepPlansOf = (report: Report): ReadonlyMap<Program, BoundPlan> => plans.get(report) ?? new Map();

const freshOutputs = new WeakMap<Program, { readonly spec: OutputSpec; readonly geometry: Geometry }[]>();

/** Inside a step, each output that is no write has a storage of its own. */
const freshOutputsOf = (program: Program): NonNullable<ReturnType<typeof freshOutputs.get>> =>
  memoize(freshOutputs, program, () =>
    program.outputs.map((spec, index) => {
      const { shape } = program.graph.outputs[index];
      const order = (spec.kind === "fresh" && spec.order) || range(shape.length);
      return { spec: { kind: "fresh" as const, order }, geometry: denseGeometry(shape, order) };
    }),
  );

const cellOf = ({ postponed }: Storage): Cell | undefined => postponed as Cell | undefined;
const liesAs = (cell: Cell, { geometry, offset }: Located): boolean =>
  cell.geometry === geometry && cell.offset === offset;

const writeTo = (input: number): OutputSpec => ({ kind: "write", input });

/** A copy lies as the whole of its storage does. */
const needsHalfCopy = ({ storage, geometry, spec }: Cell): boolean =>
  storage.half?.wanted !== undefined &&
  !spec &&
  geometry.numel === storage.count &&
  isDense(geometry, memoryOrder(geometry));

class StepGraph {
  hasBackward = false;
  private readonly cells: Cell[] = [];
  private readonly parts: Omit<Part, "firstCall">[] = [];
  private readonly scalars: ScalarValue[] = [];
  private sequence: Sequence | undefined;
  private early: EarlyRun | undefined;

  constructor(
    readonly first: Program,
    private readonly invocation: Invocation,
  ) {
    const { device } = invocation;
    device.step = this;
    // No work may be left waiting when the program yields. An async function may still add to it, until the next task.
    inBackground(
      device,
      frontEnd.yielded().then(() => (interrupted.size > 0 ? nextTask().then(() => this.flush()) : this.flush())),
    );
  }

  /** A graph has no aliasing, so a storage that it writes must be seen in one layout only. */
  admits(program: Program, inputs: readonly Located[]): boolean {
    const { length } = this.sequence?.next ?? [];
    const isKnown = length > 0 && this.sequence?.next.some((next) => next.program === program);
    if (!isKnown && beginningOf(this.first).graphs >= MOST_GRAPHS) return false;
    return inputs.every((input, index) => {
      const cell = cellOf(input.storage);
      if (!cell) return true;
      const writes = program.overwritten.has(index);
      return liesAs(cell, input) ? !(writes && cell.isAliased) : !(writes || cell.isWritten);
    });
  }

  add(
    program: Program,
    inputs: readonly Located[],
    { scalars, report }: Invocation,
    targets: readonly (Located | undefined)[],
  ): (Located | null)[] {
    const ids = inputs.map((input) => this.cellFor(input).id);
    const fresh = freshOutputsOf(program);
    const cells = program.outputs.map((spec, index): Cell | null => {
      if (spec.kind === "view") return null;
      if (spec.kind === "write") return Object.assign(this.cells[ids[spec.input]], { isWritten: true });
      const storage =
        targets[index]?.storage ?? new Storage(this.invocation.device, program.graph.outputs[index].dtype);
      const geometry = targets[index]?.geometry ?? fresh[index].geometry;
      storage.count = geometry.numel;
      return (storage.postponed = this.addCell({ storage, geometry, offset: 0 }, fresh[index].spec));
    });
    this.parts.push({
      program,
      inputs: ids,
      outputs: cells.map((cell) => cell?.id ?? -1),
      firstSlot: this.scalars.length,
    });
    for (const scalar of scalars) this.scalars.push(scalar);
    this.hasBackward ||= program.options.phase === "backward";
    this.follow(program, report, ids);
    this.runAhead();
    return cells.map((cell, index) => (program.outputs[index].kind === "write" ? null : cell));
  }

  flush(): void {
    const { device, keepsTemporaries, autotunes } = this.invocation;
    if (device.step !== this) return;
    device.step = undefined;
    const externals = this.cells.filter(({ spec }) => !spec);
    const results = this.cells.filter(({ isWritten, storage }) => isWritten && storage.references > 0);
    const rounded = results.filter(needsHalfCopy);
    const copies = rounded.map(({ storage, geometry }) => ({
      storage: new Storage(device, storage.half?.wanted as DType),
      geometry,
      offset: 0,
    }));
    for (const { storage } of this.cells) storage.postponed = undefined;
    try {
      const sequence = this.sequence as Sequence;
      const known = sequence.graphs.size;
      const key = `${results.map(({ id }) => id)} ${rounded.map(({ id, storage }) => `${id}${storage.half?.wanted}`)}`;
      const joined = memoize(sequence.graphs, key, () => this.join(externals, results, rounded));
      const { program, report } = joined;
      const invocation = { device, scalars: this.scalars, symbols: [], report, keepsTemporaries, autotunes };
      if (report && sequence.graphs.size > known)
        memoize(plans, report, () => new Map()).set(program, prepare(program, externals, invocation));
      this.early?.offer();
      execute(program, externals, { ...invocation, isAllOrNothing: true }, [...results, ...copies]);
      rounded.forEach(({ storage }, index) => (storage.half = { copy: copies[index].storage.retain() }));
      if (joined.forecast?.bound !== latestPlanOf(program))
        joined.forecast = this.forecast(joined, lastRunOf(program, externals, invocation));
      beginningOf(this.first).forecast = joined.forecast;
    } finally {
      this.early?.drop();
      for (const { storage } of externals) storage.release();
    }
  }

  /** The device would idle while the rest of the step is recorded, so it starts on the last step's plan. */
  private runAhead(): void {
    const { forecast } = beginningOf(this.first);
    const end = forecast?.ready.get(this.sequence as Sequence);
    if (!forecast || !end) return;
    try {
      const early = (this.early ??= new EarlyRun(forecast, this.scalars));
      const externals = this.cells.filter(({ spec }) => !spec);
      if (externals.every((cell, input) => !cell.isWritten && early.take(input, cell))) return early.advance(end);
    } catch {
      // The ordinary run meets the same error, where the program expects it.
    }
    this.early?.drop();
    this.early = undefined;
  }

  private get sequences(): Sequence[] {
    const sequences: Sequence[] = [];
    for (let run = this.sequence; run; run = run.previous) sequences.unshift(run);
    return sequences;
  }

  private forecast({ partOf }: Joined, last: LastRun | undefined): Forecast | undefined {
    if (!last) return undefined;
    const steps = harmlessSteps(last.bound.plan);
    const ready = new Map<Sequence, number>();
    let done = 0;
    for (const [part, sequence] of this.sequences.slice(0, -1).entries()) {
      let end = done;
      while (steps[end]?.nodes.every((node) => partOf[node] <= part)) end++;
      if (end >= done + LEAST_STEPS) ready.set(sequence, (done = end));
    }
    return { ...last, ready };
  }

  private addCell({ storage, geometry, offset }: Located, spec?: OutputSpec): Cell {
    const { cells } = this;
    const isWritten = spec !== undefined;
    const cell = { storage, geometry, offset, id: cells.length, spec, isWritten, isAliased: false, step: this };
    cells.push(cell);
    return cell;
  }

  private cellFor(input: Located): Cell {
    const known = cellOf(input.storage);
    if (known && liesAs(known, input)) return known;
    const cell = this.addCell(input);
    input.storage.retain();
    if (known) known.isAliased = true;
    else input.storage.postponed = cell;
    return cell;
  }

  private follow(program: Program, report: Report | undefined, inputs: readonly number[]): void {
    const previous = this.sequence;
    const known = previous?.next ?? beginningOf(program).sequences;
    const isSame = (next: Sequence): boolean =>
      next.program === program && next.report === report && next.inputs.every((id, index) => id === inputs[index]);
    this.sequence = known.find(isSame);
    if (!this.sequence)
      known.push((this.sequence = { previous, program, report, inputs, next: [], graphs: new Map() }));
  }

  private join(externals: readonly Cell[], results: readonly Cell[], rounded: readonly Cell[]): Joined {
    beginningOf(this.first).graphs++;
    const reports = this.sequences.map(({ report }) => report);
    const report =
      this.first.options.mode === "compiled" ? reports[0] : reports[0] && new Report("GradScaler.step", []);
    const joined = joinPrograms({
      parts: this.parts.map((part, index) => ({ ...part, firstCall: report?.include(reports[index]) ?? -1 })),
      externals: externals.map(({ id, storage, geometry }) => ({ id, dtype: storage.dtype, sizes: geometry.sizes })),
      results: [
        ...results.map((cell) => ({ id: cell.id, spec: cell.spec ?? writeTo(externals.indexOf(cell)) })),
        ...rounded.map(({ id, storage, geometry }) => ({
          id,
          spec: { kind: "fresh" as const, order: memoryOrder(geometry) },
          dtype: storage.half?.wanted,
        })),
      ],
    });
    return { ...joined, report };
  }
}

/** Runs a program as `execute` does, or adds it to the device's step if `invocation.step` allows. */
export function executeInStep(
  program: Program,
  inputs: readonly Located[],
  invocation: Invocation,
  targets: readonly (Located | undefined)[] = [],
): (Located | null)[] {
  const { device, step: role } = invocation;
  const { scope, fuse, phase } = program.options;
  const mayWait =
    role &&
    (role === "starts" || device.step) &&
    // A step's graph has its sizes built in.
    !scope &&
    fuse &&
    inputs.every(({ storage }) => storage.hasElements) &&
    !writesAlias(program, inputs);
  if (!mayWait) return execute(program, inputs, invocation, targets);

  const open = device.step as StepGraph | undefined;
  const isItsBackward = phase === "backward" && open?.first.options.mode === "compiled" && !open.hasBackward;
  const joins = role === "joins" || isItsBackward || program.options.mode === "eager";
  if (joins && open?.admits(program, inputs)) return open.add(program, inputs, invocation, targets);
  open?.flush();
  if (role === "joins") return execute(program, inputs, invocation, targets);
  return new StepGraph(program, invocation).add(program, inputs, invocation, targets);
}

/** Runs the step that is waiting, if there is one. */
export const endStep = (device: Device): void => device.step?.flush();
