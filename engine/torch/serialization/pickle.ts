import { isPlainObject } from "../../core/tree.ts";
import { type ByteReader, decodeText, refuse, setOwn, wellFormed } from "./bytes.ts";

/** The name of a Python class or function, such as `collections.OrderedDict`. It is only ever data. */
export class PythonName {
  readonly path: string;

  constructor(module: string, name: string) {
    this.path = `${module}.${name}`;
  }
}

/** An instance of a class that has no stand-in. What the pickle puts into it is dropped. */
export class Stranger {
  constructor(readonly className: string) {}
}

/** What the opcodes that would run Python code mean instead. */
export interface PickleRules {
  call(name: PythonName, args: unknown[]): unknown;
  setState(target: unknown, state: unknown): void;
  persistent(id: unknown): unknown;
}

export const MAX_INTEGER_BYTES = 255;

/** Two's complement. A number where that is exact. */
function decodeInteger(bytes: Uint8Array): number | bigint {
  const value = BigInt.asIntN(
    8 * bytes.length,
    bytes.reduceRight((sum, byte) => (sum << 8n) | BigInt(byte), 0n),
  );
  return Number.isSafeInteger(Number(value)) ? Number(value) : value;
}

const isScalar = (value: unknown): boolean => value === null || typeof value !== "object";

/** A dictionary becomes a plain object, so its keys become strings. */
export function setItem(dictionary: unknown, key: unknown, value: unknown): void {
  if (dictionary instanceof Stranger) return;
  wellFormed(isPlainObject(dictionary), "the pickle sets a key of something that is no dictionary");
  const isShortTuple = Array.isArray(key) && key.length <= 16 && key.every(isScalar);
  if (key instanceof Stranger) return;
  if (!isScalar(key) && !isShortTuple) refuse("a dictionary has a key that is neither a string nor a number");
  setOwn(dictionary, String(key), value);
}

/** The stack machine of pickle protocols 2 to 5. Lists, tuples and sets become arrays. */
class Unpickler {
  readonly #reader: ByteReader;
  readonly #rules: PickleRules;
  readonly #stack: unknown[] = [];
  readonly #marks: number[] = [];
  readonly #memo = new Map<number, unknown>();

  constructor(reader: ByteReader, rules: PickleRules) {
    this.#reader = reader;
    this.#rules = rules;
  }

  run(): unknown {
    for (;;) {
      const opcode = String.fromCharCode(this.#reader.unsigned(1));
      if (opcode === ".") return this.#top();
      const value = this.#produce(opcode);
      if (value === undefined) this.#act(opcode);
      else this.#stack.push(value);
    }
  }

  #pop(count: number): unknown[] {
    wellFormed(this.#stack.length - count >= (this.#marks.at(-1) ?? 0), "the pickle's stack runs out");
    return this.#stack.splice(this.#stack.length - count);
  }

  #top(): unknown {
    wellFormed(this.#stack.length > 0, "the pickle's stack runs out");
    return this.#stack.at(-1);
  }

  #popToMark(): unknown[] {
    const mark = this.#marks.pop();
    wellFormed(mark !== undefined, "the pickle lacks a mark");
    return this.#stack.splice(mark);
  }

