/** The built-in optimizers. Python has the groups and their settings; the rules and the state are here. */
import { release, retain, Tensor } from "../../host/index.ts";
import { GradScaler, type GradScalerState } from "../../torch/amp/grad-scaler.ts";
import { clip_grad_norm_, clip_grad_value_, get_total_norm } from "../../torch/nn/clipping.ts";
import type { FusedOptimizer } from "../../torch/optim/fused-optimizer.ts";
import * as optim from "../../torch/optim/index.ts";
import type { ParameterGroup, ParameterState } from "../../torch/optim/optimizer.ts";
import { Owned } from "../bridge/values.ts";
import { fromLibrary, type Services } from "../bridge/work.ts";

class HeldOptimizer {
  constructor(readonly optimizer: FusedOptimizer<object>) {}

  /** The optimizer has one handle on each of its tensors. */
  private tensors(): Set<Tensor> {
    const values = [...this.optimizer.state.values()].flatMap((state) => Object.values(state));
    return new Set(values.filter((value) => value instanceof Tensor));
  }

  setState(entries: readonly [Tensor, ParameterState][]): void {
    const old = this.tensors();
    this.optimizer.state = new Map(entries);
    this.tensors().forEach(retain);
    old.forEach(release);
  }

  dispose(): void {
    this.setState([]);
  }
}

/** Python numbers the optimizers of a step, of which the scaler needs only the parameters. */
class HeldScaler {
  private checked: Parameters<GradScaler["unscale_"]>[0][] = [];

  constructor(readonly scaler: GradScaler) {}

  unscale(check: number, params: Tensor[]): void {
    this.scaler.unscale_((this.checked[check] = { param_groups: [{ params }], step: () => undefined }));
  }

  overflowOf(check: number): Tensor {
    return this.scaler.overflowOf(this.checked[check]);
  }

  update(scale: number | Tensor | null): void {
    this.scaler.update(scale);
    this.checked = [];
  }
}

export const optimizerServices = {
  optimizer(name: string, groups: ParameterGroup[]) {
    const Class = Reflect.get(optim, name) as new (groups: ParameterGroup[]) => FusedOptimizer<object>;
    return new HeldOptimizer(new Class(groups));
  },
  stepOptimizer({ optimizer }: HeldOptimizer, groups: ParameterGroup[], scaler?: HeldScaler, check = 0) {
    const own = optimizer.param_groups;
    groups.forEach((group, at) => Object.assign((own[at] ??= { ...own[0] }), group));
    own.length = groups.length;
    if (scaler) optimizer.stepUnless(scaler.overflowOf(check));
    else optimizer.step();
  },
  optimizerState: ({ optimizer }: HeldOptimizer, params: Tensor[]) => params.map((param) => optimizer.state.get(param)),
  setOptimizerState: (held: HeldOptimizer, entries: [Tensor, ParameterState][]) => held.setState(entries),

  clipNorm: (params: Tensor[], limit: number, order: number) =>
    fromLibrary(() => clip_grad_norm_(params, limit, order)),
  clipValues: (params: Tensor[], limit: number) => fromLibrary(() => clip_grad_value_(params, limit)),
  totalNorm: (tensors: Tensor[], order: number) => fromLibrary(() => get_total_norm(tensors, order)),

  scaler: (...settings: [number, number, number, number]) => new HeldScaler(new GradScaler("webgpu", ...settings)),
  scaleLoss: ({ scaler }: HeldScaler, loss: Tensor) => fromLibrary(() => scaler.scale(loss)),
  unscale: (held: HeldScaler, check: number, params: Tensor[]) => held.unscale(check, params),
  overflowOf: (held: HeldScaler, check: number) => held.overflowOf(check),
  updateScale: (held: HeldScaler, scale: number | Tensor | null) => held.update(scale),
  scalerState: ({ scaler }: HeldScaler) => new Owned(scaler.state_dict()),
  loadScaler: ({ scaler }: HeldScaler, state: GradScalerState) => scaler.load_state_dict(state),
} satisfies Services;
