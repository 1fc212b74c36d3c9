/** Calls whose values and gradients must not depend on how their tensors are sharded. */
import { expect } from "vitest";
import * as torch from "../../../index.ts";
import { expectClose } from "../../../testing/index.ts";
import type { DeviceMesh } from "../mesh.ts";
import type { Placement } from "../placement.ts";

const F = torch.nn.functional;
const { distribute_tensor, Partial, Replicate, Shard } = torch.distributed.tensor;
type Tensor = torch.Tensor;
export type Case = [name: string, shapes: string, fn: (...tensors: Tensor[]) => Tensor];

const ints = (values: number[] | number[][]): Tensor => torch.tensor(values, { dtype: torch.int64 });
const labels = (): Tensor => ints([2, -100, 0, 3, 3]);

export const CASES: Case[] = [
  ["arithmetic", "5x4 4 5x1", (a, b, c) => a.add(b).mul(c).sub(a.div(3)).neg().add(5)],
  ["pointwise", "3x4 3x4", (a, b) => torch.where(a.gt(0), F.gelu(a), b.sigmoid()).maximum(b).clamp(-1, 1)],
  ["one tensor twice", "4x4", (a) => a.matmul(a.t()).add(a.mul(a))],
  [
    "sum and mean",
    "3x5x2",
    (a) =>
      a
        .sum(1)
        .add(a.mean([0, 1]))
        .mul(a.mean()),
  ],
  ["other reductions", "3x4", (a) => a.amax(1, true).add(a.var(0)).add(a.max(0).values).add(a.logsumexp(1, true))],
  ["linear", "2x3x5 4x5 4", (x, w, b) => F.linear(x, w, b)],
  ["matmul", "2x1x3x4 3x4x2", (a, b) => a.matmul(b)],
  ["vectors", "3x4 4", (a, v) => a.matmul(v).add(v.matmul(v))],
  ["addmm", "3 4x5 5x3", (bias, a, b) => torch.addmm(bias, a, b, { beta: 2 })],
  ["einsum", "2x3x4 4x3", (a, b) => torch.einsum("bij,ji->bi", [a, b])],
  ["reshapes", "4x6x4", (a) => a.reshape(24, 4).view(2, 12, 2, 2).permute(3, 0, 2, 1).flatten(1).unsqueeze(0).mul(2)],
  ["uneven reshapes", "3x1x5", (a) => a.squeeze().unsqueeze(1).expand(3, 2, 5).reshape(6, 5).t().flatten()],
  ["pieces", "2x12", (a) => torch.cat([...a.chunk(3, 1).toReversed(), a.narrow(1, 4, 8), a.get(":", "1:9:3")], 1)],
  ["stack and select", "3x4 3x4", (a, b) => torch.stack([a, b], 1).unbind(2)[1].mul(a.select(0, -1).get(":2"))],
  [
    "norms",
    "3x2x4 4 4",
    (x, w, b) =>
      F.layer_norm(x, [4], w, b)
        .add(F.rms_norm(x, [4], w))
        .softmax(1),
  ],
  [
    "attention",
    "2x4x3x2 2x2x3x2 3x3",
    (q, k, mask) => F.scaled_dot_product_attention(q, k, k.mul(2), { attn_mask: mask, enable_gqa: true }),
  ],
  ["repeated heads", "2x4x3", (a) => a.repeat_interleave(2, 1).tril().cumsum(2)],
  [
    "embedding",
    "5x4",
    (w) =>
      F.embedding(
        ints([
          [4, 0, 1],
          [3, 3, 2],
        ]),
        w,
        { padding_idx: 3 },
      ),
  ],
  [
    "cross entropy",
    "5x4",
    (x) => F.cross_entropy(x, labels(), { weight: torch.tensor([1, 2, 3, 4]), label_smoothing: 0.1 }),
  ],
  [
    "other losses",
    "5x4 5x4",
    (x, y) =>
      F.mse_loss(x, y)
        .add(F.cross_entropy(x, y.softmax(1)))
        .add(F.nll_loss(x, labels())),
  ],
  ["convolution", "3x2x4x4 2x2x3x3", (x, w) => F.max_pool2d(F.conv2d(x, w, { padding: 1 }), 2)],
  [
    "no rule",
    "3x4",
    (a) =>
      a
        .roll(1, 0)
        .flip(1)
        .kron(a.get(ints([2, 0]))),
  ],
  ["in place", "3x4 3x4", (a, b) => a.clone().add_(b).mul_(2).relu_().add(torch.ones(3, 4).sub_(b))],
];

/** Every way to place a tensor along one mesh dimension. */
export const placementsFor = (shape: readonly number[]): Placement[] => [
  ...shape.map((_, dim) => new Shard(dim)),
  new Replicate(),
  new Partial(),
  ...shape.flatMap((size, dim) =>
    [2, 3].flatMap((n) => (size > n && size % n === 0 ? [new Shard(dim, { split_factor: n })] : [])),
  ),
];

/** Checks a case under the placements that `choose` picks among all, against the same call on plain tensors. */
export async function checkCase(
  [name, shapes, fn]: Case,
  mesh: DeviceMesh,
  choose: (count: number) => number,
  wrap = (f: Case[2]) => f,
): Promise<void> {
  const plain = shapes.split(" ").map((shape) => torch.randn(shape.split("x").map(Number), { requires_grad: true }));
  const sharded = plain.map((tensor) => {
    const options = placementsFor(tensor.shape);
    const first = options[choose(options.length)];
    // Blocks do not survive an earlier cut of their dimension.
    const rest = options.filter(
      (each) => !(each instanceof Shard && each.split_factor > 1 && first.is_shard(each.dim)),
    );
    return distribute_tensor(
      tensor,
      mesh,
      mesh.shape.map((_, dim) => (dim === 0 ? first : rest[choose(rest.length)])),
    );
  });
  try {
    const [expected, actual] = [fn(...plain), wrap(fn)(...sharded)];
    const weights = torch.randn(expected.shape);
    for (const result of [expected, actual]) result.mul(weights).sum().backward();
    expect(actual.shape).toEqual(expected.shape);
    const tolerance = { rtol: 1e-4, atol: 1e-4 };
    await expectClose(actual, await expected.tolist(), tolerance);
    for (const [at, { grad }] of plain.entries()) await expectClose(sharded[at].grad, await grad?.tolist(), tolerance);
  } catch (error) {
    throw new Error(
      `${name} on ${mesh.toString()}, as ${sharded.map(({ placements }) => placements.join(" ")).join(" | ")}`,
      { cause: error },
    );
  }
}

/** A seeded stream of choices. */
export function chooser(seed: number): (count: number) => number {
  let state = seed;
  return (count) => Math.floor(((state = (state * 48271) % 2147483647) / 2147483647) * count);
}
