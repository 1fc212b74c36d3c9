import { describe, expect, test } from "vitest";
import * as torch from "../../index.ts";
import { countDispatches, expectClose, SETUPS } from "../../testing/index.ts";

const { BlockMask, and_masks, create_block_mask, create_mask, flex_attention } = torch.nn.attention.flex_attention;
const { associative_scan } = torch._higher_order_ops;

/** Both the results and the gradients of `leaves` must be those of the plain operators. */
async function expectSame(compute, reference, leaves) {
  const [got, want] = [compute, reference].map((fn) => {
    const results = [fn()].flat();
    const loss = results.map((x) => x.nan_to_num(0, 0, 0).add(1).square().sum()).reduce((a, b) => a.add(b));
    return [...results, ...torch.autograd.grad(loss, leaves)];
  });
  for (const [at, each] of got.entries()) await expectClose(each, await want[at].tolist(), { rtol: 2e-4, atol: 2e-4 });
}

describe.each(SETUPS)("on $device, $mode", { timeout: 120_000 }, ({ device, mode, wrap }) => {
  const leaf = (...shape) => torch.randn(shape, { device }).requires_grad_();
  // A software adapter builds these kernels slowly, and both modes build the same.
  const once = test.skipIf(device !== "cpu" && mode === "compiled");

  once("flex_attention with captured tensors, a mask, grouped heads and ragged sizes", async () => {
    torch.manual_seed(0);
    const [q, k, v, slopes, table] = [leaf(2, 4, 19, 6), leaf(2, 2, 21, 6), leaf(2, 2, 21, 4), leaf(4), leaf(40)];
    const documents = torch.arange(21, { device }).floor_divide(10);
    const masked = and_masks(
      (_b, _h, i, j) => i.gt(j),
      (_b, _h, i, j) => documents.get(i).eq(documents.get(j)),
    );
    const block_mask = create_block_mask(masked, null, null, 19, 21, device, 8);
    const score_mod = (score, _b, h, i, j) =>
      score
        .div(2.5)
        .tanh()
        .mul(2.5)
        .add(slopes.get(h).mul(j.sub(i)))
        .add(table.get(i.sub(j)));
    const dense = () => {
      const gaps = torch.arange(19, { device }).unsqueeze(1).sub(torch.arange(21, { device }));
      const scores = q
        .matmul(k.repeat_interleave(2, 1).mT)
        .div(Math.sqrt(6) * 2.5)
        .tanh()
        .mul(2.5);
      const isShown = create_mask(masked, null, null, 19, 21, device);
      const all = scores
        .sub(slopes.view(4, 1, 1).mul(gaps))
        .add(table.get(gaps))
        .masked_fill(isShown.logical_not(), -1e30);
      // The first row of each document sees nothing.
      return all.softmax(-1).mul(isShown).matmul(v.repeat_interleave(2, 1));
    };
    const flex = wrap(() => flex_attention(q, k, v, { score_mod, block_mask, enable_gqa: true }));
    await expectSame(flex, dense, [q, k, v, slopes, table]);
  });

  once("associative_scan has gradients, and is a few kernels at any length", async () => {
    torch.manual_seed(0);
    const [a, b, gain] = [leaf(2, 9, 5), leaf(2, 9, 5), leaf()];
    const combine = ([a1, b1], [a2, b2]) => [a1.mul(a2), a2.mul(b1).add(b2.mul(gain))];
    const scan = (combine_mode) => associative_scan(combine, [a.sigmoid(), b], 1, { reverse: true, combine_mode });
    await expectSame(
      wrap(() => scan("pointwise")),
      () => scan("generic"),
      [a, b, gain],
    );
    const long = leaf(2, 3000, 3);
    expect(countDispatches(device, () => associative_scan(torch.add, long, 1))).toBeLessThan(12);
    const first = associative_scan((earlier, later) => earlier.add(later.mul(0)), long, 1);
    await expectClose(first, await long.get(":", ":1").expand(2, 3000, 3).tolist());
    const whole = torch.randint(-1, 2, [300, 2], { device }).float().requires_grad_();
    await expectSame(
      wrap(() => associative_scan(torch.add, whole, 0)),
      () => whole.cumsum(0),
      [whole],
    );
  });
});

