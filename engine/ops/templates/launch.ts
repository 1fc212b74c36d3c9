/** Launches a block program from inside a decomposition. */
import { Definition, type ParameterKind } from "../../backend/lang/definition.ts";
import type { Block, Pointer } from "../../backend/lang/index.ts";
import { BoundedCache, memoize } from "../../core/cache.ts";
import type { DType } from "../../core/dtype.ts";
import { StateError } from "../../core/errors.ts";
import type { Size } from "../../core/size.ts";
import {
  bind,
  bindAll,
  definePrimitive,
  emptyPrimitive,
  numberOfProgram,
  runBlockProgram,
  type Value,
} from "../prims/index.ts";

export const blank = (sizes: readonly Size[], dtype: DType): Value => bind(emptyPrimitive, [], { sizes, dtype });

type Lists<T> = Readonly<Record<string, readonly T[]>>;

export interface TemplateLaunch<T extends Lists<Value>, S extends Lists<Value>> {
  readonly name: string;
  /** All that `body` depends on, beside the dtypes and the numbers of the tensors and the scalars. */
  readonly key: unknown;
  readonly tensors: T;
  readonly scalars: S;
  readonly grid: readonly number[];
  readonly threads: number;
  body(pointers: Record<keyof T, Pointer[]>, scalars: Record<keyof S, Block[]>): void;
}

const programs = new BoundedCache<string, number>(256);

/** Gives the tensors as they are afterwards. */
export function launchTemplate<T extends Lists<Value>, S extends Lists<Value>>(
  launch: TemplateLaunch<T, S>,
): Record<keyof T, Value[]> {
  const { name, key, tensors, scalars, grid, threads, body } = launch;
  const namesIn = (lists: Lists<Value>): string[] =>
    Object.entries(lists).flatMap(([group, list]) => list.map((_, at) => group + at));
  const regrouped = <K extends Lists<Value>, R>(
    lists: K,
    find: (name: string, value: Value) => R,
  ): Record<keyof K, R[]> =>
    Object.fromEntries(
      Object.entries(lists).map(([group, list]) => [group, list.map((value, at) => find(group + at, value))]),
    ) as never;
  const [buffers, numbers] = [Object.values(tensors).flat(), Object.values(scalars).flat()];
  const dtypes = buffers.map(({ dtype }) => dtype);
  const kinds = numbers.map(({ dtype }) => dtype as ParameterKind);
  const program = memoize(programs, JSON.stringify([name, key, namesIn(tensors), dtypes, kinds]), () => {
    const signature = Object.fromEntries([
      ...namesIn(tensors).map((each) => [each, "pointer"]),
      ...namesIn(scalars).map((each, at) => [each, kinds[at]]),
    ]);
    const run = (args: Record<string, unknown>): void =>
      body(
        regrouped(tensors, (each) => args[each] as Pointer),
        regrouped(scalars, (each) => args[each] as Block),
      );
    return numberOfProgram(
      new Definition(name, signature, run, "library").program({
        dtypes,
        constants: [],
        gridRank: grid.length,
        threads,
      }),
    );
  });
  const written = new Map(grid.includes(0) ? [] : runBlockProgram({ program, grid, sizes: [] }, buffers, numbers));
  return regrouped(tensors, (_, value) => written.get(value) ?? value);
}

const finalPrimitive = definePrimitive<{ name: string; count: number }>({
  name: "final_gradients",
  infer: (inputs, { count }) => inputs.slice(0, count),
  decompose: (inputs, { count }) => inputs.slice(0, count),
  vjp: ({ attrs: { name } }) => {
    throw new StateError(`${name} has no second derivative, and no forward mode`);
  },
});

/** Gradients that a block program has made from `sources`. Without this, their own derivative would silently be zero. */
export const asFinal = (name: string, grads: readonly Value[], sources: readonly Value[]): Value[] => [
  ...bindAll(finalPrimitive, [...grads, ...sources], { name, count: grads.length }),
];
