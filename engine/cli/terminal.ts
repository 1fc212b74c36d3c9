/** Takes the app's place at the other end of the playground's helpers: reports are printed, and files are the folder's. */
import { writeSync } from "node:fs";
import { mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { ArgumentError } from "../core/errors.ts";
import { init } from "../index.ts";
import type { AppMessage, Cell, HostRequest, Measurement, Report, WorkerMessage } from "../protocol/index.ts";
import { connect, flush } from "../worker/channel.ts";
import { describeDevice } from "../worker/measure.ts";
import * as playground from "../worker/playground/index.ts";
import { kernelTimes } from "../worker/python/kernel-times.ts";
import { session } from "../worker/session.ts";

/** Whether there is a GPU. The run's device becomes that one, unless it is software. */
export async function startDevices(): Promise<boolean> {
  const hasGpu = (await init()).includes("webgpu");
  if (hasGpu && !describeDevice("webgpu").software) Object.assign(session, { device: "webgpu", size: "large" });
  return hasGpu;
}

export async function listFolder(): Promise<void> {
  const entries = await readdir(".", { withFileTypes: true });
  session.files = entries.filter((entry) => entry.isFile()).map(({ name }) => name);
}

const shown = (cell: Cell): string => (typeof cell === "number" ? String(+cell.toPrecision(6)) : String(cell ?? ""));

function tableText(title: string, rows: readonly (readonly Cell[])[]): string {
  const texts = rows.map((row) => row.map(shown));
  const widths = texts[0].map((_, column) => Math.max(...texts.map((row) => row[column].length)));
  const lines = texts.map((row) => row.map((text, column) => text.padEnd(widths[column])).join("  "));
  return `${[title, ...lines.map((line) => `  ${line.trimEnd()}`)].join("\n")}\n`;
}

function measurementText({ benchmark, variant, size, sizeLabel, time, agreement, failure }: Measurement): string {
  const name = `${benchmark}, ${variant}${size === null ? "" : `, ${sizeLabel} ${size}`}`;
  const outcome = failure ?? `${shown(time?.median ?? null)} ms`;
  return `${name}: ${outcome}${agreement?.agrees === false ? " (its result differs)" : ""}\n`;
}

let hasBar = false;

/** At once, so that it keeps its place among what Python prints. */
function print(descriptor: 1 | 2, text: string): void {
  if (hasBar) writeSync(2, "\r\x1b[K");
  hasBar = false;
  process[descriptor === 1 ? "stdout" : "stderr"].write(text);
}

/** A figure is reported again and again as it settles. Only the last is printed, once something else is. */
const figures = new Map<string, string>();

export function printFigures(): void {
  for (const text of figures.values()) print(1, text);
  figures.clear();
}

function show(report: Report): void {
  if (report.type === "console" || report.type === "table") printFigures();
  if (report.type === "console") return print(report.level === "log" ? 1 : 2, report.text);
  if (report.type === "table")
    return print(1, tableText(report.table.title, [report.table.columns, ...report.table.rows]));
  if (report.type === "measurement") {
    const { benchmark, variant, size } = report.measurement;
    figures.set(JSON.stringify([benchmark, variant, size]), measurementText(report.measurement));
  }
  if (report.type === "picture")
    return print(2, `${report.picture.title}: a picture, which only the playground shows\n`);
  if (report.type === "profile") {
    const { label, timings } = report.profile;
    const total = timings.reduce((sum, { duration }) => sum + duration, 0);
    figures.set(label, `${label}: ${timings.length} launches in ${shown(total)} ms\n`);
  }
  if (report.type === "progress" && process.stderr.isTTY) {
    const bar = `${"█".repeat(20 * report.fraction).padEnd(20, "░")} ${report.label}`;
    print(2, report.fraction < 1 ? bar.slice(0, process.stderr.columns - 1) : "");
    hasBar = report.fraction < 1;
  }
}

async function answer(request: HostRequest): Promise<ArrayBuffer> {
  if (request.type === "read") return new Uint8Array(await readFile(request.name)).buffer;
  if (request.type === "save") {
    await mkdir(dirname(request.name), { recursive: true });
    await writeFile(request.name, request.bytes);
    return new ArrayBuffer(0);
  }
  if (request.type !== "fetch") throw new ArgumentError(`Only the playground has "${request.type}".`);
  const response = await fetch(request.url);
  if (!response.ok)
    throw Object.assign(new Error(`${request.url}: ${response.statusText}`), { status: response.status });
  return response.arrayBuffer();
}

/** Gives the helpers. */
export function openTerminal(): Readonly<Record<string, unknown>> {
  const port = {
    onmessage: (_: { data: AppMessage }): void => undefined,
    postMessage(message: WorkerMessage): void {
      if (message.type === "reports") message.reports.forEach(show);
      if (message.type !== "request") return;
      const { id } = message;
      answer(message.request).then(
        (bytes) => port.onmessage({ data: { type: "reply", id, bytes } }),
        ({ message: reason, status }: Error & { status?: number }) =>
          port.onmessage({ data: { type: "refusal", id, reason, status } }),
      );
    },
  };
  connect(port as unknown as MessagePort, () => undefined);
  // What Python prints does not pass here, so the figures are printed before it goes on.
  const printing =
    (helper: (...args: never[]) => Promise<unknown>) =>
    (...args: never[]): Promise<unknown> =>
      helper(...args).finally(() => (flush(), printFigures()));
  return {
    ...playground,
    kernelTimes,
    benchmark: printing(playground.benchmark),
    profile: printing(playground.profile),
  };
}
