/** Runs code for its shapes alone: operators give tensors that have no elements, and nothing is allocated or changed. */
import { StateError } from "../../core/errors.ts";
import { currentOrigin, nameOfSite } from "../../core/events.ts";
import { withModes } from "../../core/modes.ts";
import { type Application, type Capture, withoutCapture } from "../dispatch/apply.ts";
import { default_generator } from "../tensor/generator.ts";
import type { Storage } from "../tensor/storage.ts";
import { SavedFields } from "./saved-fields.ts";

export class ShapesOnly implements Capture {
  readonly shapesOnly = true;
  private readonly fields = new SavedFields();
  private readonly versions = new Map<Storage, number>();

  /** `failure` starts the message for code that needs real values. */
  constructor(private readonly failure: string) {}

  record({ signature, outputs }: Application): boolean {
    const { measured, record } = signature.call;
    if (measured === null && signature.returned.length > 0)
      this.flush(`the shape of ${record.name}'s result depends on data`);
    signature.outputs.forEach(({ kind }, index) => {
      const { storage } = outputs[index];
      if (kind === "write" && !this.versions.has(storage)) this.versions.set(storage, storage.version);
    });
    return true;
  }

  flush(reason: string): void {
    const { site } = currentOrigin();
    throw new StateError(`${this.failure}: ${reason}${site === 0 ? "" : ` at ${nameOfSite(site)}`}`);
  }

  watch(holder: object): void {
    this.fields.save(holder);
  }

  run<T>(body: () => T): T {
    const random = default_generator.get_state();
    try {
      const result = withoutCapture("shapes were traced", () => withModes({ capture: this, scope: undefined }, body));
      if (!(result instanceof Promise)) return result;
      result.catch(() => undefined);
      throw new StateError(`${this.failure}: it is async`);
    } finally {
      default_generator.set_state(random);
      this.fields.restore();
      for (const [storage, version] of this.versions) storage.version = version;
    }
  }
}
