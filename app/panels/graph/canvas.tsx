import { LocateFixed, ZoomIn, ZoomOut } from "lucide-react";
import { type KeyboardEvent, type ReactNode, useEffect, useMemo } from "react";
import type { NodeArtifact } from "../../../engine/protocol/index.ts";
import { Button } from "../../ui/controls.tsx";
import { useSize } from "../../ui/hooks.ts";
import { BoxView, type Classify } from "./box-view.tsx";
import type { Box, Diagram } from "./boxes.ts";
import { layOut, type Place } from "./layout.ts";
import { fitTop, HOME, useViewport } from "./use-viewport.ts";

interface Props {
  readonly diagram: Diagram;
  /** The box to keep in view, from which the arrow keys step. */
  readonly current: Box | undefined;
  readonly classify: Classify;
  onPick(box: Box, node?: NodeArtifact): void;
  onToggle(box: Box): void;
}

/** An edge over more layers than this is drawn only for the current box; else saved tensors would bury the graph. */
const LONG_EDGE = 24;

function edgePath(from: Place, to: Place): string {
  const [top, bottom, span] = [from.y + from.height, to.y, Math.abs(to.layer - from.layer)];
  const reach = Math.max(12, Math.min(90, (bottom - top) / 2));
  // An edge that skips layers bows out, so that it does not hide behind the boxes in between.
  const bow = span > 1 && Math.abs(from.x - to.x) < 90 ? -Math.min(210, 140 + 6 * span) : 0;
  const end = to.x + Math.max(-to.width / 3, Math.min(to.width / 3, (from.x + bow - to.x) / 4));
  return `M${from.x},${top}C${from.x + bow},${top + reach} ${end + bow},${bottom - reach} ${end},${bottom}`;
}

/** Draws only what is in view. */
export function Canvas({ diagram, current, classify, onPick, onToggle }: Props): ReactNode {
  const [attach, size, element] = useSize<HTMLDivElement>();
  const { view, handlers, setView, pan, zoomBy } = useViewport(element, size);
  const { boxes, inputs } = diagram;
  const places = useMemo(() => layOut(diagram), [diagram]);
  const order = useMemo(
    () => [...places.keys()].sort((a, b) => places[a].layer - places[b].layer || places[a].x - places[b].x),
    [places],
  );
  const index = current ? boxes.indexOf(current) : -1;

  // The details below change the height with each selection, and that must not move the view.
  const home = useMemo(() => fitTop(places, size.width), [places, size.width]);
  useEffect(() => setView(() => home), [home, setView]);
  useEffect(() => {
    const place = places[index];
    setView((old) => {
      const [halfWidth, height] = [size.width / 2 / old.zoom, size.height / old.zoom];
      if (!place) return old;
      const seen =
        Math.abs(place.x - old.x) + place.width / 2 < halfWidth &&
        place.y > old.y &&
        place.y + place.height < old.y + height;
      return seen ? old : { x: place.x, y: Math.max(HOME.y, place.y + (place.height - height) / 2), zoom: old.zoom };
    });
  }, [places, index, size, setView]);

  const onKeyDown = (event: KeyboardEvent): void => {
    const step = (by: number): void => {
      const next = boxes[order[order.indexOf(index) + by]];
      if (next) onPick(next);
    };
    const actions: Record<string, () => void> = {
      ArrowDown: () => (event.shiftKey ? pan(0, 80) : step(1)),
      ArrowUp: () => (event.shiftKey ? pan(0, -80) : step(-1)),
      ArrowLeft: () => pan(-80, 0),
      ArrowRight: () => pan(80, 0),
      Enter: () => current && onToggle(current),
      "+": () => zoomBy(1.25),
      "-": () => zoomBy(0.8),
    };
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  };

  const [top, bottom, reach] = [view.y, view.y + size.height / view.zoom, size.width / 2 / view.zoom + 120];
  const visible = order.filter(
    (box) =>
      places[box].y + places[box].height > top && places[box].y < bottom && Math.abs(places[box].x - view.x) < reach,
  );
  const edges = { plain: "", lit: "" };
  inputs.forEach((sources, target) => {
    for (const source of sources) {
      const [from, to, lit] = [places[source], places[target], source === index || target === index];
      const hidden = !lit && Math.abs(to.layer - from.layer) > LONG_EDGE;
      if (hidden || Math.max(from.y + from.height, to.y) < top || Math.min(from.y, to.y) > bottom) continue;
      edges[lit ? "lit" : "plain"] += edgePath(from, to);
    }
  });

  return (
    <div className="graph">
      <div
        ref={attach}
        className="graph-canvas"
        role="application"
        aria-label="Graph. Up and down step through it, and Enter folds a module."
        tabIndex={0}
        onKeyDown={onKeyDown}
        {...handlers}
      >
        <svg width={size.width} height={size.height} aria-hidden>
          <g transform={`translate(${size.width / 2} 0) scale(${view.zoom}) translate(${-view.x} ${-view.y})`}>
            <path className="edges" d={edges.plain} />
            <path className="edges linked" d={edges.lit} />
            {visible.map((box) => (
              <BoxView
                key={boxes[box].key}
                box={boxes[box]}
                place={places[box]}
                distant={view.zoom < 0.35}
                classify={classify}
                onPick={onPick}
                onToggle={onToggle}
              />
            ))}
          </g>
        </svg>
      </div>
      <div className="graph-tools">
        <Button label="Zoom in" icon={ZoomIn} look="icon" onClick={() => zoomBy(1.25)} />
        <Button label="Zoom out" icon={ZoomOut} look="icon" onClick={() => zoomBy(0.8)} />
        <Button label="Back to the top" icon={LocateFixed} look="icon" onClick={() => setView(() => home)} />
      </div>
    </div>
  );
}
