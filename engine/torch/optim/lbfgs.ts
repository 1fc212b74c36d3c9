import { check } from "../../core/errors.ts";
import { bindCall, type Call, defineSignature } from "../../core/signature.ts";
import { handOut, saveModes, withModes } from "../tensor/blocks.ts";
import * as torch from "../tensor/generated/torch.ts";
import { checkChoice, checkGiven, keep, temporaries, Tensor } from "../tensor/index.ts";
import { type RunStep, withSteps } from "../tensor/scope.ts";
import { type Probe, strongWolfe } from "./line-search.ts";
import { Optimizer, type Parameters, type ParameterState } from "./optimizer.ts";
import { type Rate, rateOf } from "./rate.ts";

const signature = defineSignature(
  (
    lr: Rate = 1,
    max_iter = 20,
    max_eval: number | null = null,
    tolerance_grad = 1e-7,
    tolerance_change = 1e-9,
    history_size = 100,
    line_search_fn: "strong_wolfe" | null = null,
  ) => ({ lr, max_iter, max_eval, tolerance_grad, tolerance_change, history_size, line_search_fn }),
);

type Settings = Omit<ReturnType<typeof signature>, "lr">;

/** Under PyTorch's names, as the state of the first parameter. */
interface History {
  func_evals: number;
  n_iter: number;
  /** The last direction, how far it was followed, and the gradient at its start. */
  d?: Tensor;
  t: number | Tensor;
  prev_flat_grad?: Tensor;
  prev_loss?: number;
  /** The changes of the gradient, the steps that made them, and the reciprocals of their products. */
  old_dirs: Tensor[];
  old_stps: Tensor[];
  ro: Tensor[];
  H_diag: number | Tensor;
}

interface Evaluation extends Probe {
  readonly gradient: Tensor;
  /** The gradient's largest magnitude. */
  readonly steepest: number;
}

const flatten = (x: Tensor): Tensor => (x.is_complex() ? torch.view_as_real(x) : x).reshape(-1);

/** The inverse Hessian's estimate times `-gradient`, by the two-loop recursion. It reads nothing. */
function descend({ old_dirs, old_stps, ro, H_diag }: History, gradient: Tensor): Tensor {
  const rest = gradient.neg();
  const shares: Tensor[] = [];
  for (let at = ro.length - 1; at >= 0; at--) {
    shares[at] = old_stps[at].dot(rest).mul(ro[at]);
    rest.addcmul_(old_dirs[at], shares[at], { value: -1 });
  }
  rest.mul_(H_diag);
  ro.forEach((scale, at) => rest.addcmul_(old_stps[at], shares[at].sub(old_dirs[at].dot(rest).mul(scale))));
  return rest;
}

/** Limited-memory BFGS. It decides by the values of the loss, so `step` must be awaited. */
export class LBFGS extends Optimizer<Settings> {
  constructor(params: Parameters, ...args: Call<typeof signature>) {
    const settings = bindCall("LBFGS", signature, args);
    super(params, { ...settings, max_eval: settings.max_eval ?? Math.floor((settings.max_iter * 5) / 4) });
    check(this.param_groups.length === 1, "LBFGS takes only one group of parameters", "ValueError");
    checkChoice("LBFGS: line_search_fn", settings.line_search_fn, ["strong_wolfe", null]);
  }

  /** `closure` clears the gradients, computes the loss, calls `backward()` and returns the loss. Gives its first result. */
  override step<T extends Tensor | number = Tensor>(closure?: () => T | Promise<T>): Promise<T> {
    check(
      typeof closure === "function",
      "LBFGS: step needs a closure that computes the loss and its gradients",
      "TypeError",
    );
    const asCaller = saveModes();
    const evaluate = (): T | Promise<T> => asCaller(() => withModes({ grad: true }, closure));
    return handOut(withSteps({ grad: false }, (run) => this.iterate(evaluate, run)));
  }

  private get history(): History {
    const [first] = this.param_groups[0].params;
    const start: History = { func_evals: 0, n_iter: 0, t: 0, old_dirs: [], old_stps: [], ro: [], H_diag: 1 };
    this.state.set(first, { ...start, ...this.state.get(first) } as unknown as ParameterState);
    return this.state.get(first) as unknown as History;
  }

