import { expect, test } from "vitest";
import * as torch from "../../index.ts";
import * as einops from "./einops.ts";

const x = torch.arange(24).float().reshape(2, 3, 4);

// From einops 0.8 in Python: the shape, and the sum of each element times its position.
test.each([
  ["rearrange", ["b c (h w) -> (b h) w c", { h: 2 }], [4, 2, 3], 4192.0],
  ["rearrange", ["b ... -> (...) 1 b", {}], [12, 1, 2], 3818.0],
  ["reduce", ["b c (h 2) -> c h", "max", {}], [3, 2], 305.0],
  ["reduce", ["... w -> ... ()", "mean", {}], [2, 3, 1], 242.5],
  ["repeat", ["b c w -> (2 w) b (c r)", { r: 2 }], [8, 2, 6], 56120.0],
])("%s %j", async (name, args, shape, checksum) => {
  const y = einops[name](x, ...args);
  expect([[...y.shape], await y.flatten().mul(torch.arange(y.numel())).sum().item()]).toEqual([shape, checksum]);
});

test("einsum takes long names, and unpack undoes pack", async () => {
  expect(await einops.einsum(x, x, "batch i dim, batch j dim -> batch i j").equal(x.matmul(x.mT))).toBe(true);
  const [packed, shapes] = einops.pack([x.select(1, 0), x], "b * d");
  expect([[...packed.shape], shapes]).toEqual([
    [2, 4, 4],
    [[], [3]],
  ]);
  expect(await einops.unpack(packed, shapes, "b * d")[1].equal(x)).toBe(true);
});

test.each([
  ["b c -> c b", "the pattern has 2 dimensions"],
  ["b c w -> b c", "w is only on the left"],
  ["b c (h w) -> b c h w", "cannot all be inferred"],
  ["b b w -> b w", "appears twice"],
  ["b (c w -> b", "unbalanced"],
])("%s is an error", (pattern, message) => expect(() => einops.rearrange(x, pattern)).toThrow(message));

test("parse_shape names sizes", () => {
  expect(einops.parse_shape(x, "batch _ w")).toEqual({ batch: 2, w: 4 });
  expect(einops.parse_shape(x, "2 ... w")).toEqual({ w: 4 });
  for (const pattern of ["b c", "b b w", "3 c w", "b (c w)"])
    expect(() => einops.parse_shape(x, pattern)).toThrow("once");
});
