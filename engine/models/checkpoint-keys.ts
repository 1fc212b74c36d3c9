/** From the names in a checkpoint to those of a model's `state_dict()`. */
import { isPlainObject } from "../core/tree.ts";
import type { nn, Tensor } from "../index.ts";

type State = Readonly<Record<string, Tensor>>;

export interface PublishedKeys {
  /** The field of the model without its head. A checkpoint of that part alone lacks this prefix. */
  readonly base?: string;
  /** Applied in turn. */
  readonly renamed?: readonly (readonly [published: RegExp, own: string])[];
  /** Entries that the model has no use for. */
  readonly ignored?: RegExp;
  /** Weights of a head that a checkpoint for another task lacks. They stay as initialised, with a warning. */
  readonly optional?: RegExp;
}

const OLD_NORMS = [
  [/LayerNorm\.gamma$/, "LayerNorm.weight"],
  [/LayerNorm\.beta$/, "LayerNorm.bias"],
] as const;

export const isHead = (name: string): boolean => /^(lm_head|proj_out)\./.test(name);

/** The names of each parameter that has several. That of an output head, which checkpoints leave out, is not first. */
export function tiedNames(model: nn.Module): string[][] {
  const names = new Map<Tensor, string[]>();
  for (const [name, parameter] of model.named_parameters({ remove_duplicate: false }))
    names.set(parameter, [...(names.get(parameter) ?? []), name]);
  return [...names.values()]
    .filter((group) => group.length > 1)
    .map((group) => group.sort((a, b) => Number(isHead(a)) - Number(isHead(b))));
}

/** Takes the part for `model` from the state of a module that held it in a field, as Lightning's do. */
export function withoutHolder(model: nn.Module, state: State): State {
  const names = model.named_parameters({ remove_duplicate: false }).map(([name]) => name);
  const first = names.find((name) => !name.startsWith("lm_head.")) ?? names[0];
  const found = Object.keys(state).filter((key) => key.endsWith(`.${first}`));
  if (first in state || found.length !== 1) return state;
  const prefix = found[0].slice(0, -first.length);
  const part = Object.entries(state).filter(([key]) => key.startsWith(prefix));
  return Object.fromEntries(part.map(([key, tensor]) => [key.slice(prefix.length), tensor]));
}

export function adaptKeys<Given extends State | ReadonlyMap<string, Tensor>>(
  model: nn.Module,
  given: Given,
  { base, renamed = [], ignored }: PublishedKeys,
): State | Given {
  if (!(given instanceof Map) && !isPlainObject(given)) return given;
  const own = model.state_dict({ keep_vars: true });
  const state: Record<string, Tensor> = {};
  for (const [key, tensor] of given instanceof Map ? (given as Map<string, Tensor>) : Object.entries(given as State)) {
    const name = [...OLD_NORMS, ...renamed].reduce((text, [from, to]) => text.replace(from, to), key);
    const found = [key, name, `${base}.${name}`].find((candidate) => Object.hasOwn(own, candidate));
    if (found || !ignored?.test(name)) state[found ?? key] = tensor;
  }
  for (const group of tiedNames(model)) {
    const stored = group.find((name) => name in state);
    if (stored) for (const name of group) state[name] ??= state[stored];
  }
  return state;
}
