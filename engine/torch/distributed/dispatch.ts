/** Runs an operator on DTensors: redistributes what its rule cannot take, and then calls it once for each rank. */
import { OutputSlot, type Signature } from "../../compiler/signature.ts";
import { invariant, StateError } from "../../core/errors.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import {
  type BoundCall,
  default_generator,
  deviceNamed,
  dispatch,
  isTransforming,
  modes,
  signatureOf,
} from "../../host/index.ts";
import { ScalarSlot, TensorSlot } from "../../ops/call.ts";
import { isTensor, type Tensor } from "../tensor/index.ts";
import { asComposite } from "./composites.ts";
import type { DTensor } from "./dtensor.ts";
import type { DeviceMesh } from "./mesh.ts";
import { Bucket, collect, isPlanning, isTracked, moved, positionsOf, redistribute, tidily } from "./redistribute.ts";
import { ruleFor } from "./rules/index.ts";
import type { Call, Rule } from "./rules/rule.ts";
import { coveringMesh, followLocals, isDTensor, shardedOf, shardsOf, shardsOn } from "./sharded.ts";
import { localShape, type Shards, type Spec } from "./spec.ts";
import { chooseStrategies } from "./strategy.ts";

declare module "../../host/index.ts" {
  interface Modes {
    /** Inside a data-parallel module: what stands in for each of its parameters. */
    readonly gathered?: ReadonlyMap<Tensor, Tensor>;
  }
}

function argumentsOf(bound: BoundCall, tensors: readonly Tensor[]): Record<string, unknown> {
  const { form, scalars, device, generator, requiresGrad } = bound;
  const resolve = (slot: unknown): unknown => {
    if (slot instanceof ScalarSlot) return slot.dtype === "bool" ? scalars[slot.index] !== 0 : scalars[slot.index];
    return slot instanceof TensorSlot ? tensors[slot.index] : slot;
  };
  const special: Record<string, unknown> = { device, generator, requiresGrad };
  const values = form.parameters.map(({ kind }, at) => special[kind] ?? mapLeaves(bound.args[at], resolve));
  return Object.fromEntries(form.names.map((name, at) => [name, values[at] ?? form.parameters[at].default ?? null]));
}

function describeCall(bound: BoundCall, signature: Signature): Call {
  const { form, tensors, args } = bound;
  const roles = form.names.flatMap((name, at) =>
    leavesOf(args[at]).flatMap((slot) => (slot instanceof TensorSlot ? [name] : [])),
  );
  const outputs = signature.returned.map(
    (slot) => (slot instanceof OutputSlot ? signature.outputs : signature.inputs)[slot.index].geometry.sizes,
  );
  return { name: form.record.name, args: argumentsOf(bound, tensors), tensors, roles, outputs, signature };
}

const warned = new Set<string>();

/** Finishing a pending sum is routine. Gathering what the user cut is worth a word, once for each operator. */
function report(bucket: Bucket, { name }: Call, sources: readonly Shards[]): void {
  bucket.report();
  const gather = bucket.forward.find(({ kind }) => kind === "all_gather" || kind === "all_to_all");
  if (!gather || warned.has(name) || isPlanning()) return;
  warned.add(name);
  const given = sources
    .filter(({ placements }) => placements.some((placement) => placement.is_shard()))
    .map(({ shape, placements }) => `[${shape.join(", ")}] as ${placements.join(" ")}`)
    .slice(0, 3);
  console.warn(
    `${name} cannot run on its tensors as they are sharded (${given.join("; ")}), so it needs an ${gather.kind} first.`,
  );
}

/** Each rank's results. Ranks that hold the same elements draw the same random numbers, and no others do. */
function runOnRanks(
  bound: BoundCall,
  call: Call,
  rule: Rule | undefined,
  inputs: readonly Shards[],
  outputs: readonly Spec[],
): Tensor[][] {
  const { mesh } = inputs[0];
  const generator = bound.generator ?? default_generator;
  const { draws } = call.signature;
  const state = generator.get_state();
  const differing = mesh.dims.filter((dim) => inputs.some(({ placements }) => !placements[dim].is_replicate()));
  return positionsOf(mesh).map((position) => {
    const stream = differing.reduce((index, dim) => index * mesh.shape[dim] + mesh.coordinate(position, dim), 0);
    if (draws > 0) generator.set_state({ ...state, offset: state.offset + stream * draws });
    const tensors = inputs.map(({ locals }) => locals[position]);
    const shapes = outputs.map((spec) => localShape(spec, position));
    const result =
      rule?.local?.({ args: argumentsOf(bound, tensors), inputs, position, outputs: shapes }) ??
      dispatch({ ...bound, tensors });
    const results = leavesOf(result).filter(isTensor);
    invariant(
      results.every(({ shape }, at) => shape.join() === shapes[at]?.join()),
      `the sharding rule of ${call.name} gave a shard of the wrong shape`,
    );
    return results;
  });
}

