/** Finds how a function follows its dynamic sizes. JavaScript's numbers leave no trace, so it compares runs at other sizes. */
import { BrazierError, StateError } from "../../core/errors.ts";
import { nameOfSite } from "../../core/events.ts";
import { evaluate, type Size } from "../../core/size.ts";
import { leavesOf } from "../../core/tree.ts";
import { isTensor } from "../tensor/index.ts";
import type { DryRun } from "../../host/graph/dry-run.ts";
import { Dim } from "./exported-program.ts";
import type { RecordedCall } from "../../host/graph/segment.ts";
import { express } from "../../host/graph/symbols.ts";

export interface Subject {
  readonly name: string;
  /** The run at the sizes of the example. */
  readonly first: DryRun;
  readonly symbols: readonly { readonly size: Size; readonly dim: Dim; readonly example: number }[];
  runAt(values: readonly number[]): DryRun;
}

/** The segment's integers, then its scalars, then the numbers in the result. */
const numbersOf = ({ segment, result }: DryRun): number[] => [
  ...(segment?.integers ?? []),
  ...(segment?.scalars ?? []),
  ...leavesOf(result).filter((leaf) => typeof leaf === "number"),
];

const nameOfCall = ({ signature, origin }: RecordedCall): string =>
  signature.call.record.name + (origin.site === 0 ? "" : ` at ${nameOfSite(origin.site)}`);

function fixedArguments({ signature: { call }, firstInteger }: RecordedCall): string {
  const kinds = Object.values(call.record.params).map(({ kind }) => kind);
  return JSON.stringify([firstInteger, call.args.filter((_, at) => kinds[at] !== "size" && kinds[at] !== "sizes")]);
}

const outlineOfResult = ({ segment, result }: DryRun): string =>
  leavesOf(result)
    .map((leaf) => (isTensor(leaf) ? segment?.tensors.indexOf(leaf) : typeof leaf === "number" ? "#" : String(leaf)))
    .join();

/** What differs between two runs, apart from their numbers. */
function differenceOf(first: DryRun, other: DryRun): string | undefined {
  const [calls, twins] = [first.segment?.calls ?? [], other.segment?.calls ?? []];
  for (const [index, call] of calls.entries()) {
    const twin = twins.at(index);
    const isSame =
      twin?.signature.call.record === call.signature.call.record &&
      twin.inputs.join() === call.inputs.join() &&
      twin.outputs.join() === call.outputs.join();
    if (!isSame) return `the code around ${nameOfCall(call)}`;
    if (fixedArguments(twin) !== fixedArguments(call)) return `an argument of ${nameOfCall(call)}`;
    for (const id of call.inputs) {
      const [mine, theirs] = [first, other].map(({ segment, uploads }) => uploads.get(segment?.tensors[id].storage));
      if (mine && theirs && (mine.length !== theirs.length || mine.some((x, at) => !Object.is(x, theirs[at]))))
        return `a tensor that is made on the host for ${nameOfCall(call)}`;
    }
  }
  return twins.length === calls.length && outlineOfResult(first) === outlineOfResult(other) ? undefined : "its result";
}

function nameOfNumber({ segment }: DryRun, position: number): string {
  const { calls = [], integers = [], scalars = [] } = segment ?? {};
  const slot = position - integers.length;
  if (slot >= scalars.length) return "a number in its result";
  const call = calls.findLast(({ firstInteger, firstSlot }) =>
    slot < 0 ? firstInteger <= position : firstSlot <= slot,
  );
  return `${slot < 0 ? "a size of" : "a number passed to"} ${nameOfCall(call ?? calls[0])}`;
}

/** Other values for the symbols, far enough apart that no two seem related. Most limits are upper ones, so they shrink if they can. */
function nearbyRuns({ symbols, runAt }: Subject): { values: number[]; run: DryRun }[] {
  return [1, 2, 3].map((round) => {
    const runWith = (mayShrink: boolean): { values: number[]; run: DryRun } => {
      const values = symbols.map(({ dim, example }, index) => {
        const step = round * (index + 1) + (round > 1 ? index * index : 0);
        return mayShrink && example - step >= Math.max(dim.min, 2) ? example - step : Math.min(example + step, dim.max);
      });
      return { values, run: runAt(values) };
    };
    try {
      return runWith(true);
    } catch (error) {
      // An image may have become smaller than a window.
      if (error instanceof BrazierError) return runWith(false);
      throw error;
    }
  });
}

/** What stands for each number of the first run: see `numbersOf`. */
export function generalize(subject: Subject): Size[] {
  const { name, first, symbols } = subject;
  const refuse = (what: string): never => {
    throw new StateError(`${name} cannot be exported with these dynamic_shapes: ${what}`);
  };
  const nearby = symbols.length > 0 ? nearbyRuns(subject) : [];
  for (const { run } of nearby) {
    const difference = differenceOf(first, run);
    if (difference) refuse(`${difference} depends on them`);
  }
  const terms = symbols.map(({ size, example }, index) => ({
    size,
    series: [...nearby.map(({ values }) => values[index]), example],
  }));
  const others = nearby.map(({ run }) => numbersOf(run));
  return numbersOf(first).map((value, position) => {
    const series = [...others.map((numbers) => numbers[position]), value];
    if (series.every((other) => Object.is(other, value))) return value;
    const size = series.every(Number.isInteger) ? express(series, terms) : undefined;
    return size ?? refuse(`${nameOfNumber(first, position)} depends on them in a way that cannot be followed`);
  });
}

const FAR_SIZES = [4096, 512, 64];

/** Each symbol's `Dim`, cut down to the sizes at which the function still does what `numbers` says. */
export function narrowDims({ first, symbols, runAt }: Subject, numbers: readonly Size[]): Dim[] {
  return symbols.map(({ dim, example }, index) => {
    /** Undefined if the function throws. */
    const holdsAt = (size: number): boolean | undefined => {
      const values = symbols.map((symbol) => symbol.example).with(index, size);
      try {
        const run = runAt(values);
        const fits = (number: number, at: number): boolean => Object.is(number, evaluate(numbers[at], values));
        return !differenceOf(first, run) && numbersOf(run).every(fits);
      } catch {
        return undefined;
      }
    };
    const limitAmong = (sizes: readonly number[]): number | undefined => {
      for (let bad of sizes) {
        const holds = holdsAt(bad);
        if (holds) break;
        if (holds === undefined) continue;
        let good = example;
        while (Math.abs(bad - good) > 1) {
          const middle = Math.floor((good + bad) / 2);
          if (holdsAt(middle)) good = middle;
          else bad = middle;
        }
        return good;
      }
      return undefined;
    };
    // As in PyTorch, 0 and 1 are not tried: many layers skip a copy there, and the graph is right all the same.
    const smaller = [Math.max(dim.min, 2), example >> 1].filter((size) => size >= Math.max(dim.min, 2));
    const larger = [...FAR_SIZES, 2 * example + 1].map((size) => Math.min(size, dim.max)).sort((a, b) => b - a);
    return new Dim(dim.name, {
      min: limitAmong(smaller.filter((size) => size < example)) ?? dim.min,
      max: limitAmong([...new Set(larger)].filter((size) => size > example)) ?? dim.max,
    });
  });
}
