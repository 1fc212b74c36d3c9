import { ArgumentError } from "../../core/errors.ts";
import { isPlainObject } from "../../core/tree.ts";
import { describeValue, no_grad, Tensor } from "../tensor/index.ts";

export type StateDict = Record<string, Tensor>;

export type IncompatibleKeys = [missing_keys: string[], unexpected_keys: string[]] & {
  readonly missing_keys: string[];
  readonly unexpected_keys: string[];
};

export interface LoadOptions {
  strict?: boolean;
  /** Makes the module's tensors share the elements, the dtype and the device of those given, with no copy. */
  assign?: boolean;
}

/** Removes a prefix such as `module.` or `_orig_mod.` from the keys that have it, in place. */
export function consume_prefix_in_state_dict_if_present(state_dict: StateDict, prefix: string): void {
  const entries = Object.entries(state_dict);
  for (const [key] of entries) Reflect.deleteProperty(state_dict, key);
  for (const [key, value] of entries) state_dict[key.startsWith(prefix) ? key.slice(prefix.length) : key] = value;
}

const MAX_NAMED = 12;
const list = (keys: readonly string[]): string =>
  keys
    .slice(0, MAX_NAMED)
    .map((key) => `"${key}"`)
    .join(", ") + (keys.length > MAX_NAMED ? ` and ${keys.length - MAX_NAMED} more` : "");

/** The commonest reasons for keys that do not match: a wrapper around the weights, or a prefix on their names. */
function advise(given: ReadonlyMap<string, unknown>, { missing_keys, unexpected_keys }: IncompatibleKeys): string[] {
  const holdsWeights = (value: unknown): boolean =>
    isPlainObject(value) && Object.keys(value).some((name) => name.endsWith(missing_keys[0]));
  const wrapper =
    [...given].find(([, value]) => holdsWeights(value))?.[0] ??
    ["state_dict", "model", "model_state_dict"].find((key) => given.has(key) && !(given.get(key) instanceof Tensor));
  if (wrapper) return [`This looks like a whole checkpoint: pass its "${wrapper}" entry.`];
  const prefixed = missing_keys.length > 0 && unexpected_keys.find((key) => key.endsWith(`.${missing_keys[0]}`));
  if (!prefixed) return [];
  const prefix = prefixed.slice(0, -missing_keys[0].length);
  return [
    `The keys have the prefix "${prefix}": remove it with nn.modules.utils.consume_prefix_in_state_dict_if_present.`,
  ];
}

/** Throws unless `source` can be loaded into `targets`. Gives the pairs to copy. */
export function checkState(
  owner: string,
  targets: ReadonlyMap<string, Tensor>,
  source: unknown,
  { strict = true, assign = false }: LoadOptions,
): { keys: IncompatibleKeys; pairs: { target: Tensor; value: unknown }[] } {
  if (typeof source !== "object" || source === null || source instanceof Tensor || source instanceof Promise) {
    throw new ArgumentError(`load_state_dict: expected an object of tensors, but got ${describeValue(source)}`);
  }
  const given = new Map<string, unknown>(source instanceof Map ? source : Object.entries(source));
  // Checkpoints from before batch norm counted its batches are still about.
  for (const [key, own] of targets) if (/(^|\.)num_batches_tracked$/.test(key) && !given.has(key)) given.set(key, own);
  const missing_keys = [...targets.keys()].filter((key) => !given.has(key));
  const unexpected_keys = [...given.keys()].filter((key) => !targets.has(key));
  const keys = Object.assign([missing_keys, unexpected_keys], { missing_keys, unexpected_keys }) as IncompatibleKeys;
  const faults: string[] = [];
  if (strict && keys.missing_keys.length > 0) faults.push(`Missing key(s) in state_dict: ${list(keys.missing_keys)}.`);
  if (strict && keys.unexpected_keys.length > 0)
    faults.push(`Unexpected key(s) in state_dict: ${list(keys.unexpected_keys)}.`);
  if (faults.length > 0) faults.push(...advise(given, keys));
  const pairs = [...targets]
    .filter(([key]) => given.has(key))
    .map(([key, target]) => ({ key, target, value: given.get(key) }));
  for (const { key, target, value } of pairs) {
    if (!(value instanceof Tensor)) faults.push(`"${key}" must be a tensor, but is ${describeValue(value)}.`);
    else if (value.shape.join() !== target.shape.join()) {
      faults.push(
        `size mismatch for ${key}: the checkpoint has shape [${value.shape.join(", ")}], the model [${target.shape.join(", ")}].`,
      );
    } else if (assign && target.requires_grad && !value.is_floating_point() && !value.is_complex()) {
      faults.push(`"${key}" requires grad, and cannot hold ${value.dtype}.`);
    } else if (!assign && value.device !== target.device && value.device !== "cpu") {
      faults.push(`"${key}" is on ${value.device} and the model on ${target.device}: use await t.cpu().`);
    }
  }
  if (faults.length > 0)
    throw new ArgumentError(`Error(s) in loading state_dict for ${owner}:\n\t${faults.join("\n\t")}`);
  return { keys, pairs };
}

/** Checks everything before it copies anything, so that a failure leaves the model as it was. */
export function loadState(...args: Parameters<typeof checkState>): IncompatibleKeys {
  const [{ keys, pairs }, { assign }] = [checkState(...args), args[3]];
  no_grad(() =>
    pairs.forEach(({ target, value }) => (assign ? (target.data = value as Tensor) : target.copy_(value as Tensor))),
  );
  return keys;
}