  #sized(width: number): Uint8Array {
    return this.#reader.take(this.#reader.unsigned(width));
  }

  #recall(width: number): unknown {
    const key = this.#reader.unsigned(width);
    wellFormed(this.#memo.has(key), "the pickle refers to a value that it never stored");
    return this.#memo.get(key);
  }

  /** The value that an opcode pushes, or undefined if it pushes none. */
  #produce(opcode: string): unknown {
    const reader = this.#reader;
    switch (opcode) {
      case "N": // NONE
        return null;
      case "\x88": // NEWTRUE
      case "\x89": // NEWFALSE
        return opcode === "\x88";
      case "K": // BININT1
      case "M": // BININT2
        return reader.unsigned(opcode === "K" ? 1 : 2);
      case "J": // BININT
        return reader.unsigned(4) | 0;
      case "\x8a": // LONG1
      case "\x8b": {
        // LONG4
        const bytes = this.#sized(opcode === "\x8a" ? 1 : 4);
        wellFormed(bytes.length <= MAX_INTEGER_BYTES, "the pickle holds an absurdly large integer");
        return decodeInteger(bytes);
      }
      case "G": // BINFLOAT
        return new DataView(new Uint8Array(reader.take(8)).buffer).getFloat64(0);
      case "U": // SHORT_BINSTRING
      case "\x8c": // SHORT_BINUNICODE
        return decodeText(this.#sized(1));
      case "T": // BINSTRING
      case "X": // BINUNICODE
        return decodeText(this.#sized(4));
      case "C": // SHORT_BINBYTES
      case "B": // BINBYTES
      case "\x96": // BYTEARRAY8
        return new Uint8Array(this.#sized(opcode === "C" ? 1 : opcode === "B" ? 4 : 8));
      case "}": // EMPTY_DICT
        return {};
      case "]": // EMPTY_LIST
      case ")": // EMPTY_TUPLE
      case "\x8f": // EMPTY_SET
        return [];
      case "t": // TUPLE
      case "\x91": // FROZENSET
        return this.#popToMark();
      case "\x85": // TUPLE1
      case "\x86": // TUPLE2
      case "\x87": // TUPLE3
        return this.#pop(opcode.charCodeAt(0) - 0x84);
      case "h": // BINGET
      case "j": // LONG_BINGET
        return this.#recall(opcode === "h" ? 1 : 4);
      case "c": // GLOBAL
        return new PythonName(reader.line(), reader.line());
      case "\x93": {
        // STACK_GLOBAL
        const [module, name] = this.#pop(2);
        wellFormed(typeof module === "string" && typeof name === "string", "the pickle names a class by no string");
        return new PythonName(module, name);
      }
      case "R": // REDUCE
      case "\x81": {
        // NEWOBJ
        const [name, args] = this.#pop(2);
        wellFormed(name instanceof PythonName && Array.isArray(args), "the pickle calls something that is no class");
        return this.#rules.call(name, args);
      }
      case "Q": // BINPERSID
        return this.#rules.persistent(this.#pop(1)[0]);
      default:
        return undefined;
    }
  }

  #act(opcode: string): unknown {
    switch (opcode) {
      case "\x80": // PROTO
      case "\x95": // FRAME
        return this.#reader.take(opcode === "\x80" ? 1 : 8);
      case "(": // MARK
        return this.#marks.push(this.#stack.length);
      case "0": // POP
        return this.#pop(1);
      case "1": // POP_MARK
        return this.#popToMark();
      case "q": // BINPUT
      case "r": // LONG_BINPUT
        return this.#memo.set(this.#reader.unsigned(opcode === "q" ? 1 : 4), this.#top());
      case "\x94": // MEMOIZE
        return this.#memo.set(this.#memo.size, this.#top());
      case "a": // APPEND
        return this.#append(this.#pop(1));
      case "e": // APPENDS
      case "\x90": // ADDITEMS
        return this.#append(this.#popToMark());
      case "s": // SETITEM
        return this.#setItems(this.#pop(2));
      case "u": // SETITEMS
        return this.#setItems(this.#popToMark());
      case "b": {
        // BUILD
        const [state] = this.#pop(1);
        return this.#rules.setState(this.#top(), state);
      }
      default:
        return wellFormed(false, `its pickle has the unknown opcode 0x${opcode.charCodeAt(0).toString(16)}`);
    }
  }

  #append(items: unknown[]): void {
    const list = this.#top();
    if (list instanceof Stranger) return;
    wellFormed(Array.isArray(list), "the pickle appends to something that is no list");
    for (const item of items) list.push(item);
  }

  #setItems(items: unknown[]): void {
    wellFormed(items.length % 2 === 0, "the pickle has a key without a value");
    for (let i = 0; i < items.length; i += 2) setItem(this.#top(), items[i], items[i + 1]);
  }
}

/** Reads one pickle, and leaves `reader` just after it. */
export const readPickle = (reader: ByteReader, rules: PickleRules): unknown => new Unpickler(reader, rules).run();
