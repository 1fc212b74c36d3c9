import { describe, expect, test } from "vitest";
import * as torch from "../../index.ts";
import { DEVICES, expectClose, SETUPS } from "../../testing/index.ts";

const { nn } = torch;
const F = nn.functional;
const { SDPBackend, sdpa_kernel } = nn.attention;
const rows = () =>
  torch.tensor([
    [
      [
        [1, 2],
        [3, 4],
      ],
    ],
  ]);

describe.each(SETUPS)("on $device, $mode", ({ device, wrap }) => {
  describe.each(Object.values(SDPBackend))("%s", (backend) => {
    const attend = wrap((q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, options: object = {}) =>
      F.scaled_dot_product_attention(q, k, v, options),
    );
    const forced = (name: string, body: () => Promise<void>) =>
      test(name, () => torch.device(device, () => sdpa_kernel(backend, body)));

    forced("a mask that hides a whole row", async () => {
      const [q, k, v] = [torch.ones(1, 1, 2, 2), torch.ones(1, 1, 2, 2), rows()].map((x) => x.requires_grad_());
      const attn_mask = torch.tensor([
        [true, true],
        [false, false],
      ]);
      if (backend === SDPBackend.FLASH_ATTENTION) {
        return expect(() => attend(q, k, v, { attn_mask })).toThrow(
          /FLASH_ATTENTION did not run: it takes no attn_mask/,
        );
      }
      const output = attend(q, k, v, { attn_mask });
      output.sum().backward();
      await expectClose(output, [2, 3, 0, 0]);
      await expectClose(q.grad, [0, 0, 0, 0]);
      await expectClose(
        k.grad,
        [-1, -1, 1, 1].map((sign) => sign * Math.SQRT1_2),
      );
      await expectClose(v.grad, [0.5, 0.5, 0.5, 0.5]);
    });

    forced("a causal mask of unequal lengths", async () => {
      const v = torch.tensor([10, 20, 30, 40]).view(1, 1, 4, 1);
      await expectClose(attend(torch.zeros(1, 1, 2, 1), torch.zeros(1, 1, 4, 1), v, { is_causal: true }), [10, 15]);
    });

    forced("causality inside a tile, in float16", async () => {
      const v = torch.arange(8).view(1, 1, 8, 1).expand(1, 1, 8, 64).half().contiguous();
      const output = attend(torch.zeros_like(v), torch.zeros_like(v), v, { is_causal: true });
      expect(output.dtype).toBe("float16");
      await expectClose(
        output,
        Array.from({ length: 512 }, (_, i) => (i >> 6) / 2),
        { rtol: 1e-3 },
      );
    });

    forced("strided inputs, whose order the result keeps", async () => {
      const v = torch.arange(18).float().view(2, 3, 3, 1).expand(2, 3, 3, 64).contiguous().transpose(1, 2);
      const output = attend(torch.zeros_like(v), torch.zeros_like(v), v);
      await expectClose(output.get(":", ":", 0, 0), [3, 4, 5, 12, 13, 14]);
      expect(output.transpose(1, 2).is_contiguous()).toBe(true);
    });

    forced("a value width unlike the key width", async () => {
      const output = attend(torch.zeros(1, 1, 2, 4), torch.zeros(1, 1, 2, 4), rows());
      expect(output.shape).toEqual([1, 1, 2, 2]);
      await expectClose(output, [2, 3, 2, 3]);
    });
  });

  test("eps is never stale: as an argument, in a closure or in a field", () =>
    torch.device(device, async () => {
      let held = 0;
      const module = new nn.RMSNorm(2);
      const run = wrap((x: torch.Tensor, eps: number) => [
        F.rms_norm(x, [2], { eps }),
        F.rms_norm(x, [2], { eps: held }),
        module(x),
      ]);
      for (const [index, expected] of [0.5774, 0.7559, 0.8321, 0.8729].entries()) {
        module.eps = held = index + 2;
        await expectClose(torch.cat(run(torch.full([2], index + 1), held)), Array(6).fill(expected), { atol: 1e-4 });
      }
    }));

  test("layer_norm neither cancels nor underflows", () =>
    torch.device(device, async () => {
      const normalize = wrap((x: torch.Tensor, eps: number) => F.layer_norm(x, x.shape, { eps }));
      await expectClose(
        normalize(torch.tensor([10000, 10001, 10002, 10003]), 1e-5),
        [-1.3416, -0.4472, 0.4472, 1.3416],
        { atol: 1e-4 },
      );
      await expectClose(normalize(torch.tensor([-5e-4, 5e-4]), 1e-12), [-1, 1]);
    }));
});

