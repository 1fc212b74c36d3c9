/** Quantization with no calibration and no tracing: layers are swapped, and the model's own code runs as before. */
import { memoize } from "../../core/cache.ts";
import { check } from "../../core/errors.ts";
import { isPlainObject, leavesOf, mapLeaves } from "../../core/tree.ts";
import { deepcopy } from "../nn/deepcopy.ts";
import { Embedding } from "../nn/embedding.ts";
import { overwrite } from "../nn/fields.ts";
import { isTransposedLinear, Linear } from "../nn/linear.ts";
import { checkModule, type Module } from "../nn/module.ts";
import { GRU, GRUCell, LSTM, LSTMCell, RNNBase, RNNCell, RNNCellBase } from "../nn/recurrent.ts";
import { checkChoice, isTensor, keywords, temporaries, type Tensor } from "../tensor/index.ts";
import { default_dynamic_qconfig, float16_dynamic_qconfig, float_qparams_weight_only_qconfig } from "./defaults.ts";
import { DynamicQuantizedLinear, QuantizedEmbedding, WeightOnlyLinear } from "./modules.ts";
import { Int4WeightOnlyConfig, PackedEmbedding, PackedLinear, packInt4 } from "./packed.ts";
import { lineageOf, modulesByPath } from "./paths.ts";
import { checkQConfig, type ObjectType, type QConfig } from "./qconfig.ts";
import { modeOf, quantizeWeight } from "./weights.ts";

/** A subclass may compute something else, or have its weight read by its owner. */
const isExactly = <M extends Module>(module: Module, kind: new (...args: never) => M): module is M =>
  module.constructor === kind;

/** Makes the layers of one kind of quantization. */
interface Quantizer {
  linear(weight: Tensor, bias: Tensor | null): Module;
  embedding?(weight: Tensor): Module;
}

type Config = QConfig | Int4WeightOnlyConfig;

/** Tied weights stay tied. */
function once<W>(quantize: (weight: Tensor) => W): (weight: Tensor) => W {
  const known = new Map<Tensor, W>();
  return (weight) => memoize(known, weight, () => quantize(weight));
}

function quantizerOf(caller: string, config: Config): Quantizer {
  if (config instanceof Int4WeightOnlyConfig) {
    const packed = once((weight) => packInt4(weight, config));
    return {
      linear: (weight, bias) => new PackedLinear(packed(weight), bias),
      embedding: (weight) => new PackedEmbedding(packed(weight), weight.dtype),
    };
  }
  const [mode, quantized] = [modeOf(config), once((weight) => quantizeWeight(weight, config))];
  check(mode !== "static", `${caller}: this QConfig needs calibration; use prepare_fx and convert_fx`);
  if (mode === "dynamic") return { linear: (weight, bias) => new DynamicQuantizedLinear(quantized(weight), bias) };
  return {
    linear: (weight, bias) => new WeightOnlyLinear(quantized(weight), bias),
    embedding: (weight) => new QuantizedEmbedding(quantized(weight), weight.dtype),
  };
}

/** What takes the place of each module, or of a recurrent one's parameter. */
function replacementsFor(caller: string, chosen: readonly (readonly [Module, Config | null])[]): Map<unknown, unknown> {
  const [replacements, quantizers] = [new Map<unknown, Module | null>(), new Map<Config, Quantizer>()];
  for (const [module, config] of chosen) {
    if (!config) continue;
    const { linear, embedding } = memoize(quantizers, config, () => quantizerOf(caller, config));
    if (isExactly(module, Linear)) replacements.set(module, linear(module.weight, module.bias));
    else if (isTransposedLinear(module)) replacements.set(module, linear(module.weight.t(), module.bias));
    else if (isExactly(module, Embedding) && embedding) {
      check(
        module.max_norm === null,
        `${caller}: an Embedding with max_norm changes its rows, so it cannot be quantized`,
      );
      replacements.set(module, embedding(module.weight));
    } else if (module instanceof RNNBase || module instanceof RNNCellBase) {
      for (const [name, weight] of module.named_parameters().filter(([key]) => key.startsWith("weight_"))) {
        const bias: unknown = Reflect.get(module, name.replace("weight", "bias"));
        replacements.set(weight, linear(weight, isTensor(bias) ? bias : null));
        if (isTensor(bias)) replacements.set(bias, null);
      }
    }
    replacements.get(module)?.takeHooksOf(module);
  }
  check(replacements.size > 0, `${caller}: found no Linear, Embedding or recurrent layer to quantize`);
  return replacements;
}

