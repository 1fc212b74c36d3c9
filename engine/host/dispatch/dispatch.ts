/** From a call by name to a cached signature. */
import { buildSignature, OutputSlot, type Signature } from "../../compiler/signature.ts";
import { BoundedCache } from "../../core/cache.ts";
import { ArgumentError, check, invariant, StateError } from "../../core/errors.ts";
import { canCast } from "../../core/dtype.ts";
import { geometryOf } from "../../core/geometry.ts";
import { decodeElements } from "../../core/host-array.ts";
import { modes, preserveModes, type Settings, withModes } from "../../core/modes.ts";
import { isPlainObject, mapLeaves } from "../../core/tree.ts";
import { ScalarSlot, TensorSlot } from "../../ops/call.ts";
import { applySignature } from "./apply.ts";
import { bindArguments, type BoundCall, describeValue, type Form, type Mismatch } from "./bind.ts";
import { type Device, deviceNamed } from "../tensor/devices.ts";
import { default_generator } from "../tensor/generator.ts";
import { setRequiresGrad } from "./history.ts";
import { onlooker } from "./onlooker.ts";
import { isSharded, sharding } from "./sharding.ts";
import { Storage } from "../tensor/storage.ts";
import { checkAlive, Tensor } from "../tensor/tensor.ts";
import { moveNow, readElements } from "./transfer.ts";

const MAX_SIGNATURES = 4096;
const signatures = new BoundedCache<string, Signature>(MAX_SIGNATURES);

let lastSettings: Settings | undefined;
let lastSettingsKey = "";

export function settingsKey(settings: Settings): string {
  if (settings !== lastSettings) [lastSettings, lastSettingsKey] = [settings, JSON.stringify(settings)];
  return lastSettingsKey;
}

/** A `_like` function on another device needs only its argument's shape and dtype. */
function standIn({ dtype, geometry: { sizes } }: Tensor, device: Device): Tensor {
  const storage = new Storage(device, dtype);
  storage.allocate(1);
  return new Tensor(storage, geometryOf({ sizes, strides: sizes.map(() => 0) }));
}

/** As in PyTorch, 0-dim tensors and indices on the CPU follow the other tensors. */
function settleDevice(call: BoundCall): Device {
  const { tensors } = call;
  const first = tensors[0]?.storage.device;
  if (first && !call.device && tensors.every(({ storage }) => storage.device === first)) return first;
  if (call.device || !first) {
    const device = deviceNamed(call.device);
    const onlyShape = /_like$|^new_/.test(call.form.record.name);
    tensors.forEach((tensor, index) => {
      if (tensor.storage.device !== device)
        tensors[index] = onlyShape ? standIn(tensor, device) : moveNow(tensor, device);
    });
    return device;
  }
  const follows = (tensor: Tensor, index: number): boolean =>
    tensor.device === "cpu" &&
    (tensor.ndim === 0 || call.movable?.includes(index) === true) &&
    !(index === 0 && isInplace(call));
  const [leader, ...others] = tensors.filter((tensor, index) => !follows(tensor, index));
  const { device } = (leader ?? tensors[0]).storage;
  const stray = others.find((tensor) => tensor.storage.device !== device);
  if (stray) {
    const cause =
      stray.device === device.name
        ? `two sessions of ${device.name}: the device was started again`
        : `${device.name} and ${stray.device}`;
    throw new ArgumentError(
      `${call.form.record.name}: expected all tensors to be on the same device, but found ${cause}`,
    );
  }
  tensors.forEach((tensor, index) => (tensors[index] = moveNow(tensor, device)));
  return device;
}

const isInplace = (call: BoundCall): boolean => call.inplace || call.form.record.name.endsWith("_");

export function signatureOf(call: BoundCall, device: Device, measured: readonly number[] | null): Signature {
  const { form, args, tensors, scalars, inplace } = call;
  const { settings } = modes();
  let key = `${call.key}|${device.name}${settingsKey(settings)}${measured?.length === 0 ? "" : (measured?.join() ?? "?")}`;
  for (const { storage, geometry } of tensors) key += `|${storage.dtype}${geometry.id}`;
  const cached = signatures.get(key);
  if (cached) return cached;
  const template = {
    record: form.record,
    args,
    scalarCount: scalars.length,
    inplace,
    device: device.name,
    settings,
    measured,
  };
  try {
    return signatures.set(
      key,
      buildSignature(
        template,
        tensors.map(({ dtype, geometry }) => ({ dtype, geometry })),
      ),
    );
  } catch (error) {
    if (error instanceof ArgumentError)
      error.message = `${form.record.name}${form.inplace ? "_" : ""}: ${error.message}`;
    throw error;
  }
}

function run(call: BoundCall, device: Device, measured: readonly number[] | null): unknown {
  const signature = signatureOf(call, device, measured);
  const scalars = signature.draws > 0 ? [...call.scalars] : call.scalars;
  for (let draw = 0; draw < signature.draws; draw++) (call.generator ?? default_generator).draw(scalars);
  const outputs = applySignature(signature, call.tensors, scalars, device);
  if (call.requiresGrad) setRequiresGrad(outputs[0], true);
  const resolve = (slot: unknown): unknown =>
    slot instanceof OutputSlot ? outputs[slot.index] : slot instanceof TensorSlot ? call.tensors[slot.index] : slot;
  if (!Array.isArray(signature.result)) return resolve(signature.result);
  const result = mapLeaves(signature.result, resolve) as unknown[];
  const { returns } = call.form.record;
  if (measured && Array.isArray(returns))
    returns.forEach((field: string, index) => Reflect.set(result, field, result[index]));
  return result;
}

