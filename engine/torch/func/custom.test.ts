import { describe, expect, it } from "vitest";
import * as torch from "../../index.ts";
import type { Tensor } from "../../index.ts";
import { expectClose, SETUPS } from "../../testing/index.ts";

const { grad, hessian, jacfwd, jvp, vmap } = torch.func;
const { gradcheck, gradgradcheck } = torch.autograd;
const { checkpoint, checkpoint_sequential } = torch.utils.checkpoint;
const F = torch.nn.functional;
type Ctx = torch.autograd.FunctionCtx;

// Both compute scale · y · x³, but claim twice its derivative in y, which shows whose derivative is used.
const slopes = (ctx: Ctx, g: Tensor) => {
  const [x, y] = ctx.saved_tensors;
  const scaled = g.mul(ctx.scale as number);
  return [scaled.mul(x.square()).mul(y).mul(3), scaled.mul(x.pow(3)).mul(2), null];
};

class WithContext extends torch.autograd.Function {
  static forward(ctx: Ctx, x: Tensor, y: Tensor, scale: number) {
    ctx.save_for_backward(x, y);
    ctx.scale = scale;
    return x.pow(3).mul(y).mul(scale);
  }
  static backward = slopes;
}

class WithSetup extends torch.autograd.Function {
  static forward = (x: Tensor, y: Tensor, scale: number) => x.pow(3).mul(y).mul(scale);
  static setup_context(ctx: Ctx, [x, y, scale]: [Tensor, Tensor, number]) {
    ctx.save_for_backward(x, y);
    ctx.scale = scale;
  }
  static backward = slopes;
}

describe.each([
  ["ctx in forward", (x: Tensor, y: Tensor) => WithContext.apply(x, y, 10)],
  ["setup_context", (x: Tensor, y: Tensor) => WithSetup.apply(x, y, 10)],
])("a Function with %s", (_, f) => {
  const [xs, y] = [torch.tensor([1, 2]), torch.tensor(5)];

  it.each(SETUPS.filter(({ device }) => device === "cpu"))(
    "keeps its backward under vmap and grad, $mode",
    async ({ wrap }) => {
      await expectClose(torch.stack(wrap(vmap(grad(f, [0, 1]), [0, null]))(xs, y)), [150, 600, 20, 160]);
      await expectClose(wrap(grad((own: Tensor) => vmap(f, [0, null])(xs, own).sum()))(y), 180);
    },
  );

  it("keeps it for ordinary autograd outside vmap", async () => {
    const leaf = y.clone().requires_grad_();
    vmap(f, [0, null])(xs, leaf).sum().backward();
    await expectClose(leaf.grad, 180);
  });

  it("has forward mode and second derivatives", async () => {
    await expectClose(jacfwd(vmap(f, [0, null]), 1)(xs, y), [20, 160]);
    await expectClose(hessian((x: Tensor) => f(x, y).sum())(xs), [300, 0, 0, 600]);
  });
});

it("carries a Function's intermediate tensors through vmap", async () => {
  class Gate extends torch.autograd.Function {
    static forward(ctx: Ctx, x: Tensor) {
      ctx.open = x.gt(0);
      ctx.save_for_backward(x.abs());
      return [x.clone(), x.argmax()];
    }
    static backward = (ctx: Ctx, g: Tensor) => g.mul(ctx.open as Tensor).mul(ctx.saved_tensors[0]);
  }
  const x = torch.tensor([
    [-1, 2],
    [3, -4],
  ]);
  await expectClose(vmap(grad((row: Tensor) => Gate.apply(row)[0].sum()))(x), [0, 2, 3, 0]);
  await expectClose(grad((all: Tensor) => vmap((row: Tensor) => Gate.apply(row))(all)[0].sum())(x), [0, 2, 3, 0]);
});

it("uses a Function's own vmap and jvp", async () => {
  class Own extends torch.autograd.Function {
    static forward = (x: Tensor) => x.mul(2);
    static setup_context = (ctx: Ctx, [x]: [Tensor]) => ctx.save_for_forward(x);
    static jvp = (ctx: Ctx, tangent: Tensor) => tangent.mul(ctx.saved_tensors[0]);
    static vmap = ({ batch_size }: { batch_size: number }, _: unknown, x: Tensor) => [x.t().mul(batch_size), 1];
  }
  const f = (x: Tensor) => Own.apply(x);
  await expectClose(vmap(f)(torch.tensor([[1], [2], [3]])), [3, 6, 9]);
  await expectClose(torch.stack(jvp(f, [torch.tensor(7)], [torch.tensor(3)])), [14, 21]);
});

