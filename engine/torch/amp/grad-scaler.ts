/** Loss scaling for float16. The scale and the decision to skip a step stay on the device, so no step waits for a read. */
import { mathType } from "../../core/dtype.ts";
import { check, StateError } from "../../core/errors.ts";
import { bindCall, type Call, defineSignature } from "../../core/signature.ts";
import { aboutToChange, endStep, modes } from "../../host/index.ts";
import { mutate } from "../../ops/context.ts";
import { defineOp } from "../../ops/define.ts";
import { where } from "../../ops/prims/index.ts";
import { reduceList } from "../../ops/reduce-list.ts";
import { FusedOptimizer } from "../optim/fused-optimizer.ts";
import { handOut, withModes } from "../tensor/blocks.ts";
import { gradOf } from "../tensor/composite.ts";
import { hostNumbers } from "../tensor/host-numbers.ts";
import { describeValue, isTensor, keep, operator, type Tensor, tensor } from "../tensor/index.ts";
import * as p from "../../ops/parameters.ts";

defineOp({
  name: "amp_unscale",
  doc: "Divides gradients by the scale in place, and gives 1 if any of them is not finite.",
  params: { grads: p.tensors, scale: p.tensor },
  only: "internal",
  decompose: ({ grads, scale }) => {
    const unscaled = grads.map((grad) => grad.to(mathType(grad.dtype)).mul(scale.rdiv(1)));
    // Times 0, only an infinity or a NaN leaves anything.
    const residue = reduceList(
      unscaled.map((grad) => grad.mul(0).to("float32")),
      "sum",
    );
    unscaled.forEach((grad, index) => mutate(grads[index], grad));
    return residue.isnan().to("float32");
  },
});

defineOp({
  name: "amp_update_scale",
  doc: "Shrinks the scale after an overflow, and grows it after a run of steps without one.",
  params: {
    scale: p.tensor,
    tracker: p.tensor,
    found: p.tensors,
    growth: p.scalar,
    backoff: p.scalar,
    interval: p.scalar,
  },
  only: "internal",
  decompose: ({ scale, tracker, found, growth, backoff, interval }) => {
    const overflowed = found.reduce((a, b) => a.add(b)).gt(0);
    const count = tracker.add(1);
    const [isDue, grown] = [count.ge(interval.to("int32")), scale.mul(growth.to("float32"))];
    mutate(
      scale,
      where(overflowed, scale.mul(backoff.to("float32")), where(isDue.and(grown.lt(Infinity)), grown, scale)),
    );
    mutate(tracker, where(overflowed.or(isDue), 0, count));
    return null;
  },
});

const unscale = operator<(grads: Tensor[], scale: Tensor) => Tensor>("amp_unscale");
const updateScale = operator("amp_update_scale");

const settings = defineSignature(
  (init_scale = 2 ** 16, growth_factor = 2, backoff_factor = 0.5, growth_interval = 2000, enabled = true) => ({
    init_scale,
    growth_factor,
    backoff_factor,
    growth_interval,
    enabled,
  }),
);
const signature = defineSignature((device = "webgpu", ...rest: Parameters<typeof settings>) => ({
  device,
  ...settings(...rest),
}));

export interface GradScalerState {
  scale: Tensor | number;
  growth_factor: number;
  backoff_factor: number;
  growth_interval: number;
  _growth_tracker: Tensor | number;
}

interface Optimizes {
  readonly param_groups: readonly { readonly params: readonly Tensor[] }[];
  step(): unknown;
}

/** Scales the loss so that float16 gradients do not underflow, and skips the steps where they overflow. */
export class GradScaler {
  private readonly enabled: boolean;
  private state: GradScalerState;
  /** For each optimizer since the last update: whether its gradients overflowed, and whether it has stepped. */
  private readonly checks = new Map<Optimizes, { found: Tensor | null; stepped: boolean }>();

  constructor(...args: Call<typeof signature>) {
    const { enabled, init_scale, growth_factor, backoff_factor, growth_interval } = bindCall(
      "GradScaler",
      signature,
      args,
    );
    check(
      growth_factor > 1 && backoff_factor < 1,
      "GradScaler: growth_factor must be above 1, and backoff_factor below 1",
    );
    this.enabled = enabled;
    this.state = { scale: init_scale, growth_factor, backoff_factor, growth_interval, _growth_tracker: 0 };
  }

  /** The scale as a tensor beside `like`. */
  private scaleFor({ device }: Tensor): Tensor {
    const { state } = this;
    aboutToChange(state);
    const place = (value: Tensor | number, dtype: "float32" | "int32"): Tensor =>
      keep(
        typeof value === "number"
          ? tensor(value, { dtype, device })
          : value.device === device && value.dtype === dtype
            ? value
            : value.to(device, dtype),
      );
    state._growth_tracker = place(state._growth_tracker, "int32");
    return (state.scale = place(state.scale, "float32"));
  }

  is_enabled(): boolean {
    return this.enabled;
  }

