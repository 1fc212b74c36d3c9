import { isAvailable } from "../tensor/devices.ts";

export const mps = {
  /** True on an Apple GPU, or under `torch.init({ profile: "apple" })`. */
  is_available: (): boolean => isAvailable("mps"),
  is_built: (): boolean => true,
};

export { mha } from "../nn/fast-path.ts";
export { quantized } from "../quantization/engine.ts";
