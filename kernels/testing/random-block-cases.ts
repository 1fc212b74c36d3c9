import { broadcastBlocks, elementCount, sameShape } from "../../engine/ir/block.ts";
import { Definition } from "../../engine/backend/lang/definition.ts";
import * as tl from "../../engine/backend/lang/index.ts";
import { blockCase } from "./block-cases.ts";
import { type KernelCase, integers } from "./builder.ts";
import { Random } from "./random.ts";

/** Elements that each program may touch in each tensor. It is prime, so that any step visits each once. */
const REGION = 521;

/** Writes a random program of the kernel language. All values are small integers, so every device is exact. */
class ProgramWriter {
  private readonly sizes: number[];
  private readonly variables: tl.Variable[] = [];
  private pool: tl.Block[] = [];

  constructor(
    private readonly random: Random,
    private readonly input: tl.Pointer,
    private readonly shared: tl.Pointer,
    private readonly limit: tl.Block,
  ) {
    this.sizes = [random.pick([1, 2, 4, 8, 16]), random.pick([4, 8, 16])];
    this.pool = [this.load(input), this.load(input)];
    for (let i = 0; i < 2; i++) this.variables.push(tl.variable(this.load(input)));
    this.statements(12, 0);
    for (const value of [...this.variables, ...this.pool.slice(-2)]) {
      const at = shared.add(this.offsets(value.shape));
      tl.store(at, tl.load(at).mul(3).add(value));
    }
  }

  private pick(test: (block: tl.Block) => boolean = () => true): tl.Block | undefined {
    const fitting = [...this.variables, ...this.pool.slice(-6)].filter(test);
    return fitting.length > 0 ? this.random.pick(fitting) : undefined;
  }

  private fitting(shape: readonly number[]): tl.Block {
    return (
      this.pick((block) => sameShape(broadcastBlocks([block.shape, shape]) ?? [0], shape)) ??
      this.load(this.input, shape)
    );
  }

  /** No two are equal. */
  private offsets(shape: readonly number[]): tl.Block {
    const { random } = this;
    const [last = tl.full([], 0, tl.int32), first] = shape.map((size) => tl.arange(0, size)).reverse();
    const flat = first ? first.unsqueeze(1).mul(shape[1]).add(last) : last;
    const spread = random.chance(0.2)
      ? flat.mul(random.integer(2, 9)).rem(REGION)
      : flat.add(random.pick([0, 0, 4, 3]));
    return spread.add(tl.program_id(0).mul(REGION + 3));
  }

  private load(pointer: tl.Pointer, shape?: readonly number[]): tl.Block {
    const { random, sizes } = this;
    const offsets = this.offsets(
      shape ?? Array.from({ length: random.pick([0, 1, 2, 2, 2]) }, () => random.pick(sizes)),
    );
    return tl.load(pointer.add(offsets), random.chance(0.3) ? { mask: offsets.lt(this.limit), other: 2 } : {}).rem(7);
  }

  private value(): tl.Block {
    const { random } = this;
    const x = this.pick() as tl.Block;
    const rank = x.shape.length;
    const y = this.pick((block) => broadcastBlocks([block.shape, x.shape]) !== undefined) as tl.Block;
    const choice = random.integer(0, 8);
    if (choice === 0) return this.load(random.pick([this.input, this.shared]));
    if (choice <= 2 && rank > 0) {
      return random
        .pick([tl.sum, tl.max, tl.min])(x, random.integer(0, rank - 1), { keep_dims: random.chance(0.4) })
        .rem(7);
    }
    if (choice === 3) return rank === 2 ? tl.trans(x) : x.unsqueeze(random.integer(0, rank));
    if (choice <= 5 && rank === 2 && x.shape[1] >= 4) {
      const shape = [x.shape[1], this.sizes[1]];
      const right = random.chance(0.4) ? tl.trans(this.load(this.input, shape.toReversed())) : this.fitting(shape);
      return tl.dot(x.to(tl.float32), tl.broadcast_to(right, shape).to(tl.float32)).to(tl.int32).rem(7);
    }
    return choice === 6 ? tl.where(x.lt(y), x, y.neg()) : x.mul(2).add(y).rem(7);
  }

  private statements(count: number, depth: number): void {
    const { random } = this;
    const nested = (extra: readonly tl.Block[] = []): void => {
      const outer = this.pool;
      this.pool = [...outer, ...extra];
      this.statements(5, depth + 1);
      this.pool = outer;
    };
    for (let i = 0; i < count; i++) {
      const choice = random.integer(0, 15);
      const x = this.pick() as tl.Block;
      if (choice === 0 && depth < 2) {
        const loop = tl.range(random.chance(0.5) ? 2 : tl.max(x).rem(3));
        // A loop's body is recorded twice, and must be the same both times.
        const rewind = random.mark();
        for (const counter of loop) {
          rewind();
          nested([counter]);
        }
      } else if (choice === 1 && depth < 2) {
        tl.when(tl.sum(x).rem(2).eq(0), nested, random.chance(0.5) ? nested : undefined);
      } else if (choice <= 3) {
        const variable = random.pick(this.variables);
        variable.set(this.fitting(variable.shape));
      } else if (choice === 4) {
        const mask = random.chance(0.5) && elementCount(x.shape) > 1 ? this.fitting(x.shape).lt(2) : undefined;
        random.pick([tl.store, tl.store, tl.atomic_add])(this.shared.add(this.offsets(x.shape)), x, { mask });
      } else {
        this.pool.push(this.value());
      }
    }
  }
}

export function randomBlockCase(seed: number): KernelCase {
  const random = new Random(seed);
  const signature = { input: tl.pointer, shared: tl.pointer, limit: tl.int32 } as const;
  const definition = new Definition(`random_${seed}`, signature, ({ input, shared, limit }) => {
    new ProgramWriter(random, input, shared, limit);
  });
  const tensor = { count: 2 * (REGION + 3), dtype: "int32", fill: integers(-6, 6) } as const;
  const args = { input: tensor, shared: tensor, limit: random.pick([100, 600, 601]) };
  return blockCase(definition as unknown as Definition, { grid: [2], threads: random.pick([16, 32, 64]), args });
}

export const randomBlockCases = (count: number, firstSeed = 0): KernelCase[] =>
  Array.from({ length: count }, (_, i) => randomBlockCase(firstSeed + i));
