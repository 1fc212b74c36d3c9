import type { ReactNode } from "react";
import { type Profile, STEP_PROFILE } from "../../../engine/protocol/index.ts";
import { type Part, splitStep } from "../../analysis/time-split.ts";
import { useCatalog, useRun } from "../../store/run.ts";
import { useSpeedup } from "../../store/speedup.ts";
import { formatTime } from "../../ui/format.ts";
import { SplitBar } from "../../ui/split-bar.tsx";

/** Nothing, unless the profile is of a step that "Speed it up" or `timed` has also timed. */
function useStep(profile: Profile): { milliseconds: number; parts: readonly Part[] } | undefined {
  const catalog = useCatalog();
  const ladder = useSpeedup((state) => state.ladder);
  const busy = useRun((run) => run.busy.find(({ label }) => label === profile.label)?.milliseconds);
  const timed = useRun(({ measurements, charts }) =>
    measurements.find(
      ({ benchmark, variant }) =>
        `${benchmark}: ${variant}` === profile.label && charts.some(({ title }) => title === benchmark),
    ),
  );
  const climbed = profile.label === STEP_PROFILE && ladder?.rungs[0].time;
  if (climbed && ladder.parts.length > 0) return { milliseconds: climbed.median, parts: ladder.parts };
  const isCpu = timed?.device.name === "cpu";
  if (!timed?.time || (!isCpu && busy === undefined)) return undefined;
  const milliseconds = timed.time.median;
  return { milliseconds, parts: splitStep({ catalog, profile, steps: 1, milliseconds, busy }, isCpu ? 0 : Infinity) };
}

export function StepSplit({ profile }: { profile: Profile }): ReactNode {
  const step = useStep(profile);
  if (!step) return null;
  return (
    <section className="step-split" aria-label="Where a step's time goes">
      <p>
        One step: <strong>{formatTime(step.milliseconds)}</strong>
      </p>
      <SplitBar parts={step.parts} />
    </section>
  );
}
