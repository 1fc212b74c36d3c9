import { PROGRAM } from "../graph/exported-program.ts";
import { check } from "../../core/errors.ts";
import { mapLeaves } from "../../core/tree.ts";
import { Tensor } from "../tensor/index.ts";
import { copySettings } from "./layer.ts";
import { BOOKS, Module } from "./module.ts";
import { Parameter } from "./parameter.ts";
import { exposeParametrized } from "./parametrize.ts";
import { copyReparametrizations } from "./reparametrize.ts";

const FIELD = { writable: true, enumerable: true, configurable: true };

/** An arrow function keeps the `this` that it was made with, so in a copy it would still use the original's weights. */
const isBoundToOwner = (field: unknown): boolean =>
  typeof field === "function" &&
  !(field instanceof Module) &&
  /^(async\s*)?(\(|\w+\s*=>)[^]*\bthis\./.test(String(field));

/**
 * Python's `copy.deepcopy` for a module, a tensor, or a nest of them such as a state dict. What was shared within it stays
 * shared. Gradients and `#private` fields are left behind. `replacements` names what stands in for a part.
 */
export function deepcopy<T>(original: T, replacements: Iterable<readonly [unknown, unknown]> = []): T {
  const copies = new Map<unknown, unknown>(replacements);
  const copy = (value: unknown): unknown => {
    if (copies.has(value)) return copies.get(value);
    // A field may hold a weight that a scope has freed, until the next call computes it again.
    if (value instanceof Tensor && !value.disposed) {
      const data = value.detach().clone();
      const requiresGrad = value.is_leaf && value.requires_grad;
      const leaf = value instanceof Parameter ? new Parameter(data, requiresGrad) : data.requires_grad_(requiresGrad);
      copies.set(value, leaf);
    } else if (value instanceof Set) {
      copies.set(value, new Set(mapLeaves([...value], copy) as unknown[]));
    } else if (value instanceof Module) {
      check(!(PROGRAM in value), "deepcopy cannot copy a traced module: use jit.save and jit.load");
      const blank = Reflect.construct(Module, [], value.constructor) as Module;
      copies.set(value, blank);
      copySettings(value, blank);
      blank.takeHooksOf(value);
      for (const [name, field] of Object.entries(value)) {
        check(
          !isBoundToOwner(field),
          () =>
            `deepcopy: the arrow function ${value.constructor.name}.${name} would still use the original: make it a method`,
        );
        Object.defineProperty(blank, name, { ...FIELD, value: mapLeaves(field, copy) });
      }
      for (const name of value[BOOKS].parameters)
        if (Reflect.get(blank, name) === null) blank.register_parameter(name, null);
      copyReparametrizations(value, blank);
      exposeParametrized(blank);
      const saved = value.state_dict({ keep_vars: true });
      for (const [name, buffer] of value.named_buffers({ recurse: false, remove_duplicate: false })) {
        blank.register_buffer(name, copy(buffer) as Tensor, name in saved);
      }
    }
    return copies.get(value) ?? value;
  };
  const result = mapLeaves(original, copy);
  check(
    result !== original || Object(original) !== original || copies.has(original),
    "deepcopy takes modules, tensors and nests of them. Of an optimizer or a scheduler, copy the state_dict()",
  );
  return result as T;
}
