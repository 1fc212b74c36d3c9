/** What the engine tells an observer about its work. All of it is plain data that survives `postMessage`. */

export interface Origin {
  /** The call-site id that the script transform set last; 0 outside the playground. */
  readonly site: number;
  /** The path of the running module, such as `h.0.attn`; empty outside one. */
  readonly module: string;
}

export interface NodeArtifact {
  /** Unique within its graph. */
  readonly id: number;
  /** An operator or primitive; `input` and `output` mark the graph's ends. */
  readonly op: string;
  /** Its other arguments, printed. */
  readonly detail: string;
  /** Ids of the nodes that it reads. */
  readonly inputs: readonly number[];
  /** One for each result, such as `float32[16, s0, 64]`. */
  readonly types: readonly string[];
  /** Indices into the program's `calls`. They link graphs, kernels and source lines to each other. */
  readonly calls: readonly number[];
  /** In a fused graph: ids of the kernels that compute this node. A cheap node may be recomputed in several. */
  readonly kernels?: readonly number[];
}

export interface RefusalArtifact {
  /** The kernels that were kept apart. */
  readonly kernels: readonly [number, number];
  readonly reason: string;
}

export type Phase = "forward" | "backward";

export interface GraphArtifact {
  /** `captured`, then the name of each pass in order; the last of a phase is `fused`. */
  readonly stage: string;
  readonly phase: Phase | "joint";
  readonly nodes: readonly NodeArtifact[];
  readonly refusals?: readonly RefusalArtifact[];
}

export type KernelLanguage = "loop" | "block" | "triton" | "wgsl" | "wat";

export interface ListingArtifact {
  readonly language: KernelLanguage;
  /** Tells apart the dispatches of a kernel that takes several. */
  readonly title: string;
  readonly text: string;
  /** For each line of `text`, indices into the program's `calls`; empty for scaffolding. A negative one is minus the site of a line in a user's kernel. */
  readonly lineCalls: readonly (readonly number[])[];
}

/** What a kernel in the place of a generated one must fit. */
export interface KernelInterface {
  /** Stands for the generated kernel's work at these sizes on this device. */
  readonly key: string;
  readonly device: string;
  /** The values of its size slots. */
  readonly sizes: readonly number[];
  readonly tensors: readonly { readonly name: string; readonly dtype: string }[];
  readonly scalars: KernelInterface["tensors"];
}

export interface KernelArtifact {
  /** Unique for the life of the engine; timings refer to it. */
  readonly id: number;
  readonly name: string;
  readonly kind: string;
  readonly phase: Phase;
  readonly device: string;
  readonly calls: readonly number[];
  /** Of its first launch. */
  readonly bytes: number;
  readonly flops: number;
  readonly listings: readonly ListingArtifact[];
  /** A user's own kernel has none. */
  readonly interface?: KernelInterface;
}

/** One operator call, as the user's code made it. */
export interface CallArtifact {
  readonly op: string;
  readonly origin: Origin;
  readonly types: readonly string[];
  /** Choices that it made, such as which attention ran and why the others did not. */
  readonly remarks?: readonly string[];
}

/**
 * A compiled graph, or one eager operator at one call site. Its backward half is built on first use and
 * arrives later under the same `program` number: append its graphs and kernels.
 */
export interface ProgramArtifact {
  readonly program: number;
  readonly mode: "eager" | "compiled";
  /** The compiled function or module, or the operator. */
  readonly name: string;
  readonly calls: readonly CallArtifact[];
  readonly graphs: readonly GraphArtifact[];
  readonly kernels: readonly KernelArtifact[];
  /** The conditions on symbolic sizes under which it is valid. */
  readonly guards: readonly string[];
  readonly compileMilliseconds: number;
}

/** Something that `compile` had to do, and why. */
export interface NoticeArtifact {
  readonly kind: "graph-break" | "recompile" | "fallback";
  /** The compiled function or module. */
  readonly name: string;
  readonly reason: string;
  readonly origin: Origin;
}

export interface KernelTiming {
  /** A `KernelArtifact.id`. */
  readonly kernel: number;
  /** In milliseconds, on the device's own clock. */
  readonly start: number;
  readonly duration: number;
  /** Of this launch, where the kernel serves many sizes. */
  readonly bytes?: number;
  readonly flops?: number;
}
