/** One tensor, whose elements are dealt out over the ranks of a mesh. */
import { check } from "../../core/errors.ts";
import { denseGeometry, type Geometry } from "../../core/geometry.ts";
import { assignData, assignGrad, blankTensor, type BoundCall, modes } from "../../host/index.ts";
import { withModes } from "../tensor/blocks.ts";
import { type Behavior, composed, compositeOf, withPartsOnCpu } from "../tensor/composite.ts";
import { convert } from "../tensor/convert.ts";
import { describeValue, keywords, Tensor } from "../tensor/index.ts";
import { dispatchSharded } from "./dispatch.ts";
import { setWholeGrad, shardedBackward, wholeGrad } from "./gradients.ts";
import { join, viewOf } from "./join.ts";
import { checkMesh, type DeviceMesh } from "./mesh.ts";
import { FANNED, type Placement } from "./placement.ts";
import { collect, isPlanning, moved, replicated, tidily } from "./redistribute.ts";
import {
  coveringMesh,
  followLocals,
  isDTensor,
  laidOutLike,
  Sharded,
  shardedOf,
  shardsOf,
  shardsOn,
} from "./sharded.ts";
import { placeOnRoot, type Shards } from "./spec.ts";

export interface FromLocalOptions {
  device_mesh?: DeviceMesh;
  placements?: readonly Placement[];
  /** The whole shape, to check the shards against. By default it follows from theirs. */
  shape?: readonly number[];
  /** Accepted for PyTorch's sake: shapes and dtypes are always checked, and values never. */
  run_check?: boolean;
}

/** Every operator takes one. A plain tensor beside it counts as replicated. */
export class DTensor extends Tensor {
  /** @internal */
  constructor(shards: Shards, mesh: DeviceMesh, geometry = denseGeometry(shards?.shape ?? []), readOnly?: string) {
    check(shards?.locals, "make a DTensor with distribute_tensor or DTensor.from_local, not with `new`");
    super(...composed(new OfShards(shards, mesh, readOnly), shards.locals[0], geometry));
    followLocals(this);
  }

  /** Parameters become DTensors in place, and keep their class. */
  static override [Symbol.hasInstance](value: unknown): value is DTensor {
    return isDTensor(value);
  }

  get device_mesh(): DeviceMesh {
    return shardedOf(this).mesh;
  }

  /** @internal */
  get shards(): Shards {
    return shardedOf(this).shards;
  }

  /** Joins what each rank has: a tensor for each rank of the mesh in order, or one that all of them have. */
  static from_local(local_tensor: Tensor | readonly Tensor[], options: FromLocalOptions): DTensor;
  static from_local(
    local_tensor: Tensor | readonly Tensor[],
    device_mesh: DeviceMesh,
    placements?: readonly Placement[],
    options?: FromLocalOptions,
  ): DTensor;
  static from_local(local_tensor: Tensor | readonly Tensor[], ...rest: unknown[]): DTensor {
    const args = keywords<FromLocalOptions>("from_local", ["device_mesh", "placements", "run_check", "shape"], rest);
    const mesh = args.device_mesh;
    checkMesh("from_local", mesh);
    const { root } = mesh;
    const given: readonly Tensor[] = Array.isArray(local_tensor) ? local_tensor : root.ranks.map(() => local_tensor);
    check(
      [mesh.size(), root.size()].includes(given.length) && given.every((x) => x instanceof Tensor && !compositeOf(x)),
      () =>
        `from_local: expected a plain tensor, or one for each of ${mesh.size()} ranks, but got ${describeValue(local_tensor)}`,
    );
    const placements = placeOnRoot("from_local", mesh, args.placements ?? replicated(mesh), given[0].ndim);
    const indexOf = (position: number): number =>
      given.length === root.size()
        ? position
        : mesh.dims.reduce((at, dim) => at * root.shape[dim] + root.coordinate(position, dim), 0);
    const sources = root.ranks.map((_, position) => given[indexOf(position)]);
    return tidily(() => new DTensor(join(sources, root, placements, args.shape), mesh));
  }

  get placements(): Placement[] {
    return this.device_mesh.dims.map((dim) => this.shards.placements[dim]);
  }

  /** What one rank holds: by default, the first. Where no gradient is recorded, it shares that rank's memory. */
  to_local(rank: number = this.device_mesh.ranks[0]): Tensor {
    check(!modes().capture?.ignoresSharding, "to_local() cannot be exported: it names one rank of the simulation");
    const shards = shardsOf(this);
    const position = shards.mesh.ranks.indexOf(rank);
    check(position >= 0, () => `to_local: ${this.device_mesh.toString()} has no rank ${describeValue(rank)}`);
    // The gradient of one copy must reach all of them.
    const target = shards.placements.map((placement) => (placement.is_replicate() ? FANNED : placement));
    return tidily(() => viewOf(moved(shards, target, "to_local").locals[isPlanning() ? 0 : position]));
  }

  /** All of the elements, as a plain tensor. Gradients flow back to the shards. */
  full_tensor(): Tensor {
    return modes().capture?.ignoresSharding ? this : collect(shardsOf(this), "full_tensor");
  }

