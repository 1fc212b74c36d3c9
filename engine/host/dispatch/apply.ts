/** Makes the tensors of a call's result, runs a program into them, and connects them to the autograd graph. */
import type { SavedSource } from "../../compiler/partition.ts";
import type { Gradient } from "../../compiler/program.ts";
import { OutputSlot, type Signature } from "../../compiler/signature.ts";
import { StateError } from "../../core/errors.ts";
import { checkShapeLimits, MAX_ELEMENTS, MAX_RANK } from "../../core/limits.ts";
import { mapLeaves } from "../../core/tree.ts";
import { TensorSlot } from "../../ops/call.ts";
import type { Application, BoundCall, ScalarValue } from "../tensor/call.ts";
import type { Device } from "../tensor/devices.ts";
import { modes } from "../tensor/modes.ts";
import type { Located, Storage } from "../tensor/storage.ts";
import { type Edge, gradientTypeOf } from "../tensor/tape.ts";
import { blankTensor, countWrite, setOrigin, store, Tensor } from "../tensor/tensor.ts";
import { ViewOrigin } from "../tensor/view-origin.ts";
import type { Invocation } from "./executor.ts";
import { halfCopyOf } from "./half-copies.ts";
import { gradientEdge, rebaseHistory, setHistory } from "./history.ts";
import { ProgramNode, type Runnable } from "./program-node.ts";
import { SavedTensor } from "./saved-tensor.ts";
import { copyStorage } from "./snapshot.ts";
import { executeInStep } from "./step-graph.ts";

function makeOutput(signature: Signature, index: number, inputs: readonly Tensor[], device: Device): Tensor {
  const type = signature.outputs[index];
  const { numel, sizes } = type.geometry;
  if ((numel > MAX_ELEMENTS || sizes.length > MAX_RANK) && !modes().capture?.shapesOnly) checkShapeLimits(sizes);
  if (type.kind === "fresh") return blankTensor(device, type.dtype, type.geometry);
  const parent = inputs[type.input];
  if (type.kind === "write") return parent;
  const view = new Tensor(parent.storage, type.geometry, parent.offset + type.offset);
  view.hidesWrites = parent.hidesWrites;
  if (!type.detached) setOrigin(view, new ViewOrigin(parent, modes().grad, signature, index));
  return view;
}

export function applicationOf(
  signature: Signature,
  inputs: readonly Tensor[],
  scalars: readonly ScalarValue[],
  device: Device,
): Application {
  const outputs = new Array<Tensor>(signature.outputs.length);
  for (let index = 0; index < outputs.length; index++) outputs[index] = makeOutput(signature, index, inputs, device);
  return { signature, device, inputs, outputs, scalars, grad: modes().grad, gradient: null };
}

/** The tensors that a call overwrites. */
export const targetsOf = ({ signature, outputs }: Application): Tensor[] =>
  outputs.filter((_, index) => signature.outputs[index].kind === "write");

/** The operator's result, with the call's tensors in it. */
export function resultOf({ signature, inputs, outputs }: Application): unknown {
  if (signature.result instanceof OutputSlot) return outputs[signature.result.index];
  const resolve = (slot: unknown): unknown =>
    slot instanceof OutputSlot ? outputs[slot.index] : slot instanceof TensorSlot ? inputs[slot.index] : slot;
  if (!Array.isArray(signature.result)) return resolve(signature.result);
  const result = mapLeaves(signature.result, resolve) as unknown[];
  const { record, measured } = signature.call;
  if (measured && Array.isArray(record.returns))
    record.returns.forEach((field: string, index) => Reflect.set(result, field, result[index]));
  return result;
}

/** A call whose shape depends on data. The front end reads `measure`, releases it, and resumes under the call's modes. */
export class UnfinishedCall {
  readonly name: string;
  private readonly versions: readonly number[];

  constructor(
    private readonly call: BoundCall,
    readonly measure: Tensor,
    private readonly rest: (measured: readonly number[]) => unknown,
  ) {
    this.name = call.form.record.name;
    this.versions = call.tensors.map(({ storage }) => storage.version);
    // The read ends a captured graph, and the call needs its arguments after that.
    call.tensors.forEach(store);
  }

  resume(measured: readonly number[]): unknown {
    if (
      this.call.tensors.some(({ storage, handles }, index) => handles === 0 || storage.version !== this.versions[index])
    )
      throw new StateError(`${this.name}: an argument was changed or freed before the result was awaited`);
    return this.rest(measured);
  }
}

/** The output in which the forward pass keeps an input that it overwrites, if its backward pass reads that. */
const savedCopyOf = ({ halves: { saved, forward } }: Gradient, input: number): SavedSource | undefined =>
  saved.find(({ from, index }) => from === "output" && forward.graph.outputs[index] === forward.graph.inputs[input]);

/** Under `create_graph` a backward pass starts over from the inputs, so it needs the overwritten ones as they were. */
function copyOverwritten(gradient: Gradient, inputs: readonly Located[]): Map<number, Storage> {
  const { program, halves } = gradient;
  const lost = halves.sources.filter(
    ({ from, index }) => from === "input" && program.overwritten.has(index) && !savedCopyOf(gradient, index),
  );
  return new Map(lost.map(({ index }) => [index, copyStorage(inputs[index].storage)]));
}

/** Runs a program into `outputs`, and connects those that require grad to the graph. `written` get a new version. */
export function runProgram(
  label: string,
  { program, gradient, copies, mayBeWritten }: Runnable,
  tensors: { readonly inputs: readonly Tensor[]; readonly outputs: readonly Tensor[] },
  invocation: Invocation,
  written: readonly Tensor[] = [],
): void {
  const { inputs: given, outputs } = tensors;
  const inputs = copies?.length
    ? [...given, ...copies.map(({ input, dtype }) => halfCopyOf(given[input], dtype))]
    : given;
  const next = gradient?.wanted.map((isWanted, index): Edge | null => (isWanted ? gradientEdge(given[index]) : null));
  const versions = gradient ? inputs.map(({ storage }) => storage.autogradVersion) : [];
  const forward = gradient?.halves.forward ?? program;
  const originals = gradient && program.overwritten.size > 0 ? copyOverwritten(gradient, inputs) : undefined;
  const results = forward.outputs.every(({ kind }) => kind === "view")
    ? []
    : executeInStep(forward, inputs, invocation, outputs);
  written.forEach(countWrite);
  if (!gradient || !next) return;

  const save = ({ from, index }: SavedSource): SavedTensor => {
    if (from === "output")
      return new SavedTensor(outputs[index] ?? results[index]).survivesWrites(mayBeWritten?.output[index]);
    const input = inputs[index];
    if (!program.overwritten.has(index))
      return new SavedTensor(input, versions[index]).survivesWrites(mayBeWritten?.input[index]);
    const original = originals?.get(index);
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
  originals?.forEach((original) => original.release());
  node.retain();
  gradient.seeded.forEach((index, output) =>
    (program.outputs[index].kind === "write" ? rebaseHistory : setHistory)(outputs[index], { node, output }),
  );
  node.release();
}

const labels = new WeakMap<Signature, string>();

/** `nn.functional.log_softmax` gives `LogSoftmaxBackward`. */
export function labelOf(signature: Signature): string {
  let label = labels.get(signature);
  if (!label) {
    const words = (signature.call.record.name.split(/[.(]/).at(-1) ?? "").split(/[_)]/);
    labels.set(
      signature,
      (label = `${words.map((word) => word.charAt(0).toUpperCase() + word.slice(1)).join("")}Backward`),
    );
  }
  return label;
}
