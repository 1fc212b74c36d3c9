import type { DType } from "../../engine/core/dtype.ts";
import { type BodyArguments, Definition, type Signature } from "../../engine/backend/lang/definition.ts";
import * as tl from "../../engine/backend/lang/index.ts";
import { type Expectation, type Fill, KernelBuilder, type KernelCase, integers } from "./builder.ts";

interface TensorSpec {
  readonly count: number;
  readonly dtype?: DType;
  readonly offset?: number;
  readonly fill?: Fill;
}

interface LaunchSpec extends Expectation {
  readonly grid: readonly number[];
  readonly threads?: number;
  readonly args: Readonly<Record<string, TensorSpec | number>>;
}

/** A program of the kernel language, launched on buffers with room before and after each tensor. */
export function blockCase(
  definition: Definition,
  { grid, threads = 64, args, ...expectation }: LaunchSpec,
): KernelCase {
  const tensors = definition.names.pointers.map((name) => args[name] as TensorSpec);
  const numbers = (names: readonly string[]): number[] => names.map((name) => args[name] as number);
  const program = definition.program({
    dtypes: tensors.map(({ dtype = "float32" }) => dtype),
    constants: numbers(definition.names.constants),
    gridRank: grid.length,
    threads,
  });
  const kernel = new KernelBuilder({ slots: true });
  const pointers = program.buffers.map(({ dtype, access }, i) => {
    const { count, offset, fill } = tensors[i];
    return kernel.operand(dtype, access === "read" ? "read" : "readwrite", [count], [1], { offset, fill });
  });
  numbers(definition.names.scalars).forEach((value, slot) => kernel.scalarSlot(program.scalars[slot].type, value));
  const [extents, sizes] = [grid, numbers(definition.names.sizes)].map((list) => list.map((n) => kernel.extent(n)));
  const name = `${definition.name} [${grid}] ${threads} threads ${Object.values(args).filter((arg) => typeof arg === "number")}`;
  return kernel.finish(name, expectation, { kind: "block", program, pointers, grid: extents, sizes });
}

export const defineKernel = <const S extends Signature>(
  name: string,
  signature: S,
  body: (args: BodyArguments<S>) => void,
): Definition => new Definition(name, signature, body) as unknown as Definition;

const unary = { x: tl.pointer, out: tl.pointer } as const;
const grid2d = (rows: number, columns: number, stride: tl.BlockLike = columns): tl.Block =>
  tl.arange(0, rows).unsqueeze(1).mul(stride).add(tl.arange(0, columns));

const scale = defineKernel(
  "scale",
  { ...unary, n: tl.int32, by: tl.float32, B: tl.constexpr },
  ({ x, out, n, by, B }) => {
    const at = tl.program_id(0).mul(B).add(tl.arange(0, B));
    const mask = at.lt(n);
    tl.store(out.add(at), tl.load(x.add(at), { mask, other: 1 }).mul(by).add(tl.rand(7, at)), { mask });
  },
);

const statistics = defineKernel("statistics", { ...unary, R: tl.constexpr, C: tl.constexpr }, ({ x, out, R, C }) => {
  const block = tl.load(x.add(grid2d(R, C)));
  const [rows, columns] = [tl.max(block, 1), tl.sum(block, 0)];
  // Row results are used as columns and the reverse, which takes an exchange between threads.
  tl.store(out.add(grid2d(C, R)), columns.unsqueeze(1).add(rows).add(tl.trans(block)).sub(tl.min(block)));
  tl.store(out.add(R * C).add(tl.arange(0, R)), rows);
  tl.store(out.add(R * C + R), tl.sum(rows.lt(1.5)));
});

const product = defineKernel(
  "product",
  {
    a: tl.pointer,
    b: tl.pointer,
    out: tl.pointer,
    M: tl.int32,
    N: tl.int32,
    K: tl.int32,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    FLIP: tl.constexpr,
  },
  ({ a, b, out, M, N, K, BM, BN, BK, FLIP }) => {
    const [m, n] = [BM, BN].map((size, axis) =>
      tl
        .program_id(axis as 0 | 1)
        .mul(size)
        .add(tl.arange(0, size)),
    );
    const read = (
      matrix: tl.Pointer,
      rows: tl.Block,
      columns: tl.Block,
      height: tl.Block,
      width: tl.Block,
    ): tl.Block => {
      const mask = rows.unsqueeze(1).lt(height).and(columns.lt(width));
      return tl.load(matrix.add(rows.unsqueeze(1).mul(width).add(columns)), { mask });
    };
    const total = tl.variable(tl.zeros([BM, BN]));
    for (const start of tl.range(0, K, BK)) {
      const k = start.add(tl.arange(0, BK));
      const left = FLIP & 1 ? tl.trans(read(a, k, m, K, M)) : read(a, m, k, M, K);
      const right = FLIP & 2 ? tl.trans(read(b, n, k, N, K)) : read(b, k, n, K, N);
      total.set(tl.dot(left, right, total));
    }
    tl.store(out.add(m.unsqueeze(1).mul(N).add(n)), total, { mask: m.unsqueeze(1).lt(M).and(n.lt(N)) });
  },
);

