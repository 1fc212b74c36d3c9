/** A grid of simulated ranks. */
import { memoize } from "../../core/cache.ts";
import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import type { DeviceName } from "../../core/settings.ts";
import { parseDeviceName } from "../../host/index.ts";
import { checkGiven, describeValue, type DeviceLike, keywords } from "../tensor/index.ts";

export type NestedRanks = readonly number[] | readonly NestedRanks[];

export interface MeshOptions {
  mesh_dim_names?: readonly string[] | null;
}

export const product = (sizes: readonly number[]): number => sizes.reduce((count, size) => count * size, 1);

function shapeOf(ranks: unknown): number[] {
  if (!Array.isArray(ranks)) return [];
  const inner = ranks.map(shapeOf);
  check(
    inner.length > 0 && inner.every((shape) => shape.join() === inner[0].join()),
    "DeviceMesh: the ranks must be a nested array with rows of one length, and not empty",
  );
  return [ranks.length, ...inner[0]];
}

export class DeviceMesh {
  readonly device_type: DeviceName;
  readonly shape: readonly number[];
  readonly mesh_dim_names: readonly string[] | null;
  /** @internal The ranks of the root in row-major order. Shards are held in this order. */
  readonly ranks: readonly number[];
  /** @internal A submesh stands for all of the groups along its `dims` of the root. */
  readonly root: DeviceMesh = this;
  /** @internal */
  readonly dims: readonly number[];
  /** @internal Equal for roots that lay the same ranks out alike. */
  readonly key: string;
  private readonly submeshes = new Map<string, DeviceMesh>();

  constructor(device_type: DeviceLike, mesh: NestedRanks, options: MeshOptions = {}) {
    const { mesh_dim_names: names = null } = keywords<MeshOptions>("DeviceMesh", ["mesh_dim_names"], [options]);
    const device = parseDeviceName(device_type);
    check(device, () => `DeviceMesh: ${describeValue(device_type)} is no device; use "cpu", "webgpu" or "mps"`);
    checkGiven(Array.isArray(mesh), "DeviceMesh: expected an array of ranks", mesh);
    this.device_type = device;
    this.shape = shapeOf(mesh);
    this.ranks = (mesh as unknown[]).flat(this.shape.length) as number[];
    check(
      this.ranks.every((rank) => Number.isInteger(rank) && rank >= 0) && new Set(this.ranks).size === this.ranks.length,
      "DeviceMesh: the ranks must be whole numbers from 0 that all differ",
    );
    checkGiven(
      !names || (Array.isArray(names) && names.length === this.ndim && new Set(names).size === this.ndim),
      `DeviceMesh: mesh_dim_names must be ${this.ndim} different names`,
      names,
    );
    this.mesh_dim_names = names && [...names];
    this.dims = range(this.ndim);
    this.key = `${this.shape.join("x")} ${this.ranks.join()}`;
  }

  get ndim(): number {
    return this.shape.length;
  }

  /** How many ranks it has, in all or along one dimension. */
  size(mesh_dim?: number | string): number {
    return mesh_dim === undefined ? product(this.shape) : this.shape[this.indexOf(mesh_dim)];
  }

  /** Python's `mesh["tp"]`: the submesh along these dimensions. */
  get(...mesh_dims: (number | string)[]): DeviceMesh {
    const dims = mesh_dims.map((dim) => this.dims[this.indexOf(dim)]);
    check(
      dims.length > 0 && dims.every((dim, at) => at === 0 || dim > dims[at - 1]),
      "DeviceMesh.get: name one or more dimensions, in the mesh's order",
    );
    return this.root.along(dims);
  }

  /** Where a rank lies in the mesh, or null if it is not in it. */
  get_coordinate(rank = this.ranks[0]): number[] | null {
    const position = this.ranks.indexOf(rank);
    return position < 0 ? null : this.dims.map((dim) => this.root.coordinate(position, dim));
  }

  private indexOf(mesh_dim: number | string): number {
    const index = typeof mesh_dim === "number" ? mesh_dim : (this.mesh_dim_names?.indexOf(mesh_dim) ?? -1);
    check(this.shape[index], () => `${this.toString()} has no dimension ${describeValue(mesh_dim)}`);
    return index;
  }

  /** @internal This and the following are for a root. */
  along(dims: readonly number[]): DeviceMesh {
    if (dims.length === this.ndim) return this;
    return memoize(this.submeshes, dims.join(), () =>
      Object.assign(Object.create(DeviceMesh.prototype) as DeviceMesh, this, {
        dims,
        shape: dims.map((dim) => this.shape[dim]),
        mesh_dim_names: this.mesh_dim_names && dims.map((dim) => this.nameOf(dim)),
      }),
    );
  }

  /** @internal */
  nameOf(dim: number): string {
    return this.mesh_dim_names?.[dim] ?? `dim ${dim}`;
  }

  /** @internal */
  coordinate(position: number, dim: number): number {
    return Math.floor(position / product(this.shape.slice(dim + 1))) % this.shape[dim];
  }

  /** @internal The positions of the ranks that differ only along `dim`, for each such group. */
  groups(dim: number): number[][] {
    const stride = product(this.shape.slice(dim + 1));
    const firsts = range(this.size()).filter((position) => this.coordinate(position, dim) === 0);
    return firsts.map((first) => range(this.shape[dim]).map((step) => first + step * stride));
  }

  toString(): string {
    const sizes = this.shape.map((size, dim) => (this.mesh_dim_names ? `${this.mesh_dim_names[dim]}=${size}` : size));
    return `DeviceMesh((${sizes.join(", ")}), '${this.device_type}')`;
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return this.toString();
  }
}

/** A mesh of the ranks 0, 1, … in row-major order. */
export function init_device_mesh(
  device_type: DeviceLike,
  mesh_shape: readonly number[],
  options: MeshOptions = {},
): DeviceMesh {
  checkGiven(
    Array.isArray(mesh_shape) && mesh_shape.length > 0 && mesh_shape.every((n) => Number.isInteger(n) && n > 0),
    "init_device_mesh: the shape must be an array of positive whole numbers",
    mesh_shape,
  );
  let next = 0;
  const fill = (dim: number): unknown =>
    dim < mesh_shape.length ? range(mesh_shape[dim]).map(() => fill(dim + 1)) : next++;
  return new DeviceMesh(device_type, fill(0) as NestedRanks, options);
}

export function checkMesh(caller: string, mesh: unknown): asserts mesh is DeviceMesh {
  checkGiven(mesh instanceof DeviceMesh, `${caller}: expected a DeviceMesh, as init_device_mesh makes`, mesh);
}
