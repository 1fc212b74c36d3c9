/** GGUF's quantized types, moved bit for bit into the layout of `core/packing.ts`. No value is rounded on the way. */
import type { HostArray } from "../../core/host-array.ts";
import { blockLength, planesOf } from "../../core/packing.ts";
import type { TensorType } from "../weights/checkpoint.ts";

const EACH_BYTE = 0x01010101;
const EVEN_BYTES = 0x00ff00ff;
const NEGATED = 0x8000;

/**
 * A block being read. Its integers are handled four at a time, as the bytes of one word, and are added to a row of such
 * quads. A model has billions of them, so each method is one tight loop.
 */
class Block {
  /** Where it starts in the file's bytes, and in the row. */
  from = 0;
  to = 0;
  private readonly view: DataView;

  constructor(
    private readonly bytes: Uint8Array,
    private readonly row: Int32Array,
  ) {
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  byte(offset: number): number {
    return this.bytes[this.from + offset];
  }

  /** The bits of a float16. */
  half(offset: number): number {
    return this.view.getUint16(this.from + offset, true);
  }

  /** Runs of `words` words, each of which holds 8 / `width` runs of weights, the first in its lowest bits. */
  runs(start: number, count: number, words: number, width: number, lowestBit = 0): this {
    const { view, row } = this;
    const mask = Math.imul(EACH_BYTE, (1 << width) - 1);
    for (let run = 0, to = this.to; run < count; run++, to += ((8 * words) / width) | 0) {
      for (let index = 0; index < words; index++) {
        const word = view.getInt32(this.from + start + 4 * (run * words + index), true);
        for (let shift = 0, at = to + index; shift < 8; shift += width, at += words)
          row[at] |= ((word >> shift) & mask) << lowestBit;
      }
    }
    return this;
  }

  /** 32 nibbles: the low ones of 16 bytes, and then the high ones. */
  nibbles(start: number): this {
    return this.runs(start, 1, 4, 4);
  }

  /** `width` bits of each of 256 weights, in runs of 32 bytes. */
  stacked(start: number, width: number, lowestBit = 0): this {
    return this.runs(start, width, 8, width, lowestBit);
  }

  /** Bit `k` of a word is the fifth bit of weight `k`. The product spreads four bits over four bytes. */
  fifthBits(start: number): this {
    const word = this.view.getInt32(this.from + start, true);
    for (let index = 0; index < 8; index++)
      this.row[this.to + index] |= ((((word >> (4 * index)) & 15) * 0x204081) & EACH_BYTE) << 4;
    return this;
  }
}

export interface BlockType {
  /** Its weights, and its bytes. */
  readonly length: number;
  readonly bytes: number;
  readonly bits: number;
  /** How many weights share a scale. */
  readonly group: number;
  /** What is taken from the stored integers. Null where they are unsigned, and each group has an offset. */
  readonly zero: number | null;
  /** Adds its integers to the row. */
  read(block: Block): unknown;
  /** The block's float16 scale for part 0, and its offset for part 1. */
  factor(block: Block, part: number): number;
  /** Where a block has several groups: the integer that `factor` is multiplied by for one. */
  multiplier?(block: Block, group: number, part: number): number;
}

/** Eight scales and eight offsets of six bits, in twelve bytes. */
function sixBits(block: Block, group: number, part: number): number {
  const own = block.byte(4 + 4 * part + (group & 3));
  return group < 4 ? own & 63 : ((block.byte(8 + group) >> (4 * part)) & 15) | ((own >> 6) << 4);
}

const SMALL = { length: 32, group: 32, factor: (block: Block, part: number) => block.half(2 * part) };
const LARGE = {
  length: 256,
  group: 32,
  zero: null,
  factor: (block: Block, part: number) => block.half(2 * part) ^ (part * NEGATED),
  multiplier: sixBits,
};

export const BLOCK_TYPES: Readonly<Record<string, BlockType | undefined>> = {
  Q4_0: { ...SMALL, bytes: 18, bits: 4, zero: 8, read: (block) => block.nibbles(2) },
  Q4_1: { ...SMALL, bytes: 20, bits: 4, zero: null, read: (block) => block.nibbles(4) },
  Q5_0: { ...SMALL, bytes: 22, bits: 5, zero: 16, read: (block) => block.nibbles(6).fifthBits(2) },
  Q5_1: { ...SMALL, bytes: 24, bits: 5, zero: null, read: (block) => block.nibbles(8).fifthBits(4) },
  Q8_0: { ...SMALL, bytes: 34, bits: 8, zero: 0, read: (block) => block.runs(2, 1, 8, 8) },
  Q2_K: {
    ...LARGE,
    bytes: 84,
    bits: 2,
    group: 16,
    read: (block) => block.stacked(16, 2),
    factor: (block, part) => block.half(80 + 2 * part) ^ (part * NEGATED),
    multiplier: (block, group, part) => (block.byte(group) >> (4 * part)) & 15,
  },
  Q3_K: {
    length: 256,
    bytes: 110,
    bits: 3,
    group: 16,
    zero: 4,
    read: (block) => block.stacked(32, 2).stacked(0, 1, 2),
    factor: (block) => block.half(108),
    multiplier(block, group) {
      const low = (block.byte(96 + (group & 7)) >> (4 * (group >> 3))) & 15;
      return (low | (((block.byte(104 + (group & 3)) >> (2 * (group >> 2))) & 3) << 4)) - 32;
    },
  },
  Q4_K: { ...LARGE, bytes: 144, bits: 4, read: (block) => block.stacked(16, 4) },
  Q5_K: {
    ...LARGE,
    bytes: 176,
    bits: 5,
    read: (block) => block.stacked(48, 4).stacked(16, 1, 4),
  },
  Q6_K: {
    length: 256,
    bytes: 210,
    bits: 6,
    group: 16,
    zero: 32,
    read: (block) => block.runs(0, 2, 16, 4).stacked(128, 2, 4),
    factor: (block) => block.half(208),
    multiplier: (block, group) => block.byte(192 + group),
  },
};

/** A narrow plane needs longer rows, so that five bits may have to take the room of six or eight. */
const heldBits = ({ bits }: BlockType, length: number): number =>
  [bits, 6, 8].find((held) => held >= bits && length % blockLength(held) === 0) as number;

export function partsOf(type: BlockType, [rows, length]: readonly number[]): Record<string, TensorType> {
  const parts = type.zero === null ? 2 : 1;
  const factors = { dtype: "float16", shape: [rows, length / type.length, parts] } as const;
  return {
    qweight: { dtype: "int32", shape: [rows, (length * heldBits(type, length)) / 32] },
    ...(type.multiplier
      ? { scales: { dtype: "int8", shape: [rows, length / type.group, parts] }, super_scales: factors }
      : { scales: factors }),
  };
}

/** Writes one plane of a row, and gives the place of the next. */
function writePlane(quads: Int32Array, shift: number, width: number, target: Int32Array, start: number): number {
  const depth = (8 / width) | 0;
  const mask = Math.imul(EACH_BYTE, (1 << width) - 1);
  let at = start;
  for (let next = 0; next < quads.length; next += 3 * depth, at += 4) {
    // Each gets one byte of each of the four words.
    let a = 0;
    let b = 0;
    let c = 0;
    let d = 0;
    for (let place = 0; place < 8; place += width, next++) {
      a |= ((quads[next] >> shift) & mask) << place;
      b |= ((quads[next + depth] >> shift) & mask) << place;
      c |= ((quads[next + 2 * depth] >> shift) & mask) << place;
      d |= ((quads[next + 3 * depth] >> shift) & mask) << place;
    }
    const evenLow = (a & EVEN_BYTES) | ((b & EVEN_BYTES) << 8);
    const evenHigh = (c & EVEN_BYTES) | ((d & EVEN_BYTES) << 8);
    const oddLow = ((a >> 8) & EVEN_BYTES) | (b & ~EVEN_BYTES);
    const oddHigh = ((c >> 8) & EVEN_BYTES) | (d & ~EVEN_BYTES);
    target[at] = (evenLow & 0xffff) | (evenHigh << 16);
    target[at + 1] = (oddLow & 0xffff) | (oddHigh << 16);
    target[at + 2] = (evenLow >>> 16) | (evenHigh & ~0xffff);
    target[at + 3] = (oddLow >>> 16) | (oddHigh & ~0xffff);
  }
  return at;
}

/** With its top bit set, a byte never borrows from its neighbour. */
function subtractFromEach(quads: Int32Array, zero: number): void {
  const guard = EACH_BYTE << 7;
  const taken = Math.imul(EACH_BYTE, zero);
  for (let at = 0; at < quads.length; at++) quads[at] = ((quads[at] | guard) - taken) ^ guard;
}

/** The elements of `partsOf` for the rows of `length` weights that `bytes` hold. */
export function repack(type: BlockType, bytes: Uint8Array, length: number): Record<string, HostArray> {
  const { zero } = type;
  const [blocks, bits, parts] = [bytes.length / type.bytes, heldBits(type, length), zero === null ? 2 : 1];
  const [groups, quadsInBlock, planes] = [type.length / type.group, type.length / 4, planesOf(bits)];
  const qweight = new Int32Array((blocks * type.length * bits) / 32);
  const factors = new Uint16Array(blocks * parts);
  const multipliers = new Int8Array(type.multiplier ? blocks * groups * parts : 0);
  const row = new Int32Array(length / 4);
  const block = new Block(bytes, row);
  let written = 0;
  for (let index = 0; index < blocks; index++, block.from += type.bytes) {
    type.read(block);
    for (let part = 0; part < parts; part++) {
      factors[index * parts + part] = type.factor(block, part);
      for (let group = 0; type.multiplier && group < groups; group++)
        multipliers[(index * groups + group) * parts + part] = type.multiplier(block, group, part);
    }
    if ((block.to += quadsInBlock) < row.length) continue;
    if (zero) subtractFromEach(row, zero);
    let shift = bits;
    for (const width of planes) written = writePlane(row, (shift -= width), width, qweight, written);
    row.fill((block.to = 0));
  }
  return type.multiplier ? { qweight, scales: multipliers, super_scales: factors } : { qweight, scales: factors };
}
