/** The files that a run reads by ranges: the project's, and downloads. */
import { blobAsFile, type RangedFile } from "../../engine/protocol/ranged-file.ts";
import { askConsent } from "../store/consent.ts";
import { readDataFile } from "../store/data-files.ts";
import { useRun } from "../store/run.ts";
import { formatBytes } from "../ui/format.ts";
import { openForScript } from "./download.ts";

/** After this long with no read, the script is taken to be done with its files. A later read opens one again. */
const IDLE_MILLISECONDS = 1000;
/** A model comes in thousands of reads. */
const REDRAW_MILLISECONDS = 200;

class RangedFiles {
  private readonly run: AbortSignal;
  private readonly files = new Map<string, RangedFile>();
  private last: Promise<unknown> = Promise.resolve();
  private idle: ReturnType<typeof setTimeout> | undefined;
  private shown: object | undefined;
  private shownAt = -Infinity;

  constructor(run: AbortSignal) {
    this.run = run;
  }

  /** Gives its size, as one float64. */
  open(source: string): Promise<ArrayBuffer> {
    return this.inTurn(async () => {
      const file = source.includes("://")
        ? await openForScript(source, {
            signal: this.run,
            consent: (target) => askConsent(target, this.run),
            progress: (loaded, total) => this.show(loaded, total),
          })
        : blobAsFile(await readDataFile(source));
      this.files.get(source)?.pause?.();
      this.files.set(source, file);
      return Float64Array.of(file.size).buffer;
    });
  }

  read(source: string, start: number, length: number): Promise<ArrayBuffer> {
    return this.inTurn(async () => {
      const file = this.files.get(source);
      if (!file || start + length > file.size)
        throw new Error(`${source} has no bytes from ${start} to ${start + length}.`);
      const bytes = await file.read(start, length);
      this.show(start + length, file.size);
      return bytes.buffer;
    });
  }

  private show(loaded: number, total: number | null): void {
    if (loaded !== total && performance.now() - this.shownAt < REDRAW_MILLISECONDS) return;
    this.shownAt = performance.now();
    const label = `${formatBytes(loaded)}${total ? ` of ${formatBytes(total)}` : ""} read`;
    if (!this.run.aborted)
      useRun.setState({ progress: (this.shown = { fraction: total ? loaded / total : 0, label }) });
  }

  private inTurn<T>(work: () => Promise<T>): Promise<T> {
    const done = this.last.then(() => (clearTimeout(this.idle), work()));
    this.last = done.catch(() => undefined).then(() => (this.idle = setTimeout(() => this.rest(), IDLE_MILLISECONDS)));
    return done;
  }

  private rest(): void {
    for (const file of this.files.values()) file.pause?.();
    if (useRun.getState().progress === this.shown) useRun.setState({ progress: null });
  }
}

const ofRuns = new WeakMap<AbortSignal, RangedFiles>();

export function rangedFilesOf(run: AbortSignal): RangedFiles {
  const files = ofRuns.get(run) ?? new RangedFiles(run);
  ofRuns.set(run, files);
  return files;
}
