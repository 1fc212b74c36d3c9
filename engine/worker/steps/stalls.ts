/** Times the reads and the graph breaks of each line. Only the workers of a ladder are patched, so runs pay nothing. */
import { WebGpuRuntime } from "../../backend/runtime/webgpu/runtime.ts";
import { position } from "../../core/events.ts";
import { CompiledCall, GraphCache } from "../../host/index.ts";
import type { Stall } from "../../protocol/index.ts";

export class Stalls {
  private readonly totals = new Map<string, { -readonly [K in keyof Stall]: Stall[K] }>();
  private steps = 0;
  private open: Omit<Stall, "count">[] = [];
  /** The last read that began. An earlier one that is still under way has not held the script up. */
  private reading: object | undefined;

  constructor() {
    this.timeReads();
    this.timeBreaks();
  }

  /** The script is about to wait for us, and not for a read of its own. */
  forgetRead(): void {
    this.reading = undefined;
  }

  forgetLap(): void {
    this.open = [];
  }

  /** With `isFirst`, the earlier laps no longer count. */
  endLap(steps: number, isFirst = false): void {
    if (isFirst) {
      this.totals.clear();
      this.steps = 0;
    }
    this.steps += steps;
    for (const { kind, site, milliseconds } of this.open) {
      const total = this.totals.get(`${kind} ${site}`) ?? { kind, site, count: 0, milliseconds: 0 };
      this.totals.set(`${kind} ${site}`, total);
      total.count++;
      total.milliseconds += milliseconds;
    }
    this.open = [];
  }

  perStep(): Stall[] {
    const { steps } = this;
    return [...this.totals.values()].map((total) => ({
      ...total,
      count: total.count / steps,
      milliseconds: total.milliseconds / steps,
    }));
  }

  private timeReads(): void {
    const { download } = WebGpuRuntime.prototype;
    const begin = (): (() => void) => {
      const [read, { site }, start] = [(this.reading = {}), position, performance.now()];
      return () => {
        // A script that did not wait has gone on to other lines.
        if (this.reading !== read || position.site !== site) return;
        this.open.push({ kind: "read", site, milliseconds: performance.now() - start });
      };
    };
    WebGpuRuntime.prototype.download = function (...range) {
      const end = begin();
      return download.apply(this, range).finally(end);
    };
  }

  private timeBreaks(): void {
    let hasBroken = false;
    const { notify } = GraphCache.prototype;
    GraphCache.prototype.notify = function (kind, reason) {
      hasBroken ||= kind === "graph-break";
      notify.call(this, kind, reason);
    };
    const time = (work: () => void): void => {
      const [{ site }, start] = [position, performance.now()];
      hasBroken = false;
      work();
      if (hasBroken) this.open.push({ kind: "break", site, milliseconds: performance.now() - start });
    };
    const { flush, runAndBreak } = CompiledCall.prototype;
    CompiledCall.prototype.flush = function (...args) {
      time(() => flush.apply(this, args));
    };
    CompiledCall.prototype.runAndBreak = function (reason) {
      time(() => runAndBreak.call(this, reason));
    };
  }
}
