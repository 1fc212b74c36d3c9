import { describe, expect, test } from "vitest";
import * as torch from "../../index.ts";
import { expectClose, SETUPS } from "../../testing/index.ts";

const { BlockMask, create_block_mask, create_mask, flex_attention } = torch.nn.attention.flex_attention;

const MASKS = {
  window: (_b, _h, i, j) => i.ge(j).logical_and(i.sub(j).lt(40)),
  "by head": (_b, h, i, j) => i.gt(j.add(h)),
  "two ends": (_b, _h, _i, j) => j.gt(400).logical_or(j.lt(3)),
  listed: (_b, _h, i, j) => i.floor_divide(32).add(j.floor_divide(32)).remainder(2).eq(0),
};
const TOLERANCES = { float16: 2e-2, float32: 2e-4, float64: 1e-11 };

// Each takes another way through the kernels. A software adapter builds them slowly, so a GPU gets only some.
const CASES = [
  { mask: "window", dtype: "float16", queries: 200, keys: 260, block: 128 },
  { mask: "by head", dtype: "float32", queries: 131, keys: 77, block: [48, 20], modifies: true, onGpu: true },
  { mask: "by head", dtype: "float64", queries: 50, keys: 50, block: 16, modifies: true },
  { mask: "two ends", dtype: "float32", queries: 2, keys: 700, block: 128, onGpu: true },
  { mask: "listed", dtype: "float32", queries: 130, keys: 130, block: 32 },
];

function blockMaskOf({ mask, queries, keys, block }, device) {
  const made = create_block_mask(MASKS[mask], null, 2, queries, keys, device, block);
  if (mask !== "listed") return made;
  // With no function, the lists alone must hide the blocks.
  const isShown = made.to_dense();
  const lists = [isShown.sum(-1).int(), isShown.neg().argsort({ dim: -1, stable: true }).int()];
  return BlockMask.from_kv_blocks(...lists, { BLOCK_SIZE: block, seq_lengths: [queries, keys] });
}

function flexOf(each, [q, k, v, slopes, gains]) {
  const score_mod = (score, _b, h, i, j) =>
    score
      .mul(gains.get(i))
      .tanh()
      .add(slopes.get(h).mul(j.sub(i)));
  const block_mask = blockMaskOf(each, q.device);
  return flex_attention(q, k, v, {
    score_mod: each.modifies ? score_mod : null,
    block_mask,
    enable_gqa: true,
    return_lse: true,
  });
}

function denseOf({ mask, queries, keys, modifies }, [q, k, v, slopes, gains]) {
  const gaps = torch.arange(keys).sub(torch.arange(queries).unsqueeze(1));
  let scores = q.matmul(k.mT).div(4);
  if (modifies)
    scores = scores
      .mul(gains.unsqueeze(1))
      .tanh()
      .add(slopes.view(2, 1, 1).mul(gaps));
  const isShown = create_mask(MASKS[mask], null, 2, queries, keys);
  scores = scores.masked_fill(isShown.logical_not(), -1e30);
  return [
    scores.softmax(-1).mul(isShown).matmul(v),
    scores.logsumexp(-1).masked_fill(isShown.any(-1).logical_not(), -Infinity),
  ];
}

describe.each(SETUPS.filter(({ mode }) => mode === "eager"))(
  "flex_attention on $device",
  { timeout: 120_000 },
  ({ device }) => {
    test.each(CASES.filter(({ onGpu }) => onGpu || device === "cpu"))("$mask in $dtype", async (each) => {
      const { dtype, queries, keys, modifies } = each;
      torch.manual_seed(0);
      const shapes = [[2, 2, queries, 16], [2, 1, keys, 16], [2, 1, keys, 24], [2], [queries]];
      const inputs = shapes.map((shape) =>
        torch
          .randn(shape)
          .mul(shape[0] === 2 && shape.length === 1 ? 0.05 : 1)
          .to(dtype),
      );
      const weights = torch.randn(2, 2, queries, 24);
      const [got, want] = [flexOf, denseOf].map((attend) => {
        const leaves = inputs.map((x) =>
          x
            .to(attend === flexOf ? device : "float64")
            .detach()
            .requires_grad_(),
        );
        const [output, logSumExp] = attend(each, leaves);
        const loss = output
          .mul(weights.to(output.device))
          .sum()
          .add(logSumExp.nan_to_num(0, 0, 0).sin().sum());
        return [output, logSumExp, ...torch.autograd.grad(loss, modifies ? leaves : leaves.slice(0, 3))];
      });
      const tolerance = { rtol: TOLERANCES[dtype], atol: TOLERANCES[dtype] };
      for (const [at, result] of got.entries()) await expectClose(result, await want[at].tolist(), tolerance);
    });
  },
);

test("flex_attention over no keys gives zeros, and no queries give nothing", async () => {
  const [some, none] = [3, 0].map((length) => torch.randn(1, 2, length, 4).requires_grad_());
  const [output, logSumExp] = flex_attention(some, none, none, { return_lse: true });
  expect([await output.abs().sum().item(), await logSumExp.max().item()]).toEqual([0, -Infinity]);
  expect(await torch.autograd.grad(output.sum(), some)[0].abs().sum().item()).toBe(0);
  expect(flex_attention(none, some, some).shape).toEqual([1, 2, 0, 4]);
});
