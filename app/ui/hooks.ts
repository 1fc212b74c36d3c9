import { type RefCallback, useEffect, useState } from "react";

export interface Size {
  readonly width: number;
  readonly height: number;
}

/** The size of the element that takes the ref. A hidden element keeps its last size. */
export function useSize<T extends Element>(): [RefCallback<T>, Size, T | null] {
  const [element, setElement] = useState<T | null>(null);
  const [size, setSize] = useState<Size>({ width: 0, height: 0 });
  useEffect(() => {
    if (!element) return undefined;
    const observer = new ResizeObserver(([{ contentRect }]) => {
      if (contentRect.width > 0) setSize({ width: contentRect.width, height: contentRect.height });
    });
    observer.observe(element);
    return () => observer.disconnect();
  }, [element]);
  return [setElement, size, element];
}

export interface RowWindow {
  readonly attach: RefCallback<HTMLDivElement>;
  readonly element: HTMLDivElement | null;
  readonly size: Size;
  readonly first: number;
  readonly end: number;
}

const SPARE_ROWS = 12;

/** Which rows of a long list are near the view of the scrolling element. */
export function useRowWindow(count: number, rowHeight: number): RowWindow {
  const [attach, size, element] = useSize<HTMLDivElement>();
  const { height } = size;
  const [top, setTop] = useState(0);
  useEffect(() => {
    const update = (): void => setTop(Math.floor((element?.scrollTop ?? 0) / rowHeight));
    update();
    element?.addEventListener("scroll", update, { passive: true });
    return () => element?.removeEventListener("scroll", update);
  }, [element, rowHeight, height]);
  const rows = Math.ceil(height / rowHeight);
  const first = Math.max(0, Math.min(top, count - rows) - SPARE_ROWS);
  return { attach, element, size, first, end: Math.min(count, first + rows + 2 * SPARE_ROWS) };
}
