import { type DOMAttributes, type PointerEvent, useCallback, useEffect, useRef, useState } from "react";
import { extent } from "../../analysis/collections.ts";
import type { Size } from "../../ui/hooks.ts";
import type { Place } from "./layout.ts";

/** The point of the diagram in the middle of the top edge, and the zoom. */
export interface View {
  readonly x: number;
  readonly y: number;
  readonly zoom: number;
}

export interface Viewport {
  readonly view: View;
  readonly handlers: DOMAttributes<HTMLDivElement>;
  setView(update: (view: View) => View): void;
  pan(across: number, down: number): void;
  zoomBy(factor: number): void;
}

export const HOME: View = { x: 0, y: -14, zoom: 0.9 };
const DRAG_PIXELS = 4;
const FIRST_SCREEN = 700;
const READABLE_ZOOM = 0.8;
const FILLING_ZOOM = 1.15;

/** The top of a diagram, with all its width in view if it can still be read then. */
export function fitTop(places: readonly Place[], width: number): View {
  const top = places.filter(({ y }) => y < FIRST_SCREEN);
  const [left, right] = extent(top.flatMap((place) => [place.x - place.width / 2, place.x + place.width / 2]));
  const zoom = Math.min(FILLING_ZOOM, width / (right - left + 24));
  return zoom >= READABLE_ZOOM ? { ...HOME, x: (left + right) / 2, zoom } : HOME;
}

/** Drag or scroll to pan; pinch, or scroll with Ctrl, to zoom. */
export function useViewport(element: HTMLElement | null, size: Size): Viewport {
  const [view, setView] = useState(HOME);
  const pointers = useRef(new Map<number, { x: number; y: number }>());

  const pan = useCallback((across: number, down: number) => {
    setView(({ x, y, zoom }) => ({ x: x + across / zoom, y: y + down / zoom, zoom }));
  }, []);
  const zoomBy = useCallback(
    (factor: number, left = 0, top = size.height / 2) =>
      setView(({ x, y, zoom: old }) => {
        const zoom = Math.max(0.08, Math.min(2.5, old * factor));
        return { x: x + left / old - left / zoom, y: y + top / old - top / zoom, zoom };
      }),
    [size],
  );

  useEffect(() => {
    const onWheel = (event: WheelEvent): void => {
      event.preventDefault();
      const box = (event.currentTarget as Element).getBoundingClientRect();
      if (!event.ctrlKey && !event.metaKey) return pan(event.deltaX, event.deltaY);
      zoomBy(
        Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 100),
        event.clientX - box.left - box.width / 2,
        event.clientY - box.top,
      );
    };
    element?.addEventListener("wheel", onWheel, { passive: false });
    return () => element?.removeEventListener("wheel", onWheel);
  }, [element, pan, zoomBy]);

  const release = ({ pointerId }: PointerEvent): void => void pointers.current.delete(pointerId);
  const handlers: Viewport["handlers"] = {
    onPointerDown({ clientX: x, clientY: y, pointerId, isPrimary }) {
      if (isPrimary) pointers.current.clear();
      pointers.current.set(pointerId, { x, y });
    },
    onPointerUp: release,
    onPointerCancel: release,
    onPointerMove({ clientX: x, clientY: y, buttons, pointerId, currentTarget }) {
      const from = pointers.current.get(pointerId);
      if (!from || buttons === 0) return;
      // Capturing the pointer takes the click from the box under it, so wait until this is surely a drag.
      if (!currentTarget.hasPointerCapture(pointerId) && Math.hypot(x - from.x, y - from.y) < DRAG_PIXELS) return;
      currentTarget.setPointerCapture(pointerId);
      const other = [...pointers.current.values()].find((place) => place !== from);
      pointers.current.set(pointerId, { x, y });
      if (!other) return pan(from.x - x, from.y - y);
      // A pinch is a zoom about the finger that did not move.
      const [before, after] = [from, { x, y }].map((place) => Math.hypot(place.x - other.x, place.y - other.y) || 1);
      const box = currentTarget.getBoundingClientRect();
      zoomBy(after / before, other.x - box.left - box.width / 2, other.y - box.top);
    },
  };
  return { view, handlers, setView, pan, zoomBy };
}