describe("gradcheck", () => {
  const variable = (...values: number[]) => torch.tensor(values, { dtype: torch.float64, requires_grad: true });

  it("names the input whose derivative is wrong", async () => {
    const [f, inputs] = [(x: Tensor, y: Tensor) => WithSetup.apply(x, y, 1), [variable(1, 2), variable(3, 4)]];
    await expect(gradcheck(f, inputs)).rejects.toThrow(/output 0 with respect to input 1: at row 0 and column 0/);
    expect(await gradcheck(f, inputs, { raise_exception: false })).toBe(false);
    expect(await gradcheck(f, [inputs[0], inputs[1].detach()])).toBe(true);
    await expectClose(inputs[0], [1, 2], { rtol: 0, atol: 0 });
  });

  it("finds a backward pass that cannot be differentiated", async () => {
    class Once extends torch.autograd.Function {
      static forward = (ctx: Ctx, x: Tensor) => (ctx.save_for_backward(x), x.square());
      static backward = (ctx: Ctx, g: Tensor) => g.mul(ctx.saved_tensors[0].detach()).mul(2);
    }
    const f = (x: Tensor) => Once.apply(x);
    expect(await gradcheck(f, variable(1, 2))).toBe(true);
    await expect(gradgradcheck(f, variable(1, 2))).rejects.toThrow(torch.autograd.GradcheckError);
  });

  it.each<(x: Tensor) => Tensor>([
    (x) => torch.stack([x.tan(), x.asin(), x.acos(), x.atan(), x.sinh(), x.asinh(), x.atanh(), x.add(2).acosh()]),
    (x) => torch.stack([x.lgamma(), x.digamma(), x.erfc(), x.erfinv(), x.i0(), x.sinc(), torch.special.log_ndtr(x)]),
    (x) => torch.stack([F.gelu(x), F.gelu(x, "tanh"), F.silu(x), F.mish(x), F.softplus(x), F.elu(x), F.hardswish(x)]),
    (x) => torch.stack([x.std(), x.norm(3), x.norm(), x.logsumexp(0), F.cross_entropy(x, x.argmax())]),
    (x) => torch.stack([x.cumprod(0), x.logcumsumexp(0), x.hypot(x.exp()), x.logaddexp(x.square()), x.xlogy(x.abs())]),
  ])(
    "passes to second order, and in forward mode: %s",
    async (f) => {
      expect(await gradcheck(f, variable(-0.6, 0.2, 0.8), { check_forward_ad: true })).toBe(true);
      expect(await gradgradcheck(f, variable(-0.6, 0.2, 0.8))).toBe(true);
    },
    30_000,
  );
});

describe("checkpoint", () => {
  it.each(SETUPS)(
    "gives the gradients of a plain call, dropout included, on $device, $mode",
    async ({ device, wrap }) => {
      const [weight, x] = [
        torch.randn(8, 8, { device, requires_grad: true }),
        torch.randn(4, 8, { device, requires_grad: true }),
      ];
      const block = (input: Tensor) => F.dropout(input.matmul(weight).tanh()).sin();
      const run = (call: typeof block) => {
        torch.manual_seed(0);
        const output = wrap(() => call(call(x.mul(2))).sum())();
        return torch.cat([...torch.autograd.grad(output, [x, weight]), torch.rand(1, 8, { device })]);
      };
      await expectClose(
        run((input) => checkpoint(block, input, { use_reentrant: false })),
        await run(block).tolist(),
        { atol: 1e-5 },
      );
    },
  );

  it("holds no intermediate tensor between the passes, and calls the function twice", () => {
    const x = torch.zeros(4096, { requires_grad: true });
    let calls = 0;
    const before = torch.stats("cpu").bytes_allocated;
    const y = checkpoint((input: Tensor) => (calls++, input.sin().sin().sin().sin()), x);
    expect(torch.stats("cpu").bytes_allocated - before).toBe(4 * x.numel());
    y.sum().backward();
    expect(calls).toBe(2);
  });

  it("nests, runs in segments, and has second derivatives", async () => {
    const x = torch.tensor(0.5, { requires_grad: true });
    const square = (input: Tensor) => input.square();
    const y = checkpoint((input: Tensor) => checkpoint_sequential([square, square, square], 2, input.clone()), x);
    const [slope] = torch.autograd.grad(y, x, { create_graph: true });
    await expectClose(torch.stack([slope, torch.autograd.grad(slope, x)[0]]), [8 * 0.5 ** 7, 56 * 0.5 ** 6]);
  });

  it("refuses a changed input, and a function that does other work the second time", () => {
    const x = torch.ones(2, { requires_grad: true }).clone();
    const y = checkpoint((input: Tensor) => input.add(1).sin().sum(), x);
    x.add_(1);
    expect(() => y.backward()).toThrow(/modified by an inplace operation/);
    let calls = 0;
    const fickle = checkpoint((input: Tensor) => (calls++ === 0 ? input.add(1).sin() : input).sum(), x);
    expect(() => fickle.backward()).toThrow(/second time/);
  });
});
