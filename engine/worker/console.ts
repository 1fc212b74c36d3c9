import { formatTensor } from "../torch/api/inspect.ts";
import { position } from "../core/events.ts";
import { nn, Tensor } from "../index.ts";
import { type ConsoleLevel, LIMITS, type Report } from "../protocol/index.ts";
import { catchUpOnReports, isHeldUp, release, report, reportLater, track } from "./channel.ts";
import { inspectValues, type Printer } from "./inspect-value.ts";

const MAX_CHARACTERS = 2 ** 25;
const FULL = `The console is full (${LIMITS.consoleLines.toLocaleString("en")} lines or 32 MiB): later output is dropped.\n`;

const printer: Printer<Tensor> = {
  isLeaf: (value) => value instanceof Tensor,
  custom: (value) => (value instanceof nn.Module ? value.toString() : undefined),
};

let lines = 0;
let characters = 0;
const isFull = (): boolean => lines >= LIMITS.consoleLines || characters >= MAX_CHARACTERS;

function admit(level: ConsoleLevel, whole: string, site: number): Report[] {
  if (isFull()) return [];
  const text = whole.slice(0, MAX_CHARACTERS - characters);
  characters += Math.max(text.length, 32);
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) lines++;
  const line: Report = { type: "console", level, text, site };
  return isFull() ? [line, { type: "console", level: "warn", text: FULL, site: 0 }] : [line];
}

/** For text that is whole, and that knows its own line. */
export const printText = (level: ConsoleLevel, text: string, site = 0): void => report(...admit(level, text, site));

let previews = 0;
let previewed = 0;

/** The number of lines that wait for values from a GPU. */
let unread = 0;
export const hasUnreadLines = (): boolean => unread > 0;

const UNREAD = "not read yet: a GPU can answer only once this function returns or awaits";
const UNREADABLE = "could not be read";

/** Only the CPU's values can be had without waiting. */
const previewOf = (part: string | Tensor): string =>
  typeof part === "string" ? part : String(part).replace(/^tensor\(<await [^>]*>/, `tensor(<${UNREAD}>`);

export function print(level: ConsoleLevel, values: readonly unknown[], end = "\n"): void {
  if (isFull()) return;
  const { site } = position;
  const parts = inspectValues(values, printer);
  if (!isHeldUp() && parts.every((part) => typeof part === "string")) {
    return report(...admit(level, parts.join("") + end, site));
  }
  const texts = parts.map((part) => (typeof part === "string" ? part : formatTensor(part)));
  let preview = `<${UNREAD}>`;
  // A read needs the event loop, which a script that goes on to hang never returns to.
  if (previews - previewed < LIMITS.previews) {
    preview = parts.map(previewOf).join("").slice(0, LIMITS.consoleLineLength);
    release([{ type: "preview", id: ++previews, level, text: preview + end, site }]);
  }
  const id = previews;
  const finish = (all: string[]): Report[] => {
    previewed = Math.max(previewed, id);
    return [{ type: "previewed", id }, ...admit(level, all.join("") + end, site)];
  };
  const waits = Number(parts.some((part) => typeof part !== "string" && part.device !== "cpu"));
  unread += waits;
  const read = Promise.all(texts).finally(() => (unread -= waits));
  reportLater(read.then(finish, () => finish([preview.replaceAll(UNREAD, UNREADABLE)])));
  // A failed read still ends the run.
  track(read);
}

/** For a chart or a picture that has waited long, since only a logged tensor says so by itself. */
export function explainWait(): void {
  if (previews > previewed) return;
  const id = ++previews;
  release([{ type: "preview", id, level: "log", text: `<Output is ${UNREAD}>\n`, site: position.site }]);
  reportLater(Promise.resolve([{ type: "previewed", id }]));
  track(catchUpOnReports().then(() => (previewed = Math.max(previewed, id))));
}

export function installConsole(): void {
  const timers = new Map<string, number>();
  const counts = new Map<string, number>();
  const log = (...values: unknown[]): void => print("log", values);
  const table = (rows: unknown): void => (Array.isArray(rows) ? rows : [rows]).forEach((row) => log(row));
  Object.assign(console, {
    log,
    info: log,
    debug: log,
    dir: log,
    trace: log,
    group: log,
    groupCollapsed: log,
    count: (label = "default") => log(`${label}:`, counts.set(label, (counts.get(label) ?? 0) + 1).get(label)),
    table,
    warn: (...values: unknown[]) => print("warn", values),
    error: (...values: unknown[]) => print("error", values),
    assert: (holds: unknown, ...values: unknown[]) => holds || print("error", ["Assertion failed:", ...values]),
    time: (label = "default") => timers.set(label, performance.now()),
    timeEnd: (label = "default") => log(`${label}: ${(performance.now() - (timers.get(label) ?? NaN)).toFixed(1)} ms`),
  });
}
