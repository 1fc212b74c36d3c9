/** What sharding a module does to it, and `distribute_module`. */
import { memoize } from "../../core/cache.ts";
import { modes } from "../../host/index.ts";
import { originalOf } from "../compile/compile.ts";
import { checkModule, type Module } from "../nn/module.ts";
import { keywords } from "../tensor/index.ts";
import { distributeInPlace } from "./distribute.ts";
import { DTensor } from "./dtensor.ts";
import { checkMesh, type DeviceMesh } from "./mesh.ts";
import { replicated } from "./redistribute.ts";

export type Forward = (...args: unknown[]) => unknown;

/** One call that sharded a module, kept so that an export can make the same one. */
export type Applied =
  | { readonly kind: "style"; readonly mesh: DeviceMesh; readonly style: object }
  | { readonly kind: "fully_shard"; readonly mesh: DeviceMesh; readonly reshard: boolean | null }
  | { readonly kind: "replicate"; readonly mesh: DeviceMesh };

const applied = new WeakMap<Module, Applied[]>();

export const appliedTo = (module: Module): Applied[] =>
  memoize(applied, originalOf(module) as Module, (): Applied[] => []);

/** Puts `wrapper` around the module's `forward`. An export sees the bare one. */
export function wrapForward(module: Module, wrapper: (forward: Forward, args: unknown[]) => unknown): void {
  const inner = (module.forward as Forward).bind(originalOf(module));
  const value: Forward = (...args) => (modes().capture?.ignoresSharding ? inner(...args) : wrapper(inner, args));
  Object.defineProperty(module, "forward", { value, writable: true, configurable: true, enumerable: false });
}

export interface DistributeModuleOptions {
  device_mesh?: DeviceMesh;
  /** Called for every submodule. It may replace parameters by `new nn.Parameter(distribute_tensor(…))`. */
  partition_fn?: ((name: string, module: Module, device_mesh: DeviceMesh) => void) | null;
  /** These may return other arguments, and another result. */
  input_fn?: ((module: Module, inputs: unknown[], device_mesh: DeviceMesh) => unknown) | null;
  output_fn?: ((module: Module, outputs: never, device_mesh: DeviceMesh) => unknown) | null;
}

/** Makes every parameter and buffer a DTensor: as `partition_fn` cuts it, or else replicated. */
export function distribute_module<M extends Module>(
  module: M,
  device_mesh: DeviceMesh,
  options?: DistributeModuleOptions,
): M;
export function distribute_module<M extends Module>(
  module: M,
  device_mesh: DeviceMesh,
  partition_fn: DistributeModuleOptions["partition_fn"],
  input_fn?: DistributeModuleOptions["input_fn"],
  output_fn?: DistributeModuleOptions["output_fn"],
): M;
export function distribute_module(module: Module, ...rest: unknown[]): Module {
  const names = ["device_mesh", "partition_fn", "input_fn", "output_fn"] as const;
  const given = keywords<DistributeModuleOptions>("distribute_module", names, rest);
  const { device_mesh: mesh, partition_fn, input_fn, output_fn } = given;
  checkModule("distribute_module", module);
  checkMesh("distribute_module", mesh);
  for (const [name, child] of module.named_modules()) partition_fn?.(name, child, mesh);
  for (const tensor of [...module.parameters(), ...module.buffers()])
    if (!(tensor instanceof DTensor)) distributeInPlace(tensor, mesh, replicated(mesh), "distribute_module");
  if (input_fn) module.register_forward_pre_hook((self, args) => input_fn(self, args, mesh));
  if (output_fn) module.register_forward_hook((self, _, output) => output_fn(self, output as never, mesh));
  return module;
}
