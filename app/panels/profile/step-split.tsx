import type { ReactNode } from "react";
import { type Profile, STEP_PROFILE } from "../../../engine/protocol/index.ts";
import { sum } from "../../analysis/collections.ts";
import { type Part, splitStep } from "../../analysis/time-split.ts";
import { useCatalog, useRun } from "../../store/run.ts";
import { useSpeedup } from "../../store/speedup.ts";
import { formatTime } from "../../ui/format.ts";
import { SplitBar } from "../../ui/split-bar.tsx";

/** None, unless the profile is of a step that "Speed it up" or `timed` has also timed. */
function useParts(profile: Profile): readonly Part[] {
  const catalog = useCatalog();
  const ladder = useSpeedup((state) => state.ladder);
  const busy = useRun((run) => run.busy.find(({ label }) => label === profile.label)?.milliseconds);
  const timed = useRun(({ measurements, charts }) =>
    measurements.find(
      ({ benchmark, variant }) =>
        `${benchmark}: ${variant}` === profile.label && charts.some(({ title }) => title === benchmark),
    ),
  );
  if (profile.label === STEP_PROFILE) return ladder?.parts ?? [];
  const isCpu = timed?.device.name === "cpu";
  if (!timed?.time || (!isCpu && busy === undefined)) return [];
  return splitStep({ catalog, profile, steps: 1, milliseconds: timed.time.median, busy }, isCpu ? 0 : Infinity);
}

export function StepSplit({ profile }: { profile: Profile }): ReactNode {
  const parts = useParts(profile);
  if (parts.length === 0) return null;
  return (
    <section className="step-split" aria-label="Where a step's time goes">
      <p>
        One step: <strong>{formatTime(sum(parts.map(({ milliseconds }) => milliseconds)))}</strong>
      </p>
      <SplitBar parts={parts} />
    </section>
  );
}
