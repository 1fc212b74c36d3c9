import type { Problem } from "./problems.ts";

/** GPUs get the full sizes. The CPU and software adapters get the small ones. */
export type Scale = "full" | "small";

export interface HostTensor {
  readonly shape: readonly number[];
  readonly data: Float32Array<ArrayBuffer> | Int32Array<ArrayBuffer>;
}
export type Inputs = Readonly<Record<string, HostTensor>>;

type LlamaSize =
  `${"vocab" | "hidden" | "intermediate"}_size` | `num_${"hidden_layers" | `${"attention" | "key_value"}_heads`}`;

/** A Llama with random weights reads `prompt` tokens, and writes `written` more. */
export interface TextProblem {
  readonly config: Readonly<Record<LlamaSize, number>>;
  readonly type: "F16" | "Q8_0" | "Q4_0";
  readonly prompt: number;
  readonly written: number;
}

/** One way of doing a job: ours, eager or compiled, or a peer's. Its inputs are already on the device. */
export interface Contender {
  /** Queues one call. It returns a promise only if the call itself must wait, as a step that reads its loss does. */
  run(): void | Promise<void>;
  /** Waits for the device to finish all calls so far. */
  finish(): Promise<void>;
  /** What `check` is given. It is asked for once, just after the first call. A peer with weights of its own has none. */
  result?(): Promise<ArrayLike<number>>;
  /** Something to print beside its time. It is asked for after the last call. */
  note?(): string;
  dispose(): void | Promise<void>;
}

export type Variants = Readonly<Record<string, () => Contender | Promise<Contender>>>;

export interface Job {
  /** Ours, by name: `eager`, `compiled`. */
  readonly variants: Variants;
  /** Throws unless the result agrees with one that was computed without the engine. */
  check(result: ArrayLike<number>): void | Promise<void>;
  readonly flops?: number;
  /** The least memory traffic that a call needs. */
  readonly bytes?: number;
  /** How many operations a call holds, where the time of one is wanted. */
  readonly operations?: number;
  /** What those operations are, where their number a second is wanted too. */
  readonly unit?: string;
  /** The same job in terms that a peer can take. */
  readonly shared?: { readonly problem: Problem; readonly inputs: Inputs };
  readonly text?: TextProblem;
}

export interface Workload {
  readonly name: string;
  /** Its sizes, for people. */
  readonly detail: string;
  /** The scales at which it runs unless it is named. */
  readonly scales: readonly Scale[];
  /** For an awkward shape: the workload whose rate it should keep. */
  readonly plain?: string;
  prepare(): Job | Promise<Job>;
}

export interface Peer {
  /** Empty where the peer cannot do the problem. */
  variants?(problem: Problem, inputs: Inputs): Variants;
  writers?(problem: TextProblem): Variants;
}
