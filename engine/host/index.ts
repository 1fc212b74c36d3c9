/**
 * The engine as any language sees it, and all that a front end may import. It is synchronous but for reads, takes no
 * callback for a block, and guesses nothing: scalars are tagged, and handles are counted.
 */

// The calls that are enough to train.
export { callOperator } from "./dispatch/dispatcher.ts";
export { operatorNamed } from "./dispatch/operators.ts";
export { release, retain, Tensor } from "./tensor/tensor.ts";
export { enterModes, leaveModes, type Modes, modes } from "./tensor/modes.ts";
export { CompiledCall } from "./graph/compiled-call.ts";
export { GraphCache } from "./graph/graph-cache.ts";
export { backward, type BackwardRequest } from "./autograd/backward.ts";
export type { Callback, Steps } from "./tensor/steps.ts";
export { endStep, stepPlansOf } from "./dispatch/step-graph.ts";
export { fromHost, read } from "./dispatch/transfer.ts";
export { position } from "../core/events.ts";

// Operators.
export { BindingError, bindOperator, formOf } from "./dispatch/bind.ts";
export { operatorTable } from "./dispatch/operators.ts";
export { assertAll } from "./dispatch/assertions.ts";
export { sliceOf } from "./dispatch/slicing.ts";
export { UnfinishedCall } from "./dispatch/apply.ts";
export type { Form, Scalar, ScalarValue } from "./tensor/call.ts";

// Devices, and random numbers.
export {
  type Device,
  type DeviceLike,
  defaultDeviceName,
  deviceNamed,
  type InitOptions,
  isAvailable,
  parseDeviceName,
  set_default_device,
  startDevices,
  stats,
} from "./tensor/devices.ts";
export { beginMove, moveNow, readNow, uploadedElement, waitFor } from "./dispatch/transfer.ts";
export { startProfile, stopProfile } from "./dispatch/report.ts";
export { default_generator, Generator, type GeneratorState } from "./tensor/generator.ts";

// A tensor's state.
export { aliasOf, checkAlive, describeValue, isTensor, realize, refuseWrites, requiresGrad } from "./tensor/tensor.ts";
export { gradientEdge, isLeaf, setHistory, setRequiresGrad } from "./dispatch/history.ts";
export {
  accumulationHooks,
  assignData,
  assignGrad,
  detachInPlace,
  gradientHooks,
  reshapeInPlace,
  retainGrad,
} from "./autograd/leaves.ts";
export { anomalies, type GradNode, type Hooks } from "./tensor/tape.ts";

// Complex tensors. Autograd, transforms and transfers take their pairs.
export { asReal, complexOf, complexViewOf, ofKind, pairsOf, refreshComplex } from "./tensor/complex.ts";

// A user's own derivatives, checkpointing, and the transforms.
export { FunctionNode } from "./autograd/function.ts";
export { BackwardTrace, NotRecordable, notTwiceDifferentiable } from "./graph/custom-backward.ts";
export { Region } from "./graph/region.ts";
export { collectSaved, SavedTensor } from "./dispatch/saved-tensor.ts";
export { Transform, type TransformOptions } from "./transforms/transform.ts";
export { applyCustomRules, type Rules } from "./transforms/custom-rules.ts";
export { tracedState } from "./transforms/cells.ts";
export { isTransforming, type Randomness } from "./transforms/levels.ts";

// Recordings, and what is made of them.
export { type RecordedCall, Segment } from "./graph/segment.ts";
export { Trace } from "./graph/trace.ts";
export { Executable } from "./graph/executable.ts";
export { type CompiledGraph, config, type SegmentRunner } from "./graph/graph-cache.ts";
export { adoptResult, replayCalls } from "./graph/replay.ts";
export { express } from "./graph/symbols.ts";
export { loadChoices, saveChoices } from "./dispatch/autotune.ts";
export { aboutToChange, Transaction } from "./tensor/transaction.ts";

// For tensors that are made of others, and for observers.
export type { Application, BoundCall, Capture, Observer, Provider } from "./tensor/call.ts";
export { dispatch } from "./dispatch/dispatcher.ts";
export { signatureOf } from "./dispatch/signatures.ts";
export { blankTensor } from "./tensor/tensor.ts";
export { Storage } from "./tensor/storage.ts";

// For a language with tasks, or with no reference counts.
export { DEFAULT_MODES, frontEnd } from "./tensor/modes.ts";
export { moveToScope, store } from "./tensor/tensor.ts";
export { interrupted } from "./tensor/call.ts";
export type { Allocation } from "./tensor/storage.ts";