const UNMEASURED: readonly number[] = [];

function readAndFree(tensor: Tensor, reason: string): Promise<number[]> {
  const { dtype } = tensor;
  const reading = readElements(tensor, reason, (elements) =>
    Array.from<number | bigint, number>(decodeElements(elements, dtype), Number),
  );
  tensor.dispose();
  return reading;
}

async function runMeasured(call: BoundCall, device: Device, measure: Tensor): Promise<unknown> {
  const { name } = call.form.record;
  const versions = call.tensors.map(({ storage }) => storage.version);
  // The read ends a captured graph, and the call needs its arguments after that.
  for (const { storage } of call.tensors) storage.pending?.keep(storage);
  const measured = await readAndFree(measure, `the shape of ${name}'s result depends on data`);
  if (call.tensors.some(({ storage, disposed }, index) => disposed || storage.version !== versions[index])) {
    throw new StateError(`${name}: an argument was changed or freed before the result was awaited`);
  }
  return run(call, device, measured);
}

function checkNumbers({ form: { record, names }, args, scalars }: BoundCall): void {
  const numbers = args.map((arg, index) => [names[index], arg instanceof ScalarSlot ? scalars[arg.index] : undefined]);
  try {
    record.checkNumbers?.(Object.fromEntries(numbers));
  } catch (error) {
    if (error instanceof ArgumentError) error.message = `${record.name}: ${error.message}`;
    throw error;
  }
}

export const dispatch = (call: BoundCall, measured?: readonly number[] | null): unknown =>
  onlooker ? onlooker.callOperator(call, () => route(call, measured)) : route(call, measured);

function route(call: BoundCall, measured?: readonly number[] | null): unknown {
  const { record } = call.form;
  for (const tensor of call.tensors) checkAlive(tensor);
  if (record.checkNumbers) checkNumbers(call);
  if (call.tensors.some(isSharded) && !modes().capture?.ignoresSharding) return sharding.dispatch(call);
  const device = settleDevice(call);
  if (measured !== undefined) return run(call, device, measured);
  if (record.measure) {
    const [measure] = withModes({ grad: false }, () => run({ ...call, requiresGrad: false }, device, null)) as [
      Tensor | null,
    ];
    if (measure) return preserveModes(runMeasured(call, device, measure));
  }
  const result = run(call, device, UNMEASURED);
  if (!record.readsResult) return result;
  if (!(result instanceof Tensor)) return preserveModes(result);
  const isBool = result.dtype === "bool";
  return preserveModes(
    readAndFree(result, `${record.name} gives its answer to the host`).then(([value]) =>
      isBool ? value !== 0 : value,
    ),
  );
}

async function retryWithNumbers(forms: readonly Form[], args: readonly unknown[], tensor: Tensor): Promise<unknown> {
  const numbers = await tensor.tolist();
  let tensors = 0;
  // The first tensor is the operand, even if it is also given as a size.
  const replace = (leaf: unknown): unknown =>
    leaf instanceof Tensor && (tensors++ > 0 || args[0] !== tensor) && leaf === tensor ? numbers : leaf;
  return callForms(forms, mapLeaves(args, replace) as unknown[]);
}

/** PyTorch's `out`: the result is computed as usual, and copied. */
function callInto(
  forms: readonly Form[],
  args: readonly unknown[],
  { out, ...options }: Record<string, unknown>,
): unknown {
  const result = callForms(forms, [...args, options]);
  if (out === null || out === undefined) return result;
  const { name } = forms[0].record;
  const [targets, values] = [[out].flat(), [result].flat()];
  check(
    targets.length === values.length && values.every((value) => value instanceof Tensor),
    () => `${name}: out does not fit a result that is ${describeValue(result)}`,
  );
  values.forEach((value, index) => {
    const target: unknown = targets[index];
    check(
      target instanceof Tensor && target.shape.join() === value.shape.join() && canCast(value.dtype, target.dtype),
      () => `${name}: out must be able to hold ${describeValue(value)}, but is ${describeValue(target)}`,
    );
    check(!value.requires_grad, () => `${name}: out cannot be differentiated, but an argument requires grad`);
  });
  values.forEach((value, index) => (targets[index] as Tensor).copy_(value));
  return out;
}

/** Calls the first overload that the arguments fit. `measured` replays one half of a call whose shape depends on data. */
export function callForms(
  forms: readonly Form[],
  args: readonly unknown[],
  measured?: readonly number[] | null,
): unknown {
  let closest: Mismatch | undefined;
  for (const form of forms) {
    const bound = bindArguments(form, args);
    if ("form" in bound) return dispatch(bound, measured);
    if (!closest || (bound.readable && !closest.readable) || (bound.progress > closest.progress && !closest.readable))
      closest = bound;
  }
  const options = args.at(-1);
  if (isPlainObject(options) && "out" in options) return callInto(forms, args.slice(0, -1), options);
  invariant(closest, "an operator has no overloads");
  if (closest.readable && closest.progress > 0) return preserveModes(retryWithNumbers(forms, args, closest.readable));
  throw new ArgumentError(`${forms[0].record.name}${forms[0].inplace ? "_" : ""}: ${closest.message()}`);
}
