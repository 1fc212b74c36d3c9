/** What users write themselves, beside the built-in kernel that does the same: flex_attention and block programs. */
import * as torch from "../index.ts";
import * as tl from "../torch/lang/index.ts";
import { timedCall, upload, variantsOf } from "./contenders.ts";
import { agreement, checkerOf, checkSamples } from "./expected.ts";
import { costOf, inputsOf, type Precision, precisionOf, type Problem } from "./problems.ts";
import type { Contender, Inputs, Scale, Workload } from "./workload.ts";

const { create_block_mask, create_mask, flex_attention } = torch.nn.attention.flex_attention;
type MaskMod = Parameters<typeof create_mask>[0];
type Tensors = Record<string, torch.Tensor>;
/** Does what is not timed, and gives what is. */
type Setup = (tensors: Tensors) => () => torch.Tensor;

function timed(inputs: Inputs, dtype: Precision, setup: Setup): Contender {
  const tensors = Object.fromEntries(Object.entries(inputs).map(([name, input]) => [name, upload(input, dtype)]));
  return timedCall(setup(tensors), Object.values(tensors));
}

function against(
  name: string,
  detail: string,
  scale: Scale,
  problem: Problem,
  setups: Record<string, Setup>,
): Workload {
  const prepare: Workload["prepare"] = () => {
    const inputs = inputsOf(problem);
    const own = Object.entries(setups).map(([label, setup]) => [
      label,
      () => timed(inputs, precisionOf(problem), setup),
    ]);
    const variants = { "built-in": variantsOf(problem, inputs).eager, ...Object.fromEntries(own) };
    return { ...costOf(problem), check: checkerOf(problem, inputs), variants };
  };
  return { name, detail, scales: [scale], prepare };
}

const flex =
  (mask_mod: MaskMod): Setup =>
  ({ q, k, v, grad }) => {
    const block_mask = create_block_mask(mask_mod, null, null, q.size(2), k.size(2));
    if (!grad) return () => flex_attention(q, k, v, { block_mask });
    const leaves = [q, k, v].map((x) => x.requires_grad_());
    const output = flex_attention(q, k, v, { block_mask });
    return () => torch.autograd.grad([output], leaves, [grad], { retain_graph: true })[0] as torch.Tensor;
  };

function slidingWindow(scale: Scale, dtype: Precision): Workload {
  const [heads, length, window] = scale === "full" ? [12, 8192, 256] : [2, 2048, 64];
  const isNear: MaskMod = (_b, _h, i, j) => i.ge(j).logical_and(i.sub(j).lt(window));
  const dense: Setup = ({ q, k, v }) => {
    const attn_mask = create_mask(isNear, null, null, length, length);
    return () => torch.nn.functional.scaled_dot_product_attention(q, k, v, { attn_mask });
  };
  return {
    name: `flex-window-f${dtype.slice(-2)}`,
    detail: `1×${heads}×${length}×64, a window of ${window}`,
    scales: [scale],
    prepare() {
      const inputs = inputsOf({ kind: "attention", dtype, shape: [1, heads, length, 64] });
      return {
        check: agreement(dtype === "float16" ? 4e-3 : 1e-4),
        variants: { "dense mask": () => timed(inputs, dtype, dense), flex: () => timed(inputs, dtype, flex(isNear)) },
      };
    },
  };
}

/** Each program takes every so many rows. */
const softmax = tl.kernel(
  "softmax",
  { x: tl.pointer, y: tl.pointer, rows: tl.int32, n: tl.int32, BLOCK: tl.constexpr },
  ({ x, y, rows, n, BLOCK }) => {
    for (const row of tl.range(tl.program_id(0), rows, tl.num_programs(0))) {
      const columns = tl.arange(0, BLOCK);
      const [at, mask] = [row.mul(n).add(columns), columns.lt(n)];
      const values = tl.load(x.add(at), { mask, other: -Infinity });
      const weights = tl.exp(values.sub(tl.max(values, 0)));
      tl.store(y.add(at), weights.div(tl.sum(weights, 0)), { mask });
    }
  },
  { threads: 256 },
);

const GROUP = 8;
const [pointer, int32, constexpr] = [tl.pointer, tl.int32, tl.constexpr] as const;

