import type { DType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { scope, synchronize } from "../../index.ts";
import type { DeviceName, Measurement } from "../../protocol/index.ts";
import { withBlock } from "../../torch/tensor/blocks.ts";
import { bindContext } from "../../torch/tensor/context.ts";
import { report } from "../channel.ts";
import { describeDevice, discarding, sampleAlternately, timeCall } from "../measure.ts";
import { MAX_REPEATS, profiled, undisturbed, unobserved } from "../observer.ts";
import { session } from "../session.ts";
import { noteStarted } from "../unfinished.ts";
import {
  copyInputs,
  judge,
  type Outcome,
  type Outcomes,
  perturbInputs,
  poisonFreeMemory,
  readOutcome,
} from "./trials.ts";

/** The script's callbacks run after awaits of ours, and must still see the blocks, such as no_grad, around the call. */
const underCurrentModes = bindContext;

/** Times each kernel that `work` launches, for the Profile and Kernels panels. Repeats of a label are averaged. */
export function profile<T>(label: string, work: () => T | Promise<T>): Promise<T> {
  check(typeof work === "function", "profile(label, work) takes a label and a function");
  return noteStarted(profiled(String(label), session.device, underCurrentModes(work)));
}

export function blank(benchmark: string, variant: string, device: DeviceName): Measurement {
  const unknown = { size: null, time: null, firstCall: null, agreement: null, failure: null };
  return { benchmark: String(benchmark), variant, device: describeDevice(device), sizeLabel: "", ...unknown };
}

/** A function of the inputs, or one with a device and a float dtype to which the inputs are first converted. */
export type Variant<Inputs extends readonly unknown[]> =
  | ((...inputs: Inputs) => unknown)
  | { readonly run: (...inputs: Inputs) => unknown; readonly device?: DeviceName; readonly dtype?: DType };

export interface BenchmarkOptions<Inputs extends readonly unknown[]> {
  /**
   * The first is the baseline, against which the others' times and outputs are compared. An object forgets the place of
   * a name that is a whole number, so those come last: a Map keeps any order.
   */
  readonly variants: Readonly<Record<string, Variant<Inputs>>> | ReadonlyMap<string, Variant<Inputs>>;
  /** Called once for each size. Each variant gets copies of its own. */
  readonly inputs?: (size: number) => readonly [...Inputs] | Promise<readonly [...Inputs]>;
  readonly sizes?: readonly number[];
  /** What a size counts, such as "sequence length". */
  readonly sizeLabel?: string;
  /** How far a float may differ, as a share of its own size plus the typical size. The dtypes set its default. */
  readonly tolerance?: number;
  /** About how long each variant is timed at each size: 300 unless given. */
  readonly milliseconds?: number;
}

function inOrder<T>(variants: Readonly<Record<string, T>> | ReadonlyMap<string, T>): [string, T][] {
  if (variants instanceof Map) return Array.from(variants, ([name, variant]) => [String(name), variant as T]);
  const isNumber = ([name]: [string, T]): number => Number(/^(0|[1-9]\d*)$/.test(name));
  return Object.entries(variants as Record<string, T>).sort((a, b) => isNumber(a) - isNumber(b));
}

/** The sizes that each title has results for. Calls of one title make one sweep, unless they repeat a size. */
const sizesOfTitle = new Map<string, (number | null)[]>();

function claimTitle(wanted: string, sizes: readonly (number | null)[]): string {
  for (let copy = 1; ; copy++) {
    const title = copy === 1 ? wanted : `${wanted} (${copy})`;
    const taken = sizesOfTitle.get(title) ?? [];
    if (taken.some((size) => sizes.includes(size))) continue;
    sizesOfTitle.set(title, [...taken, ...sizes]);
    return title;
  }
}

/**
 * Checks each variant's output against the first's, on two calls and on perturbed inputs, then times it, at each size,
 * with live results in the Benchmarks panel. A variant that fails is listed with its error; a failing baseline throws.
 * Each call after the first runs in a `torch.scope`.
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
  wantedTitle: string,
  options: BenchmarkOptions<Inputs>,
): Promise<Measurement[]> {
  const variants = inOrder(options?.variants ?? {});
  check(variants.length > 0, "benchmark(title, { variants }) needs at least one variant");
  for (const [name, given] of variants) {
    const run = typeof given === "function" ? given : given?.run;
    check(typeof run === "function", `benchmark(): the variant "${name}" must be a function, or { run }`);
  }
  const [sizes, sizeLabel] = [[...new Set(options.sizes ?? [null])], String(options.sizeLabel ?? "size")];
  check(!options.sizes || sizes.every(Number.isFinite), "benchmark(): sizes must be numbers");
  const title = claimTitle(String(wantedTitle), sizes);
  const budget = options.milliseconds ?? (session.size === "tiny" ? 40 : 300);
  const results: Measurement[] = [];
  const asCaller = bindContext(<T>(work: () => T) => work());

  for (const size of sizes) {
    const inputs: readonly unknown[] = (await asCaller(() => options.inputs?.(size ?? 0))) ?? [];
    check(Array.isArray(inputs), "benchmark(): inputs must return an array of arguments");
    const perturbed =
      variants.length > 1 && inputs.length > 0 ? await unobserved(() => perturbInputs(inputs)) : undefined;
    const checked: Outcomes[] = [];
    for (const [name, given] of variants) {
      const variant = typeof given === "function" ? { run: given } : given;
      const device = variant.device ?? session.device;
      const baseline = checked.at(0);
      let row: Measurement = { ...blank(title, name, session.device), size, sizeLabel };
      const update = (change: Partial<Measurement>): void => {
        row = { ...row, ...change };
        report({ type: "measurement", measurement: row });
      };
      try {
        row = { ...row, device: describeDevice(device) };
        const copy = (values: readonly unknown[]): Promise<unknown[]> =>
          unobserved(() => copyInputs(values, variant.device, variant.dtype));
        let args = await copy(inputs);
        const run = (): unknown => variant.run(...(args as unknown as Inputs));
        const inBlocks = (work: () => unknown): unknown =>
          asCaller(() => (variant.device ? withBlock("device", { device }, work) : work()));
        const call = (): unknown => inBlocks(() => discarding(run));
        await undisturbed(async () => {
          let firstCall: number | undefined;
          const outcomeOf = async (work: () => unknown): Promise<Outcome> => {
            let result: unknown;
            await unobserved(async () => poisonFreeMemory(baseline?.[0], device));
            const time = await timeCall(async () => (result = await inBlocks(work)), device);
            firstCall ??= time;
            return readOutcome(result, args);
          };
          const outcomes: [...Outcomes] = [await outcomeOf(run), await outcomeOf(() => scope(run)), undefined];
          if (perturbed && (!baseline || baseline[2])) {
            const usual = args;
            args = await copy(perturbed);
            outcomes[2] = await outcomeOf(() => scope(run)).catch(() => undefined);
            args = usual;
          }
          checked.push(outcomes);
          update({ firstCall, agreement: baseline ? judge(baseline, outcomes, options.tolerance) : null });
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
