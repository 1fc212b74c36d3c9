/** The model's mesh and plan, as the Python that applies them. */
import { originalOf } from "../torch/compile/compile.ts";
import { memoize } from "../core/cache.ts";
import { DTensor } from "../torch/distributed/dtensor.ts";
import type { DeviceMesh } from "../torch/distributed/mesh.ts";
import { appliedTo } from "../torch/distributed/modules.ts";
import { type Placement, Shard } from "../torch/distributed/placement.ts";
import { ColwiseParallel, RowwiseParallel, SequenceParallel } from "../torch/distributed/tensor-parallel.ts";
import * as nn from "../torch/nn/index.ts";
import { access } from "./paths.ts";
import { cannotExport, Code, literal } from "./python.ts";

/** How the step uses the model. */
export interface Uses {
  /** Whether a module's parameters are needed only inside its `forward`, which is when FSDP gathers them. */
  readonly isSelfContained: (module: nn.Module) => boolean;
  readonly mayLeaveUnused: boolean;
}

export interface Sharding {
  readonly shape: readonly number[];
  readonly names: readonly string[];
  /** The dimensions that cut the batch. */
  readonly dataDims: readonly string[];
  readonly isTensorParallel: boolean;
  /** The body of `parallelize(model, mesh)`. */
  lines(uses: Uses): string[];
}

function groupBy<T, K>(items: readonly T[], keyOf: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>();
  for (const item of items) memoize(groups, keyOf(item), (): T[] => []).push(item);
  return groups;
}

function printPlacement(placement: Placement): string {
  if (placement.is_partial()) throw cannotExport("a parameter or an output is left as a pending sum");
  return placement instanceof Shard ? `Shard(${placement.dim})` : "Replicate()";
}

/** Where PyTorch has no such style, one that names each parameter's placement. */
function printLayouts(
  path: string,
  module: nn.Module,
  mesh: DeviceMesh,
  input?: Placement,
  output?: Placement | null,
): string {
  const [dim] = mesh.dims;
  const parameters = module
    .named_parameters({ recurse: false })
    .flatMap(([name, parameter]) =>
      parameter instanceof DTensor ? [{ name, parameter, placement: parameter.shards.placements[dim] }] : [],
    );
  const factor = Math.max(
    1,
    ...parameters.map(({ placement }) => (placement instanceof Shard ? placement.split_factor : 1)),
  );
  if (
    factor > 1 &&
    parameters.some(
      ({ parameter, placement }) =>
        placement instanceof Shard && parameter.size(placement.dim) % (factor * mesh.size()) !== 0,
    )
  )
    throw cannotExport(`the ${factor} blocks of "${path}" do not divide evenly among ${mesh.size()} ranks`);
  const placements = Object.fromEntries(
    parameters.map(({ name, placement }) => [name, new Code(printPlacement(placement))]),
  );
  const options = [
    input && `input_layout=${printPlacement(input)}`,
    output && `output_layout=${printPlacement(output)}`,
    factor > 1 && `split_factor=${factor}`,
  ];
  return `Layouts(${[literal(placements), ...options.filter(Boolean)].join(", ")})`;
}

function printStyle(path: string, module: nn.Module, style: object, mesh: DeviceMesh): string {
  const isBuiltin = module.constructor === nn.Linear || module.constructor === nn.Embedding;
  if (module instanceof nn.MultiheadAttention && !(style instanceof SequenceParallel)) {
    if (module.in_proj_weight && !module.bias_k && !module.add_zero_attn && module.num_heads % mesh.size() === 0)
      return "PairwiseAttention()";
    throw cannotExport(
      `the attention "${path}" has kdim, vdim, add_bias_kv or add_zero_attn, or heads that ${mesh.size()} ranks cannot share evenly`,
    );
  }
  if (style instanceof SequenceParallel) return printLayouts(path, module, mesh, new Shard(style.sequence_dim));
  if (!(style instanceof ColwiseParallel || style instanceof RowwiseParallel))
    throw cannotExport(`PyTorch has no style like the ${style.constructor.name} of "${path}"`);
  const output = style.output_layouts;
  if (style instanceof ColwiseParallel && (!isBuiltin || style.split_factor > 1))
    return printLayouts(path, module, mesh, undefined, output);
  if (!isBuiltin) return printLayouts(path, module, mesh, new Shard(-1), output);
  const options = [
    // A plain input is whole, and PyTorch would take it for a shard.
    style instanceof RowwiseParallel && "input_layouts=Replicate()",
    output && (output.is_shard() || style instanceof ColwiseParallel) && `output_layouts=${printPlacement(output)}`,
    !output?.is_replicate() && "use_local_output=False",
  ];
  return `${style instanceof ColwiseParallel ? "ColwiseParallel" : "RowwiseParallel"}(${options.filter(Boolean).join(", ")})`;
}

