/** Where PyTorch shares memory and Brazier copies, no write is lost. The values are PyTorch's. */
import { describe, expect, it } from "vitest";
import * as torch from "../../index.ts";
import { expectClose, SETUPS } from "../../testing/index.ts";

const STALE = "source has been written since";
const VIEWS = {
  "view(dtype)": (z) => torch.view_as_real(z).view(torch.int32),
  conj: (z) => z.conj(),
  mH: (z) => z.mH,
  "conj twice": (z) => z.conj().conj(),
};

describe.each(SETUPS)("on $device, $mode", ({ device, wrap }) => {
  const complex = () => torch.view_as_complex(torch.tensor([1, 2, 3, -1], { device }).float().view(1, 2, 2));

  it.each(Object.entries(VIEWS))("%s refuses a write, and a read after a write to its source", async (_, viewOf) => {
    expect(() => wrap((z) => viewOf(z).narrow(0, 0, 1).zero_())(complex())).toThrow(/cop(y|ies).*would not reach/);
    expect(() => wrap((z) => [viewOf(z), z.zero_()][0].clone())(complex())).toThrow(STALE);

    const source = complex();
    const view = viewOf(source);
    wrap((z) => z.get(0, 1).zero_())(source);
    await expect(async () => view.tolist()).rejects.toThrow(STALE);
  });

  it("a conjugate works up to the write, and a new one after it", async () => {
    const square = wrap((z) => z.mul_(z.conj()).add_(1).conj());
    await expectClose(torch.view_as_real(square(complex())), [6, 0, 11, 0]);
  });

  it.each([
    ["a complex einsum that transposes", (z) => torch.einsum("ij->ji", z)],
    ["the cartesian product of one vector", (z) => torch.cartesian_prod(z.get(0))],
  ])("%s is a view", async (_, viewOf) => {
    const source = complex();
    wrap((z) => void viewOf(z).get(1).zero_())(source);
    await expectClose(torch.view_as_real(source), [1, 2, 0, 0]);
  });

  it("a resolved conjugate is a tensor of its own", async () => {
    const source = complex();
    const resolved = wrap((z) => z.conj().resolve_conj().mul_(2))(source);
    source.resolve_conj().zero_();
    await expectClose(torch.view_as_real(resolved), [2, -4, 6, 2]);
    await expectClose(torch.view_as_real(source), [0, 0, 0, 0]);
  });
});

it("a real tensor is its own conjugate", async () => {
  const x = torch.ones(2, 2);
  x.mH.get(0).zero_();
  await expectClose(x.conj(), [0, 1, 0, 1]);
});

it("a sparse tensor's indices and a quantized layer's weight refuse a write", () => {
  const coo = torch.sparse_coo_tensor(torch.eye(2).long(), torch.ones(2), [2, 2]);
  const csr = torch.sparse_csr_tensor(torch.arange(3), torch.arange(2), torch.ones(2), [2, 2]);
  for (const indices of [coo.indices(), csr.crow_indices(), csr.col_indices()])
    expect(() => indices.zero_()).toThrow("indices are a copy");

  const { quantize_, int4_weight_only, int8_weight_only } = torch.ao.quantization;
  for (const config of [int8_weight_only(), int4_weight_only()]) {
    const model = new torch.nn.Sequential(new torch.nn.Linear(32, 2));
    quantize_(model, config);
    expect(() => model[0].weight.zero_()).toThrow("weight is a copy");
  }
});

it("a quantized tensor shares its scales", async () => {
  const scales = torch.tensor([0.5, 0.25]);
  const quantized = torch.quantize_per_channel(torch.ones(2, 2), scales, torch.zeros(2).long(), 0, torch.qint8);
  quantized.q_per_channel_scales().mul_(2);
  await expectClose(quantized.dequantize(), [2, 2, 2, 2]);
});
