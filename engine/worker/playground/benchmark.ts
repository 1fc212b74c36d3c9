import type { DType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { spreadOf } from "../../core/timing.ts";
import { synchronize, Tensor } from "../../index.ts";
import type { DeviceName, Measurement } from "../../protocol/index.ts";
import { withBlock } from "../../torch/tensor/blocks.ts";
import { bindContext } from "../../torch/tensor/context.ts";
import { report } from "../channel.ts";
import { describeDevice, discarding, sampleAlternately, timeCall } from "../measure.ts";
import { MAX_REPEATS, profiled, undisturbed } from "../observer.ts";
import { session } from "../session.ts";
import { compareOutputs, toleranceFor, type Values } from "../statistics.ts";
import { noteStarted } from "../unfinished.ts";
import { plot } from "./output.ts";

/** The script's callbacks run after awaits of ours, and must still see the blocks, such as no_grad, around the call. */
const underCurrentModes = bindContext;

/** Times each kernel that `work` launches, for the Profile and Kernels panels. Repeats of a label are averaged. */
export function profile<T>(label: string, work: () => T | Promise<T>): Promise<T> {
  check(typeof work === "function", "profile(label, work) takes a label and a function");
  return noteStarted(profiled(String(label), session.device, underCurrentModes(work)));
}

function blank(benchmark: string, variant: string, device: DeviceName): Measurement {
  const unknown = { size: null, time: null, firstCall: null, agreement: null, failure: null };
  return { benchmark: String(benchmark), variant, device: describeDevice(device), sizeLabel: "", ...unknown };
}

const stopwatches = new Map<string, { calls: number; firstCall: number; samples: number[] }>();
const chartCalls = new Map<string, number>();
/** The first calls compile, and the next is the first of the steady state. */
const WARM_CALLS = 2;
const PROFILE_EVERY = 10;
const RECENT_SAMPLES = 200;

/**
 * Runs one step of a loop, waits for the device, and adds its time to a live chart and to the Benchmarks panel. Each
 * variant's first two calls count as warming up, and one in ten of its first 200 is profiled instead of timed.
 *
 * ```ts
 * const loss = await timed("Step time", "compiled", () => trainStep(x, y));
 * ```
 */
export async function timed<T>(chart: string, variant: string, step: () => T | Promise<T>): Promise<T> {
  check(typeof step === "function", "timed(chart, variant, step) takes two names and a function");
  const key = `${chart}: ${variant}`;
  const watch = stopwatches.get(key) ?? { calls: 0, firstCall: 0, samples: [] };
  stopwatches.set(key, watch);
  const x = chartCalls.get(chart) ?? 0;
  chartCalls.set(chart, x + 1);
  const call = watch.calls++;
  if (call % PROFILE_EVERY === WARM_CALLS && call < PROFILE_EVERY * MAX_REPEATS) return profile(key, step);

  const run = underCurrentModes(step);
  let result: T | undefined;
  const milliseconds = await undisturbed(() => timeCall(async () => (result = await run()), session.device));
  if (call === 0) watch.firstCall = milliseconds;
  if (call > WARM_CALLS) {
    watch.samples = [...watch.samples.slice(1 - RECENT_SAMPLES), milliseconds];
    plot(chart, x, { [variant]: milliseconds }, { xLabel: "step", yLabel: "ms" });
    const measured = { time: spreadOf(watch.samples), firstCall: watch.firstCall };
    report({ type: "measurement", measurement: { ...blank(chart, String(variant), session.device), ...measured } });
  }
  return result as T;
}

/** A function of the inputs, or one with a device and a float dtype to which the inputs are first converted. */
export type Variant<Inputs extends readonly unknown[]> =
  | ((...inputs: Inputs) => unknown)
  | { readonly run: (...inputs: Inputs) => unknown; readonly device?: DeviceName; readonly dtype?: DType };

export interface BenchmarkOptions<Inputs extends readonly unknown[]> {
  /** The first is the baseline, against which the others' times and outputs are compared. */
  readonly variants: Readonly<Record<string, Variant<Inputs>>>;
  /** Called once for each size. All variants get the same values. */
  readonly inputs?: (size: number) => readonly [...Inputs] | Promise<readonly [...Inputs]>;
  readonly sizes?: readonly number[];
  /** What a size counts, such as "sequence length". */
  readonly sizeLabel?: string;
  /** The largest difference that counts as agreement, as a share of the largest value. The dtypes set its default. */
  readonly tolerance?: number;
  /** About how long each variant is timed at each size: 300 unless given. */
  readonly milliseconds?: number;
}

function leavesOf(value: unknown): (Tensor | number)[] {
  if (value instanceof Tensor || typeof value === "number") return [value];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(leavesOf) : [];
}

async function convert(input: unknown, device: DeviceName | undefined, dtype: DType | undefined): Promise<unknown> {
  if (!(input instanceof Tensor) || (!device && !dtype)) return input;
  let moved = input.detach();
  if (device && device !== input.device) moved = (await moved.cpu()).to(device);
  if (dtype && input.dtype.includes("float")) moved = moved.to(dtype);
  return input.requires_grad ? moved.requires_grad_(true) : moved;
}

interface Output {
  readonly values: readonly Values[];
  readonly dtypes: readonly string[];
  readonly shapes: string;
}

async function readOutput(result: unknown): Promise<Output> {
  const leaves = leavesOf(result);
  const tensors = leaves.filter((leaf) => leaf instanceof Tensor);
  return {
    values: await Promise.all(leaves.map((leaf) => (leaf instanceof Tensor ? leaf.array() : [leaf]))),
    dtypes: tensors.map(({ dtype }) => dtype),
    shapes: JSON.stringify(tensors.map(({ shape }) => shape)),
  };
}

function judge(baseline: Output, output: Output, tolerance: number | undefined): Measurement["agreement"] {
  if (baseline.values.length === 0) return null;
  if (baseline.shapes !== output.shapes) return { agrees: false, error: null };
  const limit = tolerance ?? toleranceFor([...baseline.dtypes, ...output.dtypes]);
  return compareOutputs(baseline.values, output.values, limit);
}

/**
 * Checks each variant's output against the first's, then times it, at each size, with live results in the Benchmarks
 * panel. A variant that fails is listed with its error; a failing baseline throws. Each call after the first runs in
 * a `torch.scope`.
 *
 * ```ts
 * await benchmark("GELU", {
 *   sizes: [1024, 4096],
 *   inputs: (n) => [torch.randn([n, n])],
 *   variants: { eager: gelu, compiled: torch.compile(gelu) },
 * });
 * ```
 */
export function benchmark<Inputs extends readonly unknown[] = []>(
  title: string,
  options: BenchmarkOptions<Inputs>,
): Promise<Measurement[]> {
  return noteStarted(measureVariants(title, options));
}

async function measureVariants<Inputs extends readonly unknown[]>(
  title: string,
  options: BenchmarkOptions<Inputs>,
): Promise<Measurement[]> {
  const variants = Object.entries(options?.variants ?? {});
  check(variants.length > 0, "benchmark(title, { variants }) needs at least one variant");
  for (const [name, given] of variants) {
    const run = typeof given === "function" ? given : given?.run;
    check(typeof run === "function", `benchmark(): the variant "${name}" must be a function, or { run }`);
  }
  const [sizes, sizeLabel] = [options.sizes ?? [null], String(options.sizeLabel ?? "size")];
  check(!options.sizes || sizes.every(Number.isFinite), "benchmark(): sizes must be numbers");
  const budget = options.milliseconds ?? (session.size === "tiny" ? 40 : 300);
  const results: Measurement[] = [];
  const asCaller = bindContext(<T>(work: () => T) => work());

  for (const size of sizes) {
    const inputs: readonly unknown[] = (await asCaller(() => options.inputs?.(size ?? 0))) ?? [];
    check(Array.isArray(inputs), "benchmark(): inputs must return an array of arguments");
    let baseline: Output | undefined;
    for (const [name, given] of variants) {
      const variant = typeof given === "function" ? { run: given } : given;
      const device = variant.device ?? session.device;
      let row: Measurement = { ...blank(title, name, session.device), size, sizeLabel };
      const update = (change: Partial<Measurement>): void => {
        row = { ...row, ...change };
        report({ type: "measurement", measurement: row });
      };
      try {
        row = { ...row, device: describeDevice(device) };
        const args = await Promise.all(inputs.map((input) => convert(input, variant.device, variant.dtype)));
        const run = (): unknown => variant.run(...(args as unknown as Inputs));
        const inBlocks = (work: () => unknown): unknown =>
          asCaller(() => (variant.device ? withBlock("device", { device }, work) : work()));
        const call = (): unknown => inBlocks(() => discarding(run));
        await undisturbed(async () => {
          let result: unknown;
          const firstCall = await timeCall(async () => (result = await inBlocks(run)), device);
          const output = await readOutput(result);
          update({ firstCall, agreement: baseline ? judge(baseline, output, options.tolerance) : null });
          baseline ??= output;
          await sampleAlternately([call], device, budget, { onRound: ([time]) => update({ time }) });
        });
        const end = performance.now() + budget / 3;
        for (let repeat = 0; size === sizes.at(-1) && repeat < MAX_REPEATS && performance.now() < end; repeat++) {
          await profiled(`${title}: ${name}`, device, call);
        }
        await synchronize(device);
      } catch (error) {
        if (!baseline) throw error;
        update({ time: null, failure: error instanceof Error ? error.message : String(error) });
      }
      results.push(row);
    }
  }
  return results;
}
