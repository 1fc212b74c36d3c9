/** DDP and FSDP. Both cut the batch; they differ in whether a rank keeps all of each parameter between uses. */
import { check, StateError } from "../../core/errors.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import { modes, type Storage } from "../../host/index.ts";
import { checkModule, Module } from "../nn/module.ts";
import { withModes } from "../tensor/blocks.ts";
import { isTensor, keep, keywords, type Tensor } from "../tensor/index.ts";
import { distributeInPlace } from "./distribute.ts";
import { DTensor, place } from "./dtensor.ts";
import { viewOf } from "./join.ts";
import { announcer, onBackward } from "./log.ts";
import { checkMesh, type DeviceMesh, init_device_mesh } from "./mesh.ts";
import { appliedTo, type Forward, wrapForward } from "./modules.ts";
import { FANNED, type Placement, REPLICATE, Shard } from "./placement.ts";
import { defaultWorldSize } from "./process-group.ts";
import { Bucket, isPlanning, isTracked, redistribute, tidily } from "./redistribute.ts";
import { shardsOf } from "./sharded.ts";
import type { Shards } from "./spec.ts";

interface Unit {
  readonly name: "FSDP" | "DDP";
  readonly mesh: DeviceMesh;
  readonly parameters: readonly DTensor[];
  /** Null frees the gathered parameters after the forward pass, unless the unit is the outermost. */
  readonly reshard: boolean | null;
}

/** The whole parameters of one call of a unit, as the planner counts them. */
export interface Gathering {
  readonly bytes: number;
  readonly resharded: boolean;
}

export const gatherings = new WeakMap<Storage, Gathering>();
const managed = new WeakSet<Tensor>();

function gather({ mesh, parameters }: Unit, bucket: Bucket): Shards[] {
  return parameters.map((parameter) => {
    const own = shardsOf(parameter);
    const target = own.placements.map((placement, dim) => (mesh.dims.includes(dim) ? FANNED : placement));
    const whole = redistribute(own, target, bucket);
    return whole.locals[0] === own.locals[0] ? { ...whole, locals: own.locals.map(viewOf) } : whole;
  });
}

/** Gives the function that frees the gathered parameters. Whatever needs them after that gathers them again. */
function resharder(unit: Unit, wholes: readonly DTensor[]): () => void {
  const versionsOf = (): string =>
    unit.parameters.map(({ shards }) => shards.locals.map(({ storage }) => storage.version)).join();
  const versions = versionsOf();
  const owned = wholes.flatMap(({ shards: { locals } }, at) =>
    locals[0].storage === unit.parameters[at].shards.locals[0].storage
      ? []
      : locals.map(({ storage }, position) => ({ storage, at, position })),
  );
  const refill = (): void => {
    if (versionsOf() !== versions)
      throw new StateError(
        "a parameter under FSDP was changed between the forward pass and the backward pass that needs it",
      );
    const bucket = new Bucket(unit.name);
    withModes({ grad: false, capture: undefined }, () =>
      tidily(() => {
        const again = gather(unit, bucket);
        for (const { storage, at, position } of owned) {
          const local = again[at].locals[position];
          // A parameter that is not cut comes back as a view of itself.
          const isOwn = local.storage === unit.parameters[at].shards.locals[position].storage;
          storage.takeOver((isOwn ? local.clone() : local).storage);
          storage.provider = undefined;
        }
      }),
    );
    announcer(bucket.forward, "backward")();
  };
  return () => {
    for (const { storage } of owned) storage.evict({ keep: refill, materialize: refill });
  };
}

/** Cuts the tensors that have the batch as their first dimension. That changes where their values lie, never the values. */
function scatter({ mesh, name }: Unit, args: unknown[]): unknown[] {
  const tensors = leavesOf(args).filter((leaf): leaf is Tensor => isTensor(leaf) && leaf.ndim > 0);
  const isWhole = (tensor: Tensor): boolean =>
    !(tensor instanceof DTensor) || mesh.dims.every((dim) => tensor.shards.placements[dim]?.is_replicate());
  const batches = [...new Set(tensors)].filter((tensor) => tensor.size(0) === tensors[0].size(0) && isWhole(tensor));
  const placements = mesh.dims.map(() => new Shard(0));
  const cut = new Map<unknown, Tensor>(batches.map((tensor) => [tensor, place(tensor, mesh, placements, name)]));
  return mapLeaves(args, (leaf) => cut.get(leaf) ?? leaf) as unknown[];
}

