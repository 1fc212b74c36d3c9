/** Triton's kernels, which Python traces to steps of the kernel language. */
import { definitionOfSteps, type Parameter, type Step } from "../../backend/lang/steps.ts";
import { memoize } from "../../core/cache.ts";
import type { DType } from "../../core/dtype.ts";
import { ArgumentError } from "../../core/errors.ts";
import { position } from "../../core/events.ts";
import { deviceNamed } from "../../host/index.ts";
import { numberOfProgram } from "../../ops/prims/index.ts";
import { Kernel } from "../../torch/lang/kernel.ts";
import type { Embedder } from "../bridge/embedder.ts";
import { type Services, waitOn, type Work } from "../bridge/work.ts";

/** Python launches on three axes, so that one program serves every grid. */
const GRID_RANK = 3;

/** The number of the place at which something went wrong, and what. */
type Fault = [place: number, message: string];

const sitesByLine = new WeakMap<Embedder, Map<string, number>>();

class HeldKernel {
  constructor(
    readonly kernel: Kernel,
    private readonly sites: readonly number[],
  ) {}

  named(values: readonly unknown[]): never {
    return Object.fromEntries(this.kernel.definition.names.all.map((name, at) => [name, values[at]])) as never;
  }

  /** Python raises it from the kernel's line. */
  faultOf(error: unknown): Fault {
    const place = this.sites.indexOf(Reflect.get(Object(error), "site") as number);
    if (place < 0 || !(error instanceof ArgumentError)) throw error;
    return [place, error.message.replace(/^In kernel \S+?(:| at [^,]*,) /, "")];
  }
}

export const kernelServices = {
  /** Gives the kernel, its program's number for `_block_kernel`, whether it writes anything, and a fault if it has one. */
  defineKernel(
    name: string,
    parameters: Parameter[],
    text: string,
    places: [string, number][],
    dtypes: DType[],
    threads: number,
  ) {
    const known = memoize(sitesByLine, this.embedder, () => new Map<string, number>());
    const sites = places.map(([file, line]) =>
      memoize(known, `${line} ${file}`, () => this.embedder.siteOf({ file, line, column: 0 })),
    );
    const steps = (JSON.parse(text) as Step[]).map((step) => step.with(1, sites[step[1]]) as unknown as Step);
    const held = new HeldKernel(new Kernel(definitionOfSteps(name, parameters, steps), threads, true), sites);
    const { site } = position;
    try {
      const program = held.kernel.definition.program({
        dtypes,
        constants: [],
        gridRank: GRID_RANK,
        threads,
        locates: false,
      });
      return [held, numberOfProgram(program), program.buffers.some(({ access }) => access !== "read"), null];
    } catch (error) {
      return [null, 0, false, held.faultOf(error)];
    } finally {
      position.site = site;
    }
  },
  launchKernel(held: HeldKernel, grid: number[], values: unknown[]) {
    held.kernel.launch(grid, held.named(values));
    return [[], null];
  },
  /** Gives what it has printed, and a fault if there was one. */
  *debugKernel(held: HeldKernel, grid: number[], values: unknown[]): Work {
    const lines: string[] = [];
    try {
      yield* waitOn(held.kernel.debug(grid, held.named(values), (line) => lines.push(line)));
      return [lines, null];
    } catch (error) {
      return [lines, held.faultOf(error)];
    }
  },
  isSoftwareGpu: () => deviceNamed("webgpu").backend.runtime.info.software,
} satisfies Services;
