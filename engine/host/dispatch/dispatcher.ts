/** The stack of layers that every operator call goes down. Each does its part, and passes the call on. */
import type { Signature } from "../../compiler/signature.ts";
import { ArgumentError } from "../../core/errors.ts";
import type { Arguments } from "../../core/signature.ts";
import { leavesOf } from "../../core/tree.ts";
import { ScalarSlot } from "../../ops/call.ts";
import type { Application, BoundCall, Form, ScalarValue } from "../tensor/call.ts";
import type { Device } from "../tensor/devices.ts";
import { default_generator } from "../tensor/generator.ts";
import { modes, withModes } from "../tensor/modes.ts";
import {
  checkCurrent,
  countWrite,
  realize,
  refuseWrites,
  release,
  requiresGrad,
  type Tensor,
} from "../tensor/tensor.ts";
import { applicationOf, labelOf, resultOf, runProgram, targetsOf, UnfinishedCall } from "./apply.ts";
import { bindOperator } from "./bind.ts";
import { callComplex } from "./complex.ts";
import { withHalfCopies } from "./half-copies.ts";
import { checkWritable, setHistory, setRequiresGrad } from "./history.ts";
import { countLookups, forgetLookups } from "./lookups.ts";
import { operatorNamed } from "./operators.ts";
import { eagerReport } from "./report.ts";
import { settleDevice } from "./settle-device.ts";
import { signatureOf } from "./signatures.ts";
import { beforeWrite } from "./snapshot.ts";
import { writableOf } from "./writable.ts";

type Layer<In, Out = In> = (next: (call: Out) => unknown) => (call: In) => unknown;

const observe: Layer<BoundCall> = (next) => (call) => {
  const { observer } = modes();
  return observer ? observer.callOperator(call, next) : next(call);
};

/** Complex, distributed, sparse and quantized tensors turn a call into calls on the tensors that they are made of. */
const shard: Layer<BoundCall> = (next) => (call) => {
  if (call.isComplex) return callComplex(call, next);
  for (const { storage } of call.tensors) if (storage.provider?.shard) return storage.provider.shard(call, next);
  const { looksUp, name } = call.form.record;
  if (name === "zero_") forgetLookups(call.tensors[0]);
  return looksUp ? countLookups(call, next) : next(call);
};

/** Chooses the signature, which has the casts in it, and gives the result its form. */
const autocast: Layer<BoundCall, Application> = (next) => {
  function run(call: BoundCall, device: Device, measured: readonly number[] | null): unknown {
    const signature = signatureOf(call, device, measured);
    const scalars = signature.draws > 0 ? [...call.scalars] : call.scalars;
    for (let draw = 0; draw < signature.draws; draw++) (call.generator ?? default_generator).draw(scalars);
    const application = applicationOf(signature, call.tensors, scalars, device);
    next(application);
    if (call.requiresGrad && measured) setRequiresGrad(application.outputs[0], true);
    const { readOnly } = call.form.record;
    if (readOnly)
      refuseWrites(application.outputs[0], readOnly).storage.agreement = call.tensors[0].storage.agreement ??= {
        isBroken: false,
      };
    return resultOf(application);
  }
  function start(call: BoundCall, device: Device): unknown {
    if (call.measured !== undefined) return run(call, device, call.measured);
    const [measure] = call.form.record.measure
      ? (withModes({ grad: false }, () => run(call, device, null)) as [Tensor | null])
      : NONE;
    return measure
      ? new UnfinishedCall(call, measure, (measured) => run(call, device, measured))
      : run(call, device, NONE);
  }
  return (call) => {
    const first = call.tensors[0]?.storage.device;
    if (first && !call.device && call.tensors.every(({ storage }) => storage.device === first))
      return start(call, first);
    const given = [...call.tensors];
    const result = start(call, settleDevice(call));
    const results = leavesOf(result);
    if (!(result instanceof UnfinishedCall))
      call.tensors.forEach((copy, index) => copy === given[index] || results.includes(copy) || release(copy));
    return result;
  };
};