  /** Puts the parameters at `origin + t · direction`. */
  private move(origin: Tensor, direction: Tensor, t: number): void {
    const targets = this.param_groups[0].params.map((param) =>
      param.is_complex() ? torch.view_as_real(param) : param,
    );
    const parts = origin.add(direction, { alpha: t }).split(targets.map((target) => target.numel()));
    targets.forEach((target, at) => target.copy_(parts[at].view(target.shape)));
  }

  private async remember(history: History, gradient: Tensor, run: RunStep): Promise<void> {
    const { d, t, prev_flat_grad: before, old_dirs, old_stps, ro } = history;
    if (!d || !before) return;
    const [change, step] = run(() => [gradient.sub(before), d.mul(t)]);
    const curvature = run(() => change.dot(step));
    if (!((await curvature.item()) > 1e-10)) return;
    if (ro.length === this.param_groups[0].history_size) for (const list of [old_dirs, old_stps, ro]) list.shift();
    run(() => {
      old_dirs.push(keep(change));
      old_stps.push(keep(step));
      ro.push(keep(curvature.reciprocal()));
      history.H_diag = keep(curvature.div(change.dot(change)));
    });
  }

  private async iterate<T extends Tensor | number>(closure: () => T | Promise<T>, run: RunStep): Promise<T> {
    const [{ params, lr, max_iter, max_eval, tolerance_grad, tolerance_change, line_search_fn }] = this.param_groups;
    const { history } = this;
    const read = (compute: () => Tensor[]): Promise<number[]> =>
      run(() => temporaries(() => torch.stack(compute()))).tolist();
    const results: T[] = [];
    const evaluate = async (t: number, direction?: Tensor): Promise<Evaluation> => {
      const result = await closure();
      checkGiven(
        result instanceof Tensor || typeof result === "number",
        "LBFGS: the closure must return the loss",
        result,
      );
      results.push(result);
      history.func_evals++;
      const gradient = run(() => torch.cat(params.map((param) => flatten(param.grad ?? torch.zeros_like(param)))));
      const [loss, [steepest, slope]] = await Promise.all([
        result instanceof Tensor ? result.item() : result,
        read(() => [gradient.abs().amax(), gradient.dot(direction ?? gradient)]),
      ]);
      return { t, loss, slope, gradient, steepest };
    };

    let here = await evaluate(0);
    for (let round = 1; round <= max_iter && here.steepest > tolerance_grad; round++) {
      const { gradient, loss } = here;
      await this.remember(history, gradient, run);
      const direction = run(() => temporaries(() => descend(history, gradient)));
      const [slope, longest, total] = await read(() => [
        gradient.dot(direction),
        direction.abs().amax(),
        gradient.abs().sum(),
      ]);
      let t = rateOf(lr) * (++history.n_iter === 1 ? Math.min(1, 1 / total) : 1);
      Object.assign(history, { d: keep(direction), t, prev_flat_grad: keep(gradient), prev_loss: loss });
      if (slope > -tolerance_change) break;

      const origin = run(() => torch.cat(params.map(flatten)));
      const moveTo = (distance: number): void => run(() => temporaries(() => this.move(origin, direction, distance)));
      if (line_search_fn) {
        const probe = (distance: number): Promise<Evaluation> => (moveTo(distance), evaluate(distance, direction));
        here = await strongWolfe(probe, { ...here, t: 0, slope }, t, 1e-9 / longest, Number(max_eval) - results.length);
        history.t = t = here.t;
      }
      moveTo(t);
      origin.dispose();
      if (!line_search_fn && round < max_iter) here = await evaluate(t);
      const isStill = longest * Math.abs(t) <= tolerance_change || Math.abs(here.loss - loss) < tolerance_change;
      if (isStill || results.length >= Number(max_eval)) break;
    }
    return results[0];
  }

  protected override restore(name: string, value: Tensor | number, param: Tensor): Tensor | number {
    if (Array.isArray(value)) return value.map((entry) => this.restore(name, entry, param)) as never;
    return super.restore(name, value, param.is_complex() ? flatten(param) : param);
  }
}
