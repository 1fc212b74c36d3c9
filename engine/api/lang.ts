/** What a program imports as "brazier/lang": a language of block programs, after Triton. */
export * from "../lang/index.ts";
export { type AutotuneOptions, type Config, type Timing, type TunedKernel, autotune } from "./lang/autotune.ts";
export { type Differentiable, differentiable } from "./lang/differentiable.ts";
export { type Grid, type Kernel, type KernelOptions, type LaunchArguments, kernel } from "./lang/kernel.ts";
