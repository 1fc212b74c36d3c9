/** What a script imports as "brazier/self-test": the project's conformance replay and benchmarks, in the playground. */
import { measure, selectWorkloads } from "../../engine/bench/index.ts";
import { check } from "../../engine/core/errors.ts";
import { request } from "../../engine/worker/channel.ts";
import { unobserved } from "../../engine/worker/observer.ts";
import { session } from "../../engine/worker/session.ts";
import { operatorSuite } from "../conformance/operators.ts";
import type { OperatorFile } from "../conformance/recorded.ts";
import { replaySuites } from "../conformance/replay.ts";

export interface CheckOptions {
  /** The most operators to take, evenly spread, and the most cases of each. All, unless given. */
  readonly operators?: number;
  readonly cases?: number;
  readonly compile?: boolean;
  onProgress?(done: number, total: number): void;
}

export interface CheckedCase {
  readonly id: string;
  /** How it differed from PyTorch's result, or null. */
  readonly failure: string | null;
}

/** Replays calls recorded from PyTorch on the run's device, and compares results, dtypes, shapes and gradients. */
export async function checkOperators(options: CheckOptions = {}): Promise<CheckedCase[]> {
  const { operators = Infinity, cases = Infinity, compile = false, onProgress } = options;
  check(operators >= 1 && cases >= 1, "checkOperators(): operators and cases must be at least 1");
  const text = new TextDecoder().decode(await request({ type: "recordings" }));
  const files = Object.entries(JSON.parse(text) as Record<string, OperatorFile>);
  const stride = Math.max(1, Math.ceil(files.length / operators));
  const suites = files
    .filter((_, index) => index % stride === 0)
    .map(([name, file]) => operatorSuite(name, async () => ({ ...file, cases: file.cases.slice(0, cases) })));
  let done = 0;
  const outcomes = await unobserved(() => replaySuites(suites, { compile }, () => onProgress?.(++done, suites.length)));
  return outcomes.map(({ id, failure }) => ({ id, failure: failure?.message ?? null }));
}

export interface TimedWorkload {
  readonly workload: string;
  readonly sizes: string;
  readonly variant: string;
  /** Of one call. Null where it failed. */
  readonly milliseconds: { readonly median: number; readonly lowest: number; readonly highest: number } | null;
  readonly flops: number | null;
  readonly bytes: number | null;
  /** It threw, or its result was wrong. */
  readonly failure: string | null;
}

/** Checks and times a workload of `npm run bench`, at its full sizes where the Size setting is large. */
export async function timeWorkload(name: string): Promise<TimedWorkload[]> {
  const [workload] = selectWorkloads(session.size === "large" ? "full" : "small", [name]);
  const effort =
    session.size === "tiny" ? { batches: 3, batchMilliseconds: 5 } : { batches: 5, batchMilliseconds: 150 };
  const measurements = await unobserved(() => measure(workload, effort));
  return measurements.map(({ detail, variant, timing, flops, bytes, failure }) => ({
    workload: workload.name,
    sizes: detail,
    variant,
    milliseconds: timing ? { median: timing.median, lowest: timing.lowest, highest: timing.highest } : null,
    flops: flops ?? null,
    bytes: bytes ?? null,
    failure: failure ?? null,
  }));
}
