/** `max-autotune`: times a device's candidate kernels for each step of a plan, and remembers the winners. */
import { memoize } from "../../core/cache.ts";
import { check } from "../../core/errors.ts";
import { emit } from "../../core/events.ts";
import { evaluate } from "../../core/size.ts";
import { kernelKey } from "../../ir/kernel.ts";
import type { BoundPlan } from "./executor.ts";

const FORMAT_VERSION = 1;

/** The winner's label, by adapter, kernel and sizes. */
const choices = new Map<string, string>();
const tunings = new WeakMap<BoundPlan, Promise<void>>();

/** The choices so far, as text to keep between visits. */
export const saveChoices = (): string =>
  JSON.stringify({ version: FORMAT_VERSION, choices: Object.fromEntries(choices) });

export function loadChoices(saved: string): void {
  let parsed: { version?: unknown; choices?: unknown } | undefined;
  try {
    parsed = JSON.parse(saved);
  } catch {
    parsed = undefined;
  }
  check(
    typeof parsed?.choices === "object" && parsed.choices,
    "load_cache_artifacts: this is not what save_cache_artifacts returned",
  );
  check(
    parsed.version === FORMAT_VERSION,
    () => `load_cache_artifacts: format version ${parsed.version} is newer than this engine`,
  );
  for (const [key, label] of Object.entries(parsed.choices)) if (typeof label === "string") choices.set(key, label);
}

/** FNV-1a. A collision would only pick a slower kernel. */
function digest(text: string): string {
  let hash = 0x811c9dc5;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  return (hash >>> 0).toString(36);
}

async function tune({ plan, device, values, launches }: BoundPlan): Promise<void> {
  const open = plan.steps.flatMap((step, index) => (launches[index]?.tune ? [{ step, launch: launches[index] }] : []));
  let done = 0;
  const tuneStep = async ({ step, launch }: (typeof open)[number]): Promise<void> => {
    const sizes = step.sizes.map((size) => evaluate(size, values));
    const key = `${device.backend.runtime.info.description} ${digest(kernelKey(step.kernel))} ${sizes}`;
    const choice = await launch.tune?.(choices.get(key));
    if (choice) choices.set(key, choice);
    emit({ type: "autotune", done: ++done, total: open.length, kernel: step.name, choice: choice ?? "default" });
  };
  await Promise.all(open.map(tuneStep));
}

/** Until it ends, the plan runs with the default kernels. */
export function autotune(bound: BoundPlan): Promise<void> {
  // Waiting for the device may collect an error of the user's own work, which the next read must still report.
  return memoize(tunings, bound, () => tune(bound).catch((error: unknown) => void (bound.device.fault ??= { error })));
}
