/** What a sharded model costs, from shapes alone. */
import { check } from "../../core/errors.ts";
import { untilSettled } from "../../core/tasks.ts";
import { modes } from "../../host/index.ts";
import {
  estimateStep,
  type PlannedTensor,
  type RankMemory,
  type ShardingPlan,
  type StepTime,
} from "../../protocol/sharding-plan.ts";
import { FunctionTrace } from "../graph/record.ts";
import { checkModule, Module } from "../nn/module.ts";
import { checkGiven, keywords, type Tensor } from "../tensor/index.ts";
import { DTensor } from "./dtensor.ts";
import { listen } from "./log.ts";
import { type DeviceMesh, init_device_mesh, product } from "./mesh.ts";
import { Planner } from "./planner.ts";
import { replicated } from "./redistribute.ts";
import { cutsOf, localShape, type Spec } from "./spec.ts";

/** One figure for all links, or one for each named dimension of the mesh. */
type PerLink = number | Readonly<Record<string, number>>;

export interface PlanOptions {
  /** Tells plans apart in the playground. By default, the model's class and its mesh. */
  name?: string;
  /** Bytes a second that a rank can send. */
  bandwidth?: PerLink;
  /** Seconds for one hop. */
  latency?: PerLink;
  /** FLOP/s that a rank sustains in matrix products. */
  flops?: number;
  /** How many tensors like itself the optimizer keeps for a parameter: 2 for Adam, 0 for plain SGD. */
  optimizer_states?: number;
}

export interface Plan extends ShardingPlan {
  /** Seconds. */
  readonly estimate: StepTime;
}

/** The arguments of a call of `plan`. */
export interface PlanRequest {
  readonly model: Module;
  /** What made the model, if that has only shapes. */
  readonly build: (() => Module) | undefined;
  step(this: void, model: Module): unknown;
}

declare module "../../host/index.ts" {
  interface Observer {
    notePlan(name: string, request: PlanRequest): void;
  }
}

/** Each is told of every plan that is made. */
export const planListeners = new Set<(plan: ShardingPlan) => void>();

const DEFAULTS = { bandwidth: 25e9, latency: 5e-6, flops: 100e12, optimizer_states: 2 };

/** Building a model may swap a parameter's storage, which needs nothing to have run. */
class Building extends FunctionTrace {
  override flush(): void {}
}

function figure(name: string, value: unknown, least: number): number {
  checkGiven(
    typeof value === "number" && value >= least && value < Infinity,
    `plan: ${name} must be a number ${least > 0 ? "above" : "of at least"} 0`,
    value,
  );
  return value;
}

const specOf = (tensor: Tensor, mesh: DeviceMesh): Spec =>
  tensor instanceof DTensor ? tensor.shards : { mesh, placements: replicated(mesh), shape: tensor.shape };
const bytesOn = (tensor: Tensor, mesh: DeviceMesh, position: number): number =>
  product(localShape(specOf(tensor, mesh), position)) * tensor.element_size();

function describeTensor(name: string, role: PlannedTensor["role"], tensor: Tensor, mesh: DeviceMesh): PlannedTensor {
  const spec = specOf(tensor, mesh);
  return {
    name,
    role,
    dtype: tensor.dtype,
    shape: tensor.shape,
    local_shape: localShape(spec, 0),
    local_bytes: bytesOn(tensor, mesh, 0),
    placements: spec.placements.map(String),
    cuts: cutsOf(spec.placements).map(({ meshDim, shard: { dim, split_factor } }) => ({
      mesh_dim: meshDim,
      dim,
      split_factor,
    })),
  };
}

