/** Prints any value as a console would. Tensors are left in place for the engine to print. */

export interface Printer<T> {
  isLeaf(value: unknown): value is T;
  /** Text for objects that print themselves, such as modules. */
  custom(value: object): string | undefined;
}

const MAX_DEPTH = 5;
const MAX_ITEMS = 100;

/** Gives text and leaves, in order. */
export function inspectValues<T>(values: readonly unknown[], printer: Printer<T>): (string | T)[] {
  const parts: (string | T)[] = [];
  const open = new Set<object>();

  const list = <V>(items: Iterable<V>, count: number, ends: readonly string[], show: (item: V) => void): void => {
    parts.push(count > 0 ? ends[0] : ends[0].trimEnd());
    let index = 0;
    for (const item of items) {
      if (index > 0) parts.push(", ");
      if (index++ === MAX_ITEMS) {
        parts.push(`… ${count - MAX_ITEMS} more`);
        break;
      }
      show(item);
    }
    parts.push(count > 0 ? ends[1] : ends[1].trimStart());
  };

  const visitObject = (value: object): void => {
    const name = (value.constructor as { name?: string } | undefined)?.name ?? "Object";
    if (Array.isArray(value)) return list(value, value.length, ["[", "]"], visit);
    if (value instanceof Set) return list(value, value.size, ["Set { ", " }"], visit);
    if (ArrayBuffer.isView(value) && !(value instanceof DataView)) {
      const array = value as Uint8Array;
      return list(array, array.length, [`${name}(${array.length}) [`, "]"], visit);
    }
    const entries = value instanceof Map ? [...(value as Map<unknown, unknown>)] : Object.entries(value);
    list(entries, entries.length, [name === "Object" ? "{ " : `${name} { `, " }"], ([key, item]) => {
      if (typeof key === "string") parts.push(/^[\w$]+$/.test(key) ? key : JSON.stringify(key));
      else visit(key);
      parts.push(": ");
      visit(item);
    });
  };

  const summary = (value: unknown): string | undefined => {
    if (typeof value === "string") return JSON.stringify(value);
    if (typeof value === "bigint") return `${value}n`;
    if (Object(value) !== value) return Object.is(value, -0) ? "-0" : String(value);
    const object = value as object;
    const custom = printer.custom(object);
    if (custom !== undefined) return custom;
    if (typeof value === "function") return `[Function ${value.name}]`;
    if (value instanceof Promise) return "Promise (is an await missing?)";
    if (value instanceof Date) return value.toJSON() ?? "Invalid Date";
    if (value instanceof Error || value instanceof RegExp) return String(value);
    if (value instanceof ArrayBuffer) return `ArrayBuffer(${value.byteLength})`;
    if (open.has(object)) return "[Circular]";
    return open.size >= MAX_DEPTH ? "[…]" : undefined;
  };

  function visit(value: unknown): void {
    const short = printer.isLeaf(value) ? value : summary(value);
    if (short !== undefined) return void parts.push(short);
    open.add(value as object);
    visitObject(value as object);
    open.delete(value as object);
  }

  const show = (value: unknown): void => (typeof value === "string" ? void parts.push(value) : visit(value));
  const [first, ...rest] = values;
  if (typeof first === "string") {
    // The specifiers of console.log, which take the values that follow. Styles are dropped.
    for (const [index, piece] of first.split(/(%[sdifoOc])/).entries()) {
      if (index % 2 === 0 || rest.length === 0) parts.push(piece);
      else if (piece === "%c") rest.shift();
      else show(rest.shift());
    }
  } else if (values.length > 0) visit(first);
  for (const value of rest) {
    parts.push(" ");
    show(value);
  }
  return parts;
}
