import type { DType } from "../../../core/dtype.ts";
import type { AtomicOp } from "../../../ir/block.ts";
import type { Combiner } from "../../../ir/loop.ts";
import type { ThreadBuffer } from "../../../ir/thread.ts";

/** How a shader uses one buffer. It decides the type that the buffer is bound as. */
export interface BufferUse {
  scalarLoads: boolean;
  scalarStores: boolean;
  vectors: boolean;
  combines: boolean;
  phased: boolean;
}

/** Prints the declaration of one buffer and the accesses to it. Indices are printed operands. */
export interface Accessors {
  declaration(binding: number): string;
  load(index: string, wide: boolean): string;
  store(index: string, value: string, wide: boolean, contended: boolean): string;
  combine(index: string, value: string, combiner: Combiner | undefined): string;
}

/** How the elements of a dtype lie in 32-bit words. `fields` holds one element's bits in each lane, or in a scalar. */
interface Encoding {
  readonly bits: 8 | 16 | 32;
  readonly value: "f32" | "i32" | "bool";
  decode(fields: string, wide: boolean): string;
  encode(value: string, wide: boolean): string;
}

const VECTORS = { f32: "vec4f", i32: "vec4i", u32: "vec4u", bool: "vec4<bool>" } as const;
const typeName = (lane: keyof typeof VECTORS, wide: boolean): string => (wide ? VECTORS[lane] : lane);
const cast = (lane: keyof typeof VECTORS, x: string, wide: boolean): string => `bitcast<${typeName(lane, wide)}>(${x})`;
const unsigned = (value: number, wide: boolean): string => (wide ? `vec4u(${value}u)` : `${value}u`);
const signExtend = (x: string, bits: number, wide: boolean): string =>
  `(${x} << ${unsigned(32 - bits, wide)}) >> ${unsigned(32 - bits, wide)}`;

const word = (value: "f32" | "i32"): Encoding => ({
  bits: 32,
  value,
  decode: (fields, wide) => cast(value, fields, wide),
  encode: (x, wide) => cast("u32", x, wide),
});

const byte = (signed: boolean): Encoding => ({
  bits: 8,
  value: "i32",
  decode: (fields, wide) => (signed ? signExtend(cast("i32", fields, wide), 8, wide) : cast("i32", fields, wide)),
  encode: (x, wide) => `${cast("u32", x, wide)} & ${unsigned(255, wide)}`,
});

const ENCODINGS: Readonly<Record<Exclude<DType, "int64">, Encoding>> = {
  float32: word("f32"),
  float64: word("f32"),
  int32: word("i32"),
  int16: { ...word("i32"), encode: (x, wide) => cast("u32", signExtend(x, 16, wide), wide) },
  int8: byte(true),
  uint8: byte(false),
  bool: {
    bits: 32,
    value: "bool",
    decode: (fields, wide) => `${fields} != ${unsigned(0, wide)}`,
    encode: (x, wide) => `${typeName("u32", wide)}(${x})`,
  },
  float16: {
    bits: 16,
    value: "f32",
    decode: (fields, wide) =>
      wide ? "vec4f(unpack2x16float(words.x), unpack2x16float(words.y))" : `unpack2x16float(${fields}).x`,
    encode: (x, wide) => `float16_bits${wide ? "_x4" : ""}(${x})`,
  },
  bfloat16: {
    bits: 16,
    value: "f32",
    decode: (fields, wide) => cast("f32", `${fields} << ${unsigned(16, wide)}`, wide),
    encode: (x, wide) => `bfloat16_bits${wide ? "_x4" : ""}(${x})`,
  },
};

/** Four elements as words, and the way between those and one field a lane. */
const GROUPS = {
  32: { type: "vec4u", words: 4, fields: "words", pack: "fields" },
  16: {
    type: "vec2u",
    words: 2,
    fields: "(words.xxyy >> vec4u(0u, 16u, 0u, 16u))",
    pack: "fields.xz | (fields.yw << vec2u(16u))",
  },
  8: {
    type: "u32",
    words: 1,
    fields: "((vec4u(words) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(255u))",
    pack: "fields.x | (fields.y << 8u) | (fields.z << 16u) | (fields.w << 24u)",
  },
} as const;

const FLOAT_COMBINERS: Record<Combiner, { readonly identity: string; readonly of: string }> = {
  sum: { identity: "0u", of: "old + own" },
  prod: { identity: "0x3f800000u", of: "old * own" },
  min: { identity: "0x7f800000u", of: "minimum(old, own)" },
  max: { identity: "0xff800000u", of: "maximum(old, own)" },
};
const INTEGER_ATOMICS = { sum: "atomicAdd", min: "atomicMin", max: "atomicMax" };

