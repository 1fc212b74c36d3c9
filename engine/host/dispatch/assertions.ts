import type { ErrorKind } from "../../core/errors.ts";
import { numberOfMessage } from "../../core/faults.ts";
import type { Capture } from "../tensor/call.ts";
import { modes } from "../tensor/modes.ts";
import { moveToScope, release, store, type Tensor } from "../tensor/tensor.ts";
import { call } from "./dispatcher.ts";

/** A graph computes only what somebody holds, so the checks of the latest capture are held until there is another. */
let held: { capture?: WeakRef<Capture>; results: Tensor[] } = { results: [] };

/** Raises the error unless every element is true: at once on the CPU, and at the next read on a GPU. */
export function assertAll(holds: Tensor, message: string, kind?: ErrorKind): void {
  const { capture } = modes();
  const result = call("_assert_all", holds, BigInt(numberOfMessage(message, kind)));
  if (!capture) return release(result);
  if (held.capture?.deref() !== capture) {
    held.results.forEach(release);
    held = { capture: new WeakRef(capture), results: [] };
  }
  store(moveToScope(result, undefined));
  held.results.push(result);
}
