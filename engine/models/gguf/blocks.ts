/** GGUF's quantized types, moved bit for bit into the layout of `core/packing.ts`. No value is rounded on the way. */
import type { HostArray } from "../../core/host-array.ts";
import { blockLength, planesOf } from "../../core/packing.ts";
import type { TensorType } from "../weights/checkpoint.ts";

/** A block being read. Integers are handled four at a time, as the bytes of one word. */
interface Block {
  word(offset: number): number;
  byte(offset: number): number;
  /** The bits of a float16. */
  half(offset: number): number;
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
  /** The integers of the weights from `4 * index` on. */
  quad(block: Block, index: number): number;
  /** The block's float16 scale for part 0, and its offset for part 1. */
  factor(block: Block, part: number): number;
  /** Where a block has several groups: the integer that `factor` is multiplied by for one. */
  multiplier?(block: Block, group: number, part: number): number;
}

const EACH_BYTE = 0x01010101;
const NEGATED = 0x8000;
const field = (word: number, shift: number, width: number): number =>
  (word >>> shift) & (EACH_BYTE * ((1 << width) - 1));

/** 32 nibbles: the low ones of 16 bytes, and then the high ones. */
const nibbles = (block: Block, start: number, index: number): number =>
  field(block.word(start + 4 * (index & 3)), index & 4, 4);

/** Bit `k` of a word is the fifth bit of weight `k`. The product spreads four bits over four bytes. */
const fifthBits = (block: Block, start: number, index: number): number =>
  ((((block.word(start) >>> (4 * index)) & 15) * 0x204081) & EACH_BYTE) << 4;

/** Runs of 32 bytes, each of which holds 8 / `width` runs of 32 weights, the first in its lowest bits. */
function stacked(block: Block, start: number, width: number, index: number): number {
  const bit = (index >> 3) * width;
  return field(block.word(start + 32 * (bit >> 3) + 4 * (index & 7)), bit & 7, width);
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
  Q4_0: { ...SMALL, bytes: 18, bits: 4, zero: 8, quad: (block, index) => nibbles(block, 2, index) },
  Q4_1: { ...SMALL, bytes: 20, bits: 4, zero: null, quad: (block, index) => nibbles(block, 4, index) },
  Q5_0: { ...SMALL, bytes: 22, bits: 5, zero: 16, quad: (block, i) => nibbles(block, 6, i) | fifthBits(block, 2, i) },
  Q5_1: { ...SMALL, bytes: 24, bits: 5, zero: null, quad: (block, i) => nibbles(block, 8, i) | fifthBits(block, 4, i) },
  Q8_0: { ...SMALL, bytes: 34, bits: 8, zero: 0, quad: (block, index) => block.word(2 + 4 * index) },
  Q2_K: {
    ...LARGE,
    bytes: 84,
    bits: 2,
    group: 16,
    quad: (block, index) => stacked(block, 16, 2, index),
    factor: (block, part) => block.half(80 + 2 * part) ^ (part * NEGATED),
    multiplier: (block, group, part) => (block.byte(group) >> (4 * part)) & 15,
  },
  Q3_K: {
    length: 256,
    bytes: 110,
    bits: 3,
    group: 16,
    zero: 4,
    quad: (block, index) => stacked(block, 32, 2, index) | (stacked(block, 0, 1, index) << 2),
    factor: (block) => block.half(108),
    multiplier(block, group) {
      const low = (block.byte(96 + (group & 7)) >> (4 * (group >> 3))) & 15;
      return (low | (((block.byte(104 + (group & 3)) >> (2 * (group >> 2))) & 3) << 4)) - 32;
    },
  },
  Q4_K: { ...LARGE, bytes: 144, bits: 4, quad: (block, index) => stacked(block, 16, 4, index) },
  Q5_K: {
    ...LARGE,
    bytes: 176,
    bits: 5,
    quad: (block, index) => stacked(block, 48, 4, index) | (stacked(block, 16, 1, index) << 4),
  },
  Q6_K: {
    length: 256,
    bytes: 210,
    bits: 6,
    group: 16,
    zero: 32,
    quad(block, index) {
      const low = field(block.word(64 * (index >> 5) + 4 * (index & 15)), (index >> 2) & 4, 4);
      return low | (stacked(block, 128, 2, index) << 4);
    },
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
  const [depth, mask] = [8 / width, EACH_BYTE * (2 ** width - 1)];
  let next = 0;
  /** One byte of each of the four words. */
  const bytes = (): number => {
    let joined = 0;
    for (let layer = 0; layer < depth; layer++) joined |= ((quads[next++] >>> shift) & mask) << (width * layer);
    return joined;
  };
  let at = start;
  while (next < quads.length) {
    const a = bytes();
    const b = bytes();
    const c = bytes();
    const d = bytes();
    for (let lane = 0; lane < 32; lane += 8)
      target[at++] =
        ((a >>> lane) & 255) | (((b >>> lane) & 255) << 8) | (((c >>> lane) & 255) << 16) | ((d >>> lane) << 24);
  }
  return at;
}

/** The elements of `partsOf` for the rows of `length` weights that `bytes` hold. */
export function repack(type: BlockType, bytes: Uint8Array, length: number): Record<string, HostArray> {
  const { zero } = type;
  const [blocks, bits, parts] = [bytes.length / type.bytes, heldBits(type, length), zero === null ? 2 : 1];
  const [groups, quadsInBlock, planes] = [type.length / type.group, type.length / 4, planesOf(bits)];
  const qweight = new Int32Array((blocks * type.length * bits) / 32);
  const factors = new Uint16Array(blocks * parts);
  const multipliers = new Int8Array(type.multiplier ? blocks * groups * parts : 0);
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let base = 0;
  const block: Block = {
    word: (offset) => view.getInt32(base + offset, true),
    byte: (offset) => bytes[base + offset],
    half: (offset) => view.getUint16(base + offset, true),
  };
  // With its top bit set, a byte never borrows from its neighbour.
  const [guard, taken] = zero ? [EACH_BYTE << 7, EACH_BYTE * zero] : [0, 0];
  const row = new Int32Array(length / 4);
  let [filled, written] = [0, 0];
  for (let index = 0; index < blocks; index++, base += type.bytes) {
    for (let quad = 0; quad < quadsInBlock; quad++) row[filled++] = ((type.quad(block, quad) | guard) - taken) ^ guard;
    for (let part = 0; part < parts; part++) {
      factors[index * parts + part] = type.factor(block, part);
      for (let group = 0; type.multiplier && group < groups; group++)
        multipliers[(index * groups + group) * parts + part] = type.multiplier(block, group, part);
    }
    if (filled < row.length) continue;
    filled = 0;
    let shift = bits;
    for (const width of planes) written = writePlane(row, (shift -= width), width, qweight, written);
  }
  return type.multiplier ? { qweight, scales: multipliers, super_scales: factors } : { qweight, scales: factors };
}
