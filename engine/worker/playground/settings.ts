import { check } from "../../core/errors.ts";
import type { DeviceReport } from "../../protocol/index.ts";
import { describeDevice } from "../measure.ts";
import { session } from "../session.ts";

/** The device in the picker, which is the default device when the script starts. */
export const currentDevice = (): DeviceReport => describeDevice(session.device);

/**
 * Picks the value for the Size setting. Left on auto, that is `large` on a fast GPU, `tiny` on a software adapter, and
 * `small` on any other device.
 */
export function bySize<T>(choices: { tiny: T; small: T; large: T }): T {
  check(session.size in Object(choices), `bySize({ tiny, small, large }) got no value for "${session.size}"`);
  return choices[session.size];
}