/** An access that is more than an array element: the call of a function, which is added to `functions`. */
export function accessor(
  functions: Map<string, string>,
  name: string,
  signature: string,
  lines: readonly string[],
  index: string,
  value?: string,
): string {
  functions.set(name, `fn ${name}${signature} {\n${lines.map((line) => `  ${line}\n`).join("")}}`);
  return `${name}(${unwrap(index)}${value === undefined ? "" : `, ${value}`})`;
}

/** A buffer whose elements have 32 bits or fewer. */
export class Binding implements Accessors {
  private readonly encoding: Encoding;
  /** Threads may share a word, or combine into one. */
  private readonly atomic: boolean;
  /** Each array element holds four of the buffer's. Writing one lane of a vector may rewrite the others. */
  private readonly grouped: boolean;
  /** The array has the type of the values, so they need no decoding. */
  private readonly plain: boolean;

  constructor(
    private readonly buffer: ThreadBuffer,
    use: BufferUse,
    private readonly functions: Map<string, string>,
  ) {
    this.encoding = ENCODINGS[buffer.dtype as keyof typeof ENCODINGS];
    this.atomic = use.combines || (use.scalarStores && this.encoding.bits < 32);
    this.grouped = use.vectors && !use.scalarStores && !this.atomic;
    this.plain = !this.atomic && this.encoding.bits === 32 && buffer.dtype !== "bool" && buffer.dtype !== "int16";
  }

  declaration(binding: number): string {
    const { bits, value } = this.encoding;
    let element: string = this.grouped ? GROUPS[bits].type : "u32";
    if (this.plain) element = typeName(value, this.grouped);
    if (this.atomic) element = this.signedAtomics ? "atomic<i32>" : "atomic<u32>";
    const access = this.buffer.writable ? "read_write" : "read";
    return `@group(0) @binding(${binding}) var<storage, ${access}> ${this.buffer.name}: array<${element}>;`;
  }

  load(index: string, wide: boolean): string {
    const { name } = this.buffer;
    const { bits, value, decode } = this.encoding;
    if (this.plain && wide === this.grouped) return wide ? `${name}[${index} >> 2]` : `${name}[${unwrap(index)}]`;
    const signature = `(i: i32) -> ${typeName(value, wide)}`;
    if (!wide) {
      const perWord = 32 / bits;
      const whole = this.readWord(perWord === 1 ? "i" : `(i >> ${Math.log2(perWord)})`);
      const field = perWord === 1 ? whole : `extractBits(${whole}, u32(i & ${perWord - 1}) * ${bits}u, ${bits}u)`;
      return this.call("load", signature, [`return ${this.plain ? field : decode(field, false)};`], index);
    }
    const group = GROUPS[bits];
    const words = this.wordsOfGroup().map((position) => this.readWord(position));
    if (this.plain) return this.call("load4", signature, [`return ${VECTORS[value]}(${words.join(", ")});`], index);
    const read = this.grouped ? `${name}[i >> 2]` : `${group.type}(${words.join(", ")})`;
    return this.call("load4", signature, [`let words = ${read};`, `return ${decode(group.fields, true)};`], index);
  }

  store(index: string, value: string, wide: boolean, contended: boolean): string {
    const { name } = this.buffer;
    const { bits, encode } = this.encoding;
    if (this.plain && wide === this.grouped) return `${name}[${wide ? `${index} >> 2` : unwrap(index)}] = ${value}`;
    const signature = `(i: i32, value: ${typeName(this.encoding.value, wide)})`;
    if (wide) {
      const group = GROUPS[bits];
      const lines = this.plain ? [] : [`let fields = ${encode("value", true)};`, `let words = ${group.pack};`];
      const source = this.plain ? "value" : "words";
      const writes = this.grouped
        ? [`${name}[i >> 2] = words;`]
        : this.wordsOfGroup().map((at, k) => this.writeWord(at, group.words === 1 ? source : `${source}[${k}]`));
      return this.call("store4", signature, [...lines, ...writes], index, value);
    }
    if (bits === 32) return this.call("store", signature, [this.writeWord("i", encode("value", false))], index, value);
    const perWord = 32 / bits;
    const pointer = `&${name}[i >> ${Math.log2(perWord)}]`;
    const prefix = [`let shift = u32(i & ${perWord - 1}) * ${bits}u;`, `let field = ${encode("value", false)};`];
    // Clearing and then setting would mix the bits of two writers.
    const lines = contended
      ? swapLoop(pointer, `insertBits(seen, field, shift, ${bits}u)`)
      : [`atomicAnd(${pointer}, ~(${2 ** bits - 1}u << shift));`, `atomicOr(${pointer}, field << shift);`];
    return this.call(contended ? "replace" : "store", signature, [...prefix, ...lines], index, value);
  }

