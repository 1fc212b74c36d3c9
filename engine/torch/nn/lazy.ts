/** Layers that take their input's size from their first call, or from a state dict. Until then that size is 0. */
import { check } from "../../core/errors.ts";
import { withoutCapture } from "../tensor/blocks.ts";
import { Tensor } from "../tensor/index.ts";
import * as convolutions from "./convolution.ts";
import { copySettings, settingsOf } from "./layer.ts";
import { Linear } from "./linear.ts";
import type { Module } from "./module.ts";
import * as norms from "./normalization.ts";

type Rest<A> = A extends [unknown, ...infer Others] ? Others : A;
type LayerClass = new (...args: never) => Module;
type Lazy<C extends LayerClass> = new (
  ...args: C extends new (...args: infer A) => unknown ? Rest<A> : never
) => InstanceType<C> & { has_uninitialized_params(): boolean };

interface Sizing {
  /** The field of the first argument, which is left out. */
  readonly field: string;
  ofInput(layer: Module, input: Tensor): number;
  ofWeight(layer: Module, weight: Tensor): number;
}

function lazy<C extends LayerClass>(Eager: C, { field, ofInput, ofWeight }: Sizing): Lazy<C> {
  const Base = Eager as unknown as new (...args: unknown[]) => Module;
  class Waiting extends Base {
    constructor(...args: unknown[]) {
      super(0, ...args);
    }

    has_uninitialized_params(): boolean {
      return Reflect.get(this, field) === 0;
    }

    /** The tensors stay the same objects, since an optimizer may hold them. */
    private settle(size: number): void {
      const own = this.state_dict({ keep_vars: true });
      const [like] = Object.values(own);
      const settings = (settingsOf(this) ?? []).slice(1).map(({ name, value }) => [name, value]);
      const sized = new Base(size, { ...Object.fromEntries(settings), device: like?.device, dtype: like?.dtype });
      for (const [name, tensor] of Object.entries(sized.state_dict())) own[name].data = tensor;
      Reflect.set(this, field, size);
      copySettings(sized, this);
      if (Object.getPrototypeOf(this.constructor) === Waiting) Object.setPrototypeOf(this, Base.prototype);
    }

    override beforeLoad(saved: (name: string) => unknown): void {
      const weight = saved("weight") ?? saved("running_mean");
      if (this.has_uninitialized_params() && weight instanceof Tensor) this.settle(ofWeight(this, weight));
    }

    override forward(input: Tensor, ...rest: unknown[]): unknown {
      if (this.has_uninitialized_params()) {
        const size = ofInput(this, input);
        check(size > 0, () => `${this.constructor.name} cannot take its size from the shape [${input.shape}]`);
        withoutCapture("a lazy module made its parameters", () => this.settle(size));
      }
      return super.forward(input, ...rest);
    }
  }
  return Waiting as unknown as Lazy<C>;
}

const numberIn = (layer: Module, name: string): number => Reflect.get(layer, name) as number;
const channelsOf = (layer: Module, input: Tensor): number => input.size(-1 - numberIn(layer, "rank"));

const LINEAR: Sizing = { field: "in_features", ofInput: (_, x) => x.size(-1), ofWeight: (_, weight) => weight.size(1) };
const CONVOLUTION: Sizing = {
  field: "in_channels",
  ofInput: channelsOf,
  ofWeight: (layer, weight) => weight.size(1) * numberIn(layer, "groups"),
};
const TRANSPOSED: Sizing = { ...CONVOLUTION, ofWeight: (_, weight) => weight.size(0) };
const BATCH_NORM: Sizing = { ...TRANSPOSED, field: "num_features", ofInput: (_, x) => x.size(1) };
const INSTANCE_NORM: Sizing = { ...BATCH_NORM, ofInput: channelsOf };

export class LazyLinear extends lazy(Linear, LINEAR) {}
export class LazyConv1d extends lazy(convolutions.Conv1d, CONVOLUTION) {}
export class LazyConv2d extends lazy(convolutions.Conv2d, CONVOLUTION) {}
export class LazyConv3d extends lazy(convolutions.Conv3d, CONVOLUTION) {}
export class LazyConvTranspose1d extends lazy(convolutions.ConvTranspose1d, TRANSPOSED) {}
export class LazyConvTranspose2d extends lazy(convolutions.ConvTranspose2d, TRANSPOSED) {}
export class LazyConvTranspose3d extends lazy(convolutions.ConvTranspose3d, TRANSPOSED) {}
export class LazyBatchNorm1d extends lazy(norms.BatchNorm1d, BATCH_NORM) {}
export class LazyBatchNorm2d extends lazy(norms.BatchNorm2d, BATCH_NORM) {}
export class LazyBatchNorm3d extends lazy(norms.BatchNorm3d, BATCH_NORM) {}
export class LazyInstanceNorm1d extends lazy(norms.InstanceNorm1d, INSTANCE_NORM) {}
export class LazyInstanceNorm2d extends lazy(norms.InstanceNorm2d, INSTANCE_NORM) {}
export class LazyInstanceNorm3d extends lazy(norms.InstanceNorm3d, INSTANCE_NORM) {}
