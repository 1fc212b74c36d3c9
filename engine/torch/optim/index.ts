/** `torch.optim`. */
export * from "./adam.ts";
export * from "./adaptive.ts";
export * from "./averaged.ts";
export { LBFGS } from "./lbfgs.ts";
export * as lr_scheduler from "./lr-scheduler.ts";
export { Optimizer, type OptimizerState, type ParameterGroup } from "./optimizer.ts";
export * from "./matrix-rules.ts";
export * from "./sgd.ts";
export * as swa_utils from "./swa-utils.ts";
