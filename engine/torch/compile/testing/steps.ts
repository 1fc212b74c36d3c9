/** Random training steps: operators mixed with backward passes, hooks, updates and reads, which all end a graph. */
import { Random } from "../../../../kernels/testing/index.ts";
import { range } from "../../../core/layout.ts";
import * as torch from "../../../index.ts";

type Tensor = torch.Tensor;

interface State {
  readonly weights: Tensor[];
  readonly buffer: Tensor;
  /** All that statements have made, and what the caller gets to see. */
  readonly values: Tensor[];
  readonly shown: Tensor[];
  /** Those whose gradients the caller gets to see. */
  readonly retained: Tensor[];
}

/** `a` and `b` are any values, and `w` is a weight. */
type Statement = (a: Tensor, b: Tensor, w: Tensor, state: State) => unknown;

class Clipped extends torch.autograd.Function {
  static forward(ctx: torch.autograd.FunctionCtx, x: Tensor): Tensor {
    ctx.save_for_backward(x);
    return x.sin();
  }
  static backward(ctx: torch.autograd.FunctionCtx, grad: Tensor): Tensor {
    return grad.mul(ctx.saved_tensors[0]).clamp(-1, 1);
  }
}

const COMPUTE: Statement[] = [
  (a, b) => a.mul(b),
  (a, b) => a.add(b).tanh(),
  (a, _, w) => a.matmul(w),
  (a, _, w) => a.add(w),
  (a, _b, _w, { buffer }) => a.mul(buffer.clone()),
  (a) => a.t(),
  (a) => a.detach(),
  (a, b) => a.clone().add_(b),
  (a) => Clipped.apply(a),
];

const ACT: Statement[] = [
  (a, _b, _w, { shown }) => void shown.push(a),
  (a) => a.requires_grad && a.sum().backward(),
  (a) => a.requires_grad && a.square().sum().backward({ retain_graph: true }),
  (a, b) =>
    a.requires_grad &&
    b.requires_grad &&
    torch.autograd.grad(a.sum(), b, { materialize_grads: true, retain_graph: true })[0],
  (a, _, w) =>
    a.requires_grad &&
    w.requires_grad &&
    torch.autograd.grad(a.sum(), w, { materialize_grads: true, create_graph: true })[0],
  (_a, _b, w) => void torch.no_grad(() => w.grad && w.sub_(w.grad.tanh(), { alpha: 0.1 })),
  (_a, _b, w) => void (w.grad = null),
  (_a, _b, w) => void w.requires_grad_(!w.requires_grad),
  (a, _b, _w, { buffer }) => void buffer.lerp_(a.detach().tanh(), 0.5),
  (a, b) => !a.is_leaf && a.get(0).copy_(b.get(1).clone()) && null,
  (a) => !a.is_leaf && a.register_hook((grad) => grad.mul(2)),
  (a) => void String(a),
];

const VIEWS: Statement[] = [
  (a) => a.t(),
  (a) => a.reshape([4]).reshape([2, 2]),
  (_a, _b, w) => w.t(),
  (a) => a.get(0).expand([2, 2]).add(a),
];

const WATCHES: Statement[] = [
  (a) => !a.is_leaf && a.register_hook((grad) => grad.mul(2)),
  (a) => !a.is_leaf && a.register_hook((grad) => grad.add(1)),
  (a, _b, _w, { retained }) => !a.is_leaf && (a.retain_grad(), retained.push(a)),
  (a) => a.requires_grad && a.square().sum().backward({ retain_graph: true }),
];

/** `views` is rich in views and in watched gradients, which a graph must not pass by. */
export const STEP_KINDS = {
  plain: { compute: COMPUTE, act: ACT },
  views: { compute: [...COMPUTE, ...VIEWS], act: [...ACT, ...WATCHES] },
};
export type StepKind = keyof typeof STEP_KINDS;

/** All that three calls gave, and the state after them. */
async function run(seed: number, kind: StepKind, compiles: boolean): Promise<number[]> {
  torch.manual_seed(seed);
  const [weights, buffer] = [range(2).map(() => torch.randn(2, 2, { requires_grad: true })), torch.randn(2, 2)];
  const body = (x: Tensor): Tensor[] => {
    const random = new Random(seed);
    const state: State = { weights, buffer, values: [x], shown: [], retained: [] };
    const { values, shown, retained } = state;
    const recent = (): Tensor => values[Math.max(values.length - random.integer(1, 4), 0)];
    for (let count = 0; count < 16; count++) {
      const statement = random.pick(STEP_KINDS[kind][random.next() < 0.6 ? "compute" : "act"]);
      const result = statement(recent(), recent(), random.pick(weights), state);
      if (torch.is_tensor(result)) values.push(result);
    }
    return [...shown, recent(), ...retained.map((value) => value.grad ?? torch.zeros(2, 2))];
  };
  const step = compiles ? torch.compile(body) : body;
  const results = range(3).flatMap(() => step(torch.randn(2, 2)).map((result) => result.detach().clone()));
  const all = [...results, buffer, ...weights, ...weights.map((w) => w.grad ?? torch.zeros(2, 2))];
  return [...(await torch.stack(all).array())];
}

/** "skipped" where eager mode refuses the step, "refused" for a documented difference, "same", or else what differs. */
export async function compareStep(seed: number, kind: StepKind = "plain"): Promise<string> {
  const [eager, compiled] = await Promise.allSettled([run(seed, kind, false), run(seed, kind, true)]);
  if (eager.status === "rejected") return eager.reason instanceof torch.BrazierError ? "skipped" : String(eager.reason);
  if (compiled.status === "rejected")
    return /cannot be watched|was not stored/.test(String(compiled.reason)) ? "refused" : String(compiled.reason);
  const at = eager.value.findIndex(
    (want, index) => !(Math.abs(compiled.value[index] - want) <= 1e-3 * (1 + Math.abs(want))),
  );
  return at < 0 ? "same" : `element ${at} of ${eager.value.length} is ${compiled.value[at]}, not ${eager.value[at]}`;
}