test("associative_scan takes complex tensors", () => {
  const pairs = torch.randn(2, 11, 2).requires_grad_();
  const on = (scan) => () => torch.view_as_real(scan(torch.view_as_complex(pairs)));
  const backwards = on((z) => associative_scan(torch.mul, z, 1, { reverse: true }));
  return expectSame(
    backwards,
    on((z) => z.flip(1).cumprod(1).flip(1)),
    [pairs],
  );
});

describe("flex_attention", () => {
  const causal = (_b, _h, i, j) => i.ge(j);
  const [q, k, v] = [0, 1, 2].map(() => torch.randn(1, 2, 32, 8).requires_grad_());

  test("without a function or a mask is plain attention, and gives the log-sum-exp", () => {
    const scores = () => q.matmul(k.mT).mul(0.3);
    const flex = () => flex_attention(q, k, v, { scale: 0.3, return_lse: true });
    return expectSame(flex, () => [scores().softmax(-1).matmul(v), scores().logsumexp(-1)], [q, k, v]);
  });

  test("lists its blocks as PyTorch does, and never reads a hidden one", async () => {
    const mask = create_block_mask(causal, null, null, 32, 32, { BLOCK_SIZE: 16 });
    const lists = [mask.kv_num_blocks, mask.kv_indices, mask.full_kv_num_blocks, mask.full_kv_indices];
    expect(await Promise.all(lists.map((each) => each.flatten().tolist()))).toEqual([
      [1, 1],
      [0, 1, 1, 0],
      [0, 1],
      [0, 1, 0, 1],
    ]);
    expect(await mask.sparsity()).toBe(25);
    const block_mask = BlockMask.from_kv_blocks(...lists, 16, causal);
    const poisoned = torch.cat([v.get(":", ":", ":16"), torch.full([1, 2, 16, 8], NaN)], 2);
    const expected = torch.nn.functional
      .scaled_dot_product_attention(q, k, v, { is_causal: true })
      .get(":", ":", ":16");
    await expectClose(flex_attention(q, k, poisoned, { block_mask }).get(":", ":", ":16"), await expected.tolist(), {
      atol: 1e-5,
    });
  });

  test("builds nothing for a new number in the closure", async () => {
    const capped = (cap) => flex_attention(q, k, v, (score) => score.clamp({ max: cap }));
    capped(0.5);
    const before = torch.stats("cpu").kernels_built;
    const result = capped(-50.5);
    expect(torch.stats("cpu").kernels_built).toBe(before);
    await expectClose(result, await v.mean(2, true).expand(1, 2, 32, 8).tolist(), { atol: 1e-5 });
  });

  test("says what it cannot do", async () => {
    const traced = torch.jit.trace((x) => flex_attention(x, x, x, (score) => score.tanh()), [q.detach()]);
    await expect(async () => torch.jit.save(traced)).rejects.toThrow("runs code of your own");
    const block_mask = create_block_mask(causal, null, null, 16, 16);
    expect(() => flex_attention(q, k, v, { block_mask })).toThrow("made for the lengths 16 and 16, not 32 and 32");
    expect(() => flex_attention(q, k, v, (score) => score.add(q.sum()))).toThrow("needs a sum: do that outside it");
    expect(() => flex_attention(q, k, v, () => 1)).toThrow("must return one element");
    const second = () =>
      torch.autograd
        .grad(flex_attention(q, k, v).sum(), q, { create_graph: true })[0]
        .sum()
        .backward();
    expect(second).toThrow("no second derivative");
  });
});
