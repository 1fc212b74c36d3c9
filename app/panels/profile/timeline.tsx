import { type KeyboardEvent, type ReactNode, useMemo, useState } from "react";
import type { Profile } from "../../../engine/protocol/index.ts";
import { extent } from "../../analysis/collections.ts";
import { useCatalog } from "../../store/run.ts";
import { select, useFocus } from "../../store/selection.ts";
import { clip, formatKernelTime, formatTime } from "../../ui/format.ts";
import { useSize } from "../../ui/hooks.ts";
import { seriesColor } from "../../ui/line-chart.tsx";

const HEIGHT = 26;
const KINDS = ["matmul", "pointwise", "attention", "reduction", "bundle"];

export const kindColor = (kind = ""): number => {
  const index = KINDS.findIndex((known) => kind.startsWith(known));
  return index < 0 ? KINDS.length : index;
};

/** Each launch as a bar on the device's clock. Only what is in view is drawn, at most one bar a pixel. */
export function Timeline({ profile, zoom }: { profile: Profile; zoom: number }): ReactNode {
  const [attach, { width }, element] = useSize<HTMLDivElement>();
  const [scroll, setScroll] = useState(0);
  const [cursor, setCursor] = useState(-1);
  const catalog = useCatalog();
  const focus = useFocus();
  const { timings } = profile;
  const [begin, end] = useMemo(
    () => extent(timings.flatMap(({ start, duration }) => [start, start + duration])),
    [timings],
  );
  const scale = (width * zoom) / (end - begin || 1);

  const pick = (index: number): void => {
    setCursor(index);
    select({ kind: "kernel", kernel: timings[index].kernel }, "profile");
  };
  const onKeyDown = (event: KeyboardEvent): void => {
    const next = cursor + ({ ArrowRight: 1, ArrowLeft: -1 }[event.key] ?? NaN);
    if (!timings[next]) return;
    event.preventDefault();
    pick(next);
    element?.scrollTo({ left: (timings[next].start - begin) * scale - width / 2 });
  };

  const bars: ReactNode[] = [];
  let drawnTo = -Infinity;
  for (const [index, { kernel: id, start, duration }] of timings.entries()) {
    const [left, length] = [(start - begin) * scale, Math.max(1, duration * scale - 0.5)];
    const lit = focus.kernels.has(id);
    if (left + length < scroll || left > scroll + width || left + length < drawnTo + (lit ? 0.1 : 0.9)) continue;
    drawnTo = left + length;
    const kernel = catalog.kernels.get(id)?.kernel;
    bars.push(
      <g key={index} transform={`translate(${left} 0)`} cursor="pointer" onClick={() => pick(index)}>
        <title>{`${kernel?.name ?? "kernel"}: ${formatKernelTime(duration)}`}</title>
        <rect
          width={length}
          height={HEIGHT}
          fill={seriesColor(kindColor(kernel?.kind))}
          fillOpacity={lit || focus.kernels.size === 0 ? 0.9 : 0.35}
        />
        {lit && <rect width={length} height={3} y={HEIGHT + 1} fill="var(--text)" />}
        {length > 40 && (
          <text x={4} y={17} fill={lit || focus.kernels.size === 0 ? "var(--surface)" : "var(--text)"}>
            {clip(kernel?.name ?? "", Math.floor(length / 6.5) - 1)}
          </text>
        )}
      </g>,
    );
  }

  return (
    <div
      ref={attach}
      className="timeline"
      role="group"
      aria-label="Timeline. The arrow keys step through its kernels."
      tabIndex={0}
      onKeyDown={onKeyDown}
      onScroll={(event) => setScroll(event.currentTarget.scrollLeft)}
    >
      <svg width={width * zoom} height={HEIGHT + 20} fontSize={11} aria-hidden>
        {bars}
        {[0, 0.25, 0.5, 0.75].map((share) => (
          <text key={share} x={scroll + share * width} y={HEIGHT + 16} fill="var(--muted)">
            {formatTime((scroll + share * width) / scale || 0)}
          </text>
        ))}
      </svg>
    </div>
  );
}