test("layer_norm has a second derivative", async () => {
  const t = torch.tensor([1], { requires_grad: true });
  const first = F.layer_norm(torch.cat([t, torch.zeros(1)]), [2], { eps: 0.25 }).get(0);
  const [slope] = torch.autograd.grad(first, t, { create_graph: true });
  await expectClose(torch.autograd.grad(slope!.sum(), t)[0], [-0.53033]);
});

test.each(DEVICES)("on %s, fused and unfused attention drop the same weights from one seed", async (device) => {
  const inputs = [0, 1, 2].map(() => torch.randn([2, 2, 5, 4], { device, requires_grad: true }));
  const [q, k, v] = inputs;
  const [fused, unfused] = [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH].map((backend) => {
    torch.manual_seed(3);
    const output = sdpa_kernel(backend, () => F.scaled_dot_product_attention(q, k, v, { dropout_p: 0.5 }));
    return torch.stack([output, ...(torch.autograd.grad(output.square().sum(), inputs) as torch.Tensor[])]);
  });
  expect(await fused.get(0).allclose(F.scaled_dot_product_attention(q, k, v))).toBe(false);
  await expectClose(fused, await unfused.tolist(), { rtol: 1e-4, atol: 1e-4 });
});

test("convolutions and pools have second derivatives", async () => {
  const random = () =>
    [
      [1, 2, 5, 4],
      [2, 2, 3, 2],
    ].map((shape) => torch.randn(shape, { dtype: "float64" }));
  const [point, direction] = [random(), random()];
  const along = (y: torch.Tensor, inputs: torch.Tensor[]) =>
    torch
      .stack(torch.autograd.grad(y, inputs, { create_graph: true }).map((grad, i) => grad!.mul(direction[i]).sum()))
      .sum();
  const derivatives = (distance: number) => {
    const inputs = point.map((x, i) => x.add(direction[i], distance).requires_grad_());
    const image = F.conv2d(inputs[0], inputs[1], { stride: [2, 1], padding: 1 });
    const slope = along(F.avg_pool2d(image.square(), 2, 1).square().sum(), inputs);
    return [slope, along(slope, inputs)];
  };
  const difference = derivatives(1e-5)[0].sub(derivatives(-1e-5)[0]).div(2e-5);
  await expectClose(derivatives(0)[1], [await difference.item()]);
});

test("adaptive pooling finds its windows where their products pass 32 bits", async () => {
  const [length, count] = [100_003, 50_021];
  const [, indices] = F.adaptive_max_pool1d(torch.arange(length).float().view(1, -1), count, true);
  const expected = Array.from({ length: count }, (_, i) => Math.ceil(((i + 1) * length) / count) - 1);
  expect(await indices.flatten().tolist()).toEqual(expected);
});

test("a compiled CNN serves new batch and image sizes", async () => {
  const model = new nn.Sequential(
    ...[new nn.Conv2d(2, 4, 3, 2, 1), new nn.BatchNorm2d(4), new nn.MaxPool2d(3, 2, 1), new nn.GroupNorm(2, 4)],
    ...[new nn.ConvTranspose2d(4, 2, 3, 2, 1), new nn.AvgPool2d(2, { ceil_mode: true }), new nn.ReflectionPad2d(1)],
  );
  const compiled = torch.compile(model, { dynamic: true, fullgraph: true });
  for (const shape of [
    [3, 2, 16, 12],
    [5, 2, 20, 24],
    [4, 2, 17, 14],
    [7, 2, 21, 18],
  ]) {
    const x = torch.randn(shape, { requires_grad: true });
    const [got, wanted] = [compiled(x), model(x)].map((y) =>
      torch.cat([y.flatten(), torch.autograd.grad(y.sin().sum(), x)[0]!.flatten()]),
    );
    await expectClose(got, await wanted.tolist(), { rtol: 1e-3, atol: 1e-4 });
  }
});
