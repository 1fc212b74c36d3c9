/** `torch.optim`. */
export * from "./adam.ts";
export * from "./adaptive.ts";
export * as lr_scheduler from "./lr-scheduler.ts";
export { Optimizer, type OptimizerState, type ParameterGroup } from "./optimizer.ts";
export * from "./sgd.ts";
