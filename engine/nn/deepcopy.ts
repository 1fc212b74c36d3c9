import { mapLeaves } from "../core/tree.ts";
import { Tensor } from "../tensor/index.ts";
import { copySettings } from "./layer.ts";
import { Module } from "./module.ts";
import { Parameter } from "./parameter.ts";
import { copyReparametrizations } from "./reparametrize.ts";

/**
 * Python's `copy.deepcopy` for a module: its submodules, parameters and buffers are copied, and what it shared within
 * itself stays shared. Hooks, gradients and `#private` fields are left behind. `replacements` names what stands in for a part.
 */
export function deepcopy<T extends Module>(module: T, replacements: Iterable<readonly [unknown, unknown]> = []): T {
  const copies = new Map<unknown, unknown>(replacements);
  const copy = (value: unknown): unknown => {
    if (copies.has(value)) return copies.get(value);
    if (value instanceof Tensor) {
      const data = value.detach().clone();
      copies.set(value, value instanceof Parameter ? new Parameter(data, value.requires_grad) : data);
    } else if (value instanceof Module) {
      const blank = Reflect.construct(Module, [], value.constructor) as Module;
      copies.set(value, blank);
      copySettings(value, blank);
      for (const [name, field] of Object.entries(value)) Reflect.set(blank, name, mapLeaves(field, copy));
      copyReparametrizations(value, blank);
      const saved = value.state_dict({ keep_vars: true });
      for (const [name, buffer] of value.named_buffers({ recurse: false, remove_duplicate: false })) {
        blank.register_buffer(name, copy(buffer) as Tensor, name in saved);
      }
    }
    return copies.get(value) ?? value;
  };
  return copy(module) as T;
}
