/** A step that returns a promise holds up all that follow it. */
type Step = () => Promise<void> | void;

/** Keeps work in the order of its calls while the head of it waits for a pipeline or for memory. */
export class WorkOrder {
  /** While this is set, new work must go through `add`. */
  blocked = false;
  private steps: Step[] = [];

  /** `beforeWait` runs whenever the line stalls. */
  constructor(
    private readonly beforeWait: () => void,
    private readonly onError: (error: Error) => void,
  ) {}

  /** Runs the step at once if nothing waits. */
  add(step: Step): void {
    this.steps.push(step);
    if (!this.blocked) void this.drain();
  }

  /** Starts `start` in its turn. What follows does not wait for its result. */
  ask<T>(start: () => Promise<T>): Promise<T> {
    return new Promise((resolve) => this.add(() => resolve((async () => start())())));
  }

  private async drain(): Promise<void> {
    this.blocked = true;
    while (this.steps.length > 0) {
      const { steps } = this;
      this.steps = [];
      for (const step of steps) {
        try {
          const wait = step();
          if (!wait) continue;
          this.beforeWait();
          await wait;
        } catch (error) {
          this.onError(error as Error);
        }
      }
    }
    this.blocked = false;
  }
}
