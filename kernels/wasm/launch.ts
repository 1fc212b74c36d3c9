import {
  BUFFERS_ADDRESS,
  PARAMETERS_ADDRESS,
  SCALARS_ADDRESS,
  SIZES_ADDRESS,
  WORKSPACE_ADDRESS,
} from "../../engine/backend/codegen/wasm/abi.ts";
import { writeInt64 } from "../../engine/core/host-array.ts";
import type { Kernel, Listing } from "../../engine/ir/kernel.ts";
import type { DeviceBuffer, Launch } from "../../engine/backend/runtime/backend.ts";
import type { Program } from "../../engine/backend/runtime/wasm/program.ts";
import type { WasmBuffer, WasmRuntime } from "../../engine/backend/runtime/wasm/runtime.ts";
import type { Dispatch, Workspace } from "./template.ts";

export interface Step {
  readonly program: Program;
  readonly dispatch: Dispatch;
  listings(): Listing[];
}

export interface BuiltPlan {
  readonly steps: readonly Step[];
  readonly workspace?: Workspace;
  /** Those of the whole kernel. */
  listings(): Listing[];
}

const READY = Promise.resolve();

export class WasmLaunch implements Launch {
  readonly ready = READY;
  private readonly runtime: WasmRuntime;
  private readonly written: readonly number[];
  private readonly types: Kernel["scalars"];
  private readonly sizes: readonly number[];
  private readonly build: () => BuiltPlan;
  private plan: BuiltPlan;
  private threads: number;

  /** `build` is called again when the number of threads changes, since blocks are cut to suit it. */
  constructor(runtime: WasmRuntime, { buffers, scalars }: Kernel, sizes: readonly number[], build: () => BuiltPlan) {
    this.runtime = runtime;
    this.written = buffers.flatMap(({ access }, position) => (access === "read" ? [] : [position]));
    this.types = scalars;
    this.sizes = sizes;
    this.build = build;
    this.plan = build();
    this.threads = runtime.threads;
  }

  run(buffers: readonly DeviceBuffer[], scalars: readonly (number | bigint)[], tag: number): void {
    const { runtime, sizes, types } = this;
    const { heap, timings, packed } = runtime;
    if (this.threads !== runtime.threads) [this.plan, this.threads] = [this.build(), runtime.threads];
    const start = timings ? performance.now() : 0;
    const { words, doubles } = heap;
    for (let i = 0; i < buffers.length; i++) words[BUFFERS_ADDRESS / 4 + i] = (buffers[i] as WasmBuffer).address;
    for (let i = 0; i < sizes.length; i++) words[SIZES_ADDRESS / 4 + i] = sizes[i];
    for (let i = 0; i < scalars.length; i++) {
      if (types[i] === "i64") writeInt64(words, SCALARS_ADDRESS / 4 + 2 * i, scalars[i]);
      else doubles[SCALARS_ADDRESS / 8 + i] = scalars[i] as number;
    }
    for (const position of this.written) packed.forget(buffers[position]);
    if (this.plan.workspace) this.runWithWorkspace(this.plan.workspace, buffers);
    else this.runSteps(false);
    timings?.push({ kernel: tag, start, duration: performance.now() - start });
  }

  listings(): Listing[] {
    return [this.plan, ...this.plan.steps].flatMap((part) => part.listings());
  }

  private runSteps(workspaceReady: boolean): void {
    const { runtime } = this;
    for (const { program, dispatch } of this.plan.steps) {
      if (workspaceReady && dispatch.fillsWorkspace) continue;
      if (dispatch.parameters) runtime.heap.words.set(dispatch.parameters, PARAMETERS_ADDRESS / 4);
      runtime.dispatch(program, dispatch);
    }
  }

  private runWithWorkspace({ bytes, source, optional }: Workspace, buffers: readonly DeviceBuffer[]): void {
    const { runtime } = this;
    const copy = source && runtime.packed.use(buffers[source.buffer], source.key, bytes);
    const temporary = copy || optional ? undefined : runtime.allocate(bytes, "uint8");
    const ready = copy?.ready ?? false;
    runtime.heap.words[WORKSPACE_ADDRESS / 4] = (copy ?? temporary)?.address ?? 0;
    runtime.heap.words[WORKSPACE_ADDRESS / 4 + 1] = Number(ready);
    try {
      this.runSteps(ready);
      if (copy) copy.ready = true;
    } finally {
      if (temporary) runtime.release(temporary);
    }
  }
}
