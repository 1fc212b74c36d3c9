import { type PointerEvent, type ReactNode, useEffect, useMemo, useRef, useState } from "react";
import type { Picture } from "../../../engine/protocol/index.ts";
import { extent } from "../../analysis/collections.ts";
import { Figure } from "../../ui/figure.tsx";
import { clip, formatNumber } from "../../ui/format.ts";

/** Dark to light, with steadily rising lightness. */
const RAMP = [
  [12, 8, 38],
  [87, 16, 110],
  [188, 55, 84],
  [249, 142, 9],
  [252, 253, 191],
];
const GRADIENT = `linear-gradient(to right, ${RAMP.map((color) => `rgb(${color.join()})`).join()})`;

function colorize(values: Float32Array, low: number, high: number): Uint8ClampedArray<ArrayBuffer> {
  const rgba = new Uint8ClampedArray(4 * values.length);
  for (const [cell, value] of values.entries()) {
    if (!Number.isFinite(value)) continue;
    const place = ((value - low) / (high - low || 1)) * (RAMP.length - 1);
    const [from, to] = [RAMP[Math.floor(place)], RAMP[Math.ceil(place)]];
    for (const channel of [0, 1, 2])
      rgba[4 * cell + channel] = from[channel] + (to[channel] - from[channel]) * (place % 1);
    rgba[4 * cell + 3] = 255;
  }
  return rgba;
}

const MAX_LABELS = 24;

interface LabelsProps {
  readonly names: readonly string[] | undefined;
  readonly count: number;
  readonly side: "rows" | "columns";
}

/** More names than fit are left to the pointer's reading. */
function Labels({ names, count, side }: LabelsProps): ReactNode {
  if (!names || count > MAX_LABELS) return null;
  return (
    <div className={`labels ${side}`}>
      {Array.from({ length: count }, (_, index) => (
        <span key={index}>{clip(names[index] ?? "", 12)}</span>
      ))}
    </div>
  );
}

export function PictureView({ picture }: { picture: Picture }): ReactNode {
  const { title, width, height } = picture;
  const canvas = useRef<HTMLCanvasElement>(null);
  const [reading, setReading] = useState("");
  const [low, high] = useMemo(() => extent(picture.kind === "heatmap" ? picture.values : []), [picture]);
  useEffect(() => {
    const rgba = picture.kind === "heatmap" ? colorize(picture.values, low, high) : picture.rgba;
    canvas.current?.getContext("2d")?.putImageData(new ImageData(rgba, picture.width), 0, 0);
  }, [picture, low, high]);

  const read = (event: PointerEvent): void => {
    if (picture.kind !== "heatmap") return;
    const box = event.currentTarget.getBoundingClientRect();
    const row = Math.floor(((event.clientY - box.top) / box.height) * height);
    const column = Math.floor(((event.clientX - box.left) / box.width) * width);
    const value = formatNumber(picture.values[row * width + column] ?? NaN);
    setReading(`[${picture.rows?.[row] ?? row}, ${picture.columns?.[column] ?? column}] = ${value}`);
  };

  return (
    <Figure title={title} note={picture.kind === "figure" ? undefined : reading || `${height} × ${width}`}>
      <div className="labelled">
        {picture.kind === "heatmap" && <Labels names={picture.rows} count={height} side="rows" />}
        {picture.kind === "heatmap" && <Labels names={picture.columns} count={width} side="columns" />}
        <div className="picture" data-kind={picture.kind}>
          <canvas
            ref={canvas}
            width={width}
            height={height}
            role="img"
            aria-label={title}
            onPointerMove={read}
            onPointerLeave={() => setReading("")}
          />
        </div>
      </div>
      {low <= high && (
        <div className="ramp muted">
          {formatNumber(low)}
          <span style={{ background: GRADIENT }} />
          {formatNumber(high)}
        </div>
      )}
    </Figure>
  );
}
