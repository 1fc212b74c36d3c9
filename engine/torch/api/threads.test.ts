import { expect, it } from "vitest";
import * as torch from "../../index.ts";

it("sets the number of CPU threads, which leaves results as they are", async () => {
  const x = torch.randn([150, 170]);
  const results = [];
  for (const count of [1, 3, 2]) {
    torch.set_num_threads(count);
    expect(torch.get_num_threads()).toBe(count);
    results.push(await x.matmul(x.t()).softmax(0).sum(1).tolist());
  }
  expect(results.slice(1)).toEqual([results[0], results[0]]);
  expect(() => torch.set_num_threads(1.5)).toThrow("set_num_threads expects a positive integer, but got 1.5");
});
