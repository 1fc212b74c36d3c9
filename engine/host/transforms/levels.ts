/** Each running transform is a level. A tracer is a tensor in one wrapper for each level that it depends on. */
import { StateError } from "../../core/errors.ts";
import { type Modes, modes } from "../tensor/modes.ts";
import type { Edge } from "../tensor/tape.ts";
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
  /** The grad mode outside, which decides whether the levels below record too. */
  readonly outerGrad: boolean;
  /** The backward pass carries tensors, which stand for tracers. */
  tensorOf(tracer: Tracer): Tensor;
  tracerOf(tensor: Tensor): Tracer;
};
export type Level = BatchLevel | ForwardLevel | ReverseLevel;

/** At a batch level, `inner` has the batch as an extra first axis. A forward level has a `tangent`, and a reverse one an `edge`. */
export interface Wrapper {
  readonly level: Level;
  readonly inner: Tracer;
  readonly tangent?: Tracer;
  readonly edge?: Edge;
}

/** Never changed: a write gives the tensor a new one. The outermost wrapper is of the latest level. */
export type Tracer = Tensor | Wrapper;

export type Optional = readonly (Tracer | null)[];

export const isAt = (tracer: Tracer, level: Level): tracer is Wrapper =>
  !(tracer instanceof Tensor) && tracer.level === level;
export const peel = (tracer: Tracer, level: Level): Tracer => (isAt(tracer, level) ? tracer.inner : tracer);
export const coreOf = (tracer: Tracer): Tensor => (tracer instanceof Tensor ? tracer : coreOf(tracer.inner));
export const levelsOf = (tracer: Tracer): Level[] =>
  tracer instanceof Tensor ? [] : [tracer.level, ...levelsOf(tracer.inner)];

/** The shape that the transformed function sees. */
export const shapeOf = (tracer: Tracer): number[] =>
  coreOf(tracer).geometry.sizes.slice(levelsOf(tracer).filter(({ kind }) => kind === "batch").length);

/** From the outermost to the innermost. */
export const openLevels: Level[] = [];

export const isTransforming = (): boolean => openLevels.length > 0;

export function checkOpen(level: Level): void {
  if (openLevels.includes(level)) return;
  throw new StateError(`a tensor from inside ${level.name} was used after it ended: return it from the function`);
}

/** The tensors inside tracers, which user code never sees, outlive any scope that it opens inside the transform. */
export const temporaryModes = (): Partial<Modes> => ({ scope: modes().temporaries });
