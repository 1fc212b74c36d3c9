/** Takes one operation down through the levels of its inputs, until it has plain tensors to run on. */
import { StateError } from "../../core/errors.ts";
import { show } from "../../core/size.ts";
import { modes, withModes } from "../tensor/modes.ts";
import { type Steps, stepsUnder } from "../tensor/steps.ts";
import { type Edge, type Gradients, type GradientType, gradientTypeOf, GradNode } from "../tensor/tape.ts";
import { aliasOf, requiresGrad, Tensor } from "../tensor/tensor.ts";
import {
  type BatchLevel,
  checkOpen,
  coreOf,
  isAt,
  type Level,
  type Optional,
  peel,
  type ReverseLevel,
  shapeOf,
  temporaryModes,
  type Tracer,
} from "./levels.ts";

/** A call's inputs followed by its outputs. A derivative asks only for those that it needs. */
export interface Saved {
  readonly count: number;
  at(index: number): Tracer;
}

/** A pure function of tensors, with a rule for each kind of level. */
export interface Operation {
  readonly name: string;
  run(inputs: readonly Tensor[]): Steps<Tensor[]>;
  /** The same for a batch of the inputs that `mapped` marks, and which of its outputs then have one. */
  batch(
    mapped: readonly boolean[],
    level: BatchLevel,
  ): { readonly operation: Operation; isMapped(output: number): boolean };
  /** Whether an output has a derivative in the inputs that `wanted` marks. */
  varies(wanted: readonly boolean[], output: number): boolean;
  /** From the outputs' gradients to the inputs'. */
  pullback(saved: Saved, grads: Optional, wanted: readonly boolean[]): Steps<Optional>;
  /** From the inputs' tangents to the outputs'. */
  pushforward(saved: Saved, tangents: Optional): Steps<Optional>;
}

/** A handle of its own on a constant, so that the user may release theirs before the backward pass. */
const pin = (tracer: Tracer): Tracer =>
  tracer instanceof Tensor && !requiresGrad(tracer) && !tracer.storage.provider
    ? withModes(temporaryModes(), () => aliasOf(tracer))
    : tracer;

function save(name: string, tracers: readonly Tracer[]): Saved {
  const held = tracers.map(pin);
  const versions = held.map((tracer) => coreOf(tracer).storage.version);
  const at = (index: number): Tracer => {
    const { storage, geometry, handles } = coreOf(tracers[index]);
    if (storage.version === versions[index]) return (handles === 0 ? held : tracers)[index];
    throw new StateError(
      "one of the variables needed for gradient computation has been modified by an inplace operation: " +
        `a ${storage.dtype} tensor of shape ${show(geometry.sizes)}, saved by ${name}`,
    );
  };
  return { count: held.length, at };
}

const typeOf = (tracer: Tracer): GradientType => ({ ...gradientTypeOf(coreOf(tracer)), shape: shapeOf(tracer) });

/** A reverse level's graph is made of autograd's own nodes, and the same pass walks it. */
export class LevelNode extends GradNode {
  override readonly isPrivate = true;

  constructor(
    name: string,
    next: readonly (Edge | null)[],
    results: readonly Tracer[],
    readonly backward: (grads: readonly (Tensor | null)[]) => Gradients | Steps<Gradients> = () => [],
  ) {
    super(name, next, results.map(typeOf));
  }
}

function* record(level: ReverseLevel, operation: Operation, inputs: readonly Tracer[]): Steps<Tracer[]> {
  const { grad } = modes();
  const inner = inputs.map((input) => peel(input, level));
  const results = yield* stepsUnder({ grad: grad && level.outerGrad }, interpret(operation, inner));
  const wanted = inputs.map((input) => isAt(input, level));
  const varying = results.map((_, index) => grad && operation.varies(wanted, index));
  if (!varying.includes(true)) return results;
  const saved = save(operation.name, [...inner, ...results]);
  const { tensorOf, tracerOf } = level;
  const next = inputs.map((input) => (isAt(input, level) ? (input.edge ?? null) : null));
  const node = new LevelNode(operation.name, next, results, function* (grads) {
    const found = yield* operation.pullback(
      saved,
      grads.map((each) => each && tracerOf(each)),
      wanted,
    );
    return found.map((each) => each && tensorOf(each));
  });
  return results.map((result, output) => (varying[output] ? { level, inner: result, edge: { node, output } } : result));
}

export function* interpret(operation: Operation, inputs: readonly Tracer[]): Steps<Tracer[]> {
  let top: Level | undefined;
  for (const input of inputs) if (!(input instanceof Tensor) && input.level.rank > (top?.rank ?? -1)) top = input.level;
  const level = top;
  if (!level) return yield* stepsUnder(temporaryModes(), operation.run(inputs as Tensor[]));
  checkOpen(level);
  if (level.kind === "reverse") return yield* record(level, operation, inputs);
  const inner = inputs.map((input) => peel(input, level));
  if (level.kind === "batch") {
    const batched = operation.batch(
      inputs.map((input) => isAt(input, level)),
      level,
    );
    return (yield* interpret(batched.operation, inner)).map((result, index) =>
      batched.isMapped(index) ? { level, inner: result } : result,
    );
  }
  const results = yield* interpret(operation, inner);
  const values = [...inner, ...results];
  const given = inputs.map((input) => (isAt(input, level) ? (input.tangent ?? null) : null));
  const tangents = yield* operation.pushforward({ count: values.length, at: (index) => values[index] }, given);
  return results.map((result, index) =>
    tangents[index] ? { level, inner: result, tangent: tangents[index] } : result,
  );
}
