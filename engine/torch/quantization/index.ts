/** `torch.ao.quantization`, which PyTorch 2.0 also calls `torch.quantization`. */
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
export {
  default_dynamic_qconfig,
  default_dynamic_quant_observer,
  default_histogram_observer,
  default_observer,
  default_per_channel_qconfig,
  default_per_channel_weight_observer,
  default_qconfig,
  default_weight_observer,
  float16_dynamic_qconfig,
  float_qparams_weight_only_qconfig,
  get_default_qconfig,
  get_default_qconfig_mapping,
  int8_weight_only,
  per_channel_dynamic_qconfig,
  QConfig,
  QConfigMapping,
} from "./qconfig.ts";
export * from "./quantize-fx.ts";
export * as quantize_fx from "./quantize-fx.ts";
export { quantize_, quantize_dynamic } from "./swap.ts";
