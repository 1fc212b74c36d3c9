/** Learning rates. One that is a tensor is changed in place, and a step reads it on the device. */
import { memoize } from "../../core/cache.ts";
import { aboutToChange } from "../../host/index.ts";
import { hostNumbers, isOnHost } from "../tensor/host-numbers.ts";
import { keep, no_grad, Tensor, tensor } from "../tensor/index.ts";

export type Rate = number | Tensor;

/** What a scheduler last put in each tensor, so that it need not read a GPU. */
const written = new WeakMap<Tensor, { rate: number; version: number }>();

function lastWritten(lr: Tensor): number | undefined {
  const last = written.get(lr);
  return last?.version === lr.storage.version ? last.rate : undefined;
}

export const rateOf = (lr: Rate): number =>
  lr instanceof Tensor ? (lastWritten(lr) ?? hostNumbers(lr, "an lr that was not set by the scheduler")[0]) : lr;

export function setRate(group: { lr: Rate }, rate: number): void {
  const { lr } = group;
  aboutToChange(group);
  if (!(lr instanceof Tensor)) return void (group.lr = rate);
  no_grad(() => lr.fill_(rate));
  const last = memoize(written, lr, () => ({ rate, version: -1 }));
  aboutToChange(last);
  Object.assign(last, { rate, version: lr.storage.version });
}

/** A copy that a scheduler can read if it can read `lr`. */
export function copyRate(lr: Rate): Rate {
  if (!(lr instanceof Tensor)) return lr;
  const { dtype, device } = lr;
  const isKnown = isOnHost(lr) || lastWritten(lr) !== undefined;
  return keep(isKnown ? tensor(rateOf(lr), { dtype, device }) : lr.detach().clone());
}
