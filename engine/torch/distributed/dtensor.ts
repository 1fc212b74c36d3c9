/** One tensor, whose elements are dealt out over the ranks of a mesh. */
import { check, StateError } from "../../core/errors.ts";
import { denseGeometry, type Geometry } from "../../core/geometry.ts";
import { modes, preserveModes, withModes } from "../../core/modes.ts";
import { Parameter } from "../nn/parameter.ts";
import { describeValue } from "../../host/dispatch/bind.ts";
import { isLeaf } from "../../host/dispatch/history.ts";
import { keep, keywords, no_grad, Tensor } from "../tensor/index.ts";
import { parseTo } from "../tensor/methods.ts";
import { isSharded } from "../../host/dispatch/sharding.ts";
import { Storage } from "../../host/tensor/storage.ts";
import { checkAlive, requiresGrad } from "../../host/tensor/tensor.ts";
import { join, viewOf } from "./join.ts";
import { checkMesh, type DeviceMesh } from "./mesh.ts";
import { FANNED, gradientPlacement, type Placement, REPLICATE } from "./placement.ts";
import { collect, isPlanning, moved, spread, tidily } from "./redistribute.ts";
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
  declare readonly device_mesh: DeviceMesh;
  /** @internal It owns these handles. */
  declare shards: Shards;
  /** @internal Why a write to it would be lost, if it would. */
  declare readOnly: string | undefined;

  /** @internal */
  constructor(shards: Shards, mesh: DeviceMesh, geometry: Geometry = denseGeometry(shards?.shape ?? [])) {
    check(shards?.locals, "make a DTensor with distribute_tensor or DTensor.from_local, not with `new`");
    super(new Storage(shards.locals[0].storage.device, shards.locals[0].dtype), geometry);
    hold(this, shards, mesh);
  }

  /** Parameters become DTensors in place, and keep their class. */
  static override [Symbol.hasInstance](value: unknown): value is DTensor {
    return value instanceof Tensor && "shards" in value;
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
    const given: readonly Tensor[] = Array.isArray(local_tensor)
      ? local_tensor
      : mesh.root.ranks.map(() => local_tensor as Tensor);
    const { root } = mesh;
    check(
      [mesh.size(), root.size()].includes(given.length) && given.every((x) => x instanceof Tensor && !isSharded(x)),
      () =>
        `from_local: expected a plain tensor, or one for each of ${mesh.size()} ranks, but got ${describeValue(local_tensor)}`,
    );
    const placements = placeOnRoot(
      "from_local",
      mesh,
      args.placements ?? mesh.dims.map(() => REPLICATE),
      given[0].ndim,
    );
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

  override dispose(): void {
    for (const local of this.shards.locals) local.dispose();
    super.dispose();
  }

  override toString(): string {
    const whole = no_grad(() => this.full_tensor());
    const text = `DTensor(${whole.toString()}, device_mesh=${this.device_mesh.toString()}, placements=[${this.placements.join(", ")}])`;
    whole.dispose();
    return text;
  }
}

export function hold(tensor: Tensor, shards: Shards, mesh: DeviceMesh): void {
  const { locals } = shards;
  for (const local of locals) modes().scope?.delete(local);
  Object.assign(tensor, { shards, device_mesh: mesh });
  // Uncovers the accessor of that name.
  Reflect.deleteProperty(tensor, "accumulated");
  tensor.storage.sharded = true;
  // A compiled function that must store this tensor stores its shards.
  tensor.storage.pending = {
    keep: () => locals.forEach(({ storage }) => storage.pending?.keep(storage)),
    materialize: (_, reason) => locals.forEach(({ storage }) => storage.pending?.materialize(storage, reason)),
  };
  followLocals(tensor as DTensor);
}

/** Copies what autograd knows of the shards to the whole, for code that looks at its fields. */
export function followLocals(tensor: DTensor): void {
  const { locals } = tensor.shards;
  Object.assign(tensor, { needsGrad: locals.some(requiresGrad), interior: !locals.every(isLeaf) });
}

export function shardsOf(tensor: DTensor): Shards {
  checkAlive(tensor);
  const { shards } = tensor;
  if (isPlanning()) return { ...shards, locals: shards.locals.slice(0, 1) };
  if (shards.locals.length === shards.mesh.size()) return shards;
  throw new StateError("this DTensor was made inside torch.distributed.plan, and has a shape but no elements");
}

/** The shards of a DTensor on `mesh`, or a plain tensor as replicated. */
export function shardsOn(mesh: DeviceMesh, tensor: Tensor, caller: string, copies = false): Shards {
  if (!(tensor instanceof DTensor)) return spread(tensor, mesh.root, copies);
  check(
    tensor.device_mesh.key === mesh.key,
    () =>
      `${caller}: expected tensors on one mesh, but found ${mesh.root.toString()} and ${tensor.device_mesh.root.toString()}`,
  );
  return shardsOf(tensor);
}

/** The smallest submesh that covers them all. */
export function coveringMesh(meshes: readonly DeviceMesh[]): DeviceMesh {
  const { root } = meshes[0];
  return root.along(root.dims.filter((dim) => meshes.some(({ dims }) => dims.includes(dim))));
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
    const placed = new DTensor(
      { ...result, locals },
      coveringMesh([mesh, tensor.device_mesh]),
      isUnmoved ? tensor.geometry : undefined,
    );
    return Object.assign(placed, { readOnly: isUnmoved ? tensor.readOnly : undefined });
  });
}

