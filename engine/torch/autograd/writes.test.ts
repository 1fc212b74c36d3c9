import { describe, expect, it } from "vitest";
import { operatorTable } from "../../host/index.ts";
import * as torch from "../../index.ts";
import { WRITABLE } from "../../ops/writable.ts";
import { DEVICES, expectClose, SETUPS } from "../../testing/index.ts";

const { nn } = torch;
const F = nn.functional;

it("the table of writable tensors names real operators and parameters", () => {
  const unknown = [...WRITABLE].flatMap(([name, tensors]) => {
    const records = (operatorTable().all.get(name) ?? [])
      .map(({ record }) => record)
      .filter((record) => record.name === name);
    return tensors
      .filter((tensor) => !records.some(({ params }) => tensor === "result" || tensor in params))
      .map((tensor) => `${name} ${tensor}`);
  });
  expect(unknown).toEqual([]);
});

describe.each(SETUPS)("writes that PyTorch allows, $device $mode", ({ device, wrap }) => {
  function gradientOf(fn) {
    const x = torch.arange(32).float().sin().mul(4).view(2, 1, 4, 4).to(device).requires_grad_();
    wrap(fn)(x.mul(1)).square().sum().backward();
    return x.grad;
  }

  const expectSame = async (written, plain) =>
    expectClose(gradientOf(written), await gradientOf(plain).tolist(), { atol: 1e-5 });

  it.each([
    ["InstanceNorm2d", (x) => new nn.InstanceNorm2d(1).to(device)(x)],
    ["MaxPool2d", (x) => new nn.MaxPool2d(2)(x)],
    ["BatchNorm2d", (x) => F.batch_norm(x, null, null, { training: true })],
    ["ReLU6", (x) => new nn.ReLU6()(x)],
    ["clamp", (x) => x.clamp(-1, 2)],
    ["normalize", (x) => F.normalize(x, { dim: 2 })],
  ])("to the result of %s", async (_, fn) => {
    await expectSame(
      (x) => fn(x).sub_(0.5).relu_(),
      (x) => fn(x).sub(0.5).relu(),
    );
  });

  it("to the input of cross_entropy", async () => {
    const target = torch.tensor([3n, 7n], { device });
    const lossOf = (write) => (x) => {
      const loss = F.cross_entropy(x.flatten(1), target);
      if (write) x.zero_();
      return loss;
    };
    await expectSame(lossOf(true), lossOf(false));
  });

  it("to a shape, by squeeze_", async () => {
    await expectSame(
      (x) => x.mul(2).squeeze_(1).mul(3),
      (x) => x.mul(6),
    );
  });
});

describe.each(DEVICES)("on %s", (device) => {
  it("a write through data is not seen by autograd, and backward reads the new values", async () => {
    const weight = torch.tensor([-3.5, 0.5], { device, requires_grad: true });
    const loss = weight.mul(weight).sum();
    weight.data.clamp_(-1, 1);
    loss.backward();
    expect(await weight.grad.tolist()).toEqual([-2, 1]);
  });

  it("a write that PyTorch refuses still throws", () => {
    const y = torch.ones(2, { device, requires_grad: true }).exp();
    y.detach().zero_();
    expect(() => y.sum().backward()).toThrow(/modified by an inplace operation/);
  });
});
