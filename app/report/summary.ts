/** A project's results in a few rows, as Markdown and as a picture, for an issue or a post. */
import type { Agreement, Spread } from "../../engine/protocol/index.ts";
import { groupBy, unique } from "../analysis/collections.ts";
import { speedupOf } from "../analysis/speedup.ts";
import { type ProjectDocument, titleOf } from "../share/document.ts";
import { cellOf, comparableTo, deviceOf, withLadders } from "../speedup/everyone.tsx";
import { headlineOf } from "../speedup/ladder.ts";
import { describeDevice } from "../store/devices.ts";
import type { AttributedResults } from "../store/results.ts";
import { describeAgreement } from "../ui/agreement.tsx";
import { formatTime } from "../ui/format.ts";

interface Row {
  readonly name: string;
  readonly time: Spread | null;
  readonly agreement: Agreement | null;
  readonly failure: string | null;
}

/** Variants of one piece of work. The first is the baseline. */
export interface Comparison {
  readonly title: string;
  readonly device: string;
  readonly rows: readonly Row[];
}

/** The ladder, then each benchmark at its last size. */
export function comparisonsOf(results: AttributedResults | undefined): Comparison[] {
  if (!results) return [];
  const ladders = withLadders([results]).map((own) => ({
    title: headlineOf(own.speedup),
    device: deviceOf(own),
    rows: own.speedup.rungs,
  }));
  const benchmarks = [...groupBy(results.measurements, ({ benchmark }) => benchmark)].map(([title, all]) => {
    const { size, sizeLabel } = all[all.length - 1];
    const rows = all.filter((item) => item.size === size);
    return {
      title: size === null ? title : `${title}, ${sizeLabel} ${size}`,
      device: unique(rows.map(({ device }) => describeDevice(device))).join(" and "),
      rows: rows.map((item) => ({ ...item, name: item.variant })),
    };
  });
  return [...ladders, ...benchmarks];
}

export function textsOf(row: Row, [first]: readonly Row[]): { time: string; speedup: string; verdict: string } {
  const speedup = row !== first && speedupOf(row.time, first.time);
  return {
    time: row.time ? `${formatTime(row.time.median)} ± ${formatTime((row.time.high - row.time.low) / 2)}` : "",
    speedup: speedup ? `${speedup.ratio.toFixed(2)}×` : "",
    verdict: row.failure
      ? "failed"
      : row.agreement
        ? describeAgreement(row.agreement)
        : row === first
          ? "baseline"
          : "",
  };
}

/** Names come from scripts and links, and must not become markup where they are pasted. */
const plain = (text: string): string => text.replace(/[\\`*_[\]<>|#]/g, "\\$&").replace(/\s+/g, " ");

function table(header: readonly string[], rows: readonly (readonly string[])[]): string {
  const line = (cells: readonly string[]): string => `| ${cells.join(" | ")} |`;
  const rule = header.map((_, column) => (column === 0 ? "---" : "--:"));
  return [line(header.map(plain)), line(rule), ...rows.map((row) => line(row.map(plain)))].join("\n");
}

export function toMarkdown(document: ProjectDocument, all: readonly AttributedResults[], link: string | null): string {
  const parts = [`### ${plain(titleOf(document))}`, ...(document.note ?? "").split(/\n\s*\n/).map(plain)];
  for (const { title, device, rows } of comparisonsOf(all.at(0))) {
    const cells = rows.map((row) => [row.name, ...Object.values(textsOf(row, rows))]);
    parts.push(`**${plain(title)}**, on ${plain(device)}`, table(["Variant", "Time", "Speedup", "Results"], cells));
  }
  for (const { title, columns, rows } of all.at(0)?.tables ?? []) {
    parts.push(
      `**${plain(title)}**`,
      table(
        columns,
        rows.map((row) => row.map((cell) => String(cell ?? ""))),
      ),
    );
  }
  const ladders = withLadders(all);
  const people = ladders.length > 1 ? comparableTo(ladders[0], ladders) : [];
  const names = unique(people.flatMap(({ speedup }) => speedup.rungs.map(({ name }) => name)));
  const cells = names.map((name) => [name, ...people.map(({ speedup }) => cellOf(speedup, name))]);
  if (people.length > 1) parts.push(table(["Variant", ...people.map(deviceOf)], cells));
  if (link) parts.push(`[Run it on your own device](${link})`);
  return `${parts.filter(Boolean).join("\n\n")}\n`;
}
