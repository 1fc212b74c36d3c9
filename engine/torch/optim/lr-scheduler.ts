/** `torch.optim.lr_scheduler`. */
export * from "./combined-schedulers.ts";
export * from "./cyclic-schedulers.ts";
export * from "./decay-schedulers.ts";
export { LRScheduler, LRScheduler as _LRScheduler } from "./scheduler.ts";
