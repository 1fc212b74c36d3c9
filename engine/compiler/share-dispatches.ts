/** A dispatch costs a GPU some microseconds however little it does, so independent stages share one. */
import { hint, product } from "../core/size.ts";
import { SHORT_COLUMN } from "../ir/loop.ts";
import type { PlanBuffer } from "../ir/plan.ts";
import type { Target } from "../backend/runtime/backend.ts";
import { patternOf, stackLoops } from "./stack-loops.ts";
import { type Access, accessesOf, extentOf, type LoopStage, scatters, type Stage } from "./stage.ts";

interface Task {
  readonly stage: Stage;
  readonly before: ReadonlySet<Task>;
}

export interface Run<T> {
  readonly members: readonly T[];
  /** One stage, or the loops of a bundle. */
  readonly stages: readonly Stage[];
}

const BUNDLE = "bundle";
const MOST_MEMBERS = { pointwise: 12, other: 4 };
/** How many dispatches early a stage may run. Its result is alive for that much longer. */
const REACH = 32;
/** How many dispatches late it may run, which keeps its inputs alive. A layer's weight gradients are this far apart. */
const WAIT = { pointwise: 2, other: 8 };
/** Past these many points, a loop is worth a dispatch of its own. */
const SMALL = { pointwise: 2 ** 22, reduction: 2 ** 21, matmul: 2 ** 34 };

/** Products fill the device best together if their workgroups take equally long. */
function productClass(stage: LoopStage, buffers: readonly PlanBuffer[]): string {
  const dot = stage.body.find((instruction) => instruction.op === "dot");
  const operands = (dot ? [dot.x, dot.y] : []).map((ref) => stage.body[ref]);
  const dtypes = operands.map((x) => (x.op === "load" ? buffers[x.buffer].dtype : x.op === "narrow" ? x.dtype : x.op));
  return `${extentOf(stage, "reduce")} ${dtypes.sort()}`;
}

/** Whether it reduces a few rows to one. A thread then takes a column, as it takes a point of an elementwise loop. */
function folds(stage: LoopStage): boolean {
  const [rows, columns] = (["reduce", "parallel"] as const).map((role) => Number(extentOf(stage, role)));
  const isAcross = ({ index }: Access): boolean => Number(index.strides.at(-1)) % columns === 0;
  return stage.kind === "reduction" && rows <= SHORT_COLUMN && accessesOf(stage.body, "load").every(isAcross);
}

/** Stages of one class can share a dispatch. */
function classOf(stage: Stage, buffers: readonly PlanBuffer[]): { name: string; reach: number } | undefined {
  if (stage.kind === "template") return undefined;
  const kind = folds(stage) ? "pointwise" : stage.kind;
  const points = kind === "pointwise" ? extentOf(stage, "parallel") : product(stage.axes.map(({ extent }) => extent));
  const isSmall = hint(points) <= SMALL[kind];
  // Combining, and writing int64 where threads may meet, take dispatches of their own.
  const isPlain = accessesOf(stage.body, "store").every(
    (store) => !("combiner" in store && store.combiner) && buffers[store.buffer].dtype !== "int64",
  );
  if (kind === "pointwise" && (!scatters(stage) || (isPlain && isSmall)))
    return typeof points === "number" ? { name: BUNDLE, reach: isSmall ? REACH : 1 } : undefined;
  if (kind === "matmul")
    return isSmall && typeof points === "number" ? { name: productClass(stage, buffers), reach: REACH } : undefined;
  // On a GPU, each product that is scattered into int64 binds a scratch buffer.
  if (!isSmall || stage.body.some((store) => store.op === "store" && store.combiner === "prod")) return undefined;
  const dtypes = stage.body.map((access) => ("buffer" in access ? buffers[access.buffer].dtype : ""));
  return { name: patternOf(stage) + dtypes.join(), reach: REACH };
}

/** Products and elementwise loops are bundled, which makes an optimizer's step cheap. Other loops are stacked if alike. */
export function shareDispatches<T extends Task>(
  tasks: readonly T[],
  buffers: readonly PlanBuffer[],
  target: Target,
): Run<T>[] {
  const runs: { members: T[]; isBundle: boolean }[] = [];
  const runOf = new Map<Task, number>();
  const latest = new Map<string, number>();
  const needed = new Set<Task>();
  const hasRoom = (run: number, task: T, reach: number): boolean => {
    const { members, isBundle } = runs[run];
    if (runs.length - run > reach || members.length >= MOST_MEMBERS[isBundle ? "pointwise" : "other"]) return false;
    const named = new Set([...members, task].flatMap(({ stage }) => [...stage.reads, ...stage.writes]));
    return task.stage.kind === "matmul" || named.size <= target.maxBuffers;
  };
  for (const task of tasks) {
    for (const earlier of task.before) needed.add(earlier);
    const kind = classOf(task.stage, buffers);
    const last = kind && latest.get(kind.name);
    let run = last !== undefined && hasRoom(last, task, kind?.reach ?? 0) ? last : undefined;
    let joining = [task];
    if (run !== undefined && [...task.before].some((earlier) => (runOf.get(earlier) as number) >= (run as number))) {
      // The task cannot run that early, but stages that nothing has needed yet can wait for it.
      const { members, isBundle } = runs[run];
      if (runs.length - run <= WAIT[isBundle ? "pointwise" : "other"] && !members.some((member) => needed.has(member)))
        joining = [...members.splice(0), task];
      run = undefined;
    }
    if (run === undefined) {
      run = runs.push({ members: [], isBundle: kind?.name === BUNDLE }) - 1;
      if (kind) latest.set(kind.name, run);
    }
    runs[run].members.push(...joining);
    for (const member of joining) runOf.set(member, run);
  }
  return runs
    .filter(({ members }) => members.length > 0)
    .map(({ members, isBundle }) => {
      const stages = members.map(({ stage }) => stage);
      const stacks = !isBundle && stages.length > 1 && stages[0].kind !== "matmul";
      return { members, stages: stacks ? [stackLoops(stages as LoopStage[])] : stages };
    });
}
