/** What a sharding costs, as plain data, and the model that turns it into time. */

export const COLLECTIVE_KINDS = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all"] as const;
export type CollectiveKind = (typeof COLLECTIVE_KINDS)[number];
export type StepPhase = "forward" | "backward";

export interface Collective {
  readonly kind: CollectiveKind;
  readonly phase: StepPhase;
  /** The mesh dimension that it runs along, and the ranks in each of its groups. */
  readonly mesh_dim: string;
  readonly ranks: number;
  /** Of the whole tensor within one group. */
  readonly bytes: number;
  /** The operator, style or wrapper that needed it. */
  readonly cause: string;
  /** Whether an operator forced it, and no style or call asked for it. */
  readonly implicit: boolean;
  readonly module: string;
  readonly site: number;
}

/** The matrix products between two collectives, on the rank with the largest shards. */
export interface Computation {
  readonly kind: "compute";
  readonly phase: StepPhase;
  readonly flops: number;
  readonly module: string;
}

export type PlanStep = Collective | Computation;

export interface MeshDimension {
  readonly name: string;
  readonly size: number;
  /** Bytes a second that one rank can send, and seconds for one hop. */
  readonly bandwidth: number;
  readonly latency: number;
}

export interface PlannedTensor {
  readonly name: string;
  readonly role: "parameter" | "buffer" | "output";
  readonly dtype: string;
  readonly shape: readonly number[];
  /** The shape and the bytes of rank 0's shard, which is the largest. */
  readonly local_shape: readonly number[];
  readonly local_bytes: number;
  /** One for each mesh dimension, such as `Shard(0)`. */
  readonly placements: readonly string[];
  /** In the order in which they are made. */
  readonly cuts: readonly { readonly mesh_dim: number; readonly dim: number; readonly split_factor: number }[];
}

/** Bytes on one rank. */
export interface RankMemory {
  readonly rank: number;
  readonly parameters: number;
  readonly gradients: number;
  readonly optimizer: number;
  /** The most that FSDP holds of whole parameters and their gradients. This and `activations` are rank 0's. */
  readonly gathered: number;
  /** What the forward pass saves for the backward pass. */
  readonly activations: number;
}

export interface Hardware {
  readonly mesh: readonly MeshDimension[];
  /** FLOP/s that one rank sustains. */
  readonly flops: number;
}

export interface ShardingPlan extends Hardware {
  readonly name: string;
  readonly parameter_count: number;
  readonly tensors: readonly PlannedTensor[];
  readonly steps: readonly PlanStep[];
  readonly memory: readonly RankMemory[];
}

export interface StepTime {
  readonly compute: number;
  readonly communication: number;
  readonly total: number;
}

const hopsOf = ({ kind, ranks }: Collective): number => (kind === "all_reduce" ? 2 : 1) * (ranks - 1);

/** What each rank sends, by the ring algorithms. In an all-to-all it has only its shard to deal out. */
export const bytesSent = (step: Collective): number =>
  (hopsOf(step) * step.bytes) / step.ranks ** (step.kind === "all_to_all" ? 2 : 1);

export function secondsOf(step: PlanStep, { mesh, flops }: Hardware): number {
  if (step.kind === "compute") return step.flops / flops;
  const link = mesh.find(({ name }) => name === step.mesh_dim);
  return link ? hopsOf(step) * link.latency + bytesSent(step) / link.bandwidth : 0;
}

/** Seconds for a forward and a backward pass, if nothing overlaps. */
export function estimateStep(steps: readonly PlanStep[], hardware: Hardware): StepTime {
  const time = { compute: 0, communication: 0 };
  for (const step of steps) time[step.kind === "compute" ? "compute" : "communication"] += secondsOf(step, hardware);
  return { ...time, total: time.compute + time.communication };
}
