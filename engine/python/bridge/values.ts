/** Values as they cross between the two languages: JSON, in which an object has one key that tags it. */
import { StateError } from "../../core/errors.ts";
import { isPlainObject, leavesOf } from "../../core/tree.ts";
import { pairsOf, release, retain, Tensor } from "../../host/index.ts";
import { compositeOf } from "../../torch/tensor/composite.ts";

/** A function that only Python can call. */
export class PythonFunction {
  constructor(readonly id: number) {}
}

/** A service's result whose tensors come with a handle each, which passes to Python. Other results are borrowed. */
export class Owned {
  constructor(readonly value: unknown) {}
}

/** What Python holds, by number. Python makes the even numbers, so that it need not wait for them. */
export class Handles {
  private readonly held = new Map<number, object>();
  private next = 1;

  get(handle: number): object {
    const value = this.held.get(handle);
    if (!value) throw new StateError("a tensor was used although the call that should have made it had failed");
    return value;
  }

  /** Takes over a handle on a tensor. */
  put(handle: number, value: object): void {
    this.held.set(handle, value);
  }

  add(value: object): number {
    this.held.set((this.next += 2), value);
    return this.next;
  }

  release(handle: number): void {
    const value = this.held.get(handle);
    this.held.delete(handle);
    if (value instanceof Tensor) release(value);
    else (value as { dispose?(): void } | undefined)?.dispose?.();
  }

  releaseAll(): void {
    for (const handle of [...this.held.keys()]) this.release(handle);
  }
}

const NOT_FINITE: Readonly<Record<string, number>> = { inf: Infinity, "-inf": -Infinity, nan: NaN };

/** `tagged` makes every int a bigint, as operators take them. */
export function decode(json: unknown, handles: Handles, bytes: Uint8Array, tagged = false): unknown {
  const visit = (value: unknown, isTagged: boolean): unknown => {
    if (typeof value === "number") return isTagged ? BigInt(value) : value;
    if (typeof value !== "object" || value === null) return value;
    if (Array.isArray(value)) return value.map((entry) => visit(entry, isTagged));
    const [[tag, content]] = Object.entries(value) as [[string, never]];
    switch (tag) {
      case "handle":
        return handles.get(content);
      case "handles":
        return (content as number[]).map((handle) => handles.get(handle));
      case "float":
        return NOT_FINITE[content] ?? content;
      case "int":
        return BigInt(content);
      case "tagged":
        return visit(content, true);
      case "function":
        return new PythonFunction(content);
      case "bytes":
        // A copy, since Node's Buffer would only make a view.
        return Uint8Array.prototype.slice.call(bytes, content[0], content[1]);
      default:
        return Object.fromEntries(Object.entries(content).map(([key, entry]) => [key, visit(entry, isTagged)]));
    }
  };
  return visit(json, tagged);
}

export const isMadeOfOthers = (tensor: Tensor): boolean => Boolean(compositeOf(tensor) ?? pairsOf(tensor));

/** All that Python knows of a tensor without asking. Two calls with equal ones have equal results. */
export function typeOf(tensor: Tensor): unknown[] {
  const { dtype, device, geometry } = tensor;
  return [dtype, device, geometry.sizes, geometry.strides, isMadeOfOthers(tensor)];
}

export class Encoder {
  readonly bytes: Uint8Array[] = [];
  private length = 0;

  constructor(private readonly handles: Handles) {}

  encode(value: unknown): unknown {
    if (typeof value === "number") return Number.isFinite(value) ? value : { float: String(value) };
    if (typeof value === "bigint") return { int: String(value) };
    if (typeof value !== "object" && typeof value !== "function") return value ?? null;
    if (value === null) return null;
    if (value instanceof Owned) {
      const encoded = this.encode(value.value);
      for (const leaf of leavesOf(value.value)) if (leaf instanceof Tensor) release(leaf);
      return encoded;
    }
    if (value instanceof Tensor) return { tensor: [this.handles.add(retain(value)), ...typeOf(value)] };
    if (Array.isArray(value)) return value.map((entry) => this.encode(entry));
    if (ArrayBuffer.isView(value)) {
      this.bytes.push(new Uint8Array(value.buffer, value.byteOffset, value.byteLength));
      return { bytes: [this.length, (this.length += value.byteLength)] };
    }
    if (!isPlainObject(value) && !(value instanceof Map)) return { handle: this.handles.add(value) };
    const entries = value instanceof Map ? [...value] : Object.entries(value);
    return { dict: entries.map((entry) => this.encode(entry)) };
  }
}