export function swapInPlace(caller: string, model: Module, replacements: ReadonlyMap<unknown, unknown>): void {
  check(!replacements.has(model), `${caller}: a layer cannot replace itself; put it in an nn.Sequential`);
  const replace = (leaf: unknown): unknown => (replacements.has(leaf) ? replacements.get(leaf) : leaf);
  for (const module of model.modules()) {
    for (const [name, field] of Object.entries(module)) {
      if (leavesOf(field).some((leaf) => replacements.has(leaf))) overwrite(module, name, mapLeaves(field, replace));
    }
  }
}

type Selector = ObjectType | string;

export interface DynamicOptions {
  /** Classes and names of modules, or a map from them to a `QConfig`. By default, linear and recurrent layers. */
  qconfig_spec?: Iterable<Selector> | ReadonlyMap<Selector, QConfig | null> | Record<string, QConfig | null> | null;
  dtype?: "qint8" | "quint8" | "float16";
  inplace?: boolean;
}

const DEFAULT_QCONFIGS = {
  qint8: default_dynamic_qconfig,
  float16: float16_dynamic_qconfig,
  quint8: float_qparams_weight_only_qconfig,
};
const OPTION_NAMES = ["qconfig_spec", "dtype", "inplace"] as const;

/** A copy of the model, in evaluation mode, whose weights are int8 and whose activations are quantized as they come. */
export function quantize_dynamic<M extends Module>(
  model: M,
  ...args:
    | [options?: DynamicOptions]
    | [qconfig_spec: DynamicOptions["qconfig_spec"], options?: DynamicOptions]
    | [qconfig_spec: DynamicOptions["qconfig_spec"], dtype: DynamicOptions["dtype"], options?: DynamicOptions]
): M {
  const caller = "quantize_dynamic";
  checkModule(caller, model);
  const keys = isPlainObject(args[0]) && args.length === 1 ? Object.keys(args[0]) : [];
  const isSpec = keys.length > 0 && !OPTION_NAMES.some((name) => keys.includes(name));
  const given = keywords<DynamicOptions>(caller, OPTION_NAMES, isSpec ? [...args, {}] : args);
  const { dtype = "qint8", inplace = false } = given;
  checkChoice(`${caller}: dtype`, dtype, Object.keys(DEFAULT_QCONFIGS));
  const spec =
    given.qconfig_spec ?? (dtype === "quint8" ? [Embedding] : [Linear, LSTM, GRU, LSTMCell, GRUCell, RNNCell]);
  check(typeof spec === "object", `${caller}: qconfig_spec must be a list of classes and names, such as [nn.Linear]`);
  const qconfigs = new Map<unknown, unknown>(
    spec instanceof Map
      ? spec
      : isPlainObject(spec)
        ? Object.entries(spec)
        : [...(spec as Iterable<Selector>)].map((key) => [key, DEFAULT_QCONFIGS[key === Embedding ? "quint8" : dtype]]),
  );
  const names = [...qconfigs.keys()].filter((key) => typeof key === "string");
  const modules = modulesByPath(caller, model, names);
  const chosen = [...modules].map(([path, module]): [Module, QConfig | null] => {
    const keys = lineageOf(path).flatMap((name) => [name, modules.get(name)?.constructor]);
    if (isTransposedLinear(module)) keys.splice(2, 0, Linear);
    return [module, checkQConfig(caller, qconfigs.get(keys.find((key) => qconfigs.has(key))) ?? null)];
  });
  return temporaries(() => {
    const replacements = replacementsFor(caller, chosen);
    if (inplace) swapInPlace(caller, model, replacements);
    return (inplace ? model : deepcopy(model, replacements)).eval();
  });
}

/** Swaps the `Linear` layers of a model, or the layers that `filter_fn` picks. The name is torchao's. */
export function quantize_(
  model: Module,
  config: QConfig | Int4WeightOnlyConfig,
  filter_fn: (module: Module, name: string) => boolean = (module) =>
    module instanceof Linear || isTransposedLinear(module),
): void {
  checkModule("quantize_", model);
  check(typeof filter_fn === "function", "quantize_: filter_fn must be a function of a module and its name");
  const checked = config instanceof Int4WeightOnlyConfig ? config : checkQConfig("quantize_", config);
  const chosen = model.named_modules().map(([name, each]) => [each, filter_fn(each, name) ? checked : null] as const);
  temporaries(() => swapInPlace("quantize_", model, replacementsFor("quantize_", chosen)));
}
