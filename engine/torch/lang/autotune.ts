import type { Constant, Signature } from "../../backend/lang/definition.ts";
import { optionsOf } from "../../backend/lang/trace.ts";
import { check, DeviceError } from "../../core/errors.ts";
import { leastTimes } from "../../core/timing.ts";
import { handOut, withModes, withoutCapture } from "../tensor/blocks.ts";
import { Tensor } from "../tensor/index.ts";
import { type Grid, Kernel, type LaunchOptions, type LaunchArguments, type PreparedLaunch } from "./kernel.ts";

/** Values for some of a kernel's `tl.constexpr` parameters, and its `threads`. */
export type Config = LaunchOptions & Readonly<Record<string, Constant | undefined>>;

export interface AutotuneOptions<S extends Signature, C extends Config> {
  /** The first is used until `tune` has run. */
  readonly configs: readonly C[];
  /** The arguments whose values decide which config is best. The device and the dtypes always do. */
  readonly key?: readonly (keyof S & string)[];
}

export interface Timing<C extends Config> {
  readonly config: C;
  /** Of one launch; `Infinity` if the config is past a limit of the device, which `error` then names. */
  readonly milliseconds: number;
  readonly error?: string;
}

const BATCH_MILLISECONDS = 20;

/** The least time of one launch, over a few batches. It works on copies of what the kernel writes. */
async function time({ program, tensors, run }: PreparedLaunch): Promise<number> {
  const eagerly = <T>(work: () => T): T =>
    withoutCapture("a kernel is being tuned", () => withModes({ grad: false }, work));
  const copies = eagerly(() =>
    tensors.map((tensor, i) => (program.buffers[i].access === "read" ? tensor : tensor.clone())),
  );
  const { runtime } = tensors[0].storage.device.backend;
  const work = { run: () => eagerly(() => run(copies)), finish: () => runtime.synchronize() };
  try {
    return (await leastTimes([work], BATCH_MILLISECONDS))[0];
  } finally {
    for (const copy of copies) if (!tensors.includes(copy)) copy.dispose();
  }
}

export class TunedKernel<S extends Signature, C extends Config> {
  private readonly results = new Map<string, readonly Timing<C>[]>();

  /** @internal */
  constructor(
    private readonly kernel: Kernel<S>,
    private readonly configs: readonly C[],
    private readonly key: readonly string[],
  ) {}

  /** Launches with the fastest config that `tune` has found for these arguments, or else with the first. */
  launch(grid: Grid<S>, args: Omit<LaunchArguments<S>, keyof C>): void {
    const { tensors, run } = this.prepare(
      grid,
      args,
      this.results.get(this.keyOf(args))?.[0].config ?? this.configs[0],
    );
    run(tensors);
  }

  /** Times every config, once for each key, and changes no tensor. Gives the timings, the fastest first. */
  tune(grid: Grid<S>, args: Omit<LaunchArguments<S>, keyof C>): Promise<readonly Timing<C>[]> {
    const known = this.results.get(this.keyOf(args));
    return handOut(known ? Promise.resolve(known) : this.measure(grid, args));
  }

  private async measure(grid: Grid<S>, args: object): Promise<readonly Timing<C>[]> {
    const timings: Timing<C>[] = [];
    for (const config of this.configs) {
      try {
        timings.push({ config, milliseconds: await time(this.prepare(grid, args, config)) });
      } catch (error) {
        if (!(error instanceof DeviceError)) throw error;
        timings.push({ config, milliseconds: Infinity, error: error.message });
      }
    }
    timings.sort((a, b) => Math.sign(a.milliseconds - b.milliseconds) || 0);
    if (timings[0].error)
      throw new DeviceError(`No config of ${this.kernel.name} runs on this device. ${timings[0].error}`);
    this.results.set(this.keyOf(args), timings);
    return timings;
  }

  private prepare(grid: Grid<S>, args: object, { threads, ...constants }: C): PreparedLaunch {
    const clash = Object.keys(constants).find((name) => name in Object(args));
    check(
      clash === undefined,
      () => `${this.kernel.name}: ${clash} is set by the autotuner's configs, so leave it out`,
    );
    const all: object = { ...args, ...constants };
    return this.kernel.prepare(grid, all as LaunchArguments<S>, { threads });
  }

  private keyOf(args: object): string {
    const values: Record<string, unknown> = Object(args);
    const tensors = this.kernel.definition.names.pointers.map((name) => values[name]);
    const types = tensors.map((tensor) => tensor instanceof Tensor && `${tensor.storage.device.id}${tensor.dtype}`);
    return [...types, ...this.key.map((name) => values[name])].join();
  }
}

/**
 * Lets measurement choose a kernel's block sizes and threads. Timing has to wait for the device, and a launch never
 * does, so call `await tuned.tune(grid, args)` first.
 */
export function autotune<S extends Signature, C extends Config>(
  kernel: Kernel<S>,
  options: AutotuneOptions<S, C>,
): TunedKernel<S, C> {
  check(kernel instanceof Kernel, "autotune takes a kernel from tl.kernel, then { configs, key }");
  const { configs, key = [] } = optionsOf("autotune", options, ["configs", "key"]);
  const { name, signature } = kernel.definition;
  check(configs instanceof Array && configs.length > 0, `autotune needs at least one config for ${name}`);
  for (const each of configs.flatMap((config) => Object.keys(config))) {
    check(
      each === "threads" || signature[each] === "constexpr",
      `a config sets ${each}, which is no tl.constexpr of ${name}`,
    );
  }
  for (const each of key) {
    check(
      each in signature && signature[each] !== "pointer",
      `autotune's key ${each} is no number parameter of ${name}`,
    );
  }
  return new TunedKernel(kernel, configs, key);
}