const onlineSoftmax = defineKernel("online", { ...unary, n: tl.int32 }, ({ x, out, n }) => {
  const query = tl.load(x.add(grid2d(16, 32)));
  const [top, total] = [tl.variable(tl.full([16], -Infinity)), tl.variable(tl.zeros([16, 32]))];
  for (const start of tl.range(0, n, 8)) {
    const keys = tl.load(x.add(grid2d(8, 32).add(start.mul(32))));
    const scores = tl.dot(query, tl.trans(keys)).mul(0.1);
    const before = top.get();
    top.set(tl.maximum(top, tl.max(scores, 1)));
    const weights = tl.exp(scores.sub(top.unsqueeze(1)));
    total.set(tl.dot(weights, keys, total.mul(tl.exp(before.sub(top)).unsqueeze(1))));
  }
  tl.store(out.add(grid2d(16, 32)), total);
});

const control = defineKernel("control", unary, ({ x, out }) => {
  const row = tl.program_id(0).mul(tl.num_programs(1)).add(tl.program_id(1)).mul(2).add(tl.program_id(2));
  const at = row.mul(32).add(tl.arange(0, 32));
  const [a, b] = [tl.variable(tl.load(x.add(at))), tl.variable(tl.arange(0, 32))];
  for (const i of tl.range(tl.max(a).rem(5))) {
    const old = a.get();
    tl.when(
      tl.sum(a).rem(2).eq(0),
      () => a.set(b.add(i)),
      () => a.set(a.sub(tl.min(b))),
    );
    b.set(old);
  }
  for (const never of tl.range(0, 4, row.neg())) a.set(never);
  tl.store(out.add(at), a.mul(100).add(b));
});

const inPlace = defineKernel("in_place", { x: tl.pointer }, ({ x }) => {
  const at = tl.arange(0, 256);
  for (const step of tl.range(3)) {
    tl.store(x.add(at), tl.load(x.add(at.mul(5).add(step).rem(256))).add(tl.load(x)));
  }
  const square = tl.variable(tl.load(x.add(grid2d(16, 16))));
  square.set(tl.trans(square).add(1));
  tl.store(x.add(grid2d(16, 16)), square);
  tl.store(x.add(tl.arange(0, 8).mul(31)), 0);
});

const histogram = defineKernel("histogram", { ...unary, extremes: tl.pointer }, ({ x, out, extremes }) => {
  const values = tl.load(x.add(tl.program_id(0).mul(16).add(tl.arange(0, 16))));
  tl.atomic_add(out.add(values), 1);
  tl.atomic_add(out.add(tl.full([8], 10, tl.int32)), 0.5);
  tl.atomic_max(extremes, tl.max(values));
  tl.atomic_min(extremes.add(1), tl.min(values));
});

const unmasked = defineKernel("unmasked", unary, ({ x, out }) => {
  tl.store(out.add(tl.arange(0, 16)), tl.load(x.add(tl.arange(0, 16))));
});

function productCase(
  [M, N, K]: number[],
  [BM, BN, BK]: number[],
  FLIP: number,
  threads: number,
  dtype?: DType,
): KernelCase {
  const args = {
    a: { count: M * K, dtype },
    b: { count: K * N, dtype },
    out: { count: M * N },
    M,
    N,
    K,
    BM,
    BN,
    BK,
    FLIP,
  };
  return blockCase(product, { grid: [tl.cdiv(M, BM), tl.cdiv(N, BN)], threads, args, atol: 3e-5 });
}

export function blockCases(): KernelCase[] {
  return [
    ...(
      [
        [1000, 256, 0, "float32"],
        [67, 16, 4, "float16"],
        [128, 64, 3, "int8"],
      ] as const
    ).map(([n, B, offset, dtype]) =>
      blockCase(scale, {
        grid: [tl.cdiv(n, B)],
        args: { x: { count: n, offset, dtype }, out: { count: n, offset, dtype }, n, by: 1.5, B },
      }),
    ),
    ...[
      [2, 2, 32],
      [8, 64, 64],
      [64, 4, 16],
      [1, 128, 128],
      [16, 1, 1],
    ].map(([R, C, threads]) =>
      blockCase(statistics, {
        grid: [1],
        threads,
        args: { x: { count: R * C }, out: { count: R * C + R + 1 }, R, C },
        atol: 2e-5,
      }),
    ),
    ...[0, 1, 2, 3].map((flip) => productCase([20, 36, 24], [16, 16, 8], flip, 16)),
    productCase([19, 21, 37], [8, 16, 32], 2, 32),
    productCase([3, 8, 12], [1, 4, 4], 0, 32, "float16"),
    blockCase(onlineSoftmax, {
      grid: [1],
      threads: 32,
      args: { x: { count: 24 * 32 }, out: { count: 512 }, n: 24 },
      atol: 2e-5,
    }),
    blockCase(control, {
      grid: [3, 2, 2],
      args: { x: { count: 384, dtype: "int32", fill: integers(0, 200) }, out: { count: 384, dtype: "int32" } },
    }),
    blockCase(inPlace, { grid: [1], args: { x: { count: 256 } } }),
    blockCase(histogram, {
      grid: [5],
      args: {
        x: { count: 80, dtype: "int64", fill: integers(0, 9) },
        out: { count: 11 },
        extremes: { count: 2, dtype: "int32", fill: [4] },
      },
      atol: 1e-5,
    }),
    ...[
      [15, 16],
      [16, 15],
    ].map(([x, out]) =>
      blockCase(unmasked, { grid: [1], args: { x: { count: x }, out: { count: out } }, indexError: [15, 15] }),
    ),
  ];
}