/** Writes `h.0.fc` and `h.1.fc` as `h.*.fc`, if that matches just them and they agree. */
function withWildcards(entries: ReadonlyMap<string, string>, paths: readonly string[]): Map<string, string> {
  const pattern = (path: string): string => path.replace(/(?<=^|\.)\d+(?=\.|$)/g, "*");
  const matches = (path: string): string[] => {
    const parts = pattern(path).split(".");
    return paths.filter(
      (other) =>
        other.split(".").length === parts.length &&
        other.split(".").every((part, at) => parts[at] === "*" || parts[at] === part),
    );
  };
  return new Map(
    [...entries].map(([path, text]) => [
      matches(path).length > 1 && matches(path).every((other) => entries.get(other) === text) ? pattern(path) : path,
      text,
    ]),
  );
}

/** Undefined for a model that is not sharded. */
export function shardingOf(model: nn.Module): Sharding | undefined {
  const modules = model.named_modules().map(([path, module]) => [path, originalOf(module) as nn.Module] as const);
  const calls = modules.flatMap(([path, module]) => appliedTo(module).map((applied) => ({ path, module, ...applied })));
  const sharded = model.parameters().filter((parameter) => parameter instanceof DTensor);
  const meshes = [...calls.map(({ mesh }) => mesh), ...sharded.map(({ device_mesh }) => device_mesh)];
  if (meshes.length === 0) return undefined;
  const { root } = meshes[0];
  if (meshes.some(({ key }) => key !== root.key))
    throw cannotExport("its modules lie on different meshes: take each from one with mesh.get(name)");
  const dataDims = root.dims.filter((dim) =>
    calls.some(({ kind, mesh }) => kind !== "style" && mesh.dims.includes(dim)),
  );
  const names =
    root.mesh_dim_names ?? root.dims.map((dim) => `${dataDims.includes(dim) ? "dp" : "tp"}${root.ndim > 1 ? dim : ""}`);
  const submesh = ({ dims }: DeviceMesh): string => `mesh[${dims.map((dim) => literal(names[dim])).join(", ")}]`;

  const styles = new Map<string, string>();
  const styleMeshes = new Set<DeviceMesh>();
  for (const call of calls) {
    if (call.kind !== "style") continue;
    styles.set(call.path, printStyle(call.path, call.module, call.style, call.mesh));
    styleMeshes.add(call.mesh);
  }
  // Parameters that were cut without a style, as `distribute_module` does.
  const styled = new Set(calls.flatMap(({ kind, module }) => (kind === "style" ? module.parameters() : [])));
  for (const [path, module] of modules) {
    const own = module.parameters(false).filter((parameter) => !styled.has(parameter));
    const dims = root.dims.filter(
      (dim) =>
        !dataDims.includes(dim) &&
        own.some((each) => each instanceof DTensor && each.shards.placements[dim].is_shard()),
    );
    if (dims.length === 0) continue;
    styles.set(path, printLayouts(path, module, root.along(dims)));
    styleMeshes.add(root.along(dims));
  }
  const [styleMesh] = styleMeshes;
  if ([...styleMeshes].some(({ dims }) => dims.join() !== `${styleMesh.dims[0]}`))
    throw cannotExport("its tensor parallelism uses more than one dimension of the mesh");

  const lines: string[] = [];
  const named = new Map([...styles].filter(([path]) => path !== ""));
  if (named.size > 0) {
    const plan = [
      ...withWildcards(
        named,
        modules.map(([path]) => path),
      ),
    ].map(([path, style]) => `    ${literal(path)}: ${style},`);
    lines.push("plan = {", ...plan, "}", `parallelize_module(model, ${submesh(styleMesh)}, plan)`);
  }
  if (styles.has("")) lines.push(`parallelize_module(model, ${submesh(styleMesh)}, ${styles.get("")})`);
  if (styleMesh) lines.push(...retie(model, styles));

  const units = calls
    .flatMap((call) => (call.kind === "fully_shard" ? [call] : []))
    .sort((a, b) => depthOf(b.path) - depthOf(a.path));
  const replicated = calls.find(({ kind }) => kind === "replicate");
  if (replicated && (styleMesh || units.length > 0))
    throw cannotExport(
      "PyTorch's DistributedDataParallel takes no parameters that are tensor-parallel or under FSDP: use fully_shard for all",
    );
  if (calls.some(({ kind, mesh }) => kind !== "style" && mesh.dims.length !== dataDims.length))
    throw cannotExport("its modules cut the batch along different dimensions of the mesh");
  const [scalar] = model.named_parameters().find(([, { ndim }]) => ndim === 0) ?? [];
  if (scalar && units.length > 0)
    throw cannotExport(`PyTorch's FSDP takes no parameter without dimensions: give "${scalar}" the shape [1]`);
  const optionsOf = (mesh: DeviceMesh, reshard: boolean | null): string =>
    `mesh=${submesh(mesh)}${reshard === null ? "" : `, reshard_after_forward=${literal(reshard)}`}`;

  function unitLines({ isSelfContained }: Uses): string[] {
    const inner = units.filter(({ path }) => path !== "");
    const kept = inner.filter(({ module }) => isSelfContained(module));
    const merged = inner
      .filter((unit) => !kept.includes(unit))
      .map(({ path }) => `# ${path} is gathered with its parent, since it is used outside its own forward.`);
    const own = [
      ...groupBy(kept, ({ mesh, reshard, path }) => `${depthOf(path)}|${optionsOf(mesh, reshard)}`).values(),
    ].flatMap((group) => {
      const targets = group.map(({ path }) => access("model", model, path));
      const options = optionsOf(group[0].mesh, group[0].reshard);
      const list = targets[0].replace(/\[0\]$/, "");
      const isWholeList =
        list !== targets[0] &&
        targets.every((target, at) => target === `${list}[${at}]`) &&
        !modules.some(([path]) => access("model", model, path) === `${list}[${targets.length}]`);
      return isWholeList
        ? [`for block in ${list}:`, `    fully_shard(block, ${options})`]
        : targets.map((target) => `fully_shard(${target}, ${options})`);
    });
    const { mesh, reshard, path } = units[units.length - 1];
    return [...merged, ...own, `return fully_shard(Step(model), ${optionsOf(mesh, path === "" ? reshard : null)})`];
  }

  return {
    shape: root.shape,
    names,
    dataDims: dataDims.map((dim) => names[dim]),
    isTensorParallel: styleMesh !== undefined,
    lines: (uses) => [
      ...lines,
      ...(replicated
        ? replicationLines(submesh(replicated.mesh), uses)
        : units.length > 0
          ? unitLines(uses)
          : ["return Step(model)"]),
    ],
  };
}

export const replicationLines = (mesh: string, { mayLeaveUnused }: Uses): string[] => [
  `return DistributedDataParallel(Step(model), device_mesh=${mesh}${mayLeaveUnused ? ", find_unused_parameters=True" : ""})`,
];

const depthOf = (path: string): number => (path === "" ? 0 : path.split(".").length);

/** PyTorch's styles replace a parameter, which undoes its ties. */
function retie(model: nn.Module, styles: ReadonlyMap<string, string>): string[] {
  const ownerOf = (name: string): string => name.split(".").slice(0, -1).join(".");
  return [
    ...groupBy(model.named_parameters({ remove_duplicate: false }), ([, parameter]) => parameter).values(),
  ].flatMap((entries) => {
    const names = entries.map(([name]) => name);
    const styled = names.filter((name) => styles.has(ownerOf(name)));
    if (styled.length === 0 || new Set(names.map((name) => model.get_submodule(ownerOf(name)))).size === 1) return [];
    if (styled.length < names.length)
      throw cannotExport(`${names.join(" and ")} are tied, and only some of their modules have a style`);
    return names
      .slice(0, -1)
      .map((name) => `${access("model", model, name)} = ${access("model", model, names[names.length - 1])}`);
  });
}
