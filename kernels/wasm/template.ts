import { type Arguments, ENTRY } from "../../engine/backend/codegen/wasm/abi.ts";
import { type FunctionBuilder, integers, type ModuleBuilder } from "../../engine/backend/codegen/wasm/builder.ts";
import type { Expr } from "../../engine/backend/codegen/wasm/expression.ts";
import { resolveExtent } from "../../engine/ir/kernel.ts";
import type { Extent } from "../../engine/ir/loop.ts";
import type { Work } from "../../engine/backend/runtime/wasm/program.ts";

export interface Target {
  readonly module: ModuleBuilder;
  argumentsOf(f: FunctionBuilder): Arguments;
}

/** One program of a launch. */
export interface Dispatch extends Work {
  readonly title: string;
  /** With the kernel and the class of its strides, it decides all that `build` emits. */
  readonly variant: string;
  /** For `Arguments.parameter`. */
  readonly parameters?: readonly number[];
  /** Builds a module that many programs share, so that it is optimised once. They import it as `library`. */
  readonly library?: Library;
  /** It is left out when the workspace is filled already. */
  readonly fillsWorkspace?: boolean;
  build(target: Target): void;
}

export interface Library {
  readonly title: string;
  build(module: ModuleBuilder): void;
}

/** Memory that all tasks of a launch share. */
export interface Workspace {
  readonly bytes: number;
  /** The buffer that its content follows from, and a key for how. It may then be kept while that buffer is unchanged. */
  readonly source?: { readonly buffer: number; readonly key: string };
  /** The code does without, unless one is kept. */
  readonly optional?: boolean;
}

export interface Schedule {
  readonly dispatches: readonly Dispatch[];
  readonly workspace?: Workspace;
}

/** What a template makes of a kernel. All that does not depend on the sizes has been worked out. */
export type Planner = (sizes: readonly number[], threads: number) => Schedule;

export const productOf = (extents: readonly Extent[], sizes: readonly number[]): number =>
  extents.reduce<number>((product, extent) => product * resolveExtent(extent, sizes), 1);

export const padTo = (value: number, multiple: number): number => Math.ceil(value / multiple) * multiple;

/** Costs count scalar operations, of which a core does about ten thousand in a microsecond. */
const CHUNK_COST = 2 ** 17;
const PARALLEL_COST = 2 ** 18;

/** Cuts tasks into chunks of a whole `multiple`. */
export function divideWork(tasks: number, taskCost: number, multiple = 1): Omit<Work, "scratchBytes"> {
  const chunk = padTo(Math.min(tasks, CHUNK_COST / taskCost), multiple);
  return { tasks, chunk, parallel: tasks > chunk && tasks * taskCost >= PARALLEL_COST };
}

/** Exports an entry that does its tasks one by one. */
export function forEachTask(target: Target, build: (f: FunctionBuilder, task: Expr, scratch: Expr) => void): void {
  target.module.export(ENTRY, integers(3), (f, begin, end, scratch) =>
    f.for(begin, end, 1, (task) => build(f, task, scratch)),
  );
}
