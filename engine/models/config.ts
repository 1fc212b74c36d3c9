/** Reads a library's config.json. */
import { check } from "../core/errors.ts";
import { isPlainObject } from "../core/tree.ts";

/** What a constructor takes: any of the settings, and whatever else the library wrote into its config.json. */
export type ConfigOf<Settings> = Partial<Settings> & Readonly<Record<string, unknown>>;

/** The values that a model implements, for settings of which it does not implement all. */
export type Supported = Readonly<Record<string, readonly unknown[] | undefined>>;

const show = (value: unknown): string => (typeof value === "number" ? String(value) : JSON.stringify(value));
const kindOf = (value: unknown): string => (Array.isArray(value) ? "list" : value === null ? "null" : typeof value);

/** Throws unless a setting has one of the values that the model implements. */
export function check_setting(name: string, value: unknown, supported: readonly unknown[]): void {
  check(
    supported.some((option) => show(option) === show(value)),
    () => `The setting ${name} = ${show(value)} is not supported. It may be ${supported.map(show).join(", ")}`,
  );
}

/** The width of one attention head. */
export function head_width(width: number, heads: number): number {
  check(
    Number.isInteger(heads) && heads > 0 && width % heads === 0,
    () => `A width of ${width} cannot be divided among ${heads} attention heads`,
  );
  return width / heads;
}

/** A setting that names special tokens, for which null means that there are none. */
export const namesTokens = (name: string): boolean => /_token_id$|suppress_tokens$/.test(name);

const MAY_BE_NULL = /^(sliding_window|num_key_value_heads|head_dim|rope_theta)$/;

function checkKind(model: string, name: string, value: unknown, usual: unknown): void {
  const isNumeric = (x: unknown): boolean => [x].flat().every((item) => typeof item === "number");
  // Some sizes are one number, or one for each block.
  const fits =
    usual === null ||
    kindOf(value) === kindOf(usual) ||
    (typeof usual === "number" && isNumeric(value)) ||
    (value === null && (namesTokens(name) || MAY_BE_NULL.test(name)));
  check(fits, () => `${model}: the setting ${name} must be a ${kindOf(usual)}, but is ${show(value)}`);
  check(
    typeof value !== "number" || (Number.isFinite(value) && (value >= 0 || name.endsWith("_token_id"))),
    () => `${model}: the setting ${name} cannot be ${show(value)}`,
  );
}

/** transformers takes these common names for the settings that some models name otherwise. */
const OWN_NAMES = new Map([
  ["hidden_size", ["n_embd", "d_model", "dim"]],
  ["num_attention_heads", ["n_head", "num_heads", "encoder_attention_heads", "n_heads"]],
  ["num_hidden_layers", ["n_layer", "num_layers", "encoder_layers", "n_layers"]],
  ["max_position_embeddings", ["n_positions"]],
  ["head_dim", ["d_kv"]],
]);

export function readConfig<Settings extends object>(
  model: string,
  given: unknown,
  defaults: Settings,
  supported: Supported,
): Settings & Record<string, unknown> {
  check(isPlainObject(given), `${model} takes the contents of a config.json, as an object`);
  const ownName = (name: string): string =>
    OWN_NAMES.get(name)?.find((own) => own in defaults && !(own in given)) ?? name;
  const entries = Object.entries(given).flatMap(([name, value]) =>
    value === undefined ? [] : [[ownName(name), value] as const],
  );
  for (const [name, value] of entries) {
    if (Object.hasOwn(supported, name) && supported[name]) check_setting(name, value, supported[name]);
    else if (Object.hasOwn(defaults, name)) checkKind(model, name, value, Reflect.get(defaults, name));
  }
  return { ...structuredClone(defaults), ...Object.fromEntries(entries) };
}
