/** What a program imports as "brazier/lang": a language of block programs, after Triton. */
export * from "../../backend/lang/index.ts";
export { type AutotuneOptions, type Config, type Timing, type TunedKernel, autotune } from "./autotune.ts";
export { type Differentiable, differentiable } from "./differentiable.ts";
export {
  type Grid,
  type Kernel,
  type KernelOptions,
  type LaunchArguments,
  type LaunchOptions,
  kernel,
} from "./kernel.ts";
