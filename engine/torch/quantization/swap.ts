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
import { isTensor, keywords, temporaries, type Tensor } from "../tensor/index.ts";
import { DynamicQuantizedLinear, QuantizedEmbedding, WeightOnlyLinear } from "./modules.ts";
import { Int4WeightOnlyConfig, PackedEmbedding, PackedLinear, type PackedWeight, packInt4 } from "./packed.ts";
import { lineageOf, modulesByPath } from "./paths.ts";
import {
  checkQConfig,
  default_dynamic_qconfig,
  float16_dynamic_qconfig,
  float_qparams_weight_only_qconfig,
  type ObjectType,
  type QConfig,
} from "./qconfig.ts";
import { modeOf, type QuantizedWeight, quantizeWeight } from "./weights.ts";

/** A subclass may compute something else, or have its weight read by its owner. */
const isExactly = (module: Module, kind: unknown): boolean => module.constructor === kind;

/** What takes the place of each module, or of a recurrent one's parameter. */
function replacementsFor(caller: string, chosen: Iterable<readonly [Module, QConfig | null]>): Map<unknown, unknown> {
  const replacements = new Map<unknown, unknown>();
  // Tied weights stay tied.
  const weights = new Map<QConfig, Map<Tensor, QuantizedWeight>>();
  for (const [module, qconfig] of chosen) {
    if (!qconfig) continue;
    const mode = modeOf(qconfig);
    check(mode !== "static", `${caller}: this QConfig needs calibration; use prepare_fx and convert_fx`);
    const known = memoize(weights, qconfig, () => new Map<Tensor, QuantizedWeight>());
    const quantized = (weight: Tensor): QuantizedWeight =>
      memoize(known, weight, () => quantizeWeight(weight, qconfig));
    const linear = (weight: Tensor, bias: Tensor | null): Module =>
      new (mode === "dynamic" ? DynamicQuantizedLinear : WeightOnlyLinear)(quantized(weight), bias);
    if (module instanceof Linear && isExactly(module, Linear)) {
      replacements.set(module, linear(module.weight, module.bias));
    } else if (isTransposedLinear(module)) {
      replacements.set(module, linear(module.weight.t(), module.bias));
    } else if (module instanceof Embedding && isExactly(module, Embedding) && mode === "weight-only") {
      check(
        module.max_norm === null,
        `${caller}: an Embedding with max_norm changes its rows, so it cannot be quantized`,
      );
      replacements.set(module, new QuantizedEmbedding(quantized(module.weight), module.weight.dtype));
    } else if (module instanceof RNNBase || module instanceof RNNCellBase) {
      for (const [name, weight] of module.named_parameters().filter(([key]) => key.startsWith("weight_"))) {
        const bias: unknown = Reflect.get(module, name.replace("weight", "bias"));
        replacements.set(weight, linear(weight, isTensor(bias) ? bias : null));
        if (isTensor(bias)) replacements.set(bias, null);
      }
    }
    (replacements.get(module) as Module | undefined)?.takeHooksOf(module);
  }
  check(replacements.size > 0, `${caller}: found no Linear, Embedding or recurrent layer to quantize`);
  return replacements;
}

function packedReplacements(modules: readonly Module[], config: Int4WeightOnlyConfig): Map<unknown, unknown> {
  const replacements = new Map<Module, Module>();
  const known = new Map<Tensor, PackedWeight>();
  const packed = (weight: Tensor): PackedWeight => memoize(known, weight, () => packInt4(weight, config));
  for (const module of modules) {
    if (module instanceof Linear && isExactly(module, Linear))
      replacements.set(module, new PackedLinear(packed(module.weight), module.bias));
    else if (isTransposedLinear(module))
      replacements.set(module, new PackedLinear(packed(module.weight.t()), module.bias));
    else if (module instanceof Embedding && isExactly(module, Embedding)) {
      check(
        module.max_norm === null,
        "quantize_: an Embedding with max_norm changes its rows, so it cannot be quantized",
      );
      replacements.set(module, new PackedEmbedding(packed(module.weight), module.weight.dtype));
    }
    replacements.get(module)?.takeHooksOf(module);
  }
  check(replacements.size > 0, "quantize_: found no Linear or Embedding to quantize");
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
  const [first] = args;
  const isSpec = isPlainObject(first) && !OPTION_NAMES.some((name) => name in first);
  const given = keywords<DynamicOptions>(
    caller,
    OPTION_NAMES,
    isSpec && Object.keys(first).length > 0 && args.length === 1 ? [first, {}] : args,
  );
  const { dtype = "qint8", inplace = false } = given;
  check(
    Object.hasOwn(DEFAULT_QCONFIGS, dtype),
    () => `${caller}: dtype must be qint8, float16 or quint8, not ${dtype}`,
  );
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
  const picked = model.named_modules().flatMap(([name, module]) => (filter_fn(module, name) ? [module] : []));
  temporaries(() => {
    const replacements =
      config instanceof Int4WeightOnlyConfig
        ? packedReplacements(picked, config)
        : replacementsFor(
            "quantize_",
            picked.map((module) => [module, checkQConfig("quantize_", config)]),
          );
    swapInPlace("quantize_", model, replacements);
  });
}
