/** Which observers a layer gets, and which layers get them. */
import { check } from "../../core/errors.ts";
import { describeValue, keywords } from "../tensor/index.ts";
import { checkEngine, type QuantizedEngine } from "./engine.ts";
import { HistogramObserver } from "./histogram-observer.ts";
import {
  factoryOf,
  MinMaxObserver,
  ObserverBase,
  type ObserverClass,
  type ObserverFactory,
  PerChannelMinMaxObserver,
  PlaceholderObserver,
} from "./observers.ts";
import { lineageOf } from "./paths.ts";

type Observing = ObserverFactory | ObserverClass;

/** The observers of a layer's input and of its weight, as classes or as what `with_args` gives. */
export class QConfig {
  readonly activation: ObserverFactory;
  readonly weight: ObserverFactory;

  constructor(...args: [activation: Observing, weight: Observing] | [{ activation: Observing; weight: Observing }]) {
    const given = keywords<Record<"activation" | "weight", Observing>>("QConfig", ["activation", "weight"], args);
    [this.activation, this.weight] = (["activation", "weight"] as const).map((name) => {
      const kind = given[name];
      check(
        typeof kind === "function" && "with_args" in kind,
        () =>
          `QConfig: ${name} must be an observer's class, or the result of its with_args(), but is ${describeValue(kind)}`,
      );
      return kind.prototype instanceof ObserverBase
        ? factoryOf(kind as unknown as ObserverClass)
        : (kind as ObserverFactory);
    });
  }
}

export const default_observer = MinMaxObserver.with_args({ quant_min: 0, quant_max: 127 });
export const default_histogram_observer = HistogramObserver.with_args({ quant_min: 0, quant_max: 127 });
export const default_weight_observer = MinMaxObserver.with_args({ dtype: "qint8", qscheme: "per_tensor_symmetric" });
export const default_per_channel_weight_observer = PerChannelMinMaxObserver.with_args({
  dtype: "qint8",
  qscheme: "per_channel_symmetric",
});
export const default_dynamic_quant_observer = PlaceholderObserver.with_args({ dtype: "quint8", is_dynamic: true });
export const default_float_qparams_observer = PerChannelMinMaxObserver.with_args({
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
  checkEngine("get_default_qconfig", backend);
  return new QConfig(
    HistogramObserver.with_args({ reduce_range: backend === "x86" || backend === "fbgemm" }),
    backend === "qnnpack" ? default_weight_observer : default_per_channel_weight_observer,
  );
}

export const get_default_qconfig_mapping = (...args: Backend): QConfigMapping =>
  new QConfigMapping().set_global(get_default_qconfig(...args));

/** A module's class, or a function such as `F.linear`. */
export type ObjectType = (abstract new (...args: never[]) => unknown) | ((...args: never[]) => unknown);

export function checkQConfig(caller: string, qconfig: unknown): QConfig | null {
  check(
    qconfig === null || qconfig instanceof QConfig,
    () => `${caller}: expected a QConfig or null, but got ${describeValue(qconfig)}`,
  );
  return qconfig;
}

/** A name wins over a pattern, that over a type, and that over the global choice. `null` leaves a layer as it is. */
export class QConfigMapping {
  global_qconfig: QConfig | null = null;
  readonly object_type_qconfigs = new Map<ObjectType, QConfig | null>();
  readonly module_name_regex_qconfigs = new Map<string | RegExp, QConfig | null>();
  readonly module_name_qconfigs = new Map<string, QConfig | null>();

  set_global(global_qconfig: QConfig | null): this {
    this.global_qconfig = checkQConfig("set_global", global_qconfig);
    return this;
  }

  set_object_type(object_type: ObjectType, qconfig: QConfig | null): this {
    check(typeof object_type === "function", "set_object_type: expected a module's class or a function");
    this.object_type_qconfigs.set(object_type, checkQConfig("set_object_type", qconfig));
    return this;
  }

  /** The first pattern that matches the start of a module's name applies. */
  set_module_name_regex(module_name_regex: string | RegExp, qconfig: QConfig | null): this {
    this.module_name_regex_qconfigs.set(module_name_regex, checkQConfig("set_module_name_regex", qconfig));
    return this;
  }

  /** It also applies to the modules inside that one. */
  set_module_name(module_name: string, qconfig: QConfig | null): this {
    this.module_name_qconfigs.set(module_name, checkQConfig("set_module_name", qconfig));
    return this;
  }

  /** @internal For the layer at `path`, whose types are listed from the innermost on. */
  find(path: string, types: readonly unknown[]): QConfig | null {
    const named = lineageOf(path).map((name) => this.module_name_qconfigs.get(name));
    const matched = [...this.module_name_regex_qconfigs].filter(([pattern]) => path.search(pattern) === 0);
    const typed = types.map((type) => this.object_type_qconfigs.get(type as ObjectType));
    const choices = [...named, ...matched.map(([, qconfig]) => qconfig), ...typed, this.global_qconfig];
    return choices.find((choice) => choice !== undefined) ?? null;
  }
}
