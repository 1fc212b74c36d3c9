import { checkChoice } from "../tensor/index.ts";

export const ENGINES = ["x86", "fbgemm", "onednn", "qnnpack"] as const;
export type QuantizedEngine = (typeof ENGINES)[number];

let current: QuantizedEngine = "x86";

/** `torch.backends.quantized`. All engines run the same kernels; as in PyTorch, they differ in the ranges that they use. */
export const quantized = {
  supported_engines: ENGINES,
  get engine(): QuantizedEngine {
    return current;
  },
  set engine(name: QuantizedEngine) {
    checkChoice("torch.backends.quantized.engine", name, ENGINES);
    current = name;
  },
};

/** Whether dynamic quantization gives activations 7 bits. */
export const reducesRange = (): boolean => current !== "qnnpack";
