import { type ReactNode, useState } from "react";
import type { MeshDimension, PlannedTensor, ShardingPlan } from "../../../engine/protocol/index.ts";
import { Search } from "../../ui/controls.tsx";
import { type Column, DataTable, type Sorting, sortRows } from "../../ui/data-table.tsx";
import { formatBytes, matches, shortType } from "../../ui/format.ts";
import { seriesColor } from "../../ui/line-chart.tsx";

const [WIDTH, HEIGHT] = [44, 18];
/** More parts than this would be thinner than a pixel. */
const MAX_PARTS = 4;

type Run = readonly [start: number, length: number];

/** The tensor as a sheet, with a line for each cut and rank 0's shard filled in. Its last dimension runs across. */
function Sheet({ tensor, mesh }: { tensor: PlannedTensor; mesh: readonly MeshDimension[] }): ReactNode {
  const shares: Run[][] = [[[0, 1]], [[0, 1]]];
  const lines: ReactNode[] = [];
  for (const { dim, mesh_dim, split_factor } of tensor.cuts) {
    const axis = Number(dim > 0);
    const [parts, blocks] = [Math.min(mesh[mesh_dim]?.size ?? 1, MAX_PARTS), Math.min(split_factor, MAX_PARTS)];
    const isFirst = shares[axis][0][1] === 1;
    for (let at = 1; isFirst && at < parts * blocks; at++) {
      const place = at / (parts * blocks);
      const box =
        axis === 0
          ? { y: place * HEIGHT - 0.25, width: WIDTH, height: 0.5 }
          : { x: place * WIDTH - 0.25, width: 0.5, height: HEIGHT };
      lines.push(<rect key={lines.length} {...box} fill="var(--edge)" />);
    }
    shares[axis] = shares[axis]
      .flatMap(([start, length]) =>
        Array.from({ length: blocks }, (_, block): Run => [start + (block * length) / blocks, length / blocks / parts]),
      )
      .slice(0, 16);
  }
  const boxes = shares[0].flatMap(([y, height]) =>
    shares[1].map(([x, width]) => ({
      x: x * WIDTH,
      y: y * HEIGHT,
      width: Math.max(width * WIDTH, 1.5),
      height: Math.max(height * HEIGHT, 1.5),
    })),
  );
  return (
    <svg className="sheet" width={WIDTH} height={HEIGHT} aria-hidden>
      <rect width={WIDTH} height={HEIGHT} fill="var(--grid)" />
      {lines}
      {boxes.map((box, at) => (
        <rect key={at} {...box} fill={seriesColor(0)} fillOpacity={tensor.cuts.length > 0 ? 1 : 0.45} />
      ))}
    </svg>
  );
}

const shapeOf = (shape: readonly number[]): string => `[${shape.join(", ")}]`;

/** `Shard(0, split_factor=3)` as `Shard(0) ×3`. */
const shortPlacement = (text = ""): string => text.replace(/, split_factor=(\d+)\)/, ") ×$1").replace("()", "");

export function Tensors({ plan: { tensors, mesh } }: { plan: ShardingPlan }): ReactNode {
  const [query, setQuery] = useState("");
  const [sorting, setSorting] = useState<Sorting>({ title: "", descending: false });
  const [picked, setPicked] = useState<PlannedTensor>();
  const columns: Column<PlannedTensor>[] = [
    {
      title: "Cut",
      hint: "A sketch, with rank 0's shard filled in",
      width: 60,
      cell: (tensor) => <Sheet tensor={tensor} mesh={mesh} />,
    },
    {
      title: "Tensor",
      sortKey: ({ name }) => name,
      cell: ({ name, role }) => (
        <span title={name}>
          {name} {role !== "parameter" && <span className="muted">{role}</span>}
        </span>
      ),
    },
    { title: "Shape", width: 150, cell: ({ dtype, shape }) => shortType(dtype) + shapeOf(shape) },
    ...mesh.map(({ name }, dim) => ({
      title: `On ${name}`,
      width: 92,
      cell: ({ placements }: PlannedTensor) => shortPlacement(placements[dim]),
    })),
    { title: "On rank 0", width: 120, cell: ({ local_shape }) => shapeOf(local_shape) },
    {
      title: "Bytes",
      hint: "On rank 0",
      width: 76,
      className: "number",
      sortKey: ({ local_bytes }) => local_bytes,
      cell: ({ local_bytes }) => formatBytes(local_bytes),
    },
  ];
  const found = tensors.filter(({ name, role, placements }) =>
    matches(query, `${name} ${role} ${placements.join(" ")}`),
  );
  const rows = sortRows(found, columns, sorting);
  return (
    <>
      <div className="bar">
        <Search label="Filter the tensors" value={query} onChange={setQuery} />
      </div>
      <DataTable
        label="Tensors"
        rows={rows}
        columns={columns}
        current={picked ? rows.indexOf(picked) : -1}
        sorting={sorting}
        onSort={setSorting}
        onPick={setPicked}
      />
    </>
  );
}
