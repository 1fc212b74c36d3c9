/** From a bound call to its cached signature. */
import { ancestors } from "../../compiler/rewrite.ts";
import { buildSignature, type Signature } from "../../compiler/signature.ts";
import { BoundedCache } from "../../core/cache.ts";
import { defaultFloat, isFloat } from "../../core/dtype.ts";
import { ArgumentError } from "../../core/errors.ts";
import type { Settings } from "../../core/settings.ts";
import { mapLeaves } from "../../core/tree.ts";
import { ScalarSlot } from "../../ops/call.ts";
import { isNodeOf, scalarPrimitive } from "../../ops/prims/index.ts";
import type { BoundCall } from "../tensor/call.ts";
import type { Device } from "../tensor/devices.ts";
import { modes } from "../tensor/modes.ts";

const MAX_SIGNATURES = 4096;
const signatures = new BoundedCache<string, Signature>(MAX_SIGNATURES);

let lastSettings: Settings | undefined;
let lastSettingsKey = "";

export function settingsKey(settings: Settings): string {
  if (settings !== lastSettings) [lastSettings, lastSettingsKey] = [settings, JSON.stringify(settings)];
  return lastSettingsKey;
}

/** An int that is only ever read as a float is one. Otherwise `x.mul(1)` and `x.mul(0.5)` would be two graphs. */
function withIntsAsFloats(signature: Signature): Signature {
  const { call, inputs, outputs, program } = signature;
  if (call.scalarCount === 0) return signature;
  const scalars = ancestors(program.graph, program.graph.outputs, new Set()).filter((node) =>
    isNodeOf(node, scalarPrimitive),
  );
  let changes = false;
  const args = mapLeaves(call.args, (arg) => {
    if (!(arg instanceof ScalarSlot) || arg.dtype !== "int64") return arg;
    const reads = scalars.filter(({ attrs }) => attrs.slot === arg.index);
    if (reads.length === 0 || !reads.every(({ attrs }) => isFloat(attrs.dtype))) return arg;
    changes = true;
    return new ScalarSlot(arg.index, "float64");
  }) as unknown[];
  const other = changes ? buildSignature({ ...call, args }, inputs) : signature;
  return other.outputs.every(({ dtype }, index) => dtype === outputs[index].dtype) ? other : signature;
}

/** The layers above may have put other tensors in a call. */
function suits({ call: template, inputs }: Signature, { tensors, inplace }: BoundCall, device: Device): boolean {
  if (template.device !== device.name || template.inplace !== inplace || inputs.length !== tensors.length) return false;
  for (let i = 0; i < tensors.length; i++)
    if (inputs[i].geometry !== tensors[i].geometry || inputs[i].dtype !== tensors[i].storage.dtype) return false;
  return true;
}

/** Autocast and the other settings take effect here: they are part of the signature. */
export function signatureOf(call: BoundCall, device: Device, measured: readonly number[] | null): Signature {
  const { form, args, tensors, scalars, inplace } = call;
  const float = defaultFloat();
  const settings = float === "float32" ? modes().settings : { ...modes().settings, float };
  const memo = measured?.length === 0 ? call.memo : undefined;
  const within = settingsKey(settings);
  if (memo?.signature && memo.key === call.key && memo.settings === within && suits(memo.signature, call, device))
    return memo.signature;
  let key = `${call.key}|${device.name}${within}${measured?.length === 0 ? "" : (measured?.join() ?? "?")}`;
  for (const { storage, geometry } of tensors) key += `|${storage.dtype}${geometry.id}`;
  const cached = signatures.get(key);
  if (cached && memo) Object.assign(memo, { signature: cached, key: call.key, settings: within });
  if (cached) return cached;
  const { record } = form;
  const { prefersChannelsLast } = device.backend.runtime.target;
  const template = {
    record,
    args,
    scalarCount: scalars.length,
    inplace,
    device: device.name,
    prefersChannelsLast,
    settings,
    measured,
  };
  const inputs = tensors.map(({ dtype, geometry }) => ({ dtype, geometry }));
  try {
    return signatures.set(key, withIntsAsFloats(buildSignature(template, inputs)));
  } catch (error) {
    if (error instanceof ArgumentError) error.message = `${record.name}${form.inplace ? "_" : ""}: ${error.message}`;
    throw error;
  }
}
