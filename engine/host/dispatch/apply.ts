/** Applies a signature to tensors: makes the results, and then runs it or hands it to the capture. */
import type { SavedSource } from "../../compiler/partition.ts";
import type { Gradient, Program } from "../../compiler/program.ts";
import type { Signature } from "../../compiler/signature.ts";
import { checkShapeLimits, MAX_ELEMENTS, MAX_RANK } from "../../core/limits.ts";
import { type Interceptor, modes, withModes } from "../../core/modes.ts";
import type { FunctionDefinition } from "../../torch/autograd/custom-function.ts";
import type { Device } from "../tensor/devices.ts";
import { execute, type Invocation } from "./executor.ts";
import { checkWritable, gradientEdge, rebaseHistory, setHistory } from "./history.ts";
import { type Claim, Loan } from "./loan.ts";
import { ProgramNode } from "./program-node.ts";
import { activeRehearsal, copyStorage } from "./rehearsal.ts";
import { eagerReport } from "./report.ts";
import { Storage } from "../tensor/storage.ts";
import { type Edge, gradientTypeOf, SavedTensor } from "../tensor/tape.ts";
import { realize, requiresGrad, Tensor } from "../tensor/tensor.ts";
import { isTraced, transforms } from "./transforms.ts";

export interface Application {
  readonly signature: Signature;
  readonly device: Device;
  readonly inputs: readonly Tensor[];
  /** One for each of the signature's outputs; that of a write is its target. */
  readonly outputs: readonly Tensor[];
  readonly scalars: readonly number[];
  /** Whether grad mode was on. */
  readonly grad: boolean;
  readonly gradient: Gradient | null;
}

export interface Capture extends Interceptor {
  /** False if the call must run now. The capture has then run all that came before. */
  record(application: Application): boolean;
  /** Runs all that was recorded. */
  flush(reason: string): void;
  /** Calls `observer` when the backward pass reaches what is being recorded now. */
  observeBackward?(observer: () => void): void;
  /** Runs the forward half of a graph whose backward half comes next, which is no graph break. */
  endForward?(): void;
  /** Makes sure that all of the tensor's gradient passes through its own edge. */
  expose?(tensor: Tensor): void;
  /** What a function with a backward pass of its own gives, where `args` do not require grad now but may later. */
  skipBackward?<T>(name: string, args: readonly unknown[], returned: T): T;
  /** `result` with the gradient that `backward` computes, if that can be recorded. */
  joinFunction?(
    definition: FunctionDefinition,
    result: Tensor,
    args: readonly Tensor[],
    backward: (grad: Tensor) => readonly (Tensor | null)[],
  ): Tensor | undefined;
}

export const activeCapture = (): Capture | undefined => modes().capture as Capture | undefined;

/** Before a tensor's gradient is asked for, hooked or retained. */
export function watchGradient(tensor: Tensor): void {
  tensor.storage.pending?.checkWatchable?.(tensor.storage);
  activeCapture()?.expose?.(tensor);
}

/** Runs `body` eagerly, after a graph break if there is a capture. */
export function withoutCapture<T>(reason: string, body: () => T): T {
  const capture = activeCapture();
  if (!capture) return body();
  capture.flush(reason);
  return withModes({ capture: undefined }, body);
}

function makeOutputs({ id, outputs }: Signature, inputs: readonly Tensor[], device: Device, grad: boolean): Tensor[] {
  return outputs.map((type, index) => {
    const { numel, sizes } = type.geometry;
    if ((numel > MAX_ELEMENTS || sizes.length > MAX_RANK) && !modes().capture?.shapesOnly) checkShapeLimits(sizes);
    if (type.kind === "fresh") return new Tensor(new Storage(device, type.dtype), type.geometry);
    const parent = inputs[type.input];
    if (type.kind === "write") return parent;
    const view = new Tensor(parent.storage, type.geometry, parent.offset + type.offset);
    if (type.detached) return view;
    const { origin } = parent;
    view.origin = {
      base: origin?.base ?? parent,
      steps: origin ? [...origin.steps, ...type.steps] : type.steps,
      key: `${origin?.key ?? ""}/${id}.${index}`,
      tracked: grad && (origin?.tracked ?? true),
      history: -1,
    };
    return view;
  });
}

export interface Runnable {
  readonly program: Program;
  readonly gradient: Gradient | null;
  /** For each input and output of a compiled graph. */
  readonly claims?: Readonly<Record<SavedSource["from"], readonly Claim[]>>;
}

/** The output in which the forward pass keeps an input that it overwrites, if its backward pass reads that. */
const savedCopyOf = ({ halves: { saved, forward } }: Gradient, input: number): SavedSource | undefined =>
  saved.find(({ from, index }) => from === "output" && forward.graph.outputs[index] === forward.graph.inputs[input]);

