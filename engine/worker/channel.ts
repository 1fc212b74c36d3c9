/** The worker's end of its port. Reports leave in the order of the calls, even where their content comes late. */
import type { AppMessage, HostRequest, Job, Report, WorkerMessage } from "../protocol/index.ts";

/**
 * Reports go at once, in case the script then hangs. A flood uses up their allowance, and goes in batches. The
 * console's allowance is large, since its last lines tell where a script hangs.
 */
const ALLOWANCE = { console: 4000, other: 20 };
const REFILL_PER_MILLISECOND = 0.4;
const BATCH_MILLISECONDS = 50;

interface Slot {
  reports?: readonly Report[];
  filled?: Promise<void>;
}

let port: MessagePort | undefined;
let slots: Slot[] = [];
let batch: Report[] = [];
const spent = { console: 0, other: 0 };
let lastRelease = 0;
let timer: ReturnType<typeof setTimeout> | undefined;
const late = new Set<Promise<void>>();
const waiting = new Map<number, { resolve(bytes: ArrayBuffer): void; reject(error: Error): void }>();
let nextRequest = 0;

export const post = (message: WorkerMessage): void => port?.postMessage(message);

export function connect(to: MessagePort, onJob: (job: Job) => void, onStop?: () => void): void {
  port = to;
  port.onmessage = ({ data }: MessageEvent<AppMessage>) => {
    if (data.type === "stop") return onStop?.();
    if (data.type !== "reply" && data.type !== "refusal") return onJob(data);
    if (data.type === "reply") waiting.get(data.id)?.resolve(data.bytes);
    else waiting.get(data.id)?.reject(Object.assign(new Error(data.reason), { status: data.status }));
    waiting.delete(data.id);
  };
}

export function flush(): void {
  clearTimeout(timer);
  timer = undefined;
  if (batch.length > 0) post({ type: "reports", reports: batch });
  batch = [];
}

/** Only the last state of these matters, so a flood of them costs the page nothing. */
function supersedes(next: Report, last: Report): boolean {
  if (next.type === "picture") return last.type === "picture" && last.picture.title === next.picture.title;
  if (next.type === "table") return last.type === "table" && last.table.title === next.table.title;
  return (next.type === "progress" || next.type === "tuning") && last.type === next.type;
}

const isConsole = ({ type }: Report): boolean => type === "console" || type === "preview" || type === "previewed";

function enqueue(next: Report): void {
  if (next.type === "points") {
    const last = batch.findLast(
      (item) => item.type === "points" && item.chart === next.chart && item.series === next.series,
    );
    if (last?.type === "points" && next.x.length === 1) {
      (last.x as number[]).push(next.x[0]);
      (last.y as (number | null)[]).push(next.y[0]);
      return;
    }
  }
  const stale = isConsole(next) ? -1 : batch.findLastIndex((item) => supersedes(next, item));
  if (stale >= 0) batch[stale] = next;
  else batch.push(next);
}

/** Goes ahead of any reports that are held up. */
export function release(reports: readonly Report[]): void {
  for (const item of reports) enqueue(item);
  const now = performance.now();
  for (const kind of ["console", "other"] as const) {
    spent[kind] = Math.max(0, spent[kind] - (now - lastRelease) * REFILL_PER_MILLISECOND);
  }
  lastRelease = now;
  const kind = reports.some(isConsole) ? "console" : "other";
  if (spent[kind] + 1 > ALLOWANCE[kind]) return void (timer ??= setTimeout(flush, BATCH_MILLISECONDS));
  spent[kind]++;
  flush();
}

export const isHeldUp = (): boolean => slots.length > 0;
export const oldestHeldUp = (): object | undefined => (isHeldUp() ? slots[0] : undefined);

export function report(...reports: Report[]): void {
  if (slots.length > 0) slots.push({ reports });
  else release(reports);
}

/** Holds a place in the order for reports that wait on a device. A failure is left as an unhandled rejection. */
export function reportLater(reports: Promise<readonly Report[]>): void {
  const slot: Slot = {};
  slots.push(slot);
  const fill = (content: readonly Report[]): void => {
    slot.reports = content;
    if (slots[0] !== slot) return;
    const blocked = slots.findIndex((item) => !item.reports);
    const ready = blocked < 0 ? slots : slots.slice(0, blocked);
    slots = blocked < 0 ? [] : slots.slice(blocked);
    release(ready.flatMap((item) => item.reports ?? []));
  };
  slot.filled = reports.then(fill, (error: unknown) => {
    fill([]);
    throw error;
  });
  track(slot.filled);
}

/** Waits until all that is held up by now has left. */
export async function catchUpOnReports(): Promise<void> {
  await Promise.allSettled(slots.map(({ filled }) => filled));
  flush();
}

/** The run does not end before this does, though the script may not have awaited it. */
export function track(work: Promise<unknown>): void {
  const done: Promise<void> = work.then(() => void late.delete(done));
  late.add(done);
}

/** Waits for all late work, and rejects with the first failure among it. */
export async function settle(): Promise<void> {
  while (late.size > 0) await Promise.all(late);
}

export function request(content: HostRequest): Promise<ArrayBuffer> {
  flush();
  return new Promise((resolve, reject) => {
    waiting.set(nextRequest, { resolve, reject });
    post({ type: "request", id: nextRequest++, request: content });
  });
}
