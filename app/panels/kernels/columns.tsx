import type { ReactNode } from "react";
import { type KernelEntry, type Usage, workOf } from "../../analysis/catalog.ts";
import type { Attainment } from "../../analysis/roofline.ts";
import type { Column } from "../../ui/data-table.tsx";
import { formatBytes, formatCount, formatKernelTime, formatShare } from "../../ui/format.ts";
import { KernelName } from "../../ui/kernel-name.tsx";

export interface KernelRow extends KernelEntry {
  readonly usage: Usage | undefined;
  readonly attained: Attainment | undefined;
}

function numeric(
  title: string,
  hint: string,
  width: number,
  value: (row: KernelRow) => number | undefined,
  format: (value: number) => string,
): Column<KernelRow> {
  const cell = (row: KernelRow): string => {
    const amount = value(row);
    return amount === undefined ? "–" : format(amount);
  };
  return { title, hint, width, className: "number", cell, sortKey: (row) => value(row) ?? -1 };
}

/** The work of a user's kernel, and that under a block mask, is not known. */
const counted = ({ kind }: KernelRow["kernel"], amount: number): number | undefined =>
  amount === 0 && /^(block|attention)/.test(kind) ? undefined : amount;

/** A share past the ceiling would only tell that the ceiling does not hold for this kernel. */
function Meter({ share, bound }: Attainment): ReactNode {
  const cause = bound === "memory" ? ", as a kernel can be whose data stays in a cache" : "";
  return (
    <span
      className="meter"
      title={share > 1 ? `Faster than the measured ${bound} ceiling${cause}` : `of the ${bound} ceiling`}
      style={{ backgroundSize: `${Math.min(share, 1) * 100}% 2px, 100% 2px` }}
    >
      {share > 1 ? "reached" : formatShare(share)}
    </span>
  );
}

export const COLUMNS: readonly Column<KernelRow>[] = [
  { title: "Kernel", cell: (row) => <KernelName entry={row} />, sortKey: ({ kernel }) => kernel.name },
  numeric("Calls", "Launches in the profile", 44, ({ usage }) => usage?.calls, String),
  numeric(
    "Time",
    "Device time of those launches together. The browser's clock may tick only every 0.1 ms",
    62,
    ({ usage }) => usage?.milliseconds,
    formatKernelTime,
  ),
  numeric(
    "Bytes",
    "Read and written by one launch, on average",
    64,
    ({ kernel, usage }) => counted(kernel, workOf(kernel, usage).bytes),
    formatBytes,
  ),
  numeric(
    "FLOPs",
    "Of one launch, on average",
    56,
    ({ kernel, usage }) => counted(kernel, workOf(kernel, usage).flops),
    formatCount,
  ),
  {
    title: "Ceiling",
    hint: "Share of this device's measured memory or compute ceiling, whichever is nearer",
    width: 58,
    className: "number",
    sortKey: ({ attained }) => attained?.share ?? -1,
    cell: ({ attained }) => (attained ? <Meter {...attained} /> : "–"),
  },
];
