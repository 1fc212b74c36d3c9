/** Takes one operation down through the levels of its inputs, until it has plain tensors to run on. */
import { StateError } from "../../core/errors.ts";
import { modes, withModes } from "../../core/modes.ts";
import { aliasOf, requiresGrad, Tensor } from "../tensor/tensor.ts";
import {
  asTemporaries,
  type BatchLevel,
  checkOpen,
  coreOf,
  isAt,
  type Level,
  type Optional,
  peel,
  type ReverseLevel,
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
  run(inputs: readonly Tensor[]): Tensor[];
  /** The same for a batch of the inputs that `mapped` marks, and which of its outputs then have one. */
  batch(
    mapped: readonly boolean[],
    level: BatchLevel,
  ): { readonly operation: Operation; isMapped(output: number): boolean };
  /** Whether an output has a derivative in the inputs that `wanted` marks. */
  varies(wanted: readonly boolean[], output: number): boolean;
  /** From the outputs' gradients to the inputs'. */
  pullback(saved: Saved, grads: Optional, wanted: readonly boolean[]): Optional;
  /** From the inputs' tangents to the outputs'. */
  pushforward(saved: Saved, tangents: Optional): Optional;
}

/** A handle of its own on a constant, so that the user may dispose of theirs before the backward pass. */
const hold = (tracer: Tracer): Tracer =>
  tracer instanceof Tensor && !requiresGrad(tracer) && !tracer.storage.pending
    ? asTemporaries(() => aliasOf(tracer))
    : tracer;

function save(name: string, tracers: readonly Tracer[]): Saved {
  const held = tracers.map(hold);
  const versions = held.map((tracer) => coreOf(tracer).storage.version);
  const at = (index: number): Tracer => {
    const { storage, shape, disposed } = coreOf(tracers[index]);
    if (storage.version === versions[index]) return (disposed ? held : tracers)[index];
    throw new StateError(
      "one of the variables needed for gradient computation has been modified by an inplace operation: " +
        `a ${storage.dtype} tensor of shape [${shape.join(", ")}], saved by ${name}`,
    );
  };
  return { count: held.length, at };
}

function record(level: ReverseLevel, operation: Operation, inputs: readonly Tracer[]): Tracer[] {
  const { grad } = modes();
  const inner = inputs.map((input) => peel(input, level));
  const results =
    grad && !level.outerGrad
      ? withModes({ grad: false }, () => interpret(operation, inner))
      : interpret(operation, inner);
  const wanted = inputs.map((input) => isAt(input, level));
  const outputs = results.map((result, index) =>
    grad && operation.varies(wanted, index) ? { level, inner: result } : result,
  );
  if (!outputs.some((output) => isAt(output, level))) return outputs;
  const saved = save(operation.name, [...inner, ...results]);
  level.tape.push({ inputs, outputs, pullback: (grads) => operation.pullback(saved, grads, wanted) });
  return outputs;
}

export function interpret(operation: Operation, inputs: readonly Tracer[]): Tracer[] {
  let top: Level | undefined;
  for (const input of inputs) if (!(input instanceof Tensor) && input.level.rank > (top?.rank ?? -1)) top = input.level;
  const level = top;
  if (!level) return asTemporaries(() => operation.run(inputs as Tensor[]));
  checkOpen(level);
  if (level.kind === "reverse") return record(level, operation, inputs);
  const inner = inputs.map((input) => peel(input, level));
  if (level.kind === "batch") {
    const batched = operation.batch(
      inputs.map((input) => isAt(input, level)),
      level,
    );
    return interpret(batched.operation, inner).map((result, index) =>
      batched.isMapped(index) ? { level, inner: result } : result,
    );
  }
  const results = interpret(operation, inner);
  const values = [...inner, ...results];
  const given = inputs.map((input) => (isAt(input, level) ? (input.tangent ?? null) : null));
  const tangents = operation.pushforward({ count: values.length, at: (index) => values[index] }, given);
  return results.map((result, index) =>
    tangents[index] ? { level, inner: result, tangent: tangents[index] } : result,
  );
}
