import type { FunctionBuilder } from "./builder.ts";
import { constant, type Expr, laneOp, op, shuffle } from "./expression.ts";
import { fromLanes, laneOf, type Value, valueOf, varies, vectorOf } from "./value.ts";
import { blend } from "./vector-math.ts";

const ROUNDS = 10;
const MULTIPLIERS = [0xd2511f53, 0xcd9e8d57];
const KEY_STEPS = [0x9e3779b9, 0xbb67ae85];

/** The four words of one counter. */
function oneBlock({ module }: FunctionBuilder, ...args: Expr[]): Expr {
  return module.define(
    "philox_block",
    { params: ["i32", "i32", "i32", "i32"], result: "v128" },
    (f, counter, low, high, offset) => {
      let words = [counter, constant("i32", 0), offset, constant("i32", 0)];
      for (let round = 0; round < ROUNDS; round++) {
        const [first, second] = [0, 1].map((i) =>
          f.let(op("i64.mul", op("i64.extend_i32_u", words[2 * i]), constant("i64", MULTIPLIERS[i]))),
        );
        const mix = (product: Expr, word: Expr, key: Expr, step: number): Expr[] => {
          const upper = op("i32.wrap_i64", op("i64.shr_u", product, constant("i64", 32)));
          const keyed = op("i32.xor", word, op("i32.add", key, Math.imul(step, round)));
          return [f.let(op("i32.xor", upper, keyed)), f.let(op("i32.wrap_i64", product))];
        };
        words = [...mix(second, words[1], low, KEY_STEPS[0]), ...mix(first, words[3], high, KEY_STEPS[1])];
      }
      f.return(
        fromLanes(
          f,
          words.map((word) => valueOf(f, "i32", word)),
        ).parts[0],
      );
    },
  )(...args);
}

/** One word for each of four unrelated positions. */
function fourPositions({ module }: FunctionBuilder, ...args: Expr[]): Expr {
  return module.define(
    "philox_lanes",
    { params: ["v128", "i32", "i32", "i32"], result: "v128" },
    (f, positions, low, high, offset) => {
      let words = [
        f.let(op("i32x4.shr_u", positions, 2)),
        f.vector("i32", 0),
        f.let(op("i32x4.splat", offset)),
        f.vector("i32", 0),
      ];
      const keys = [low, high].map((key) => f.variable(op("i32x4.splat", key)));
      for (let round = 0; round < ROUNDS; round++) {
        const before = words;
        words = [0, 1].flatMap((i) => {
          const factors = [before[2 - 2 * i], f.vector("i32", MULTIPLIERS[1 - i])];
          const [front, back] = ["low", "high"].map((half) => f.let(op(`i64x2.extmul_${half}_i32x4_u`, ...factors)));
          const mixed = f.let(
            op("v128.xor", shuffle(front, back, [1, 3, 5, 7]), op("v128.xor", before[2 * i + 1], keys[i])),
          );
          f.set(keys[i], op("i32x4.add", keys[i], f.vector("i32", KEY_STEPS[i])));
          return [mixed, f.let(shuffle(front, back, [0, 2, 4, 6]))];
        });
      }
      const [odd, upper] = [31, 30].map((shift) => f.let(op("i32x4.shr_s", op("i32x4.shl", positions, shift), 31)));
      f.return(blend(f, upper, blend(f, odd, words[3], words[2]), blend(f, odd, words[1], words[0])));
    },
  )(...args);
}

/** The loop IR's `random`. `stream` is the seed's two halves and the offset; `consecutive` describes the lanes. */
export function randomBits(f: FunctionBuilder, position: Value, consecutive: boolean, stream: readonly Expr[]): Value {
  const general = fourPositions(f, vectorOf(f, position), ...stream);
  if (!varies(position)) return laneOf(f, valueOf(f, "i32", general), 0);
  if (!consecutive) return valueOf(f, "i32", general);
  const first = f.let(laneOp("i32x4.extract_lane", 0, position.parts[0]));
  const bits = f.variable(f.vector("i32", 0));
  f.if(
    op("i32.and", first, 3),
    () => f.set(bits, general),
    () => f.set(bits, oneBlock(f, op("i32.shr_u", first, 2), ...stream)),
  );
  return valueOf(f, "i32", bits);
}
