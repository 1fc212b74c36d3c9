/** `torch.ao.quantization`, which PyTorch 2.0 also calls `torch.quantization`. */
export * from "./defaults.ts";
export type { GraphModule } from "./graph-module.ts";
export { HistogramObserver } from "./histogram-observer.ts";
export {
  MinMaxObserver,
  MovingAverageMinMaxObserver,
  ObserverBase,
  PerChannelMinMaxObserver,
  PlaceholderObserver,
} from "./observers.ts";
export { int4_weight_only, Int4WeightOnlyConfig } from "./packed.ts";
export type { ObservedGraphModule } from "./prepare.ts";
export { QConfig, QConfigMapping } from "./qconfig.ts";
export * from "./quantize-fx.ts";
export * as quantize_fx from "./quantize-fx.ts";
export { quantize_, quantize_dynamic } from "./swap.ts";
