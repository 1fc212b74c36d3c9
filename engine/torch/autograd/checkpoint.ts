/** Activation checkpointing: memory for the backward pass is traded for a second forward pass. */
import { check, StateError } from "../../core/errors.ts";
import { isThenable, modes, withModes } from "../../core/modes.ts";
import { isPlainObject, leavesOf, mapLeaves } from "../../core/tree.ts";
import { withoutCapture } from "../../host/dispatch/apply.ts";
import { default_generator } from "../../host/tensor/generator.ts";
import { gradientEdge } from "../../host/dispatch/history.ts";
import { scope, Tensor } from "../tensor/index.ts";
import { Storage } from "../../host/tensor/storage.ts";
import { collectSaved, type GradNode, SavedTensor } from "../../host/tensor/tape.ts";
import { realize } from "../../host/tensor/tensor.ts";
import { openLevels } from "../../host/transforms/levels.ts";
import { checkFunction } from "../func/transform.ts";

export interface CheckpointOptions {
  /** Accepted for PyTorch's sake: the behaviour is always that of `false`. */
  use_reentrant?: boolean | null;
  /** Whether the second pass draws the same random numbers as the first. True by default. */
  preserve_rng_state?: boolean;
}

/** Takes the options out of a trailing object, whose other entries are the function's. */
function splitOptions(given: readonly unknown[]): [args: readonly unknown[], options: CheckpointOptions] {
  const last = given.at(-1);
  if (!isPlainObject(last) || !("use_reentrant" in last || "preserve_rng_state" in last)) return [given, {}];
  const { use_reentrant, preserve_rng_state, ...others } = last;
  const args = Object.keys(others).length > 0 ? given.with(-1, others) : given.slice(0, -1);
  return [args, { use_reentrant, preserve_rng_state } as CheckpointOptions];
}

/** Runs `body`, frees the tensors that it does not return, and gives what autograd saved of those it made. */
function runRegion<T>(body: () => T): [result: T, saved: SavedTensor[]] {
  const first = Storage.count;
  const [result, saved] = collectSaved(() => scope(body));
  return [result, saved.filter(({ storage }) => storage.serial >= first)];
}

const describeSaved = (saved: readonly SavedTensor[]): string =>
  saved.map(({ storage, geometry }) => `${storage.dtype}[${geometry.sizes.join()}]`).join();

/**
 * Calls `fn`, but keeps none of its intermediate tensors for the backward pass, which calls it again. As in
 * `torch.scope`, the tensors that `fn` makes and does not return are freed.
 */
export function checkpoint<A extends unknown[], R>(fn: (...args: A) => R, ...args: A): R;
export function checkpoint<A extends unknown[], R>(fn: (...args: A) => R, ...args: [...A, CheckpointOptions]): R;
export function checkpoint(fn: (...args: unknown[]) => unknown, ...given: unknown[]): unknown {
  checkFunction("checkpoint", fn);
  const [args, { preserve_rng_state: preserves = true }] = splitOptions(given);
  if (!modes().grad || openLevels().length > 0) return fn(...args);
  const { capture } = modes();
  if (capture?.checkpoint) return capture.checkpoint(args, () => fn(...args));
  const all = leavesOf(args).filter((leaf) => leaf instanceof Tensor);
  for (const { storage } of all) storage.pending?.keep(storage);
  // A DTensor is passed again as it is.
  const tensors = all.filter(({ storage }) => !storage.sharded);

  return withoutCapture("checkpoint runs its function a second time", () => {
    for (const tensor of tensors) realize(tensor, "it was passed to checkpoint");
    const inputs = new Map(
      tensors.map((tensor) => [tensor, { saved: new SavedTensor(tensor), edge: gradientEdge(tensor) }]),
    );
    const [{ settings, device, gathered }, state] = [modes(), default_generator.get_state()];
    const [result, saved] = runRegion(() => fn(...args));
    if (isThenable(result)) throw new StateError("checkpoint: the function must not be async");
    const expected = describeSaved(saved);
    const releaseInputs = (): void => inputs.forEach((input) => input.saved.release());

    const recompute = (node: GradNode): void => {
      const unpack = (leaf: unknown): unknown => {
        const input = inputs.get(leaf as Tensor);
        return input ? input.saved.unpack(node, input.edge) : leaf;
      };
      const now = default_generator.get_state();
      if (preserves) default_generator.set_state(state);
      try {
        const [, again] = withModes({ grad: true, settings, device, gathered }, () =>
          runRegion(() => void fn(...(mapLeaves(args, unpack) as unknown[]))),
        );
        if (describeSaved(again) !== expected)
          throw new StateError("checkpoint: the function did other work when it was called the second time");
        saved.forEach((tensor, index) => tensor.restore(again[index]));
        releaseInputs();
      } finally {
        if (preserves) default_generator.set_state(now);
      }
    };
    for (const tensor of saved) tensor.evict(recompute);
    if (saved.length === 0) releaseInputs();
    return result;
  });
}

/** Runs the functions in turn, in `segments` runs of which all but the last are checkpointed. */
export function checkpoint_sequential(
  functions: Iterable<(input: Tensor) => Tensor>,
  segments: number,
  input: Tensor,
  options: CheckpointOptions = {},
): Tensor {
  const all = [...functions];
  check(
    Number.isInteger(segments) && segments >= 1 && segments <= all.length,
    () => `checkpoint_sequential: cannot cut ${all.length} functions into ${segments} segments`,
  );
  const length = Math.floor(all.length / segments);
  const run =
    (start: number, end?: number) =>
    (x: Tensor): Tensor =>
      all.slice(start, end).reduce((value, fn) => fn(value), x);
  let x = input;
  for (let segment = 0; segment < segments - 1; segment++)
    x = checkpoint(run(segment * length, (segment + 1) * length), x, { use_reentrant: false, ...options });
  return run((segments - 1) * length)(x);
}