  scale(outputs: Tensor): Tensor;
  scale(outputs: readonly Tensor[]): Tensor[];
  scale(outputs: Tensor | readonly Tensor[]): Tensor | Tensor[] {
    if (Array.isArray(outputs)) return outputs.map((output: Tensor) => this.scale(output));
    check(isTensor(outputs), () => `GradScaler.scale: expected a tensor, but got ${describeValue(outputs)}`);
    return this.enabled ? outputs.mul(this.scaleFor(outputs)) : outputs;
  }

  /** Gives the gradients their true size, as clipping needs. `step` does it otherwise. */
  unscale_(optimizer: Optimizes): void {
    if (!this.enabled) return;
    if (this.checks.has(optimizer))
      throw new StateError("unscale_() or step() has already been called on this optimizer since the last update()");
    const grads = optimizer.param_groups.flatMap(({ params }) => params.flatMap((param) => gradOf(param) ?? []));
    check(
      grads.every(({ dtype }) => dtype !== "float16"),
      "GradScaler cannot unscale float16 gradients, which would underflow: keep the parameters in float32, and use autocast",
    );
    const scale = grads.length > 0 ? this.scaleFor(grads[0]) : null;
    const found = scale && keep(withModes({ grad: false, step: "starts" }, () => unscale(grads, scale)));
    aboutToChange(this.checks);
    this.checks.set(optimizer, { found, stepped: false });
  }

  /** Steps the optimizer, unless a gradient is not finite. */
  step(optimizer: Optimizes): void {
    if (!this.enabled) return void optimizer.step();
    if (!this.checks.has(optimizer)) this.unscale_(optimizer);
    const entry = this.checks.get(optimizer);
    if (!entry?.found)
      throw new StateError("GradScaler.step found no gradients: call scaler.scale(loss).backward() first");
    if (entry.stepped) throw new StateError("step() has already been called on this optimizer since the last update()");
    check(
      optimizer instanceof FusedOptimizer || entry.found.device === "cpu",
      "on a GPU, GradScaler.step needs an optimizer of torch.optim, which can skip a step without a read",
    );
    entry.stepped = true;
    if (optimizer instanceof FusedOptimizer) optimizer.stepUnless(entry.found);
    else if (hostNumbers(entry.found, "whether a gradient overflowed")[0] === 0) optimizer.step();
  }

  /** @internal Whether a gradient of this optimizer is not finite, for a front end that takes the step itself. */
  overflowOf(optimizer: Optimizes): Tensor {
    const found = this.checks.get(optimizer)?.found;
    if (!found) throw new StateError("GradScaler.step found no gradients: call scaler.scale(loss).backward() first");
    return found;
  }

  update(new_scale?: number | Tensor | null): void {
    if (!this.enabled) return;
    const found = [...this.checks.values()].flatMap((entry) => (entry.found ? [entry.found] : []));
    const { state } = this;
    aboutToChange(state);
    if (typeof new_scale === "number") state.scale = new_scale;
    else if (new_scale) state.scale = keep(new_scale.detach().reshape([]).clone());
    else if (found.length === 0) throw new StateError("update() was called before step()");
    else {
      const scale = this.scaleFor(found[0]);
      const { _growth_tracker: tracker, growth_factor, backoff_factor, growth_interval } = state;
      withModes({ step: "joins" }, () =>
        updateScale(scale, tracker, found, growth_factor, backoff_factor, growth_interval),
      );
    }
    for (const flag of found) flag.dispose();
    this.checks.clear();
    if (found.length > 0 && !modes().capture) endStep(found[0].storage.device);
  }

  get_scale(): Promise<number> {
    const { scale } = this.state;
    return typeof scale === "number" ? handOut(this.enabled ? scale : 1) : scale.item();
  }

  get_growth_factor(): number {
    return this.state.growth_factor;
  }
  set_growth_factor(new_factor: number): void {
    this.state.growth_factor = new_factor;
  }
  get_backoff_factor(): number {
    return this.state.backoff_factor;
  }
  set_backoff_factor(new_factor: number): void {
    this.state.backoff_factor = new_factor;
  }
  get_growth_interval(): number {
    return this.state.growth_interval;
  }
  set_growth_interval(new_interval: number): void {
    this.state.growth_interval = new_interval;
  }

  state_dict(): GradScalerState {
    const copy = (value: Tensor | number): Tensor | number => (typeof value === "number" ? value : keep(value.clone()));
    return { ...this.state, scale: copy(this.state.scale), _growth_tracker: copy(this.state._growth_tracker) };
  }

  load_state_dict(state_dict: GradScalerState): void {
    if (!this.enabled) return;
    const missing = Object.keys(this.state).find((key) => !(key in state_dict));
    check(!missing, () => `GradScaler: the state has no "${missing}"`);
    this.state = state_dict;
    this.state = this.state_dict();
  }
}

/** PyTorch 2.0's spelling, such as `torch.cuda.amp.GradScaler`, which takes no device. */
export class DeviceGradScaler extends GradScaler {
  constructor(...args: Call<typeof settings>) {
    super(bindCall("GradScaler", settings, args));
  }
}