/** Programs go down groups of rows, and positions past an edge wrap around. */
const matmul = tl.kernel(
  "matmul",
  { a: pointer, b: pointer, c: pointer, m: int32, n: int32, k: int32, M: constexpr, N: constexpr, K: constexpr },
  ({ a, b, c, m, n, k, M, N, K }) => {
    const [program, perGroup] = [tl.program_id(0), tl.cdiv(n, N).mul(GROUP)];
    const [top, within] = [program.idiv(perGroup).mul(GROUP), program.rem(perGroup)];
    const height = tl.minimum(tl.cdiv(m, M).sub(top), GROUP);
    const rows = top.add(within.rem(height)).mul(M).add(tl.arange(0, M)).unsqueeze(1);
    const columns = within.idiv(height).mul(N).add(tl.arange(0, N));
    const sums = tl.variable(tl.zeros([M, N], tl.float32));
    for (const first of tl.range(0, k, K)) {
      const depths = first.add(tl.arange(0, K));
      const left = tl.load(a.add(rows.rem(m).mul(k).add(depths)), { mask: depths.lt(k) });
      const right = tl.load(b.add(depths.unsqueeze(1).mul(n).add(columns.rem(n))), { mask: depths.unsqueeze(1).lt(k) });
      sums.set(tl.dot(left, right, sums.get()));
    }
    tl.store(c.add(rows.mul(n).add(columns)), sums.get(), { mask: rows.lt(m).and(columns.lt(n)) });
  },
);

const blockMatmul =
  ([M, N, K, threads]: readonly number[]): Setup =>
  ({ a, b }) =>
  () => {
    const [[m, k], n] = [a.shape, b.size(1)];
    const c = a.new_empty([m, n]);
    matmul.launch([tl.cdiv(m, M) * tl.cdiv(n, N)], { a, b, c, m, n, k, M, N, K }, { threads });
    return c;
  };

const blockSoftmax =
  (programs: number): Setup =>
  ({ x }) =>
  () => {
    const [[rows, n], y] = [x.shape, torch.empty_like(x)];
    softmax.launch([Math.min(rows, programs)], { x, y, rows, n, BLOCK: tl.next_power_of_2(n) });
    return y;
  };

const increment = tl.kernel("increment", { x: pointer, n: int32, BLOCK: constexpr }, ({ x, n, BLOCK }) => {
  const at = tl.program_id(0).mul(BLOCK).add(tl.arange(0, BLOCK));
  tl.store(x.add(at), tl.load(x.add(at), { mask: at.lt(n) }).add(1), { mask: at.lt(n) });
});

const LAUNCHES = 1000;

function launches(): Contender {
  const call = (): torch.Tensor => {
    const x = torch.zeros(16);
    for (let launch = 0; launch < LAUNCHES; launch++) increment.launch([1], { x, n: 16, BLOCK: 16 });
    return x;
  };
  return timedCall(call, []);
}

export function languageWorkloads(scale: Scale): Workload[] {
  const full = scale === "full";
  const [side, shape] = full ? [4096, [4, 12, 2048, 64] as const] : [512, [1, 4, 512, 64] as const];
  const rows = full ? ([16384, 4096] as const) : ([2048, 1024] as const);
  const causal = { flex: flex((_b, _h, i, j) => i.ge(j)) };
  const configs = full
    ? [
        [128, 128, 64, 256],
        [128, 64, 32, 128],
        [64, 64, 64, 128],
      ]
    : [[64, 64, 32, 128]];
  const tiles = Object.fromEntries(configs.map((config) => [config.slice(0, 3).join("×"), blockMatmul(config)]));
  return [
    ...(["float16", "float32"] as const).flatMap((dtype) => {
      const bits = dtype.slice(-2);
      return [
        against(`flex-causal-f${bits}`, shape.join("×"), scale, { kind: "attention", dtype, shape }, causal),
        against(
          `flex-backward-f${bits}`,
          shape.join("×"),
          scale,
          { kind: "attention", dtype, shape, backward: true },
          causal,
        ),
        slidingWindow(scale, dtype),
        against(
          `block-matmul-f${bits}`,
          `${side}×${side}×${side}`,
          scale,
          { kind: "matmul", dtype, m: side, n: side, k: side },
          tiles,
        ),
      ];
    }),
    against(
      "block-softmax",
      rows.join("×"),
      scale,
      { kind: "softmax", shape: rows },
      { "1,024 programs": blockSoftmax(1024), "a program a row": blockSoftmax(Infinity) },
    ),
    {
      name: "block-launch",
      detail: "one launch on 16 elements",
      scales: [scale],
      prepare: () => ({
        operations: LAUNCHES,
        check: checkSamples(16, [[15, LAUNCHES]], 0),
        variants: { eager: launches },
      }),
    },
  ];
}
