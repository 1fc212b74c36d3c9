import { DeviceError, OutOfMemoryError } from "../../../core/errors.ts";

export const SCOPES: readonly GPUErrorFilter[] = ["validation", "internal", "out-of-memory"];
const LOST_WORK = "Queued work was dropped, so no tensor on this device can be trusted: start the program again.";

/**
 * WebGPU drops a whole batch that has one bad command, and says so only later. Error scopes stay open at all times,
 * and each read closes them, so that a read never gives values that dropped work should have written.
 */
export class Faults {
  /** Work of unknown extent was lost: every read from now on fails. */
  fatal: Error | undefined;
  private passing: Error | undefined;
  private checked: Promise<void> | undefined;

  constructor(private readonly device: GPUDevice) {
    this.open();
    void device.lost.then(({ message, reason }) => {
      this.fatal = new DeviceError(`The GPU was lost (${message || reason}). ${LOST_WORK}`);
    });
  }

  /** For a failure whose victims are marked one by one. The next read reports it, once. */
  report(error: Error): void {
    this.passing ??= error;
  }

  /** Rejects with what went wrong in the work that has been submitted so far, or before `checked` was asked for. */
  async collect(checked = this.check()): Promise<void> {
    const { passing } = this;
    this.passing = undefined;
    await checked;
    const error = this.fatal ?? passing;
    if (error) throw error;
  }

  /** Settles when `fatal` tells of all the work that has been submitted so far. */
  check(): Promise<unknown> {
    // A lost device may reject these; `fatal` then has the reason.
    const scopes = SCOPES.map(() => this.device.popErrorScope().catch(() => null));
    this.open();
    return (this.checked = Promise.all([this.checked, ...scopes]).then(([, memory, ...others]) => {
      const other = others.find((error) => error !== null);
      if (memory) this.fatal ??= new OutOfMemoryError(`The GPU ran out of memory: ${memory.message}\n${LOST_WORK}`);
      if (other) this.fatal ??= new DeviceError(`The GPU refused a command: ${other.message}\n${LOST_WORK}`);
    }));
  }

  private open(): void {
    for (const filter of SCOPES) this.device.pushErrorScope(filter);
  }
}