/** Under `create_graph` a backward pass starts over from the inputs, so it needs the overwritten ones as they were. */
function copyOverwritten(gradient: Gradient, inputs: readonly Tensor[]): Map<number, Tensor> {
  const { program, halves } = gradient;
  const lost = halves.sources.filter(
    ({ from, index }) => from === "input" && program.overwritten.has(index) && !savedCopyOf(gradient, index),
  );
  return new Map(lost.map(({ index }) => [index, copyStorage(inputs[index].storage)]));
}

/** Runs a program into `outputs`, and connects those that require grad to the graph. */
export function runProgram(
  label: string,
  { program, gradient, claims }: Runnable,
  tensors: { readonly inputs: readonly Tensor[]; readonly outputs: readonly Tensor[] },
  invocation: Invocation,
  onWritten?: () => void,
): void {
  const { inputs, outputs } = tensors;
  const next =
    gradient && inputs.map((input, index): Edge | null => (gradient.wanted[index] ? gradientEdge(input) : null));
  const versions = gradient ? inputs.map(({ storage }) => storage.version) : [];
  const forward = gradient?.halves.forward ?? program;
  const originals = gradient && program.overwritten.size > 0 ? copyOverwritten(gradient, inputs) : undefined;
  const results = forward.outputs.every(({ kind }) => kind === "view")
    ? []
    : execute(forward, inputs, invocation, outputs);
  onWritten?.();
  if (!gradient || !next) return;

  const save = ({ from, index }: SavedSource): SavedTensor => {
    if (from === "output") return new SavedTensor(outputs[index] ?? results[index]).borrow(claims?.output[index]);
    const input = inputs[index];
    if (!program.overwritten.has(index)) return new SavedTensor(input, versions[index]).borrow(claims?.input[index]);
    const original = originals?.get(index)?.storage;
    if (original) return new SavedTensor({ storage: original, geometry: input.geometry, offset: input.offset });
    return save(savedCopyOf(gradient, index) as SavedSource);
  };
  const node = new ProgramNode(
    label,
    gradient,
    invocation,
    next,
    gradient.seeded.map((index) => gradientTypeOf(outputs[index])),
    save,
  );
  originals?.forEach((original) => original.dispose());
  gradient.seeded.forEach((index, output) =>
    (program.outputs[index].kind === "write" ? rebaseHistory : setHistory)(outputs[index], { node, output }),
  );
}

const labels = new WeakMap<Signature, string>();

/** `nn.functional.log_softmax` gives `LogSoftmaxBackward`. */
function labelOf(signature: Signature): string {
  let label = labels.get(signature);
  if (!label) {
    const words = (signature.call.record.name.split(".").at(-1) ?? "").split("_");
    labels.set(
      signature,
      (label = `${words.map((word) => word.charAt(0).toUpperCase() + word.slice(1)).join("")}Backward`),
    );
  }
  return label;
}

function countWrites({ signature, outputs }: Application): void {
  signature.outputs.forEach(({ kind }, index) => kind === "write" && outputs[index].storage.version++);
}

function beforeWrite(tensor: Tensor): void {
  Loan.beforeWrite(tensor.storage);
  activeRehearsal()?.preserve(tensor);
}

const NO_SYMBOLS: readonly number[] = [];

/** Gives one tensor for each of the signature's outputs. */
export function applySignature(
  signature: Signature,
  inputs: readonly Tensor[],
  scalars: readonly number[],
  device: Device,
): Tensor[] {
  const { grad } = modes();
  if (transforms && (inputs.some(isTraced) || (signature.draws > 0 && transforms.isBatching()))) {
    return transforms.applyOperator({
      signature,
      device,
      inputs,
      outputs: makeOutputs(signature, inputs, device, grad),
      scalars,
    });
  }
  const { program } = signature;
  const gradient = grad && inputs.some(requiresGrad) ? program.gradient(inputs.map(requiresGrad)) : null;
  if (gradient && signature.mutates) {
    for (const index of gradient.seeded) {
      const type = signature.outputs[index];
      if (type.kind === "write") checkWritable(inputs[type.input]);
    }
  }
  if (signature.mutates)
    for (const type of signature.outputs) if (type.kind === "write") beforeWrite(inputs[type.input]);
  const outputs = makeOutputs(signature, inputs, device, grad);
  const application: Application = { signature, device, inputs, outputs, scalars, grad, gradient };

  if (activeCapture()?.record(application)) {
    for (const index of gradient?.seeded ?? []) {
      const isWrite = signature.outputs[index].kind === "write";
      setHistory((isWrite && outputs[index].origin?.base) || outputs[index], null);
    }
    countWrites(application);
    return outputs;
  }
  for (const input of inputs) if (input.storage.pending) realize(input, "it was used outside the compiled function");
  const invocation = { device, scalars, symbols: NO_SYMBOLS, report: eagerReport(signature) };
  const onWritten = signature.mutates ? (): void => countWrites(application) : undefined;
  runProgram(gradient ? labelOf(signature) : "", { program, gradient }, application, invocation, onWritten);
  return outputs;
}
