import { expect, test } from "vitest";
import * as torch from "../../index.ts";

const { nn } = torch;

test("meta tensors have shapes, dtypes and gradients, and take no memory", () => {
  const before = torch.stats("cpu").bytes_allocated;
  const layer = torch.device("meta", () => new nn.Linear(40000, 50000)).half();
  const y = layer(torch.ones(3, 40000, { device: "meta", dtype: torch.float16 }));
  y.sum().backward();
  expect([y.shape, y.dtype, y.is_meta, layer.weight.grad.shape]).toEqual([[3, 50000], "float16", true, [50000, 40000]]);
  expect(torch.stats("cpu").bytes_allocated).toBe(before);
  expect(String(torch.ones(2).to("meta"))).toBe("tensor(..., device='meta', size=(2,))");
});

test("their values cannot be had", async () => {
  const x = torch.zeros(2, { device: "meta" });
  await expect(async () => x.tolist()).rejects.toThrow("has no values");
  expect(() => x.to("cpu")).toThrow("has no values");
  expect(() => x.add(torch.ones(2))).toThrow("meta and cpu");
});

test("a module gets memory from to_empty, or from the tensors that it is assigned", async () => {
  const source = new nn.Linear(2, 3);
  const [filled, assigned] = [0, 1].map(() => new nn.Linear(2, 3, { device: "meta" }));
  filled.to_empty({ device: "cpu" }).load_state_dict(source.state_dict());
  assigned.load_state_dict(source.state_dict(), { assign: true });
  for (const layer of [filled, assigned])
    expect(await layer(torch.ones(2)).tolist()).toEqual(await source(torch.ones(2)).tolist());
});
