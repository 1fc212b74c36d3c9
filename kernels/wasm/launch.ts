import { BUFFERS_ADDRESS, PARAMETERS_ADDRESS, SCALARS_ADDRESS, SIZES_ADDRESS } from "../../engine/codegen/wasm/abi.ts";
import type { Listing } from "../../engine/ir/kernel.ts";
import type { DeviceBuffer, Launch } from "../../engine/runtime/backend.ts";
import type { Program, WasmBuffer, WasmRuntime } from "../../engine/runtime/wasm/runtime.ts";
import type { Dispatch } from "./template.ts";

export interface Step {
  readonly program: Program;
  readonly dispatch: Dispatch;
  listings(): Listing[];
}

const READY = Promise.resolve();

export class WasmLaunch implements Launch {
  readonly ready = READY;
  private readonly runtime: WasmRuntime;
  private readonly sizes: readonly number[];
  private readonly steps: readonly Step[];

  constructor(runtime: WasmRuntime, sizes: readonly number[], steps: readonly Step[]) {
    this.runtime = runtime;
    this.sizes = [...sizes];
    this.steps = steps;
  }

  run(buffers: readonly DeviceBuffer[], scalars: readonly number[], tag: number): void {
    const { runtime, sizes } = this;
    const { heap, timings } = runtime;
    const start = timings ? performance.now() : 0;
    const { words, doubles } = heap;
    for (let i = 0; i < buffers.length; i++) words[BUFFERS_ADDRESS / 4 + i] = (buffers[i] as WasmBuffer).address;
    for (let i = 0; i < sizes.length; i++) words[SIZES_ADDRESS / 4 + i] = sizes[i];
    for (let i = 0; i < scalars.length; i++) doubles[SCALARS_ADDRESS / 8 + i] = scalars[i];
    for (const { program, dispatch } of this.steps) {
      const { parameters } = dispatch;
      if (parameters)
        for (let i = 0; i < parameters.length; i++) heap.words[PARAMETERS_ADDRESS / 4 + i] = parameters[i];
      runtime.dispatch(program, dispatch);
    }
    timings?.push({ kernel: tag, start, duration: performance.now() - start });
  }

  listings(): Listing[] {
    return this.steps.flatMap((step) => step.listings());
  }
}
