/**
 * Finds how a recording follows the sizes of its inputs. JavaScript's numbers leave no trace of their origin, so it
 * compares recordings at other sizes. `export` and the export to PyTorch share it.
 */
import { BrazierError } from "../../core/errors.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import type { Trace } from "../../host/index.ts";
import type { Tensor } from "../tensor/index.ts";

/** One call of a recording. */
export interface Step {
  /** For messages. */
  readonly name: string;
  /** Equal for calls that differ at most in the numbers and flags of `args`. */
  readonly key: string;
  /** A tree. */
  args: unknown;
}

/** What stands for a tensor from outside in a key: its elements if the function made it on the host, or else its identity. */
export function constantKey({ storage }: Tensor, { uploads }: Trace): string {
  const elements = uploads.get(storage);
  return elements ? `[${elements.join()}]` : `#${storage.serial}`;
}

const isNumber = (leaf: unknown): leaf is number | boolean => typeof leaf === "number" || typeof leaf === "boolean";

/** The key of a tree, without its numbers and flags. `identify` names its tensors. */
export const keyOf = (tree: unknown, identify: (leaf: unknown) => unknown): string =>
  JSON.stringify(
    mapLeaves(tree, (leaf) => (isNumber(leaf) ? "#" : String(identify(leaf) ?? leaf))),
    (_, value: unknown) => (value instanceof Map ? [...value] : value),
  );

/** The first step at which two recordings do other work. */
export function firstDifference(steps: readonly Step[], others: readonly Step[]): Step | undefined {
  return steps.find(({ key }, at) => key !== others[at]?.key) ?? others[steps.length];
}

/** Replaces each number and flag of `steps` by what `merge` makes of its values in `others`, followed by its own. */
export function mergeNumbers(
  steps: readonly Step[],
  others: readonly (readonly Step[])[],
  merge: (series: (number | boolean)[], step: Step) => unknown,
): void {
  steps.forEach((step, at) => {
    const lists = others.map((other) => leavesOf(other[at].args));
    let next = 0;
    step.args = mapLeaves(step.args, (leaf) => {
      const place = next++;
      return isNumber(leaf) ? merge([...lists.map((leaves) => leaves[place] as number | boolean), leaf], step) : leaf;
    });
  });
}

export interface SizeRange {
  readonly example: number;
  readonly min: number;
  readonly max: number;
}

/** Records at three other sets of sizes, far enough apart that no two seem related. Most limits are upper ones, so they shrink if they can. */
export function recordNearby<T>(
  ranges: readonly SizeRange[],
  record: (sizes: number[]) => T,
): { sizes: number[]; recording: T }[] {
  return (ranges.length > 0 ? [1, 2, 3] : []).map((round) => {
    const recordWith = (mayShrink: boolean): { sizes: number[]; recording: T } => {
      const sizes = ranges.map(({ example, min, max }, index) => {
        const step = round * (index + 1) + (round > 1 ? index * index : 0);
        return mayShrink && example - step >= Math.max(min, 2) ? example - step : Math.min(example + step, max);
      });
      return { sizes, recording: record(sizes) };
    };
    try {
      return recordWith(true);
    } catch (error) {
      // An image may have become smaller than a window.
      if (error instanceof BrazierError) return recordWith(false);
      throw error;
    }
  });
}