const transform: Layer<Application> = (next) => (application) => {
  for (const { storage } of application.inputs)
    if (storage.provider?.transform) return storage.provider.transform(application);
  const batching = application.signature.draws > 0 && modes().batching;
  return batching ? batching.transform?.(application) : next(application);
};

const autograd: Layer<Application> = (next) => (application) => {
  const { signature, inputs, grad } = application;
  if (grad && inputs.some(requiresGrad)) {
    application.gradient = signature.program.gradient(inputs.map(requiresGrad));
    for (const index of (signature.mutates && application.gradient?.seeded) || NONE)
      if (signature.outputs[index].kind === "write") checkWritable(application.outputs[index]);
  }
  return next(application);
};

const capture: Layer<Application> = (next) => (application) => {
  const { capture: recorder, region } = modes();
  if (!recorder?.record(application)) {
    for (const input of application.inputs)
      if (input.storage.provider) realize(input, "it was used outside the compiled function");
    region?.record(application);
    return next(application);
  }
  const { signature, inputs, outputs, gradient } = application;
  // A recorded view gets its history from its base, which would pass by a view from outside that lies between them.
  if (gradient && !signature.computes && inputs[0].origin && inputs[0].edge && !inputs[0].storage.provider)
    return next(application);
  for (const target of signature.mutates ? targetsOf(application) : NONE) {
    beforeWrite(target);
    countWrite(target);
  }
  for (const index of gradient?.seeded ?? NONE) {
    const isWrite = signature.outputs[index].kind === "write";
    setHistory((isWrite && outputs[index].origin?.base) || outputs[index], null);
  }
  return undefined;
};

function execute(application: Application): void {
  const { signature, device, scalars, gradient } = application;
  const targets = signature.mutates ? targetsOf(application) : NONE;
  targets.forEach(beforeWrite);
  const invocation = { device, scalars, symbols: NONE, report: eagerReport(signature), step: modes().step };
  const runnable = { program: signature.program, gradient, mayBeWritten: gradient ? writableOf(signature) : undefined };
  runProgram(
    gradient ? labelOf(signature) : "",
    signature.call.settings.autocast ? withHalfCopies(runnable, application.inputs) : runnable,
    application,
    invocation,
    targets,
  );
}

const NONE: readonly never[] = [];
const lowerLayers = transform(autograd(capture(execute)));
const allLayers = observe(shard(autocast(lowerLayers)));

function checkNumbers({ form: { record, names }, args, scalars }: BoundCall): void {
  const numbers = args.map((arg, index) => [names[index], arg instanceof ScalarSlot ? scalars[arg.index] : undefined]);
  try {
    record.checkNumbers?.(Object.fromEntries(numbers));
  } catch (error) {
    if (error instanceof ArgumentError) error.message = `${record.name}: ${error.message}`;
    throw error;
  }
}

/** Gives the result, or an `UnfinishedCall` where its shape depends on data. */
export function dispatch(call: BoundCall): unknown {
  for (const tensor of call.tensors) checkCurrent(tensor);
  if (call.form.record.checkNumbers) checkNumbers(call);
  return allLayers(call);
}

/** Calls the first overload that the arguments fit. They are tensors, `Scalar`s, strings, null and arrays of those. */
export const callOperator = (forms: readonly Form[], args: Arguments): unknown => dispatch(bindOperator(forms, args));

/** For the host's own calls. */
export const call = (name: string, ...args: unknown[]): Tensor => callOperator(operatorNamed(name), [args]) as Tensor;

/** Makes a recorded call again, on other tensors. Gives one for each of the signature's outputs. */
export function applySignature(
  signature: Signature,
  inputs: readonly Tensor[],
  scalars: readonly ScalarValue[],
  device: Device,
): Tensor[] {
  const application = applicationOf(signature, inputs, scalars, device);
  lowerLayers(application);
  return application.outputs;
}
