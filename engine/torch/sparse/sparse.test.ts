import { afterAll, beforeAll, describe, expect, it } from "vitest";
import * as torch from "../../index.ts";
import { expectClose, SETUPS } from "../../testing/index.ts";

const long = { dtype: torch.int64 };

describe.each(SETUPS)("sparse tensors on $device, $mode", ({ device, mode, wrap }) => {
  beforeAll(() => torch.set_default_device(device));
  afterAll(() => torch.set_default_device("cpu"));

  const DENSE = [0, 5, 0, 0, 0, 0, 2, 0, 1];
  const repeated = (values = torch.tensor([1, 2, 2, 3])) =>
    torch.sparse_coo_tensor(
      [
        [2, 0, 2, 0],
        [2, 1, 0, 1],
      ],
      values,
      [3, 3],
    );

  it("converts between layouts, adding up repeated entries", async () => {
    await expectClose(wrap(() => repeated().to_dense())(), DENSE);
    const csr = await wrap(() => repeated().to_sparse_csr())();
    await expectClose(csr.crow_indices(), [0, 1, 1, 3]);
    await expectClose(csr.col_indices(), [1, 0, 2]);
    await expectClose(csr.values(), [5, 2, 1]);
    await expectClose(csr.t().crow_indices(), [0, 1, 2, 3]);
    await expectClose(csr.t().to_dense().t(), DENSE);
    const again = await csr.to_dense().to_sparse();
    await expectClose(again.indices(), [0, 2, 2, 1, 0, 2]);
    await expectClose((await again.cpu()).to(device).matmul(torch.tensor([1, 10, 100])), [50, 0, 102]);
  });

  it("multiplies a COO matrix, with gradients for both sides", async () => {
    const [values, x] = [torch.tensor([1, 2, 2, 3]), torch.tensor([[1], [10], [100]])].map((t) => t.requires_grad_());
    const product = wrap(() => torch.sparse.mm(repeated(values), x))();
    product.backward(torch.tensor([[1], [2], [3]]));
    await expectClose(product, [50, 0, 102]);
    await expectClose(values.grad, [300, 10, 3, 10]);
    await expectClose(x.grad, [6, 5, 3]);
  });

  it("gives the gradient of a tie to the first entry, and passes NaN on", async () => {
    const x = torch.tensor(
      [
        [4, 1],
        [4, NaN],
      ],
      { requires_grad: true },
    );
    const matrix = torch.sparse_csr_tensor([0, 2, 2], [0, 1], [1, 1]);
    const largest = wrap(() => torch.sparse.mm(matrix, x, "amax"))();
    largest.backward(torch.ones(2, 2));
    await expectClose(largest, [4, NaN, 0, 0]);
    await expectClose(x.grad, [1, 0, 0, 1]);
  });

  it("takes a matrix with no entries", async () => {
    const empty = torch.sparse_csr_tensor([0, 0, 0], [], [], [2, 3]);
    await expectClose(wrap(() => torch.sparse.mm(empty, torch.ones(3, 1), "mean"))(), [0, 0]);
  });

  it.each([
    [[1, 1, 2], [0, 1], /crow_indices.*element 0/],
    [[0, 2, 1], [0, 1], /crow_indices.*element 2/],
    [[0, 9, 2], [0, 1], /crow_indices.*element [12]/],
    [[0, 2], [0, 1], /crow_indices must have 3 elements/],
    [[0, 1, 2], [0, 7], /column 7/],
    [[0, 1, 2], [-1, 0], /column -1/],
    [[0, 1, 1], [0], /1 col_indices, but values has shape \[2\]/],
  ])("names what is wrong with the CSR %j %j", async (crow, columns, message) => {
    const product = wrap(() => torch.sparse_csr_tensor(crow, columns, [1, 1], [2, 2]).mm(torch.ones(2, 1)));
    await expect(async () => product().tolist()).rejects.toThrow(message);
  });

  it.each(["sum", "amin"] as const)("takes the %s along a sorted and expanded index, and checks it", async (reduce) => {
    const [edges, degree] = [8203, 37];
    const targets = torch.arange(edges).floor_divide(degree);
    const nodes = Math.ceil(edges / degree);
    const messages = torch
      .arange(edges)
      .float()
      .unsqueeze(1)
      .mul(torch.tensor([1, 2]));
    const collect = wrap((rows: number) =>
      torch
        .zeros(rows, 2)
        .scatter_reduce(0, targets.unsqueeze(1).expand(edges, 2), messages, reduce, { include_self: false }),
    );
    const expected = Array.from({ length: nodes }, (_, node) => {
      const [first, last] = [node * degree, Math.min((node + 1) * degree, edges) - 1];
      const value = reduce === "amin" ? first : ((first + last) * (last - first + 1)) / 2;
      return [value, 2 * value];
    });
    await expectClose(collect(nodes), expected);
    if (mode === "eager") await expect(async () => collect(nodes - 1).tolist()).rejects.toThrow(/index 221/);
  });

  if (mode === "eager") return;

  it.each(["sum", "mean", "amax"] as const)(
    "fuses gather, message and %s with no buffer of messages",
    async (reduce) => {
      const [nodes, edges, features] = [50, 10_000, 64];
      const x = torch.randn(nodes, features, { requires_grad: true });
      const [from, to] = torch.randint(0, nodes, [2, edges], long).unbind();
      const weights = torch.rand(edges, 1, { requires_grad: true });
      const propagate = () => {
        const messages = x.index_select(0, from).mul(weights).relu();
        const index = to.unsqueeze(1).expand_as(messages);
        return torch.zeros_like(x).scatter_reduce(0, index, messages, reduce, { include_self: false });
      };
      const step = (run: typeof propagate) =>
        torch.scope(() => {
          const out = run();
          return [out, ...torch.autograd.grad(out.square().sum(), [x, weights])];
        });
      const before = torch.stats(device).bytes_allocated;
      torch.reset_peak_memory_stats(device);
      const fused = step(wrap(propagate));
      await torch.synchronize(device);
      expect(torch.stats(device).peak_bytes_allocated - before).toBeLessThan(edges * features);
      for (const [i, plain] of step(propagate).entries()) {
        const scale = await plain.abs().max().item();
        expect(await plain.sub(fused[i]).abs().max().item()).toBeLessThan(1e-4 * scale);
      }
    },
  );
});

describe("sparse tensors", () => {
  it("outlive the scope that made them", async () => {
    const matrix = torch.scope(() => torch.sparse_coo_tensor([[1]], [[2, 3]]));
    await expectClose(matrix.to_dense(), [0, 0, 2, 3]);
  });

  it("refuse what they cannot do, with the remedy", () => {
    const coo = torch.sparse_coo_tensor([[0], [1]], [1]);
    expect(() => torch.sparse.mm(coo, torch.ones(2, 1), "mean")).toThrow(/to_sparse_csr/);
    expect(() => torch.sparse.mm(coo, torch.ones(3, 1))).toThrow(/\[1, 2\].*\[3, 1\]/);
    expect(() => torch.sparse_coo_tensor(torch.zeros(2, 1, long), [1])).toThrow(/give size/);
    expect(() => torch.sparse_coo_tensor(torch.zeros(2, 1), [1], [1, 1])).toThrow(/torch\.int64/);
    expect(() => torch.sparse_coo_tensor([[4], [0]], [1], [2, 2])).toThrow(/row 4/);
  });
});
