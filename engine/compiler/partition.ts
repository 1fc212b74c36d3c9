/** Splits a joint graph in two, choosing by a minimum cut what the forward pass saves and what is recomputed. */
import { ELEMENT_BYTES } from "../core/dtype.ts";
import { hint } from "../core/size.ts";
import { type Graph, isUnpacked, type Node, primitiveNamed, type Value } from "../ops/prims/index.ts";
import { isLoaderWork, needsMemory } from "./materialize.ts";
import { FlowNetwork } from "./min-cut.ts";
import { ancestors, extract, usersOf } from "./rewrite.ts";

/** A tensor that the forward pass had in hand: one of its inputs or outputs. */
export interface SavedSource {
  readonly from: "input" | "output";
  readonly index: number;
}

export interface Partition {
  /** Its outputs are the original ones, and then any others that are saved. */
  readonly forward: Graph;
  /** Its inputs are the saved values, and then the cotangents. */
  readonly backward: Graph;
  readonly saved: readonly SavedSource[];
}

export interface PartitionRequest {
  readonly inputs: number;
  readonly outputs: number;
  /** Inputs that the forward pass overwrites: saving one takes a copy. */
  readonly overwritten: ReadonlySet<number>;
}

function chooseSaved(joint: Graph, request: PartitionRequest): Value[] {
  const outputs = new Set(joint.outputs.slice(0, request.outputs));
  const gradients = joint.outputs.slice(request.outputs);
  const forwardNodes = ancestors(joint, outputs);
  const inForward = new Set(forwardNodes);
  const backwardNodes = ancestors(joint, gradients);

  // A node is the backward pass's own if it needs a cotangent, or is heavy and the forward pass does without it.
  const backwardOnly = new Set(joint.inputs.slice(request.inputs).map((input) => input.node));
  for (const node of backwardNodes) {
    const isHeavy = primitiveNamed(node.op).lower !== undefined && !inForward.has(node);
    if (isHeavy || node.inputs.some((input) => backwardOnly.has(input.node))) backwardOnly.add(node);
  }

  const [forwardUsers, backwardUsers] = [
    usersOf(forwardNodes),
    usersOf(backwardNodes.filter((node) => backwardOnly.has(node) || isLoaderWork(node))),
  ];
  const readers = (users: (value: Value) => readonly Node[], value: Value): Node[] =>
    users(value).flatMap((user) => (isLoaderWork(user) ? readers(users, user.outputs[0]) : [user]));
  const free = new Set([...outputs, ...joint.inputs.filter((_, index) => !request.overwritten.has(index))]);
  const weight = (value: Value): number => {
    if (free.has(value)) return 0;
    if (isLoaderWork(value.node)) return Infinity;
    const users = readers(forwardUsers, value);
    // What the forward pass writes anyway costs one more read; anything else costs a write too.
    const isWritten = users.length > 1 || users.some(needsMemory) || primitiveNamed(value.node.op).reads === "memory";
    return hint(value.numel) * ELEMENT_BYTES[value.dtype] * (isWritten ? 1 : 2);
  };
  const mustNotRecompute = (value: Value): boolean => {
    const { node } = value;
    if (node.op === "input" || primitiveNamed(node.op).lower) return true;
    // Recomputing is free only where it fuses into the consumer.
    return (
      inForward.has(node) &&
      node.inputs.length > 0 &&
      !isLoaderWork(node) &&
      !isUnpacked(node) &&
      readers(backwardUsers, value).some(needsMemory)
    );
  };

  const candidates = backwardNodes.filter((node) => !backwardOnly.has(node)).flatMap((node) => node.outputs);
  const entry = new Map(candidates.map((value, index) => [value, 2 * index]));
  const [source, sink] = [2 * candidates.length, 2 * candidates.length + 1];
  const network = new FlowNetwork(sink + 1);
  const feed = (input: Value, to: number): void => {
    const from = entry.get(input);
    if (from !== undefined) network.connect(from + 1, to, Infinity);
  };
  for (const [value, vertex] of entry) {
    network.connect(vertex, vertex + 1, weight(value));
    if (mustNotRecompute(value)) network.connect(source, vertex, Infinity);
    else for (const input of value.node.inputs) feed(input, vertex);
  }
  for (const node of backwardOnly) for (const input of node.inputs) feed(input, sink);
  for (const gradient of gradients) feed(gradient, sink);
  const sinkSide = network.sinkSide(source, sink);
  return candidates.filter((_, index) => !sinkSide[2 * index] && sinkSide[2 * index + 1]);
}

export function partition(joint: Graph, request: PartitionRequest): Partition {
  const inputs = joint.inputs.slice(0, request.inputs);
  const outputs = joint.outputs.slice(0, request.outputs);
  const values = chooseSaved(joint, request);
  const saved = values.map((value): SavedSource => {
    const index = value.node.op === "input" ? inputs.indexOf(value) : -1;
    if (index >= 0 && !request.overwritten.has(index)) return { from: "input", index };
    const existing = index < 0 ? outputs.indexOf(value) : -1;
    return { from: "output", index: existing >= 0 ? existing : outputs.push(value) - 1 };
  });
  return {
    forward: extract(joint, inputs, outputs),
    backward: extract(joint, [...values, ...joint.inputs.slice(request.inputs)], joint.outputs.slice(request.outputs)),
    saved,
  };
}
