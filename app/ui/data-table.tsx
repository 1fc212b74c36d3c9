import { type KeyboardEvent, type ReactNode, useEffect } from "react";
import { sum } from "../analysis/collections.ts";
import { useRowWindow } from "./hooks.ts";

export interface Column<T> {
  readonly title: string;
  readonly hint?: string;
  /** In pixels. The one column without a width takes the rest. */
  readonly width?: number;
  readonly className?: string;
  cell(row: T): ReactNode;
  sortKey?(row: T): number | string;
}

export interface Sorting {
  readonly title: string;
  readonly descending: boolean;
}

export function sortRows<T>(rows: readonly T[], columns: readonly Column<T>[], sorting: Sorting): readonly T[] {
  const key = columns.find(({ title }) => title === sorting.title)?.sortKey;
  const order = (a: number | string, b: number | string): number => (a < b ? -1 : Number(a > b));
  return key ? rows.toSorted((a, b) => order(key(a), key(b)) * (sorting.descending ? -1 : 1)) : rows;
}

interface Props<T> {
  readonly label: string;
  readonly rows: readonly T[];
  readonly columns: readonly Column<T>[];
  /** The index of the row that is open. */
  readonly current: number;
  readonly sorting?: Sorting;
  /** A row has two lines, of which the first cell may fill the upper one. */
  readonly isTall?: boolean;
  isLinked?(row: T): boolean;
  onSort?(sorting: Sorting): void;
  onPick(row: T): void;
}

const LINE_HEIGHT = 24;
const TALL = { height: 36, flexibleWidth: 90 };
const FLEXIBLE_WIDTH = 165;

/** A table of any length with one open row, which the arrow keys move. */
export function DataTable<T>({
  label,
  rows,
  columns,
  current,
  sorting,
  isTall,
  isLinked,
  onSort,
  onPick,
}: Props<T>): ReactNode {
  const height = isTall ? TALL.height : LINE_HEIGHT;
  const { attach, element, first, end } = useRowWindow(rows.length, height);
  useEffect(() => {
    if (!element || current < 0) return;
    const [top, room] = [current * height, element.clientHeight - height - LINE_HEIGHT - 2];
    if (top < element.scrollTop || top > element.scrollTop + room) element.scrollTo({ top: top - room / 2 });
  }, [element, current, height]);
  const onKeyDown = (event: KeyboardEvent): void => {
    const targets: Record<string, number> = {
      ArrowDown: current + 1,
      ArrowUp: current - 1,
      Home: 0,
      End: rows.length - 1,
      Enter: current,
    };
    const row = event.target === event.currentTarget ? rows[targets[event.key]] : undefined;
    if (row === undefined) return;
    event.preventDefault();
    onPick(row);
  };
  const heading = ({ title, hint, width, className, sortKey }: Column<T>): ReactNode => {
    const sorted = sorting?.title === title;
    const direction = sorting?.descending ? "descending" : "ascending";
    const sort = (): void => onSort?.({ title, descending: sorted ? !sorting.descending : width !== undefined });
    return (
      <th key={title} title={hint} className={className} style={{ width }} aria-sort={sorted ? direction : undefined}>
        {sortKey && onSort ? (
          <button type="button" onClick={sort}>
            {title}
          </button>
        ) : (
          title
        )}
      </th>
    );
  };
  return (
    <div
      ref={attach}
      className="scroller data-table"
      role="group"
      aria-label={label}
      tabIndex={0}
      onKeyDown={onKeyDown}
    >
      <table
        className={isTall ? "table tall" : "table"}
        style={{ minWidth: sum(columns.map(({ width }) => width ?? (isTall ? TALL.flexibleWidth : FLEXIBLE_WIDTH))) }}
        aria-rowcount={rows.length + 1}
      >
        <thead>
          <tr>{columns.map(heading)}</tr>
        </thead>
        <tbody>
          <tr aria-hidden style={{ height: first * height }} />
          {rows.slice(first, end).map((row, offset) => (
            <tr
              key={first + offset}
              aria-rowindex={first + offset + 2}
              aria-current={first + offset === current}
              className={isLinked?.(row) ? "linked" : undefined}
              onClick={() => onPick(row)}
            >
              {columns.map(({ title, className, cell }) => (
                <td key={title} className={className}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
          <tr aria-hidden style={{ height: (rows.length - end) * height }} />
        </tbody>
      </table>
    </div>
  );
}
