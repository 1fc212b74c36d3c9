import { type Features, ModuleBuilder } from "../../codegen/wasm/builder.ts";
import { encode } from "../../codegen/wasm/encode.ts";
import { type Expr, op } from "../../codegen/wasm/expression.ts";
import { DeviceError } from "../../../core/errors.ts";

type Probe = (vector: (type: "i32" | "f32", lanes: number[]) => Expr) => [actual: Expr, expected: Expr];

const simd: Probe = (vector) => [op("i32x4.neg", vector("i32", [1, 2, 3, 4])), vector("i32", [-1, -2, -3, -4])];

/** The first lane is 0 unless the product is fused: where it is not, the instruction gains nothing. */
const multiplyAdd: Probe = (vector) => [
  op(
    "f32x4.relaxed_madd",
    vector("f32", [4097, 2, -3, 4]),
    vector("f32", [4097, 5, 6, 7]),
    vector("f32", [-16785408, 1, 2, 3]),
  ),
  vector("f32", [1, 11, -16, 31]),
];

const laneSelect: Probe = (vector) => [
  op(
    "i32x4.relaxed_laneselect",
    vector("i32", [1, 2, 3, 4]),
    vector("i32", [5, 6, 7, 8]),
    vector("i32", [-1, 0, 0, -1]),
  ),
  vector("i32", [1, 6, 7, 4]),
];

/** -128 times 127 four times over, and bytes that tell the operands and their order apart. */
const byteDot: Probe = (vector) => [
  op(
    "i32x4.relaxed_dot_i8x16_i7x16_add_s",
    vector("i32", [0x80808080, 0x7f7f7f7f, 0x04fd02ff, 0]),
    vector("i32", [0x7f7f7f7f, 0x7f7f7f7f, 0x08070605, 0]),
    vector("i32", [0, 1, 2, 3]),
  ),
  vector("i32", [-65024, 64517, 20, 3]),
];

/** Given eight bits on both sides, x86 without VNNI shows itself by saturating each pair of products. */
const saturatesPairs: Probe = (vector) => {
  const [x, y] = [0x7f7f7f7f, -1].map((word) => vector("i32", [word, word, word, word]));
  const whole = op("i32x4.relaxed_dot_i8x16_i7x16_add_s", x, y, vector("i32", [0, 0, 0, 0]));
  const pairs = op("i32x4.extadd_pairwise_i16x8_s", op("i16x8.relaxed_dot_i8x16_i7x16_s", x, y));
  return [op("i32x4.add", whole, pairs), vector("i32", new Array<number>(4).fill(4 * 32767))];
};

/** Some engines accept an instruction and compute it wrongly, so only a right result counts. */
function passes(probe: Probe, memory: WebAssembly.Memory, sharedMemory: boolean): boolean {
  const module = new ModuleBuilder({ relaxed: false, sharedMemory });
  module.export("probe", { params: [], result: "i32" }, (f) =>
    f.return(op("i32x4.all_true", op("i32x4.eq", ...probe((type, lanes) => f.vector(type, lanes))))),
  );
  const bytes = encode(module);
  if (!WebAssembly.validate(bytes)) return false;
  const { exports } = new WebAssembly.Instance(new WebAssembly.Module(bytes), { env: { memory } });
  return (exports.probe as () => number)() === 1;
}

export function detectFeatures(memory: WebAssembly.Memory): Features {
  const sharedMemory = !(memory.buffer instanceof ArrayBuffer);
  const has = (probe: Probe): boolean => passes(probe, memory, sharedMemory);
  if (!has(simd)) throw new DeviceError("The CPU device needs WebAssembly SIMD, which this JavaScript engine lacks");
  const dot = has(byteDot) ? (has(saturatesPairs) ? "pairs" : "quads") : undefined;
  return { relaxed: has(multiplyAdd) && has(laneSelect), byteDot: dot, sharedMemory };
}
