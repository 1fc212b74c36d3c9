import { Activity, Download, ZoomIn, ZoomOut } from "lucide-react";
import { type ReactNode, useMemo, useState } from "react";
import type { Profile } from "../../../engine/protocol/index.ts";
import { usageOf, workOf } from "../../analysis/catalog.ts";
import { extent, groupBy, sum } from "../../analysis/collections.ts";
import { halfCeiling } from "../../analysis/roofline.ts";
import { useCeilings } from "../../store/devices.ts";
import { useCatalog, useProfile, useRun } from "../../store/run.ts";
import { select, useFocus } from "../../store/selection.ts";
import { Button, Empty, Scroller } from "../../ui/controls.tsx";
import { Figure } from "../../ui/figure.tsx";
import { formatCount, formatTime, plural } from "../../ui/format.ts";
import { LineChart, type Trace } from "../../ui/line-chart.tsx";
import { offerFile } from "../../ui/offer-file.ts";
import { ProfilePicker } from "../../ui/profile-picker.tsx";
import { StepSplit } from "./step-split.tsx";
import { kindColor, Timeline } from "./timeline.tsx";
import { chromeTrace } from "./trace.ts";

const ROOFLINE_AXES = { xLabel: "FLOPs per byte", yLabel: "GFLOP/s", logX: true, logY: true };
const MEMORY_AXES = { xLabel: "seconds", yLabel: "MiB" };
const MAX_ZOOM = 1024;

function Roofline({ profile }: { profile: Profile }): ReactNode {
  const catalog = useCatalog();
  const focus = useFocus();
  const ceilings = useCeilings();
  const points = useMemo(
    () =>
      [...usageOf(profile)].flatMap(([id, usage]) => {
        const kernel = catalog.kernels.get(id)?.kernel;
        const { bytes = 0, flops = 0 } = kernel ? workOf(kernel, usage) : {};
        if (!kernel || !flops || !bytes || !usage.milliseconds) return [];
        return [{ kernel, x: flops / bytes, y: (flops * usage.calls) / usage.milliseconds / 1e6 }];
      }),
    [profile, catalog],
  );
  const traces = [...groupBy(points, ({ kernel }) => kernel.kind.split("_")[0])].map(([name, group]): Trace => ({
    name,
    x: group.map(({ x }) => x),
    y: group.map(({ y }) => y),
    color: kindColor(name),
    scatter: true,
    emphasized: group.map(({ kernel }) => focus.kernels.has(kernel.id)),
    onPick: (index) => select({ kind: "kernel", kernel: group[index].kernel.id }, "profile"),
  }));
  let note = "the roof is measured when the run ends";
  if (ceilings) {
    const { bytesPerSecond, flopsPerSecond } = ceilings;
    const addRoof = (name: string, rate: number, color: number): void => {
      const ridge = rate / bytesPerSecond;
      const [low, high] = extent([ridge / 4, ridge * 4, ...points.map(({ x }) => x)]);
      const x = [low, ridge, high];
      traces.push({ name, x, y: x.map((at) => Math.min(rate, at * bytesPerSecond) / 1e9), color, dashed: true });
    };
    addRoof("roof", flopsPerSecond, 7);
    const half = points.map(({ kernel }) => halfCeiling(kernel, ceilings)).find(Boolean);
    if (half) addRoof("float16 roof", half, 6);
    note = `measured: ${formatCount(flopsPerSecond)}FLOP/s, ${formatCount(bytesPerSecond)}B/s`;
  }
  const rows = (): (string | number)[][] => [
    ["kernel", "flops_per_byte", "gflops"],
    ...points.map(({ kernel, x, y }) => [kernel.name, x, y]),
  ];
  return (
    <Figure title="Roofline" note={note} rows={rows}>
      <LineChart title="Roofline" traces={traces} options={ROOFLINE_AXES} />
    </Figure>
  );
}

function Memory(): ReactNode {
  const memory = useRun((run) => run.memory);
  const traces = useMemo(() => memory[0]?.series.map((series, color) => ({ ...series, color })) ?? [], [memory]);
  const rows = (): (string | number | null)[][] => [
    ["series", "seconds", "MiB"],
    ...traces.flatMap(({ name, x, y }) => x.map((at, index) => [name, at, y[index]])),
  ];
  return (
    <Figure title="Memory" rows={rows}>
      <LineChart title="Memory" traces={traces} options={MEMORY_AXES} fromZero />
    </Figure>
  );
}

export default function ProfilePanel(): ReactNode {
  const profile = useProfile();
  const catalog = useCatalog();
  const [zoom, setZoom] = useState(1);
  if (!profile) {
    return (
      <Empty icon={Activity} title="No profile yet">
        The start of each run is profiled. Wrap any other part in <code>profile</code>.
      </Empty>
    );
  }
  const busy = sum(profile.timings.map(({ duration }) => duration));
  return (
    <>
      <div className="bar wraps">
        <ProfilePicker />
        <Button
          label="Zoom in on the timeline"
          icon={ZoomIn}
          look="icon"
          disabled={zoom >= MAX_ZOOM}
          onClick={() => setZoom(zoom * 2)}
        />
        <Button
          label="Zoom out of the timeline"
          icon={ZoomOut}
          look="icon"
          disabled={zoom === 1}
          onClick={() => setZoom(zoom / 2)}
        />
        <span className="spacer" />
        <Button
          label="Chrome trace"
          icon={Download}
          onClick={() => offerFile("trace.json", chromeTrace(profile, catalog))}
        />
      </div>
      <Scroller label="Profile charts">
        <StepSplit profile={profile} />
        <p className="muted profile-note">
          {plural(profile.timings.length, "launch", "launches")} in {formatTime(busy)}, timed with {profile.method}
        </p>
        <Timeline profile={profile} zoom={zoom} />
        <div className="figures">
          <Roofline profile={profile} />
          <Memory />
        </div>
      </Scroller>
    </>
  );
}
