/** Writes a checkpoint as a pickle of protocol 2, with only the opcodes and classes that `weights_only` allows. */
import { check } from "../../core/errors.ts";
import { joinBytes } from "./bytes.ts";
import type { Encoded } from "./checkpoint.ts";
import { MAX_INTEGER_BYTES } from "./pickle.ts";

const isWhole = (key: string): boolean => /^(0|-?[1-9]\d{0,14})$/.test(key);
const isTensor = (value: Encoded): boolean => typeof value === "object" && value !== null && "tensor" in value;

export class PickleWriter {
  readonly #parts: Uint8Array[] = [];
  readonly #writeTensor: (name: string) => void;

  constructor(writeTensor: (name: string) => void) {
    this.#writeTensor = writeTensor;
    this.opcodes("\x80\x02"); // PROTO
  }

  opcodes(text: string): void {
    this.#parts.push(Uint8Array.from(text, (character) => character.charCodeAt(0)));
  }

  global(module: string, name: string): void {
    this.opcodes(`c${module}\n${name}\n`);
  }

  /** A tuple of all that `items` writes. */
  tuple(items: () => void): void {
    this.opcodes("(");
    items();
    this.opcodes("t");
  }

  call(module: string, name: string, args: () => void = () => undefined): void {
    this.global(module, name);
    this.tuple(args);
    this.opcodes("R");
  }

  value(value: Encoded): void {
    if (value === null) this.opcodes("N");
    else if (typeof value === "boolean") this.opcodes(value ? "\x88" : "\x89");
    else if (typeof value === "string") this.#text(value);
    else if (typeof value === "number") {
      if (Number.isSafeInteger(value)) this.#integer(BigInt(value));
      else this.#float(value);
    } else if (Array.isArray(value)) {
      this.opcodes("](");
      for (const item of value) this.value(item);
      this.opcodes("e");
    } else if ("tensor" in value) this.#writeTensor(value.tensor);
    else if ("number" in value) this.#float(Number(value.number));
    else if ("bigint" in value) this.#integer(BigInt(value.bigint));
    else if ("bytes" in value) {
      // Protocol 2 has no bytes, and Python writes them in this way too.
      const text = value.bytes.map((byte) => String.fromCharCode(byte)).join("");
      this.call("_codecs", "encode", () => [text, "latin1"].forEach((arg) => this.#text(arg)));
    } else if ("map" in value) this.#dictionary(value.map);
    else {
      // An object's keys are all strings. Python needs an optimizer's as ints, and a ParameterList's as they are.
      const pairs = value.object;
      const isNumbered = pairs.every(([key]) => isWhole(key)) && !pairs.every(([, item]) => isTensor(item));
      this.#dictionary(pairs.map(([key, item]) => [isNumbered ? Number(key) : key, item]));
    }
  }

  finish(): Uint8Array {
    this.opcodes(".");
    return joinBytes(this.#parts);
  }

  #dictionary(pairs: readonly (readonly [Encoded, Encoded])[]): void {
    this.opcodes("}(");
    for (const [key, item] of pairs) {
      this.#key(key);
      this.value(item);
    }
    this.opcodes("u");
  }

  #key(key: Encoded): void {
    if (Array.isArray(key)) return this.tuple(() => key.forEach((item) => this.#key(item)));
    check(
      typeof key !== "object" || key === null || "number" in key || "bigint" in key,
      'torch.save: in the "pt" format, the keys of a Map must be strings, numbers or arrays of them',
    );
    this.value(key);
  }

  #field(opcode: string, width: number, write: (view: DataView) => void): void {
    const bytes = new Uint8Array(width);
    write(new DataView(bytes.buffer));
    this.opcodes(opcode);
    this.#parts.push(bytes);
  }

  #text(text: string): void {
    const bytes = new TextEncoder().encode(text);
    this.#field("X", 4, (view) => view.setUint32(0, bytes.length, true));
    this.#parts.push(bytes);
  }

  #float(value: number): void {
    this.#field("G", 8, (view) => view.setFloat64(0, value));
  }

  #integer(value: bigint): void {
    if (BigInt.asIntN(32, value) === value) return this.#field("J", 4, (view) => view.setInt32(0, Number(value), true));
    const width = (value.toString(2).length >> 3) + 1;
    check(width <= MAX_INTEGER_BYTES, 'torch.save: a bigint has too many digits for the "pt" format');
    this.opcodes(`\x8a${String.fromCharCode(width)}`);
    this.#parts.push(Uint8Array.from({ length: width }, (_, place) => Number((value >> BigInt(8 * place)) & 0xffn)));
  }
}