/** Puts what the ranks wrote into a redistributed copy of `target` where it belongs. */
function writeBack(target: Tensor, written: Shards, cause: string): void {
  if (!isDTensor(target)) return void target.copy_(collect(written, cause, true));
  const own = shardsOf(target);
  if (own.locals[0] !== written.locals[0])
    moved(written, own.placements, cause, true).locals.forEach((local, at) => own.locals[at].copy_(local));
  followLocals(target);
}

const readOnlyOf = (tensor: Tensor): string | undefined => (isDTensor(tensor) ? shardedOf(tensor).readOnly : undefined);

function propagate(bound: BoundCall, call: Call, mesh: DeviceMesh): unknown {
  const { name, signature, tensors } = call;
  const written = signature.outputs.flatMap((type) => (type.kind === "write" ? [type.input] : []));
  const reason = written.map((at) => readOnlyOf(tensors[at])).find(Boolean);
  if (reason) throw new StateError(`${name}: a write to this DTensor would be lost, since ${reason}`);
  const rule = ruleFor(call);
  const sources = tensors.map((tensor, at) => shardsOn(mesh, tensor, name, written.includes(at)));
  const operands = sources.map(({ placements, locals }, at) => ({
    placements,
    tracked: isTracked(locals),
    written: written.includes(at),
  }));
  const decisions = chooseStrategies(call, rule, operands, mesh.root);
  const placed = (side: "inputs" | "outputs", at: number): Spec["placements"] =>
    decisions.map((decision) => decision[side][at]);
  const bucket = new Bucket(name.replace("nn.functional.", ""), true);
  const inputs = sources.map((source, at) => redistribute(source, placed("inputs", at), bucket));
  report(bucket, call, sources);

  const specs = call.outputs.map((shape, at) => ({ mesh: mesh.root, shape, placements: placed("outputs", at) }));
  const results = runOnRanks(bound, call, rule, inputs, specs);
  for (const at of written) writeBack(tensors[at], inputs[at], name);
  const wrap = (slot: OutputSlot | TensorSlot, at: number): Tensor => {
    if (slot instanceof TensorSlot) return tensors[slot.index];
    const type = signature.outputs[slot.index];
    const sharesWith = (shards: Shards, position: number): boolean =>
      shards.locals[position].storage === results[position][at].storage;
    // A shard's strides are not the whole tensor's, so a rank may have a view where there must be a copy, or the reverse.
    const locals = results.map(({ [at]: local }, position) =>
      type.kind === "fresh" && sources.some((source) => sharesWith(source, position)) ? local.clone() : local,
    );
    const sharded = shardedOf(tensors.find(isDTensor) as DTensor);
    if (type.kind !== "view") return sharded.wrap({ ...specs[at], locals }, mesh, type.geometry);
    const isView = locals.every((_, position) => sharesWith(sources[type.input], position));
    const readOnly = isView
      ? readOnlyOf(tensors[type.input])
      : `${name} had to copy the shards to make it: write to its base, or redistribute that first`;
    return sharded.wrap({ ...specs[at], locals }, mesh, type.geometry, readOnly);
  };
  const made = signature.returned.map(wrap);
  let next = 0;
  const result = mapLeaves(signature.result, (leaf) =>
    leaf instanceof OutputSlot || leaf instanceof TensorSlot ? made[next++] : leaf,
  );
  const { returns } = bound.form.record;
  if (Array.isArray(returns) && Array.isArray(result))
    returns.forEach((field: string, at) => Reflect.set(result, field, result[at]));
  return result;
}

/** Operators that read values on the host get whole, plain tensors, and give plain results. */
function onWholeTensors(bound: BoundCall): unknown {
  const whole = (tensor: Tensor): Tensor =>
    isDTensor(tensor) ? collect(shardsOf(tensor), bound.form.record.name, true) : tensor;
  return dispatch({ ...bound, tensors: bound.tensors.map(whole) });
}

export function dispatchSharded(given: BoundCall): unknown {
  if (isTransforming())
    throw new StateError(
      `${given.form.record.name}: a torch.func transform cannot take a DTensor: use its full_tensor() outside the transform`,
    );
  const { gathered } = modes();
  const bound = { ...given, tensors: given.tensors.map((tensor) => gathered?.get(tensor) ?? tensor) };
  const { record } = bound.form;
  if (record.measure || record.readsResult) return onWholeTensors(bound);
  const sharded = bound.tensors.filter((tensor) => isDTensor(tensor));
  const device = bound.device ? deviceNamed(bound.device) : sharded[0].storage.device;
  // The signature of the whole call checks the shapes, and gives the results' without running anything.
  const call = describeCall(bound, signatureOf(bound, device, []));
  const { signature } = call;
  if (!signature.mutates && signature.result instanceof TensorSlot) return bound.tensors[signature.result.index];
  return tidily(() => {
    const result = asComposite(call);
    if (result !== undefined) return result;
    return propagate(bound, call, coveringMesh(sharded.map(({ device_mesh }) => device_mesh)));
  });
}