  combine(index: string, value: string, combiner: Combiner): string {
    const pointer = `&${this.buffer.name}[i]`;
    if (!this.signedAtomics) {
      return this.call(combiner, "(i: i32, value: f32)", handOverLoop(pointer, combiner), index, value);
    }
    if (combiner !== "prod") return `${INTEGER_ATOMICS[combiner]}(&${this.buffer.name}[${unwrap(index)}], ${value})`;
    return this.call(combiner, "(i: i32, value: i32)", swapLoop(pointer, "seen * value"), index, value);
  }

  /** Gives what the element held. */
  update(index: string, fn: AtomicOp, value: string, expected: string): string {
    const type = this.encoding.value;
    const pointer = `&${this.buffer.name}[i]`;
    const word = (x: string): string => (this.signedAtomics ? x : cast("u32", x, false));
    const old = this.signedAtomics ? "seen" : cast("f32", "seen", false);
    let lines: string[];
    if (fn === "cas") {
      // A weak exchange may fail for no reason, and is then tried again.
      lines = swapLoop(pointer, word("value")).with(1, `while (seen == ${word("expected")}) {`);
    } else if (fn === "xchg" || this.signedAtomics) {
      const name = fn === "xchg" ? "Exchange" : fn[0].toUpperCase() + fn.slice(1);
      lines = [`let seen = atomic${name}(${pointer}, ${word("value")});`];
    } else {
      lines = swapLoop(pointer, word(fn === "add" ? `${old} + value` : `${fn}imum(${old}, value)`));
    }
    const signature = `(i: i32, value: ${type}, expected: ${type}) -> ${type}`;
    return this.call(`fetch_${fn}`, signature, [...lines, `return ${old};`], index, `${value}, ${expected}`);
  }

  private get signedAtomics(): boolean {
    return this.encoding.bits === 32 && this.encoding.value === "i32";
  }

  private wordsOfGroup(): string[] {
    const { words } = GROUPS[this.encoding.bits];
    const first = words === 4 ? "i" : `(i >> ${words === 2 ? 1 : 2})`;
    return Array.from({ length: words }, (_, k) => (k === 0 ? first : `${first} + ${k}`));
  }

  private readWord(position: string): string {
    const { name } = this.buffer;
    const { words } = GROUPS[this.encoding.bits];
    if (this.atomic) return cast("u32", `atomicLoad(&${name}[${position}])`, false);
    if (!this.grouped || words === 1) return `${name}[${position}]`;
    return `${name}[${position} >> ${words / 2}][${position} & ${words - 1}]`;
  }

  private writeWord(position: string, bits: string): string {
    const element = `${this.buffer.name}[${position}]`;
    if (!this.atomic) return `${element} = ${bits};`;
    return `atomicStore(&${element}, ${this.signedAtomics ? cast("i32", bits, false) : bits});`;
  }

  private call(verb: string, signature: string, lines: string[], index: string, value?: string): string {
    return accessor(this.functions, `${verb}_${this.buffer.name}`, signature, lines, index, value);
  }
}

export const unwrap = (index: string): string => (index.startsWith("(") ? index.slice(1, -1) : index);

const swapLoop = (pointer: string, next: string): string[] => [
  `var seen = atomicLoad(${pointer});`,
  "loop {",
  `  let swap = atomicCompareExchangeWeak(${pointer}, seen, ${next});`,
  "  if (swap.exchanged) { break; }",
  "  seen = swap.old_value;",
  "}",
];

/**
 * WGSL has no atomics on floats, and a compare-and-swap loop is quadratic in the threads that meet at one element.
 * Here a thread takes the element out, and puts the result back. If that displaces another thread's, it carries
 * that one on, so the threads merge their values in pairs.
 */
function handOverLoop(pointer: string, combiner: Combiner): string[] {
  const { identity, of } = FLOAT_COMBINERS[combiner];
  return [
    "var own = value;",
    "loop {",
    `  let old = bitcast<f32>(atomicExchange(${pointer}, ${identity}));`,
    `  let displaced = atomicExchange(${pointer}, bitcast<u32>(${of}));`,
    `  if (displaced == ${identity}) { break; }`,
    "  own = bitcast<f32>(displaced);",
    "}",
  ];
}
