/** Activation checkpointing: memory for the backward pass is traded for a second forward pass. */
import { check, StateError } from "../../core/errors.ts";
import { isThenable } from "../../core/tasks.ts";
import { isPlainObject, leavesOf, mapLeaves } from "../../core/tree.ts";
import {
  default_generator,
  gradientEdge,
  type GradNode,
  isTransforming,
  type Modes,
  modes,
  realize,
  Region,
  requiresGrad,
  SavedTensor,
  store,
} from "../../host/index.ts";
import { heldBy, likelyWanted, returnedIn } from "../compile/stored.ts";
import { checkFunction } from "../func/transform.ts";
import { withModes, withoutCapture } from "../tensor/blocks.ts";
import { compositeOf } from "../tensor/composite.ts";
import { isTensor, type Tensor } from "../tensor/index.ts";
import { Scope } from "../tensor/scope.ts";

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

/** Runs `body` as a region. Also gives the tensors with a gradient that it made, and has most likely dropped. */
function runRegion<T>(body: () => T): { result: T; region: Region; doubtful: Tensor[] } {
  const [region, made, holders] = [new Region(), new Scope(), new Set<object>()];
  try {
    const result = withModes({ region, scope: made, holders }, body);
    if (isThenable(result)) throw new StateError("checkpoint: the function must not be async");
    const { segment } = region;
    const wanted = new Set(segment && likelyWanted(segment).map((id) => segment.tensors[id].storage));
    for (const { storage } of [...heldBy(holders), ...returnedIn(result)]) wanted.add(storage);
    const doubtful = [...made].filter(
      (tensor) => !tensor.disposed && requiresGrad(tensor) && !wanted.has(tensor.storage),
    );
    return { result, region, doubtful };
  } finally {
    region.end();
    made.end(null, false);
  }
}

class SavedInput {
  readonly saved: SavedTensor;
  readonly edge: ReturnType<typeof gradientEdge>;

  constructor(tensor: Tensor) {
    this.saved = new SavedTensor(tensor);
    this.edge = gradientEdge(tensor);
  }
}

/** What it takes to call the function again as it was called first. It holds nothing that the first call made. */
class SecondRun {
  private readonly modes: Partial<Modes>;
  private readonly random = default_generator.get_state();

  constructor(
    private readonly fn: (...args: unknown[]) => unknown,
    private readonly args: unknown,
    private readonly preserves: boolean,
  ) {
    const { settings, device, gathered } = modes();
    this.modes = { grad: true, settings, device, gathered };
  }

  run(first: Region, node: GradNode): void {
    const unpack = (leaf: unknown): unknown => {
      if (!(leaf instanceof SavedInput)) return leaf;
      // An enclosing checkpoint may have freed it.
      (leaf.saved.recomputer as ((node: GradNode) => void) | undefined)?.(node);
      return leaf.saved.verify(node).unpack(leaf.edge);
    };
    const args = mapLeaves(this.args, unpack) as unknown[];
    const now = default_generator.get_state();
    if (this.preserves) default_generator.set_state(this.random);
    try {
      const { region, doubtful } = withModes(this.modes, () => runRegion(() => void this.fn(...args)));
      region.restore(first, doubtful);
      this.drop();
    } finally {
      if (this.preserves) default_generator.set_state(now);
    }
  }

  drop(): void {
    for (const leaf of leavesOf(this.args)) if (leaf instanceof SavedInput) leaf.saved.release();
  }
}

/**
 * Calls `fn`, but keeps none of its intermediate tensors for the backward pass, which calls it again. One that the
 * program does hold on to is computed again if it is used.
 */
export function checkpoint<A extends unknown[], R>(fn: (...args: A) => R, ...args: A): R;
export function checkpoint<A extends unknown[], R>(fn: (...args: A) => R, ...args: [...A, CheckpointOptions]): R;
export function checkpoint(fn: (...args: unknown[]) => unknown, ...given: unknown[]): unknown {
  checkFunction("checkpoint", fn);
  const [args, { preserve_rng_state: preserves = true }] = splitOptions(given);
  const { grad, capture } = modes();
  if (!grad || isTransforming()) return fn(...args);
  if (capture?.checkpoint) return capture.checkpoint(args, () => fn(...args));
  const all = leavesOf(args).filter(isTensor);
  all.forEach(store);
  // A DTensor or a complex tensor is passed again as it is.
  const tensors = all.filter((tensor) => !compositeOf(tensor) && !tensor.is_complex());

  return withoutCapture("checkpoint runs its function a second time", () => {
    for (const tensor of tensors) realize(tensor, "it was passed to checkpoint");
    const inputs = new Map(tensors.map((tensor) => [tensor, new SavedInput(tensor)]));
    const saved = mapLeaves(args, (leaf) => inputs.get(leaf as Tensor) ?? leaf);
    const second = new SecondRun(fn, saved, preserves);
    const { result, region, doubtful } = runRegion(() => fn(...args));
    if (!region.evict(second.run.bind(second, region), doubtful)) second.drop();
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
  const through = (part: typeof all, start: Tensor): Tensor => part.reduce((value, fn) => fn(value), start);
  let x = input;
  for (let segment = 0; segment < segments - 1; segment++)
    x = checkpoint(through.bind(null, all.splice(0, length)), x, { use_reentrant: false, ...options });
  return through(all, x);
}
