import { Arguments, MAX_SCALARS, MAX_SIZES } from "../../engine/backend/codegen/wasm/abi.ts";
import { axesOf } from "../../engine/backend/codegen/wasm/analysis.ts";
import { type Features, ModuleBuilder } from "../../engine/backend/codegen/wasm/builder.ts";
import { encode } from "../../engine/backend/codegen/wasm/encode.ts";
import { print } from "../../engine/backend/codegen/wasm/print.ts";
import { BoundedCache, memoize } from "../../engine/core/cache.ts";
import { DeviceError } from "../../engine/core/errors.ts";
import { type Kernel, kernelKey, type Listing, loopsOf } from "../../engine/ir/kernel.ts";
import type { Extent } from "../../engine/ir/loop.ts";
import type { Backend, Launch } from "../../engine/backend/runtime/backend.ts";
import type { Program } from "../../engine/backend/runtime/wasm/program.ts";
import type { WasmRuntime } from "../../engine/backend/runtime/wasm/runtime.ts";
import { blockListings } from "../webgpu/generated-loops.ts";
import { attentionPlanner } from "./attention.ts";
import { type BuiltPlan, type Step, WasmLaunch } from "./launch.ts";
import { blockPlanner } from "./block-kernels.ts";
import { loopPlanner } from "./loops.ts";
import { matmulPlanner } from "./matmul.ts";
import { scanPlanner } from "./scan.ts";
import { sortPlanner } from "./sort.ts";
import { spmmPlanner } from "./spmm.ts";
import type { Dispatch, Library, Planner } from "./template.ts";

function plannerOf(kernel: Kernel, features: Features): Planner {
  switch (kernel.kind) {
    case "pointwise":
    case "reduction":
    case "bundle": {
      let instructions = 0;
      const planners = loopsOf(kernel).map((loop, position) => {
        const first = instructions;
        instructions += loop.body.length;
        return loopPlanner(loop, kernel.kind === "bundle" ? `part ${position + 1}` : kernel.kind, (ref) => first + ref);
      });
      return (sizes) => ({ dispatches: planners.map((plan) => plan(sizes)) });
    }
    case "matmul":
      return matmulPlanner(kernel, features);
    case "matmul_bundle":
      throw new DeviceError("Products share a dispatch only on a GPU");
    case "attention":
    case "attention_backward":
      return attentionPlanner(kernel);
    case "block":
      return blockPlanner(kernel);
    case "scan":
      return scanPlanner(kernel);
    case "sort":
      return sortPlanner(kernel);
    case "spmm":
      return spmmPlanner(kernel);
  }
}

function strideSlots(kernel: Kernel): number[] {
  const slots = new Set<number>();
  const indices = loopsOf(kernel).flatMap(({ body }) => body.flatMap((item) => ("index" in item ? [item.index] : [])));
  for (const field of [...indices, ...Object.values(kernel)] as { strides?: readonly Extent[] }[]) {
    for (const stride of field?.strides ?? []) if (typeof stride !== "number") slots.add(stride.slot);
  }
  return [...slots];
}

/** Strides of sliding windows, for which 2 is a class too: most windows that skip move by that. */
function windowSlots(kernel: Kernel): number[] {
  const windowed = "loop" in kernel && axesOf(kernel.loop, "reduce").length > 1;
  return windowed ? strideSlots(kernel) : [];
}

/** Each module takes memory mappings, of which a process may have only so many. */
const KEPT_KERNELS = 4096;

interface Entry {
  readonly plan: Planner;
  /** Code is specialised for those of them that are 0 or 1. */
  readonly strideSlots: readonly number[];
  readonly windowSlots: readonly number[];
  readonly programs: Map<string, Program>;
}

export class WasmBackend implements Backend {
  readonly runtime: WasmRuntime;
  private readonly entries = new BoundedCache<string, Entry>(KEPT_KERNELS);
  private readonly libraries = new Map<Library, Program>();

  constructor(runtime: WasmRuntime) {
    this.runtime = runtime;
  }

  prepare(kernel: Kernel, sizes: readonly number[]): Launch {
    if (sizes.length > MAX_SIZES || kernel.scalars.length > MAX_SCALARS) {
      throw new DeviceError(`A CPU kernel takes at most ${MAX_SIZES} sizes and ${MAX_SCALARS} scalars`);
    }
    const own = [...sizes];
    return new WasmLaunch(this.runtime, kernel, own, () => this.build(kernel, own));
  }

  private build(kernel: Kernel, sizes: readonly number[]): BuiltPlan {
    const { runtime } = this;
    const { plan, strideSlots, windowSlots, programs } = this.entryOf(kernel);
    const isKnown = (slot: number): boolean =>
      sizes[slot] === 0 || sizes[slot] === 1 || (sizes[slot] === 2 && windowSlots.includes(slot));
    const known = new Map(strideSlots.filter(isKnown).map((slot) => [slot, sizes[slot]]));
    const generate = (dispatch: Dispatch): ModuleBuilder =>
      this.generate((module) =>
        dispatch.build({ module, argumentsOf: (f) => new Arguments(f, kernel.buffers, known) }),
      );
    const { dispatches, workspace } = plan(sizes, runtime.threads);
    const steps = dispatches.map((dispatch): Step => {
      const { title, variant, library } = dispatch;
      const key = `${title} ${variant} ${[...known].join(" ")}`;
      const program = memoize(programs, key, () =>
        runtime.load(encode(generate(dispatch)), library && this.libraryOf(library)),
      );
      const listings = (): Listing[] => [
        print(generate(dispatch), title),
        ...(library ? [print(this.generate(library.build), library.title)] : []),
      ];
      return { program, dispatch, listings };
    });
    const isGenerated = kernel.kind === "pointwise" || kernel.kind === "reduction" || kernel.kind === "bundle";
    return { steps, workspace, listings: () => (isGenerated ? blockListings(kernel, sizes) : []) };
  }

  private generate(build: (module: ModuleBuilder) => void): ModuleBuilder {
    const module = new ModuleBuilder(this.runtime.features);
    build(module);
    return module;
  }

  private entryOf(kernel: Kernel): Entry {
    const make = (): Entry => ({
      plan: plannerOf(kernel, this.runtime.features),
      strideSlots: strideSlots(kernel),
      windowSlots: windowSlots(kernel),
      programs: new Map(),
    });
    return memoize(this.entries, kernelKey(kernel), make);
  }

  private libraryOf(library: Library): Program {
    return memoize(this.libraries, library, () => this.runtime.load(encode(this.generate(library.build))));
  }
}
