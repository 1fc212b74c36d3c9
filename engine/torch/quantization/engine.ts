import { check } from "../../core/errors.ts";

const ENGINES = ["x86", "fbgemm", "onednn", "qnnpack"] as const;
export type QuantizedEngine = (typeof ENGINES)[number];

export function checkEngine(caller: string, name: unknown): void {
  check(
    (ENGINES as readonly unknown[]).includes(name),
    () => `${caller}: "${String(name)}" is not a quantized engine; use ${ENGINES.join(", ")}`,
  );
}

let current: QuantizedEngine = "x86";

/** `torch.backends.quantized`. All engines run the same kernels; as in PyTorch, they differ in the ranges that they use. */
export const quantized = {
  supported_engines: ENGINES,
  get engine(): QuantizedEngine {
    return current;
  },
  set engine(name: QuantizedEngine) {
    checkEngine("torch.backends.quantized.engine", name);
    current = name;
  },
};

/** Whether dynamic quantization gives activations 7 bits. */
export const reducesRange = (): boolean => current !== "qnnpack";
