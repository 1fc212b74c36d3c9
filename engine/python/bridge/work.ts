/** What a service is, and what it has to work with. */
import type { HostArray } from "../../core/host-array.ts";
import { leavesOf } from "../../core/tree.ts";
import {
  asReal,
  type Callback,
  CompiledCall,
  enterModes,
  type GradNode,
  modes,
  read,
  readNow,
  realize,
  release,
  retain,
  Tensor,
} from "../../host/index.ts";
import { temporaries } from "../../torch/tensor/scope.ts";
import type { Embedder } from "./embedder.ts";
import type { Templates } from "./templates.ts";
import { type Handles, Owned, type PythonFunction } from "./values.ts";

/** Work that may stop for a promise, or for a Python function. Neither happens beneath a JavaScript frame. */
export type Work<T = unknown> = Generator<Callback | Promise<unknown>, T, unknown>;

export interface Context {
  readonly embedder: Embedder;
  readonly handles: Handles;
  readonly templates: Templates;
  /** The functions that Python may forget. The next reply tells it. */
  readonly dropped: number[];
}

/** Each gives a value, or `Work`. */
export type Services = Readonly<Record<string, (this: Context, ...args: never[]) => unknown>>;

/** Stands for an exception of a Python function, which Python raises again when it arrives there. */
export class PythonError extends Error {}

export function* waitOn<T>(value: T | Promise<T>): Work<T> {
  return value instanceof Promise ? ((yield value) as T) : value;
}

export function* callPython<T>(callee: unknown, ...args: unknown[]): Work<T> {
  return (yield { callee, args }) as T;
}

/** A capture whose graphs Python runs. */
export interface HandsOver {
  handOver(end: () => void): Work<void>;
}

/** Where Python has the back end, takes ahead of time a step that would end the graph, and has Python run that graph. */
export function* endingGraph(step: () => void): Work<void> {
  const capture = modes().capture as Partial<HandsOver> | undefined;
  if (capture?.handOver) yield* capture.handOver(step);
}

/** The same for a tensor whose elements are about to be needed. */
export function* needing(tensor: Tensor, reason: string): Work<void> {
  const real = asReal(tensor);
  if (real.storage.provider instanceof CompiledCall) yield* endingGraph(() => realize(real, reason));
}

export function* elementsOf(tensor: Tensor, reason: string): Work<HostArray> {
  yield* needing(tensor, reason);
  return readNow(asReal(tensor), reason) ?? (yield* waitOn(read(asReal(tensor), reason)));
}

/** Python's blocks begin and end with separate calls, so a change holds until the next. */
export const setModes = (change: Parameters<typeof enterModes>[0]): void => void enterModes(change);

/** Runs code of the TypeScript front end, which counts no handles, and frees all that it made but for the result. */
export function fromLibrary(step: () => unknown): Owned {
  let result: unknown;
  temporaries(() => {
    result = step();
    for (const leaf of leavesOf(result)) if (leaf instanceof Tensor) retain(leaf);
  });
  return new Owned(result);
}

/** Goes on with work that has asked for a function of the library's own, as a model's checkpoint does. */
export function answerHere(work: Work, { callee, args }: Callback): ReturnType<Work["next"]> {
  let answer: Owned;
  try {
    answer = fromLibrary(() => Reflect.apply(callee as () => unknown, undefined, args));
  } catch (error) {
    return work.throw(error);
  }
  try {
    return work.next(answer.value);
  } finally {
    for (const leaf of leavesOf(answer.value)) if (leaf instanceof Tensor) release(leaf);
  }
}

/** Lets Python forget the function once all these nodes are gone. */
export function dropWith({ dropped }: Context, nodes: readonly GradNode[], { id }: PythonFunction): void {
  let left = nodes.length;
  if (left === 0) dropped.push(id);
  for (const node of nodes) {
    const dropSaved = node.dropSaved?.bind(node);
    node.dropSaved = (isGone) => {
      dropSaved?.(isGone);
      if (isGone && --left === 0) dropped.push(id);
    };
  }
}
