/** Anomaly detection: a backward pass throws at the first NaN, and names the forward call that led to it. */
import { nameOfSite, position, siteOnStack } from "../../core/events.ts";
import { check } from "../../core/errors.ts";
import { keywords } from "../../core/signature.ts";
import { untilSettled } from "../../core/tasks.ts";
import { anomalies } from "../../host/index.ts";

function whereFrom(): string {
  const site = position.site || siteOnStack();
  return site === 0 ? "" : `at ${nameOfSite(site)}`;
}

export const is_anomaly_enabled = (): boolean => anomalies.whereFrom !== undefined;

type CheckNan = [check_nan?: boolean | { check_nan?: boolean }];

/** From here on, for the whole program. */
export function set_detect_anomaly(mode: boolean, ...rest: CheckNan): void {
  check(typeof mode === "boolean", "set_detect_anomaly: mode must be true or false");
  anomalies.checksNan = keywords<{ check_nan: boolean }>("set_detect_anomaly", ["check_nan"], rest).check_nan ?? true;
  anomalies.whereFrom = mode ? whereFrom : undefined;
}

/** While `body` runs. Put both the forward and the backward pass in it. */
export function detect_anomaly<T>(body: () => T): T {
  check(typeof body === "function", "detect_anomaly takes the block as a function: detect_anomaly(() => { … })");
  const before = { whereFrom: undefined, ...anomalies };
  set_detect_anomaly(true);
  return untilSettled(body, () => Object.assign(anomalies, before));
}
