// Kernels 4: layer norm, with its backward
//
// Give a kernel a gradient, so that it can be trained through, in eager
// mode and inside torch.compile.
import * as torch from "brazier";
import { nn, type Tensor } from "brazier";
import * as tl from "brazier/lang";
import * as play from "brazier/playground";

const ROWS = 4; // for each program
const EPS = 1e-5;

const forward_kernel = tl.kernel(
  "layer_norm_forward",
  {
    x: tl.pointer, // [m, n]
    weight: tl.pointer, // [n]
    bias: tl.pointer, // [n]
    y: tl.pointer, // [m, n]
    mean: tl.pointer, // [m], kept for the backward pass
    rstd: tl.pointer, // [m], the same
    m: tl.int32,
    n: tl.int32,
    BLOCK: tl.constexpr,
  },
  ({ x, weight, bias, y, mean, rstd, m, n, BLOCK }) => {
    const first = tl.program_id(0).mul(ROWS);
    const rows = first.add(tl.arange(0, ROWS)).unsqueeze(1);
    const columns = tl.arange(0, BLOCK);
    const offsets = rows.mul(n).add(columns);
    const mask = rows.lt(m).and(columns.lt(n));
    const average = (block: tl.Block): tl.Block =>
      tl.sum(block, 1, { keep_dims: true }).div(n);

    const values = tl.load(x.add(offsets), { mask });
    const center = average(values);
    const centered = tl.where(mask, values.sub(center), 0);
    const scale = tl.rsqrt(average(centered.mul(centered)).add(EPS));

    const w = tl.load(weight.add(columns), { mask: columns.lt(n) });
    const b = tl.load(bias.add(columns), { mask: columns.lt(n) });
    tl.store(y.add(offsets), centered.mul(scale).mul(w).add(b), { mask });
    tl.store(mean.add(rows), center, { mask: rows.lt(m) });
    tl.store(rstd.add(rows), scale, { mask: rows.lt(m) });
  },
);

// The gradient of x stays within a row. Those of the weight and the bias
// are sums over all rows: each program adds up its own share of them.
const backward_kernel = tl.kernel(
  "layer_norm_backward",
  {
    dy: tl.pointer,
    x: tl.pointer,
    weight: tl.pointer,
    mean: tl.pointer,
    rstd: tl.pointer,
    dx: tl.pointer,
    shares: tl.pointer, // [programs, 2, n]
    m: tl.int32,
    n: tl.int32,
    BLOCK: tl.constexpr,
  },
  ({ dy, x, weight, mean, rstd, dx, shares, m, n, BLOCK }) => {
    const program = tl.program_id(0);
    const columns = tl.arange(0, BLOCK);
    const mask = columns.lt(n);
    const w = tl.load(weight.add(columns), { mask });
    const dw = tl.variable(tl.zeros([BLOCK]));
    const db = tl.variable(tl.zeros([BLOCK]));

    for (const row of tl.range(program, m, tl.num_programs(0))) {
      const offsets = row.mul(n).add(columns);
      const grad = tl.load(dy.add(offsets), { mask });
      const scale = tl.load(rstd.add(row));
      const values = tl.load(x.add(offsets), { mask });
      const normal = values.sub(tl.load(mean.add(row))).mul(scale);

      const g = grad.mul(w);
      const along = normal.mul(tl.sum(g.mul(normal)));
      const result = g.sub(along.add(tl.sum(g)).div(n)).mul(scale);
      tl.store(dx.add(offsets), result, { mask });

      dw.set(dw.add(grad.mul(normal)));
      db.set(db.add(grad));
    }

    const own = shares.add(program.mul(2).mul(n).add(columns));
    tl.store(own, dw, { mask });
    tl.store(own.add(n), db, { mask });
  },
);

const layer_norm = tl.differentiable("layer_norm", {
  forward(x: Tensor, weight: Tensor, bias: Tensor) {
    const [m, n] = x.shape;
    const y = torch.empty_like(x);
    const [mean, rstd] = [torch.empty([m]), torch.empty([m])];
    const BLOCK = tl.next_power_of_2(n);
    const args = { x, weight, bias, y, mean, rstd, m, n, BLOCK };
    forward_kernel.launch([tl.cdiv(m, ROWS)], args);
    return { output: y, saved: [x, weight, mean, rstd] };
  },

  backward(grad, [x, weight, mean, rstd]) {
    const [m, n] = x.shape;
    const programs = Math.min(m, 512);
    const dx = torch.empty_like(x);
    const shares = torch.empty([programs, 2, n]);
    const tensors = { dy: grad.contiguous(), x, weight, mean, rstd };
    const sizes = { m, n, BLOCK: tl.next_power_of_2(n) };
    backward_kernel.launch([programs], { ...tensors, dx, shares, ...sizes });
    const [dw, db] = shares.sum(0).unbind(0);
    return [dx, dw, db];
  },
});

// ---- Check ----

type Norm = (x: Tensor, weight: Tensor, bias: Tensor) => Tensor;
const built_in: Norm = (x, weight, bias) =>
  nn.functional.layer_norm(x, weight.shape, weight, bias, EPS);

/** The result, and the gradients of its three inputs. */
const both_ways =
  (norm: Norm) =>
  (x: Tensor, weight: Tensor, bias: Tensor, grad: Tensor): Tensor[] => {
    const y = norm(x, weight, bias);
    const grads = torch.autograd.grad([y], [x, weight, bias], [grad]);
    return [y.detach(), ...(grads as Tensor[])];
  };

function make_inputs(m: number, n: number): [Tensor, Tensor, Tensor, Tensor] {
  const leaf = (...shape: number[]): Tensor =>
    torch.randn(shape, { requires_grad: true });
  return [leaf(m, n), leaf(n), leaf(n), torch.randn([m, n])];
}

const inputs = make_inputs(19, 44);
const expected = both_ways(built_in)(...inputs);
for (const norm of [layer_norm, torch.compile(layer_norm)]) {
  for (const [i, actual] of both_ways(norm)(...inputs).entries()) {
    if (!(await torch.allclose(actual, expected[i], { atol: 1e-4 }))) {
      throw new Error("The kernels disagree with layer_norm");
    }
  }
}
console.log("The kernels agree with layer_norm, eager and compiled.");

// ---- Race ----

const m = play.bySize({ tiny: 16, small: 256, large: 4096 });
await play.benchmark("Layer norm, forward and backward", {
  sizeLabel: "columns",
  sizes: play.bySize({ tiny: [64], small: [256, 1024], large: [384, 1024] }),
  inputs: (n) => make_inputs(m, n),
  variants: { layer_norm: both_ways(built_in), ours: both_ways(layer_norm) },
});
