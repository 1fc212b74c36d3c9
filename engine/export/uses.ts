/** Where a traced step uses the parameters, which decides what DDP and FSDP can be told. */
import { requiresGrad } from "../host/index.ts";
import type { Module } from "../torch/nn/module.ts";
import type { Tensor } from "../torch/tensor/index.ts";
import { type CallTree, type Item, type ModuleCall, type Value, valuesIn } from "./trace.ts";

const tensorsOf = (step: Item): Tensor[] => [
  ...valuesIn(step.args).map(({ tensor }) => tensor),
  ...(step.kind === "module" ? step.module.parameters() : []),
];

const callsIn = ({ body = [] }: ModuleCall): ModuleCall[] =>
  body.flatMap((item) => (item.kind === "module" ? [item, ...callsIn(item)] : []));

/** Gives whether a module's parameters are used only while it is being called. */
export function confinement({ top, steps }: CallTree): (module: Module) => boolean {
  const [calls, used] = [callsIn(top), steps.map(tensorsOf)];
  return (module) => {
    const own = new Set<Tensor>(module.parameters());
    const spans = calls.filter((call) => call.module === module);
    return used.every(
      (tensors, at) =>
        spans.some(({ start, end }) => at >= start && at < end) || !tensors.some((each) => own.has(each)),
    );
  };
}

/** False only if each parameter surely gets a gradient. */
export function mayLeaveUnused({ top, steps }: CallTree, loss: Value): boolean {
  const reached = new Set<Tensor>();
  const behind = new Set([loss]);
  for (const { born, tensor } of behind) {
    if (born < 0 || !requiresGrad(tensor)) continue;
    for (const each of tensorsOf(steps[born])) reached.add(each);
    for (const value of valuesIn(steps[born].args)) behind.add(value);
  }
  return top.module.parameters().some((parameter) => parameter.requires_grad && !reached.has(parameter));
}
