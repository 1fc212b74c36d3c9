/** Each running transform is a level. A tracer is a tensor in one wrapper for each level that it depends on. */
import { StateError } from "../../core/errors.ts";
import { modes, withModes } from "../../core/modes.ts";
import { leavesOf } from "../../core/tree.ts";
import { Storage } from "../tensor/storage.ts";
import { Tensor } from "../tensor/tensor.ts";

export type Randomness = "error" | "same" | "different";

interface Common {
  /** The function that the user called. */
  readonly name: string;
  /** Later levels are nested in earlier ones. */
  readonly rank: number;
  /** Storages with a lower serial number were made before it began. */
  readonly firstStorage: number;
}

export type BatchLevel = Common & { readonly kind: "batch"; readonly size: number; readonly randomness: Randomness };
export type ForwardLevel = Common & { readonly kind: "forward" };
export type ReverseLevel = Common & {
  readonly kind: "reverse";
  readonly tape: TapeEntry[];
  /** The grad mode outside, which decides whether the levels below record too. */
  readonly outerGrad: boolean;
};
export type Level = BatchLevel | ForwardLevel | ReverseLevel;

/** At a batch level, `inner` has the batch as an extra first axis. Only a forward level has a `tangent`. */
export interface Wrapper {
  readonly level: Level;
  readonly inner: Tracer;
  readonly tangent?: Tracer;
}

/** Never changed: a write gives the tensor a new one. The outermost wrapper is of the latest level. */
export type Tracer = Tensor | Wrapper;

export type Optional = readonly (Tracer | null)[];

export interface TapeEntry {
  readonly inputs: readonly Tracer[];
  readonly outputs: readonly Tracer[];
  pullback(grads: Optional): Optional;
}

export const isAt = (tracer: Tracer, level: Level): tracer is Wrapper =>
  !(tracer instanceof Tensor) && tracer.level === level;
export const peel = (tracer: Tracer, level: Level): Tracer => (isAt(tracer, level) ? tracer.inner : tracer);
export const coreOf = (tracer: Tracer): Tensor => (tracer instanceof Tensor ? tracer : coreOf(tracer.inner));
export const levelsOf = (tracer: Tracer): Level[] =>
  tracer instanceof Tensor ? [] : [tracer.level, ...levelsOf(tracer.inner)];

/** The shape that the transformed function sees. */
export const shapeOf = (tracer: Tracer): number[] =>
  coreOf(tracer).shape.slice(levelsOf(tracer).filter(({ kind }) => kind === "batch").length);

const open: Level[] = [];
let ranks = 0;

export const openLevels = (): readonly Level[] => open;
export const newLevel = (name: string): Common => ({ name, rank: ranks++, firstStorage: Storage.count });

export function withLevel<T>(level: Level, body: () => T): T {
  open.push(level);
  try {
    return body();
  } finally {
    open.pop();
  }
}

export function checkOpen(level: Level): void {
  if (open.includes(level)) return;
  throw new StateError(`a tensor from inside ${level.name} was used after it ended: return it from the function`);
}

/** The tensors inside tracers, which user code never sees. */
let temporaries: Set<Tensor> | undefined;

/** The tensors that `body` makes live as long as the outermost transform, whatever scopes the user opens inside it. */
export const asTemporaries = <T>(body: () => T): T => (temporaries ? withModes({ scope: temporaries }, body) : body());

/** Makes a temporary the user's own. */
export function handOver(tensor: Tensor): Tensor {
  if (temporaries?.delete(tensor)) modes().scope?.add(tensor);
  return tensor;
}

/** For a transform whose backward pass may come at any time: its temporaries go to the caller's scope. */
export function keepingTemporaries<T>(body: () => T): T {
  if (temporaries) return body();
  temporaries = (modes().scope as Set<Tensor> | undefined) ?? new Set();
  try {
    return body();
  } finally {
    temporaries = undefined;
  }
}

/** Frees the temporaries of `body` that it does not return, unless an enclosing transform may still need them. */
export function freeingTemporaries<T>(body: () => T): T {
  if (open.length > 0) return body();
  const [outer, own] = [temporaries, new Set<Tensor>()];
  temporaries = own;
  try {
    const result = body();
    for (const leaf of leavesOf(result)) if (leaf instanceof Tensor) handOver(leaf);
    return result;
  } finally {
    temporaries = outer;
    for (const tensor of own) tensor.dispose();
  }
}
