// Kernels 3: matrix multiplication
//
// Tile a matrix product with tl.dot, fuse an activation into it, and
// let the autotuner pick the tile for your device.
import * as torch from "brazier";
import type { Tensor } from "brazier";
import * as tl from "brazier/lang";
import * as play from "brazier/playground";

const matmul_kernel = tl.kernel(
  "matmul",
  {
    a: tl.pointer, // [M, K]
    b: tl.pointer, // [K, N]
    c: tl.pointer, // [M, N]
    M: tl.int32,
    N: tl.int32,
    K: tl.int32,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    RELU: tl.constexpr,
  },
  ({ a, b, c, M, N, K, BM, BN, BK, RELU }) => {
    // Each program owns one BM x BN tile of c. A column of row numbers
    // and a row of column numbers broadcast to a tile of offsets.
    const m = tl.program_id(1).mul(BM).add(tl.arange(0, BM)).unsqueeze(1);
    const n = tl.program_id(0).mul(BN).add(tl.arange(0, BN)).unsqueeze(0);

    // tl.range is a loop of the kernel. JavaScript runs its body once, so
    // what changes from one iteration to the next lives in a variable.
    const total = tl.variable(tl.zeros([BM, BN]));
    for (const start of tl.range(0, K, BK)) {
      const k = start.add(tl.arange(0, BK));
      const [k_row, k_column] = [k.unsqueeze(0), k.unsqueeze(1)];

      // Masked elements load as 0, which adds nothing to the product.
      const a_tile = tl.load(a.add(m.mul(K).add(k_row)), {
        mask: m.lt(M).and(k_row.lt(K)),
      });
      const b_tile = tl.load(b.add(k_column.mul(N).add(n)), {
        mask: k_column.lt(K).and(n.lt(N)),
      });

      // Each element that was loaded is used BM or BN times here.
      total.set(tl.dot(a_tile, b_tile, total));
    }

    // The tile is still in registers, so an activation is nearly free.
    // A constexpr is a plain value: JavaScript decides this branch.
    const result = RELU ? tl.maximum(total, 0) : total;
    tl.store(c.add(m.mul(N).add(n)), result, { mask: m.lt(M).and(n.lt(N)) });
  },
);

// Large tiles reuse more, but need more registers and fill fewer cores.
const tuned = tl.autotune(matmul_kernel, {
  key: ["M", "N", "K"],
  configs: play.bySize({
    tiny: [{ BM: 16, BN: 16, BK: 8, threads: 32 }],
    small: [
      { BM: 32, BN: 32, BK: 32, threads: 64 },
      { BM: 64, BN: 64, BK: 64, threads: 256 },
    ],
    large: [
      { BM: 64, BN: 64, BK: 16, threads: 128 },
      { BM: 32, BN: 64, BK: 32, threads: 128 },
      { BM: 128, BN: 64, BK: 16, threads: 128 },
      { BM: 128, BN: 128, BK: 8, threads: 256 },
      { BM: 128, BN: 128, BK: 16, threads: 256 },
    ],
  }),
});

type Tiling = { M: number; N: number; BM: number; BN: number };
const grid = ({ M, N, BM, BN }: Tiling): number[] => [
  tl.cdiv(N, BN),
  tl.cdiv(M, BM),
];

function matmul(a: Tensor, b: Tensor, RELU = false): Tensor {
  const [[M, K], [, N]] = [a.shape, b.shape];
  const c = torch.empty([M, N]);
  tuned.launch(grid, { a, b, c, M, N, K, RELU });
  return c;
}

// ---- Check ----

const a = torch.randn([45, 52]);
const b = torch.randn([52, 36]);
const expected = a.matmul(b).relu();
if (!(await torch.allclose(matmul(a, b, true), expected, { atol: 1e-4 }))) {
  throw new Error("The kernel disagrees with torch.matmul");
}
console.log("The kernel agrees with torch.matmul.");

// ---- Tune and race ----

await play.benchmark("Matmul", {
  sizeLabel: "M = N = K",
  sizes: play.bySize({
    tiny: [32],
    small: [128, 256, 512],
    large: [512, 1024, 2048],
  }),
  inputs: async (n) => {
    const [a, b, c] = [0, 1, 2].map(() => torch.randn([n, n]));
    const args = { a, b, c, M: n, N: n, K: n, RELU: false };
    const [best] = await tuned.tune(grid, args);
    console.log(`At ${n}, the best tile is`, best.config);
    return [a, b];
  },
  variants: {
    "torch.matmul": (a: Tensor, b: Tensor) => a.matmul(b),
    ours: (a: Tensor, b: Tensor) => matmul(a, b),
  },
});