function memoryOf(model: Module, mesh: DeviceMesh, planner: Planner, states: number, trains: boolean): RankMemory[] {
  const all = [...planner.gatherings];
  const largest = (sizes: readonly number[]): number => sizes.reduce((a, b) => Math.max(a, b), 0);
  const gathered =
    all.reduce((sum, { bytes, resharded }) => sum + (resharded ? 0 : bytes), 0) +
    largest(all.map(({ bytes, resharded }) => (resharded ? bytes : 0))) +
    (trains ? largest(all.map(({ bytes }) => bytes)) : 0);
  const [parameters, buffers] = [model.parameters(), model.buffers()];
  const trained = trains ? parameters.filter(({ requires_grad }) => requires_grad) : [];
  return mesh.ranks.map((rank, position) => {
    const total = (tensors: readonly Tensor[]): number =>
      tensors.reduce((sum, tensor) => sum + bytesOn(tensor, mesh, position), 0);
    const gradients = total(trained);
    return {
      rank,
      parameters: total([...parameters, ...buffers]),
      gradients,
      optimizer: states * gradients,
      gathered,
      activations: planner.activationBytes,
    };
  });
}

/**
 * Calls `step`, which runs the forward pass and returns the loss, with no work on a device, and reports how each tensor
 * is cut, the collectives of both passes, each rank's memory and the time of a step. Given a function that builds and
 * shards the model, it allocates nothing, so the model and the mesh may be of any size.
 */
export function plan<M extends Module>(
  model: M | (() => M),
  step: (model: M) => unknown,
  options: PlanOptions = {},
): Plan {
  const given = keywords<PlanOptions>("plan", ["name", "bandwidth", "latency", "flops", "optimizer_states"], [options]);
  check(
    typeof model === "function" && typeof step === "function",
    "plan: expected a model or a function that builds one, and a function that gives its loss",
  );
  const built =
    model instanceof Module
      ? model
      : new Building(true, "the model cannot be built from shapes alone").run("plan", model);
  checkModule("plan", built);
  const planner = new Planner(built);
  const stop = listen((collective) => planner.steps.push(collective));
  const trains = untilSettled(() => planner.follow(() => step(built)), stop);

  const tensors = [
    ...built.named_parameters().map((entry) => ["parameter", ...entry] as const),
    ...built.named_buffers().map((entry) => ["buffer", ...entry] as const),
    ...[...planner.outputs].map((entry) => ["output", ...entry] as const),
  ];
  const meshes = tensors.flatMap(([, , tensor]) => (tensor instanceof DTensor ? [tensor.shards.mesh] : []));
  const mesh = meshes[0] ?? init_device_mesh("cpu", [1]);
  check(
    meshes.every(({ key }) => key === mesh.key),
    "plan: the model must lie on one mesh",
  );
  const link = (name: "bandwidth" | "latency", dim: number): number => {
    const value = given[name] ?? DEFAULTS[name];
    const least = name === "latency" ? 0 : Number.MIN_VALUE;
    if (typeof value !== "object") return figure(name, value, least);
    return figure(`${name}.${mesh.nameOf(dim)}`, value[mesh.nameOf(dim)], least);
  };
  const states = figure("optimizer_states", given.optimizer_states ?? DEFAULTS.optimizer_states, 0);
  const report: ShardingPlan = {
    name: given.name ?? `${built.constructor.name} on ${mesh.shape.join(" × ")}`,
    mesh: mesh.shape.map((size, dim) => ({
      name: mesh.nameOf(dim),
      size,
      bandwidth: link("bandwidth", dim),
      latency: link("latency", dim),
    })),
    flops: figure("flops", given.flops ?? DEFAULTS.flops, Number.MIN_VALUE),
    parameter_count: built.parameters().reduce((count, parameter) => count + parameter.numel(), 0),
    tensors: tensors.map(([role, name, tensor]) => describeTensor(name, role, tensor, mesh)),
    steps: planner.steps.filter((entry) => entry.kind !== "compute" || entry.flops > 0),
    memory: memoryOf(built, mesh, planner, states, trains),
  };
  modes().observer?.notePlan(report.name, { model: built, build: model instanceof Module ? undefined : model, step });
  for (const listener of planListeners) listener(report);
  return { ...report, estimate: estimateStep(report.steps, report) };
}
