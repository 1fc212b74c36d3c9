/** The layers that PyTorch has too, which are exported by their constructors. */
import { originalOf } from "../torch/compile/compile.ts";
import { appliedTo } from "../torch/distributed/modules.ts";
import * as nn from "../torch/nn/index.ts";
import { settingsOf } from "../torch/nn/layer.ts";
import { NonDynamicallyQuantizableLinear } from "../torch/nn/multihead-attention.ts";
import { isLiteral, literal } from "./python.ts";

const NAMES = new Map<unknown, string>([
  ...Object.entries(nn).map(([name, kind]) => [kind, name] as const),
  [NonDynamicallyQuantizableLinear, "Linear"],
]);

/** The name in `torch.nn` of a module that does just what that class does. */
export function builtinName(module: nn.Module): string | undefined {
  const isPatched = Object.hasOwn(module, "forward") && appliedTo(module).length === 0;
  return module.hasHooks() || isPatched ? undefined : NAMES.get(module.constructor);
}

/** A tuple of equal numbers as that number, which every layer reads alike but for a shape. */
const shortened = (name: string, value: unknown): unknown =>
  Array.isArray(value) &&
  name !== "unflattened_size" &&
  (name !== "normalized_shape" || value.length === 1) &&
  value.every((item) => item === value[0])
    ? value[0]
    : value;

/** Python that makes the layer, such as `nn.Linear(4, 8, bias=False)`. Undefined for a module that needs a class of its own. */
export function builtinConstructor(given: nn.Module): string | undefined {
  const module = originalOf(given) as nn.Module;
  const name = builtinName(module);
  if (name === "Identity") return "nn.Identity()";
  const settings = settingsOf(module)?.filter((setting) => !setting.name.startsWith("_"));
  const isLeaf = module.children().length === 0 || module instanceof nn.MultiheadAttention;
  if (!name || !isLeaf || !settings?.every(({ value }) => isLiteral(value))) return undefined;
  const args = settings.flatMap(({ name: key, value, usual }) => {
    const text = literal(shortened(key, value));
    return usual === undefined ? [text] : text === literal(shortened(key, usual)) ? [] : [`${key}=${text}`];
  });
  const dtype = module.parameters()[0]?.dtype ?? "float32";
  return `nn.${name}(${[...args, ...(dtype === "float32" ? [] : [`dtype=torch.${dtype}`])].join(", ")})`;
}
