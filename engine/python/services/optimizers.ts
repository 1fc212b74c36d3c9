/** The built-in optimizers. Python has the groups and their settings; the rules and the state are here. */
import { release, retain, Tensor } from "../../host/index.ts";
import type { FusedOptimizer } from "../../torch/optim/fused-optimizer.ts";
import * as optim from "../../torch/optim/index.ts";
import type { ParameterGroup, ParameterState } from "../../torch/optim/optimizer.ts";
import type { Services } from "../bridge/work.ts";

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

export const optimizerServices = {
  optimizer(name: string, groups: ParameterGroup[]) {
    const Class = Reflect.get(optim, name) as new (groups: ParameterGroup[]) => FusedOptimizer<object>;
    return new HeldOptimizer(new Class(groups));
  },
  stepOptimizer({ optimizer }: HeldOptimizer, groups: ParameterGroup[], skip: Tensor | null) {
    const own = optimizer.param_groups;
    groups.forEach((group, at) => Object.assign((own[at] ??= { ...own[0] }), group));
    own.length = groups.length;
    if (skip) optimizer.stepUnless(skip);
    else optimizer.step();
  },
  optimizerState: ({ optimizer }: HeldOptimizer, params: Tensor[]) => params.map((param) => optimizer.state.get(param)),
  setOptimizerState: (held: HeldOptimizer, entries: [Tensor, ParameterState][]) => held.setState(entries),
} satisfies Services;
