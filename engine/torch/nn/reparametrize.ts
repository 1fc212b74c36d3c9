/** Weights that are computed from other parameters before each call. The keys are those of PyTorch's hook-based forms. */
import { check } from "../../core/errors.ts";
import { range, wrapDim } from "../../core/layout.ts";
import { bindCall, type Call, defineSignature, withSignature } from "../../core/signature.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import * as torch from "../tensor/generated/torch.ts";
import { no_grad, type Tensor } from "../tensor/index.ts";
import { _ConvTransposeNd } from "./convolution.ts";
import { BOOKS, type Module } from "./module.ts";
import { Parameter } from "./parameter.ts";

const field = (module: Module, name: string): Tensor => Reflect.get(module, name) as Tensor;

function parameterOf(caller: string, module: Module, name: string): Parameter {
  const parameter = field(module, name);
  check(parameter instanceof Parameter, () => `${caller}: ${module.constructor.name} has no parameter "${name}"`);
  return parameter;
}

type Weight = (module: Module) => Tensor;

/** By module and name. A copy shares the original's hook, which it cannot remove, so the hook looks its weight up here. */
const computed = new WeakMap<Module, Map<string, { weight: Weight; remove?(): void }>>();

/** The field keeps its place, which is the parameter's again if the norm is removed. */
function install(module: Module, name: string, start: Tensor, weight: Weight): void {
  module[BOOKS].parameters.delete(name);
  Reflect.set(module, name, start);
  const { remove } = module.register_forward_pre_hook((self) => {
    if (computed.get(self)?.get(name)?.weight === weight) Reflect.set(self, name, weight(self));
  });
  computed.set(module, new Map(computed.get(module)).set(name, { weight, remove }));
}

export function copyReparametrizations(from: Module, to: Module): void {
  computed.set(to, new Map([...(computed.get(from) ?? [])].map(([name, { weight }]) => [name, { weight }])));
}

const removal = defineSignature((module: Module, name = "weight") => ({ module, name }));

const remover = (caller: string, suffixes: readonly string[]): ((...args: Call<typeof removal>) => Module) =>
  withSignature(caller, removal, ({ module, name }): Module => {
    const entry = computed.get(module)?.get(name);
    check(entry && `${name}_${suffixes[0]}` in module, () => `${caller}: "${name}" has no such norm`);
    const { training } = module;
    module.training = false;
    module.register_parameter(name, new Parameter(no_grad(() => entry.weight(module))));
    module.training = training;
    for (const suffix of suffixes) Reflect.deleteProperty(module, `${name}_${suffix}`);
    entry.remove?.();
    computed.get(module)?.delete(name);
    return module;
  });

export const remove_weight_norm = remover("remove_weight_norm", ["g", "v"]);
export const remove_spectral_norm = remover("remove_spectral_norm", ["orig", "u", "v"]);

export const weightNorm = defineSignature((name = "weight", dim: number | null = 0) => ({ name, dim }));

/** The norm of each slice along `dim`, or of the whole. */
export function lengthOf(v: Tensor, dim: number | null): Tensor {
  if (dim === null || dim === -1) return v.norm();
  const others = range(v.ndim).filter((axis) => axis !== wrapDim(dim, v.ndim));
  return others.length === 0 ? v.abs() : v.norm(2, others, true);
}

/** Splits a weight into a length, `weight_g`, and a direction, `weight_v`. */
export function weight_norm<M extends Module>(module: M, ...args: Call<typeof weightNorm>): M {
  const { name, dim } = bindCall("weight_norm", weightNorm, args);
  const start = parameterOf("weight_norm", module, name).detach();
  const weight: Weight = (self) => {
    const v = field(self, `${name}_v`);
    return v.mul(field(self, `${name}_g`).div(lengthOf(v, dim)));
  };
  module.register_parameter(`${name}_g`, new Parameter(lengthOf(start, dim)));
  module.register_parameter(`${name}_v`, new Parameter(start));
  install(module, name, weight(module), weight);
  return module;
}

export const spectralNorm = defineSignature(
  (name = "weight", n_power_iterations = 1, eps = 1e-12, dim: number | null = null) => ({
    name,
    n_power_iterations,
    eps,
    dim,
  }),
);

/** The axis of a module's weight that gives the rows of its matrix. */
export function rowAxis(module: Module, weight: Tensor, settings: ReturnType<typeof spectralNorm>): number {
  const { n_power_iterations: count, dim } = settings;
  check(Number.isInteger(count) && count > 0, "spectral_norm: n_power_iterations must be at least 1", "ValueError");
  return wrapDim(dim ?? Number(module instanceof _ConvTransposeNd), weight.ndim);
}

/** Divides a weight by its largest singular value, which each call in training mode estimates better. */
export function spectral_norm<M extends Module>(module: M, ...args: Call<typeof spectralNorm>): M {
  const settings = bindCall("spectral_norm", spectralNorm, args);
  const { name, n_power_iterations: iterations, eps } = settings;
  const original = parameterOf("spectral_norm", module, name);
  const axis = rowAxis(module, original, settings);
  const matrixOf = (weight: Tensor): Tensor => weight.movedim(axis, 0).reshape(weight.size(axis), -1);
  const unit = (vector: Tensor): Tensor => F.normalize(vector, { dim: 0, eps });
  const { shape, dtype, device } = matrixOf(original.detach());
  module.register_parameter(`${name}_orig`, original);
  module.register_buffer(`${name}_u`, unit(torch.randn([shape[0]], { dtype, device })));
  module.register_buffer(`${name}_v`, unit(torch.randn([shape[1]], { dtype, device })));
  install(module, name, original.detach(), (self) => {
    const [weight, u, v] = ["orig", "u", "v"].map((suffix) => field(self, `${name}_${suffix}`));
    const matrix = matrixOf(weight);
    for (let turn = 0; self.training && turn < iterations; turn++)
      no_grad(() => u.copy_(unit(matrix.mv(v.copy_(unit(matrix.t().mv(u)))))));
    // Copies, since a second call may come before the backward pass.
    return weight.div(u.clone().dot(matrix.mv(v.clone())));
  });
  return module;
}