  /** The same values under other placements, by differentiable collectives. */
  redistribute(options: { device_mesh?: DeviceMesh | null; placements: readonly Placement[] }): DTensor;
  redistribute(device_mesh: DeviceMesh | null, placements: readonly Placement[]): DTensor;
  redistribute(...args: unknown[]): DTensor {
    const given = keywords<FromLocalOptions>("redistribute", ["device_mesh", "placements"], args);
    return place(this, given.device_mesh ?? this.device_mesh, given.placements as Placement[], "redistribute");
  }
}

// A tensor that became a DTensor in place has these members too. On any other they are undefined.
for (const name of ["device_mesh", "shards", "placements", "to_local", "full_tensor", "redistribute"]) {
  Object.defineProperty(Tensor.prototype, name, {
    get(this: Tensor): unknown {
      return this instanceof DTensor ? Reflect.get(DTensor.prototype, name, this) : undefined;
    },
  });
}

class OfShards extends Sharded {
  override readonly behavior = BEHAVIOR;

  shard(call: BoundCall, next: (call: BoundCall) => unknown): unknown {
    return modes().capture?.ignoresSharding ? next(call) : dispatchSharded(call);
  }

  wrap(shards: Shards, mesh: DeviceMesh, geometry?: Geometry, readOnly?: string): DTensor {
    return new DTensor(shards, mesh, geometry, readOnly);
  }
}

/** Makes a tensor stand for other shards, whatever it was before. */
export function shardInPlace(tensor: Tensor, shards: Shards, mesh: DeviceMesh): void {
  const provider = new OfShards(shards, mesh);
  const old = compositeOf(tensor);
  if (old) tensor.storage.provider = undefined;
  old?.release();
  const blank = blankTensor(shards.locals[0].storage.device, shards.locals[0].dtype, denseGeometry(tensor.shape));
  assignGrad(tensor, null);
  assignData(tensor, blank);
  blank.dispose();
  tensor.storage.provider = provider;
  followLocals(tensor as DTensor);
}

/** `tensor` with these placements along `mesh`, and its own along the rest of the root. It keeps its history. */
export function place(tensor: Tensor, mesh: DeviceMesh, placements: readonly Placement[], cause: string): DTensor {
  checkMesh(cause, mesh);
  if (modes().capture?.ignoresSharding) return tensor as DTensor;
  return tidily(() => {
    const source = shardsOn(mesh, tensor, cause);
    const result = moved(source, placeOnRoot(cause, mesh, placements, tensor.ndim, source.placements), cause);
    const isPlain = !(tensor instanceof DTensor);
    const isUnmoved = result.locals[0] === source.locals[0];
    const locals = isUnmoved ? result.locals.map((local) => (isPlain ? local.clone() : viewOf(local))) : result.locals;
    if (isPlain) return new DTensor({ ...result, locals }, mesh);
    const covering = coveringMesh([mesh, tensor.device_mesh]);
    if (!isUnmoved) return new DTensor({ ...result, locals }, covering);
    return new DTensor({ ...result, locals }, covering, tensor.geometry, shardedOf(tensor).readOnly);
  });
}

const withLocals = (tensor: DTensor, locals: readonly Tensor[]): DTensor =>
  locals[0] === tensor.shards.locals[0]
    ? tensor
    : new DTensor({ ...tensor.shards, locals }, tensor.device_mesh, tensor.geometry);

const BEHAVIOR: Behavior = {
  setRequiresGrad(tensor: DTensor, wanted) {
    for (const local of tensor.shards.locals) local.requires_grad = wanted;
    followLocals(tensor);
  },
  grad: wholeGrad,
  setGrad: setWholeGrad,
  gradFn: ({ shards }: DTensor) => shards.locals[0].grad_fn,
  setData(tensor: DTensor, source) {
    check(
      source.shape.join() === tensor.shape.join(),
      () => `the data of a DTensor of shape [${tensor.shape.join(", ")}] cannot be ${describeValue(source)}`,
    );
    const { shards, device_mesh } = tensor;
    laidOutLike(source, shards, "data").locals.forEach((local, at) => {
      shards.locals[at].data = local;
      local.dispose();
    });
    shardInPlace(tensor, shards, device_mesh);
  },
  retainGrad: ({ shards }: DTensor) => shards.locals.forEach((local) => local.retain_grad()),
  to(tensor, { device, ...options }) {
    const converted = convert(tensor, options) as DTensor;
    if (!device || modes().capture?.ignoresSharding) return converted;
    const move = (local: Tensor): Tensor => local.to(device);
    return tidily(() => withLocals(converted, converted.shards.locals.map(move)));
  },
  cpu: (tensor: DTensor) => withPartsOnCpu(tensor.shards.locals, (locals) => withLocals(tensor, locals)),
  format(tensor: DTensor) {
    const whole = withModes({ grad: false }, () => tensor.full_tensor());
    const text = `DTensor(${whole.toString()}, device_mesh=${tensor.device_mesh.toString()}, placements=[${tensor.placements.join(", ")}])`;
    whole.dispose();
    return text;
  },
  backward: shardedBackward,
};
