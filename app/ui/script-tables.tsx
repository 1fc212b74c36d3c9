import type { ReactNode } from "react";
import type { Cell, Table } from "../../engine/protocol/index.ts";
import { type AttributedResults, titleAtSize } from "../store/results.ts";
import { Scroller } from "./controls.tsx";
import { Figure } from "./figure.tsx";
import { formatNumber } from "./format.ts";

const LONG_TEXT = 40;

function show(cell: Cell): ReactNode {
  if (typeof cell === "boolean") return <span className={`badge ${cell ? "good" : "bad"}`}>{cell ? "yes" : "no"}</span>;
  if (typeof cell !== "number") return cell;
  return Number.isInteger(cell) ? cell.toLocaleString("en") : formatNumber(cell);
}

function classOf(cells: readonly Cell[]): string | undefined {
  if (cells.some((cell) => typeof cell === "string" && cell.length > LONG_TEXT)) return "wrap";
  return cells.some((cell) => typeof cell === "string") ? undefined : "number";
}

function ScriptTable({
  table: { columns, rows },
  title,
  note,
}: {
  table: Table;
  title: string;
  note: string;
}): ReactNode {
  const classes = columns.map((_, column) => classOf(rows.map((row) => row[column])));
  return (
    <Figure title={title} note={note} className="benchmark script-table" drawn={false} rows={() => [columns, ...rows]}>
      <Scroller label={`Rows of ${title}`}>
        <table className="table">
          <thead>
            <tr>
              {columns.map((name, column) => (
                <th key={column} className={classes[column]}>
                  {name}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map((row, index) => (
              <tr key={index}>
                {row.map((cell, column) => (
                  <td key={column} className={classes[column]}>
                    {show(cell)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </Scroller>
    </Figure>
  );
}

/** What scripts showed with `table`. Different people's tables of one title stand together. */
export function ScriptTables({ results }: { results: readonly AttributedResults[] }): ReactNode {
  const labelled = results.some(({ own }) => !own);
  const all = results.flatMap((owner) => owner.tables.map((table) => ({ table, owner })));
  const titleOf = titleAtSize(results);
  const rank = (title: string): number => all.findIndex(({ table }) => table.title === title);
  return all
    .toSorted((a, b) => rank(a.table.title) - rank(b.table.title))
    .map(({ table, owner }, index) => (
      <ScriptTable
        key={index}
        table={table}
        title={titleOf(labelled ? `${owner.who}: ${table.title}` : table.title, owner)}
        note={owner.device.software ? "on a software adapter" : ""}
      />
    ));
}
