import { ArgumentError, check } from "../../core/errors.ts";
import { isPlainObject } from "../../core/tree.ts";
import { refuse, setOwn, wellFormed } from "./bytes.ts";
import { METADATA_KEY, parseJson } from "./safetensors.ts";
import type { StoredTensor } from "./stored-tensor.ts";

/**
 * A nested checkpoint is a safetensors file whose tensors are named by their paths, joined with `/`. Its metadata
 * holds, under this key, `{ version, value }`, where `value` is the JSON below. Readers of every version must stay.
 */
export const CHECKPOINT_KEY = "brazier.checkpoint";
const VERSION = 1;

export const MAX_DEPTH = 200;

export type Encoded =
  | null
  | boolean
  | number
  | string
  | Encoded[]
  | { tensor: string; requires_grad?: true }
  | { object: [string, Encoded][] }
  | { map: [Encoded, Encoded][] }
  | { number: string }
  | { bigint: string }
  | { bytes: number[] };

function describeUnsavable(value: object): string {
  if (value instanceof Promise) return "a promise (missing await)";
  if ("state_dict" in value) return "a module or an optimizer: save its state_dict()";
  if (ArrayBuffer.isView(value)) return `a ${value.constructor.name}: wrap it in torch.tensor`;
  return typeof value === "function" ? "a function" : `a ${value.constructor?.name ?? "value"}, which cannot be saved`;
}

export interface EncodedCheckpoint<T> {
  readonly tensors: ReadonlyMap<string, T>;
  readonly value: Encoded;
  /** Empty for a flat dictionary of tensors, which needs no more than their names. */
  readonly metadata: Record<string, string>;
}

export function encodeCheckpoint<T extends { readonly requires_grad: boolean }>(
  root: unknown,
  isTensor: (value: unknown) => value is T,
): EncodedCheckpoint<T> {
  const tensors = new Map<string, T>();

  function encode(value: unknown, path: readonly string[]): Encoded {
    const where = (): string => (path.length > 0 ? `"${path.slice(0, 8).join("/")}"` : "the value");
    check(
      path.length <= MAX_DEPTH,
      () => `torch.save: ${where()} contains itself, or is nested more than ${MAX_DEPTH} deep`,
    );
    if (isTensor(value)) {
      let name = path.join("/");
      while (tensors.has(name) || name === METADATA_KEY) name += "~";
      tensors.set(name, value);
      return value.requires_grad ? { tensor: name, requires_grad: true } : { tensor: name };
    }
    if (value === null || value === undefined) return null;
    if (typeof value === "boolean" || typeof value === "string") return value;
    if (typeof value === "bigint") return { bigint: String(value) };
    if (Object.is(value, -0)) return { number: "-0" };
    if (typeof value === "number") return Number.isFinite(value) ? value : { number: String(value) };
    if (value instanceof Uint8Array) return { bytes: [...value] };
    const child = (key: unknown, item: unknown): Encoded => encode(item, [...path, String(key)]);
    if (Array.isArray(value)) return Array.from(value, (item, i) => child(i, item));
    if (value instanceof Map)
      return {
        map: [...value].map(([key, item], i) => [
          child(`key ${i}`, key),
          child(typeof key === "object" ? i : key, item),
        ]),
      };
    if (!isPlainObject(value)) throw new ArgumentError(`torch.save: ${where()} is ${describeUnsavable(Object(value))}`);
    const present = Object.entries(value).filter(([, item]) => item !== undefined);
    return { object: present.map(([key, item]) => [key, child(key, item)]) };
  }

  const value = encode(root, []);
  const isFlat =
    isPlainObject(root) &&
    Object.entries(root).every(([key, item]) => isTensor(item) && !item.requires_grad && key !== METADATA_KEY);
  return { tensors, value, metadata: isFlat ? {} : { [CHECKPOINT_KEY]: JSON.stringify({ version: VERSION, value }) } };
}

export function decodeCheckpoint(text: string, tensors: Readonly<Record<string, StoredTensor>>): unknown {
  const { version, value: root } = parseJson(text, "its checkpoint header");
  wellFormed(typeof version === "number", "its checkpoint header has no version");
  if (version !== VERSION)
    refuse(`the checkpoint has format version ${version}, and this release reads version ${VERSION}. Update Brazier`);

  function decode(value: unknown, depth: number): unknown {
    wellFormed(depth <= MAX_DEPTH && value !== undefined, "its checkpoint header is malformed");
    const child = (item: unknown): unknown => decode(item, depth + 1);
    if (Array.isArray(value)) return value.map(child);
    if (!isPlainObject(value)) return value;
    if (typeof value.tensor === "string" && Object.hasOwn(tensors, value.tensor)) {
      return Object.assign(tensors[value.tensor], { requiresGrad: value.requires_grad === true });
    }
    if (typeof value.number === "string") return Number(value.number);
    if (typeof value.bigint === "string" && /^-?\d{1,1000}$/.test(value.bigint)) return BigInt(value.bigint);
    if (Array.isArray(value.bytes) && value.bytes.every(Number.isInteger)) return Uint8Array.from(value.bytes);
    const pairs = value.object ?? value.map;
    wellFormed(Array.isArray(pairs) && pairs.every(Array.isArray), "its checkpoint header is malformed");
    if (pairs === value.map) return new Map(pairs.map(([key, item]) => [child(key), child(item)]));
    const object = {};
    for (const [key, item] of pairs) {
      wellFormed(typeof key === "string", "its checkpoint header is malformed");
      setOwn(object, key, child(item));
    }
    return object;
  }
  return decode(root, 0);
}