function runUnit(unit: Unit, forward: Forward, args: unknown[]): unknown {
  const outer = modes().gathered;
  const bucket = new Bucket(unit.name);
  const readOnly = `${unit.name} has made it of a parameter's shards for this call only`;
  const wholes = tidily(() =>
    gather(unit, bucket).map((shards, at) =>
      keep(new DTensor(shards, unit.parameters[at].device_mesh, undefined, readOnly)),
    ),
  );
  bucket.report();
  const locals = wholes.flatMap(({ shards }) => shards.locals);
  const resharded = unit.name === "FSDP" && (unit.reshard ?? outer !== undefined);
  if (isPlanning() && unit.name === "FSDP") {
    const gathering = { bytes: locals.reduce((sum, local) => sum + local.nbytes, 0), resharded };
    for (const { storage } of locals) gatherings.set(storage, gathering);
  }
  const gathered = new Map(outer);
  unit.parameters.forEach((parameter, at) => gathered.set(parameter, wholes[at]));
  const result = withModes({ gathered }, () => forward(...(outer ? args : scatter(unit, args))));
  if (isPlanning() && resharded && isTracked(locals)) onBackward([], announcer(bucket.forward, "backward"));
  // In a compiled graph, the compiler decides what the backward pass keeps.
  if (modes().capture) return result;
  const free = resharder(unit, wholes);
  if (isTracked(locals)) onBackward(locals, free);
  if (resharded || !modes().grad) free();
  return result;
}

function makeUnit(module: Module, settings: Omit<Unit, "parameters">, layOut: (tensor: Tensor) => Placement[]): void {
  check(
    appliedTo(module).every(({ kind }) => kind === "style"),
    () => `${settings.name}: this ${module.constructor.name} is data-parallel already`,
  );
  const parameters = module.parameters().filter((parameter) => !managed.has(parameter));
  for (const parameter of parameters) {
    distributeInPlace(parameter, settings.mesh, layOut(parameter), settings.name);
    managed.add(parameter);
  }
  const unit = { ...settings, parameters: parameters as DTensor[] };
  wrapForward(module, (forward, args) => runUnit(unit, forward, args));
}

function meshOrWorld(caller: string, module: Module, mesh: DeviceMesh | null | undefined): DeviceMesh {
  checkModule(caller, module);
  const chosen =
    mesh ?? init_device_mesh(module.parameters()[0]?.device ?? "cpu", [defaultWorldSize(`${caller} without a mesh`)]);
  checkMesh(caller, chosen);
  return chosen;
}

export interface FullyShardOptions {
  /** With two dimensions, parameters are replicated along the first and cut along the second. */
  mesh?: DeviceMesh | null;
  /** Whether the gathered parameters are freed until the backward pass. By default, all but the outermost module's are. */
  reshard_after_forward?: boolean | null;
}

/** Cuts each parameter's first dimension, and with it its gradient and optimizer state. Apply it to the blocks first, then to the model. */
export function fully_shard<M extends Module>(module: M, options: FullyShardOptions = {}): M {
  const given = keywords<FullyShardOptions>("fully_shard", ["mesh", "reshard_after_forward"], [options]);
  const [mesh, reshard] = [meshOrWorld("fully_shard", module, given.mesh), given.reshard_after_forward ?? null];
  check(mesh.ndim <= 2, () => `fully_shard: needs one or two dimensions of ${mesh.toString()}`);
  const cut = Object.assign(new Shard(0), { late: true });
  makeUnit(module, { name: "FSDP", mesh, reshard }, ({ ndim }) =>
    mesh.dims.map((_, at) => (ndim > 0 && at === mesh.ndim - 1 ? cut : REPLICATE)),
  );
  appliedTo(module).push({ kind: "fully_shard", mesh, reshard });
  return module;
}

export interface FullyShardedOptions {
  device_mesh?: DeviceMesh | null;
  /** The submodules that are gathered on their own: those of these classes, or those that a function accepts. */
  auto_wrap_policy?: Iterable<abstract new (...args: never[]) => Module> | ((module: Module) => boolean) | null;
}

/** PyTorch 2.0's spelling of `fully_shard`. It gives the module itself. */
export const FullyShardedDataParallel = function (module: Module, options: FullyShardedOptions = {}): Module {
  const caller = "FullyShardedDataParallel";
  const given = keywords<FullyShardedOptions>(caller, ["device_mesh", "auto_wrap_policy"], [options]);
  const [mesh, policy] = [meshOrWorld(caller, module, given.device_mesh), given.auto_wrap_policy ?? []];
  const wraps =
    typeof policy === "function" ? policy : (child: Module) => [...policy].some((kind) => child instanceof kind);
  for (const child of module.modules().slice(1).reverse()) if (wraps(child)) fully_shard(child, { mesh });
  return fully_shard(module, { mesh });
} as unknown as new <M extends Module>(module: M, options?: FullyShardedOptions) => M;

/** Every rank has all of the model and a part of the batch. One all-reduce sums the gradients. */
export class DistributedDataParallel<M extends Module = Module> extends Module {
  readonly module: M;

  constructor(module: M, options: { device_mesh?: DeviceMesh | null } = {}) {
    super();
    const { device_mesh } = keywords<typeof options>("DistributedDataParallel", ["device_mesh"], [options]);
    const mesh = meshOrWorld("DistributedDataParallel", module, device_mesh);
    check(mesh.ndim === 1, () => `DistributedDataParallel: needs one dimension of ${mesh.toString()}`);
    makeUnit(module, { name: "DDP", mesh, reshard: false }, () => [REPLICATE]);
    appliedTo(module).push({ kind: "replicate", mesh });
    this.module = module;
  }

  override forward(...args: Parameters<M["forward"]>): ReturnType<M["forward"]> {
    return this.module(...args);
  }
}
