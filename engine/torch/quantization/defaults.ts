/** PyTorch's ready-made observers and configurations. */
import { checkChoice, keywords } from "../tensor/index.ts";
import { ENGINES, type QuantizedEngine } from "./engine.ts";
import { HistogramObserver } from "./histogram-observer.ts";
import { MinMaxObserver, PerChannelMinMaxObserver, PlaceholderObserver } from "./observers.ts";
import { QConfig, QConfigMapping } from "./qconfig.ts";

export const default_observer = MinMaxObserver.with_args({ quant_min: 0, quant_max: 127 });
export const default_histogram_observer = HistogramObserver.with_args({ quant_min: 0, quant_max: 127 });
export const default_weight_observer = MinMaxObserver.with_args({ dtype: "qint8", qscheme: "per_tensor_symmetric" });
export const default_per_channel_weight_observer = PerChannelMinMaxObserver.with_args({
  dtype: "qint8",
  qscheme: "per_channel_symmetric",
});
export const default_dynamic_quant_observer = PlaceholderObserver.with_args({ dtype: "quint8", is_dynamic: true });
const default_float_qparams_observer = PerChannelMinMaxObserver.with_args({
  qscheme: "per_channel_affine_float_qparams",
});

export const default_qconfig = new QConfig(default_observer, default_weight_observer);
export const default_per_channel_qconfig = new QConfig(default_observer, default_per_channel_weight_observer);
export const default_dynamic_qconfig = new QConfig(default_dynamic_quant_observer, default_weight_observer);
export const per_channel_dynamic_qconfig = new QConfig(
  default_dynamic_quant_observer,
  default_per_channel_weight_observer,
);
export const float16_dynamic_qconfig = new QConfig(
  PlaceholderObserver.with_args({ dtype: "float16", is_dynamic: true }),
  PlaceholderObserver.with_args({ dtype: "float16" }),
);
export const float_qparams_weight_only_qconfig = new QConfig(PlaceholderObserver, default_float_qparams_observer);

const weightOnly = new QConfig(PlaceholderObserver, default_per_channel_weight_observer);

/** Weights in int8 with a scale for each output channel, and activations as they are. The name is torchao's. */
export const int8_weight_only = (): QConfig => weightOnly;

type Backend = [backend?: QuantizedEngine | { backend?: QuantizedEngine }];

/** PyTorch's choice for an engine: histograms for activations, with 7 bits on x86, and symmetric int8 weights. */
export function get_default_qconfig(...args: Backend): QConfig {
  const { backend = "x86" } = keywords<{ backend: QuantizedEngine }>("get_default_qconfig", ["backend"], args);
  checkChoice("get_default_qconfig: the quantized engine", backend, ENGINES);
  return new QConfig(
    HistogramObserver.with_args({ reduce_range: backend === "x86" || backend === "fbgemm" }),
    backend === "qnnpack" ? default_weight_observer : default_per_channel_weight_observer,
  );
}

export const get_default_qconfig_mapping = (...args: Backend): QConfigMapping =>
  new QConfigMapping().set_global(get_default_qconfig(...args));
