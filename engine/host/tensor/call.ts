/** An operator call on its way through the dispatcher, and those that may take it over. */
import type { Gradient } from "../../compiler/program.ts";
import type { Signature } from "../../compiler/signature.ts";
import type { HostArray } from "../../core/host-array.ts";
import type { DeviceName } from "../../core/settings.ts";
import type { CallTemplate } from "../../ops/call.ts";
import type { OperatorRecord } from "../../ops/define.ts";
import type { Parameter } from "../../ops/parameters.ts";
import type { Device } from "./devices.ts";
import type { Generator } from "./generator.ts";
import { modes } from "./modes.ts";
import type { Storage } from "./storage.ts";
import type { Tensor } from "./tensor.ts";

/** A boolean is a bool, a bigint is an int with all its 64 bits, and a number is a float. */
export type Scalar = boolean | bigint | number;

/** What a kernel gets for a scalar: a bigint only where no number is exact. */
export type ScalarValue = number | bigint;

/** One way to call a record: as a function or as a method, where the order of the parameters may differ. */
export interface Form {
  readonly id: number;
  readonly record: OperatorRecord;
  readonly inplace: boolean;
  /** In the record's order. */
  readonly names: readonly string[];
  readonly parameters: readonly Parameter[];
  /** For each positional argument, its parameter. */
  readonly positions: readonly number[];
  /** The position of the list that may be given as separate arguments, or -1. */
  readonly spread: number;
}

/** Arguments that fit a form. */
export interface BoundCall {
  readonly form: Form;
  readonly args: unknown[];
  readonly tensors: Tensor[];
  readonly scalars: ScalarValue[];
  /** Tells calls of the form apart, but for the types of their tensors. */
  key: string;
  inplace: boolean;
  /**
   * For each number that was taken, its parameter if it is passed at run time. Absent where a call with the same
   * arguments might be bound otherwise.
   */
  numbers?: (Parameter | null)[];
  /** Shared by calls that were bound alike, to hold the signature of the last one. */
  memo?: { signature?: Signature; key?: string; settings?: string };
  /** The tensors that may follow the others from the CPU. */
  movable?: number[];
  device?: DeviceName;
  generator?: Generator;
  requiresGrad?: boolean;
  /** Whether a tensor or the dtype is complex, or the result may be. */
  isComplex?: boolean;
  /** For a shape that depends on data: what was read, or null for the half of the call that makes what is read. */
  measured?: readonly number[] | null;
}

/** A call whose signature is known. */
export interface Application {
  readonly signature: Signature;
  readonly device: Device;
  readonly inputs: readonly Tensor[];
  /** One for each of the signature's outputs; that of a write is its target. New ones have no elements yet. */
  readonly outputs: Tensor[];
  readonly scalars: readonly ScalarValue[];
  /** Whether grad mode was on. */
  readonly grad: boolean;
  gradient: Gradient | null;
}

export interface Observer {
  callOperator(call: BoundCall, next: (call: BoundCall) => unknown): unknown;
}

/** What a storage has in the place of elements that are ready: recorded work, a transform's value, or other tensors. */
export interface Provider {
  /** Brings the storage, and the history of its tensors, up to date, or throws. */
  materialize(storage: Storage, reason: string): void;
  /** Asks that it be computed when its segment ends. */
  keep?(storage: Storage): void;
  /** Takes the calls that reach the shard layer. */
  shard?(call: BoundCall, next: (call: BoundCall) => unknown): unknown;
  /** Takes the calls that reach the transform layer. */
  transform?(application: Application): void;
  /** A new, plain tensor with the same values, to be read. */
  plain?(tensor: Tensor, reason: string): Tensor;
  /** Called when nothing refers to the storage any more. */
  release?(storage: Storage): void;
}

export interface Capture {
  /** Whether it only follows shapes, so that nothing runs and no new tensor has elements. */
  readonly shapesOnly?: boolean;
  /** False if the call must run now. The capture has then run all that came before. */
  record(application: Application): boolean;
  /** Runs all that was recorded, or with a storage only if any of that uses it. */
  flush(reason: string, storage?: Storage): void;
  /** The call that came next last time. */
  expected?(): CallTemplate | undefined;
  /** Sees the elements of each tensor that is made on the host. */
  noteUpload?(storage: Storage, data: HostArray): void;
  /** Calls `observer` when the backward pass reaches what is being recorded now. */
  observeBackward?(observer: () => void): void;
  /** Runs the forward half of a graph whose backward half comes next, which is no graph break. */
  endForward?(): void;
  /** Makes sure that all of the tensor's gradient passes through its own edge. */
  expose?(tensor: Tensor): void;
}

/** Captures that are waiting in the middle of a segment, whose work must come before another task's change. */
export const interrupted = new Set<Capture>();

export function flushInterrupted(storage: Storage): void {
  for (const other of interrupted)
    if (other !== modes().capture) other.flush("another task changed one of its tensors", storage);
}
