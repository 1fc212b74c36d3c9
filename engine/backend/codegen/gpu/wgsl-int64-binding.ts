import type { Combiner } from "../../../ir/loop.ts";
import type { ThreadBuffer } from "../../../ir/thread.ts";
import { ledgerName } from "./phases.ts";
import { type Accessors, type BufferUse, accessor, unwrap } from "./wgsl-bindings.ts";

const LOW = "2u * u32(i)";
const HIGH = `${LOW} + 1u`;

/**
 * The accesses to a buffer of int64. Atomics have 32 bits, and threads cannot wait for each other, so all but sums
 * are combined over several runs of the shader: see `phases.ts`.
 */
export class Int64Binding implements Accessors {
  /** Each array element is one word. */
  private readonly atomic: boolean;
  /** Each array element holds two of the buffer's. */
  private readonly paired: boolean;

  constructor(
    private readonly buffer: ThreadBuffer,
    use: BufferUse,
    private readonly functions: Map<string, string>,
  ) {
    this.atomic = use.combines || use.phased;
    this.paired = use.vectors && !use.scalarStores && !this.atomic;
  }

  declaration(binding: number): string {
    const element = this.atomic ? "atomic<u32>" : this.paired ? "vec4u" : "int64";
    const access = this.buffer.writable ? "read_write" : "read";
    return `@group(0) @binding(${binding}) var<storage, ${access}> ${this.buffer.name}: array<${element}>;`;
  }

  load(index: string, wide: boolean): string {
    const { name } = this.buffer;
    if (wide) {
      const lines = this.paired
        ? [`let a = ${name}[i >> 1];`, `let b = ${name}[(i >> 1) + 1];`, "return int64x4(a.xy, a.zw, b.xy, b.zw);"]
        : [`return int64x4(${["i", "(i + 1)", "(i + 2)", "(i + 3)"].map((at) => this.load(at, false)).join(", ")});`];
      return this.call("load4", "(i: i32) -> int64x4", lines, index);
    }
    if (!this.atomic && !this.paired) return `${name}[${unwrap(index)}]`;
    const lines = this.atomic
      ? [`return int64(atomicLoad(&${name}[${LOW}]), atomicLoad(&${name}[${HIGH}]));`]
      : [`let pair = ${name}[i >> 1];`, "return select(pair.xy, pair.zw, (i & 1) == 1);"];
    return this.call("load", "(i: i32) -> int64", lines, index);
  }

  store(index: string, value: string, wide: boolean): string {
    const { name } = this.buffer;
    if (wide) {
      const lines = this.paired
        ? [`${name}[i >> 1] = vec4u(value.x, value.y);`, `${name}[(i >> 1) + 1] = vec4u(value.z, value.w);`]
        : [..."xyzw"].map((lane, k) => `${this.store(`(i + ${k})`, `value.${lane}`, false)};`);
      return this.call("store4", "(i: i32, value: int64x4)", lines, index, value);
    }
    if (!this.atomic) return `${name}[${unwrap(index)}] = ${value}`;
    const lines = [`atomicStore(&${name}[${LOW}], value.x);`, `atomicStore(&${name}[${HIGH}], value.y);`];
    return this.call("store", "(i: i32, value: int64)", lines, index, value);
  }

  /** With no combiner, one of the values that meet at an element replaces it, whole. */
  combine(index: string, value: string, combiner: Combiner | undefined): string {
    const [low, high] = [LOW, HIGH].map((word) => `&${this.buffer.name}[${word}]`);
    const lines =
      combiner === "sum"
        ? sum(low, high)
        : combiner === "prod"
          ? product(low, high, ledgerName(this.buffer))
          : combiner
            ? extreme(low, high, combiner)
            : replacement(low, high);
    return this.call(combiner ?? "replace", "(i: i32, value: int64)", lines, index, value);
  }

  private call(verb: string, signature: string, lines: string[], index: string, value?: string): string {
    return accessor(this.functions, `${verb}_${this.buffer.name}`, signature, lines, index, value);
  }
}

/** Each carry out of the low word is seen by the thread that causes it. */
const sum = (low: string, high: string): string[] => [
  `let before = atomicAdd(${low}, value.x);`,
  "let rest = value.y + u32(before + value.x < before);",
  `if (rest != 0u) { atomicAdd(${high}, rest); }`,
];

/** The high words compete first, and then the low words of those that won. */
const replacement = (low: string, high: string): string[] => [
  `if (uniforms.phase == 1) { atomicStore(${high}, value.y); }`,
  `if (uniforms.phase == 0 && atomicLoad(${high}) == value.y) { atomicStore(${low}, value.x); }`,
];

/** Likewise. A high word that is beaten takes its low word with it. */
function extreme(low: string, high: string, combiner: "min" | "max"): string[] {
  const [beats, atomic, identity] = combiner === "max" ? [">", "atomicMax", "0u"] : ["<", "atomicMin", "0xffffffffu"];
  return [
    "if (uniforms.phase == 1) {",
    `  var seen = atomicLoad(${high});`,
    `  while (bitcast<i32>(value.y) ${beats} bitcast<i32>(seen)) {`,
    `    atomicStore(${low}, ${identity});`,
    `    let swap = atomicCompareExchangeWeak(${high}, seen, value.y);`,
    "    seen = select(swap.old_value, value.y, swap.exchanged);",
    "  }",
    "}",
    `if (uniforms.phase == 0 && atomicLoad(${high}) == value.y) { ${atomic}(${low}, value.x); }`,
  ];
}

/**
 * Modulo 2^64 a product is `odd · (1 + 2^32 · excess) · 2^twos`, where `odd` is one word. A factor multiplies the first
 * and adds to the other two, in any order. The ledger holds them, and a flag for the thread that applies them.
 */
function product(low: string, high: string, ledger: string): string[] {
  const [odd, excess, twos, applied] = [0, 1, 2, 3].map((word) => `&${ledger}[4u * u32(i) + ${word}u]`);
  return [
    "if (uniforms.phase == 2) {",
    `  atomicStore(${odd}, 1u);`,
    ...[excess, twos, applied].map((word) => `  atomicStore(${word}, 0u);`),
    "} else if (uniforms.phase == 1) {",
    "  let zeros = select(countTrailingZeros(value.x), 32u + countTrailingZeros(value.y), value.x == 0u);",
    `  if (zeros > 0u && atomicLoad(${twos}) < 64u) { atomicAdd(${twos}, zeros); }`,
    "  let factor = int64_shr(value, int64(zeros, 0u)) | int64(1u, 0u);",
    `  var seen = atomicLoad(${odd});`,
    "  while (any(factor != int64(1u, 0u))) {",
    "    let next = int64_mul(int64(seen, 0u), factor);",
    `    let swap = atomicCompareExchangeWeak(${odd}, seen, next.x);`,
    "    if (swap.exchanged) {",
    `      atomicAdd(${excess}, next.y * odd_inverse(next.x));`,
    "      break;",
    "    }",
    "    seen = swap.old_value;",
    "  }",
    `} else if (atomicExchange(${applied}, 1u) == 0u) {`,
    `  let first = atomicLoad(${odd});`,
    `  let count = atomicLoad(${twos});`,
    `  let total = int64_shl(int64(first, first * atomicLoad(${excess})), int64(count, 0u));`,
    `  let result = int64_mul(int64(atomicLoad(${low}), atomicLoad(${high})), select(total, int64(), count >= 64u));`,
    `  atomicStore(${low}, result.x);`,
    `  atomicStore(${high}, result.y);`,
    "}",
  ];
}