/** Fresh shards of `source`'s values with no history, laid out as `like` is. */
export function laidOutLike(source: Tensor, like: Pick<Shards, "mesh" | "placements">, cause: string): Shards {
  const copy = (): Shards => {
    const isForeign = source instanceof DTensor && source.device_mesh.key !== like.mesh.key;
    const start = shardsOn(like.mesh, isForeign ? source.full_tensor() : source, cause);
    const result = moved(start, like.placements, cause);
    return result.locals[0] === start.locals[0] ? { ...result, locals: result.locals.map((x) => x.clone()) } : result;
  };
  return withModes({ grad: false }, () => tidily(copy));
}

const withLocals = (tensor: DTensor, locals: readonly Tensor[]): DTensor =>
  locals[0] === tensor.shards.locals[0]
    ? tensor
    : new DTensor({ ...tensor.shards, locals }, tensor.device_mesh, tensor.geometry);

/** The gradient of `tensor` that these local ones make up. A rank that no gradient reached has zeros. */
export function gradientOf(tensor: DTensor, grads: readonly (Tensor | null)[]): DTensor | null {
  if (grads.every((grad) => !grad)) return null;
  const { shards, device_mesh } = tensor;
  const locals = grads.map((grad, at) => grad ?? shards.locals[at].new_zeros(shards.locals[at].shape));
  return new DTensor({ ...shards, placements: shards.placements.map(gradientPlacement), locals }, device_mesh);
}

/** The whole that was last made of each tensor's local gradients. */
const gradients = new WeakMap<DTensor, DTensor | null>();

/** The members that Tensor has outside its class, and that touch its storage or its history. */
const overrides: object & ThisType<DTensor> = {
  get requires_grad() {
    return this.needsGrad;
  },
  set requires_grad(wanted: boolean) {
    for (const local of this.shards.locals) local.requires_grad = wanted;
    followLocals(this);
  },
  requires_grad_(wanted: boolean | { requires_grad?: boolean } = true) {
    this.requires_grad = typeof wanted === "object" ? (wanted.requires_grad ?? true) : wanted;
    return this;
  },
  get accumulated() {
    const { locals } = this.shards;
    const [known, grads] = [gradients.get(this), locals.map((local) => local.accumulated)];
    if (known?.shards.locals.every((grad, at) => grad === grads[at])) return known;
    const grad = gradientOf(this, grads);
    locals.forEach((local, at) => (local.accumulated = grad && keep(grad.shards.locals[at])));
    gradients.set(this, grad && keep(grad));
    return grad;
  },
  set accumulated(grad: Tensor | null) {
    this.grad = grad;
  },
  get grad() {
    // From here on a program may hold them, so `zero_grad` must not free them.
    for (const local of this.shards.locals) local.gradIsPrivate = false;
    return this.accumulated;
  },
  set grad(grad: Tensor | null) {
    check(
      !grad || (grad instanceof Tensor && grad.shape.join() === this.shape.join()),
      () => `the grad of ${describeValue(this)} cannot be ${describeValue(grad)}`,
    );
    const { mesh, placements, locals } = this.shards;
    const given = grad && laidOutLike(grad, { mesh, placements: placements.map(gradientPlacement) }, "grad");
    locals.forEach((local, at) => (local.grad = given?.locals[at] ?? null));
    gradients.delete(this);
  },
  get grad_fn() {
    return this.shards.locals[0].grad_fn;
  },
  get data() {
    return this.detach();
  },
  set data(source: Tensor) {
    check(
      source instanceof Tensor && source.shape.join() === this.shape.join(),
      () => `the data of a DTensor of shape [${this.shape.join(", ")}] cannot be ${describeValue(source)}`,
    );
    const { locals } = laidOutLike(source, this.shards, "data");
    this.shards.locals.forEach((local, at) => {
      local.data = locals[at];
      locals[at].dispose();
    });
    this.storage = new Storage(source.storage.device, source.dtype).retain();
    hold(this, this.shards, this.device_mesh);
  },
  retain_grad() {
    for (const local of this.shards.locals) local.retain_grad();
  },
  to(...args: unknown[]) {
    const { device, ...options } = parseTo(args);
    const converted = Reflect.apply(Tensor.prototype.to, this, [options]) as DTensor;
    if (!device || modes().capture?.ignoresSharding) return converted;
    return withLocals(
      converted,
      converted.shards.locals.map((local) => local.to(device)),
    );
  },
  cpu() {
    const moving = Promise.all(this.shards.locals.map((local) => local.cpu()));
    return preserveModes(moving.then((locals) => withLocals(this, locals)));
  },
  [Symbol.dispose ?? Symbol.for("Symbol.dispose")]: DTensor.prototype.dispose,
  [Symbol.for("nodejs.util.inspect.custom")]: DTensor.prototype.toString,
};
Object.defineProperties(DTensor.prototype, Object.getOwnPropertyDescriptors(overrides));

export const parameterPrototype = Object.create(
  Parameter.prototype,
  Object.getOwnPropertyDescriptors(DTensor.prototype),
) as object;

export const asParameter = (tensor: DTensor): DTensor =>
  keep(Object.setPrototypeOf(tensor, parameterPrototype) as DTensor);
