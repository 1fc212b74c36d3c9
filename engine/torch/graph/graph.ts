/** The public form of a captured graph: operator calls with PyTorch's names, like `torch.fx`. */
import { OutputSlot } from "../../compiler/signature.ts";
import type { Origin } from "../../core/artifacts.ts";
import { memoize } from "../../core/cache.ts";
import { isFloat } from "../../core/dtype.ts";
import type { DeviceName, Settings } from "../../core/settings.ts";
import type { Size } from "../../core/size.ts";
import { leavesOf } from "../../core/tree.ts";
import {
  type Form,
  formOf,
  operatorTable,
  type RecordedCall,
  type ScalarValue,
  type Segment,
} from "../../host/index.ts";
import type { TensorType } from "../../ir/graph.ts";
import { ScalarSlot, TensorSlot } from "../../ops/call.ts";
import type { Tensor } from "../tensor/index.ts";

/** One tensor of a node's result, counted depth first. */
export class NodeValue {
  constructor(
    readonly node: Node,
    readonly index = 0,
  ) {}

  get type(): TensorType {
    return this.node.types[this.index];
  }

  toString(): string {
    const { node, index } = this;
    return node.op === "call_function" && node.returnsList ? `${node.name}[${index}]` : node.name;
  }
}

/** A number that a compiled function passes anew on each call. Only the graphs that a back end gets have these. */
export class RuntimeNumber {
  constructor(
    readonly slot: number,
    readonly example: ScalarValue,
    readonly isBoolean: boolean,
  ) {}
}

export type Argument = NodeValue | RuntimeNumber | Size | bigint | string | boolean | null | readonly Argument[];

interface NodeBase {
  /** Unique in its graph, and a valid identifier. */
  readonly name: string;
  readonly types: readonly TensorType[];
}

export interface PlaceholderNode extends NodeBase {
  readonly op: "placeholder";
}

/** A parameter, a buffer or a constant. */
export interface AttributeNode extends NodeBase {
  readonly op: "get_attr";
  /** Its `state_dict` key, or a made-up one. */
  readonly target: string;
  readonly tensor: Tensor;
  /** Made by the traced function and then written to, so each run starts from a copy. */
  readonly local?: boolean;
}

export interface CallNode extends NodeBase {
  readonly op: "call_function";
  /** The operator's path under `torch`, such as `nn.functional.gelu` or `add_`. */
  target: string;
  /** By PyTorch's parameter names. Those that were left out are absent. */
  args: Record<string, Argument>;
  readonly returnsList: boolean;
  /** The arguments that it overwrites. */
  readonly writes: readonly NodeValue[];
  /** Whether a result may share the storage of an argument. */
  readonly aliases: boolean;
  readonly random: boolean;
  /** Present where the call ran under another grad mode than the whole function. */
  readonly grad?: boolean;
  readonly settings: Settings;
  readonly origin: Origin;
  /** @internal Whether its numbers are floats even where they are whole, as Python's `2.0` beside integers. */
  readonly hasFloats?: boolean;
  /** @internal What data-dependent shapes were read as. */
  readonly measured?: readonly number[] | null;
  /** @internal For a call that the operator table does not have, such as one that `vmap` made. */
  readonly form?: Form;
}

export type Node = PlaceholderNode | AttributeNode | CallNode;

export interface Graph {
  /** In an order that can run. The placeholders come in the order of the arguments. */
  nodes: Node[];
  /** A tree of arrays and objects, with a `NodeValue` for each tensor. */
  output: unknown;
}

export const valuesIn = (tree: unknown): NodeValue[] => leavesOf(tree).filter((leaf) => leaf instanceof NodeValue);
export const writtenIn = ({ nodes }: Graph): NodeValue[] =>
  nodes.flatMap((node) => ("writes" in node ? node.writes : []));
export const inputsOf = (node: Node): NodeValue[] => (node.op === "call_function" ? valuesIn(node.args) : []);

/** Drops what the output does not need. Placeholders and writes stay. */
export function eliminateDeadCode({ nodes, output }: Graph): Graph {
  const live = new Set(valuesIn(output).map(({ node }) => node));
  for (const node of nodes.toReversed()) {
    if (node.op === "placeholder" || (node.op === "call_function" && node.writes.length > 0)) live.add(node);
    if (live.has(node)) for (const input of inputsOf(node)) live.add(input.node);
  }
  return { nodes: nodes.filter((node) => live.has(node)), output };
}

/** Hands out identifiers that differ from each other, and from the names that a printed script needs. */
export function nameMaker(taken: Iterable<string> = []): (hint: string) => string {
  const used = new Set(["torch", "var", "new", "in", "default", "forward", "inputs", ...taken]);
  const counts = new Map<string, number>();
  return (hint) => {
    const base = hint.replace(/\W/g, "_").replace(/^(?=\d)/, "_");
    let name = base;
    while (used.has(name)) name = `${base}_${counts.set(base, (counts.get(base) ?? 0) + 1).get(base)}`;
    used.add(name);
    return name;
  };
}

export interface Conversion {
  readonly name: (hint: string) => string;
  /** The node of each tensor from outside. The calls' results are added. */
  readonly values: Map<number, NodeValue>;
  /** What stands for each of the segment's integers. */
  readonly sizes: readonly Size[];
  /** What stands for each of its scalars. Without this they stay open. */
  readonly scalars?: readonly ScalarValue[];
  /** The grad mode that needs no mention. */
  readonly grad?: boolean;
}

function argumentsOf(call: RecordedCall, { values, sizes, scalars }: Conversion): Record<string, Argument> {
  const { record, args, device } = call.signature.call;
  let integer = call.firstInteger;
  const convert = (arg: unknown, kind: string): Argument => {
    if (arg instanceof TensorSlot) return values.get(call.inputs[arg.index]) as NodeValue;
    if (Array.isArray(arg)) return arg.map((entry) => convert(entry, kind));
    if (!(arg instanceof ScalarSlot)) return kind === "size" || kind === "sizes" ? sizes[integer++] : (arg as Argument);
    const [slot, isBoolean] = [call.firstSlot + arg.index, arg.dtype === "bool"];
    if (!scalars) return new RuntimeNumber(slot, call.scalars[arg.index], isBoolean);
    return isBoolean ? scalars[slot] !== 0 : scalars[slot];
  };
  const entries = Object.entries(record.params).flatMap(([name, { kind }], index): [string, Argument][] => {
    if (kind === "device") return [[name, device satisfies DeviceName]];
    return args[index] === undefined ? [] : [[name, convert(args[index], kind)]];
  });
  return Object.fromEntries(entries);
}

const unlistedForms = new WeakMap<object, Form>();

export function callNodes(segment: Segment, conversion: Conversion): CallNode[] {
  return segment.calls.map((call) => {
    const { signature, inputs, outputs, grad, origin } = call;
    const { record, inplace, settings, measured } = signature.call;
    const target = record.name + (inplace && !("inplace" in record.params) ? "_" : "");
    const listed = operatorTable().all.get(target) ?? [];
    const typeOf = (slot: OutputSlot | TensorSlot): TensorType => {
      const { dtype, geometry } =
        slot instanceof OutputSlot ? signature.outputs[slot.index] : signature.inputs[slot.index];
      return { dtype, sizes: geometry.sizes };
    };
    const node: CallNode = {
      op: "call_function",
      name: conversion.name(target.slice(target.lastIndexOf(".") + 1)),
      target,
      args: argumentsOf(call, conversion),
      types: signature.returned.map(typeOf),
      returnsList: Array.isArray(signature.result),
      writes: signature.outputs.flatMap((type) =>
        type.kind === "write" ? [conversion.values.get(inputs[type.input]) as NodeValue] : [],
      ),
      aliases: record.aliasing !== undefined || signature.mutates,
      random: signature.draws > 0,
      grad: grad === conversion.grad ? undefined : grad,
      settings,
      origin,
      hasFloats:
        !signature.inputs.some(({ dtype }) => isFloat(dtype)) &&
        signature.call.args.some((arg) => arg instanceof ScalarSlot && arg.dtype === "float64"),
      measured: record.measure ? measured : undefined,
      form: listed.some((form) => form.record === record)
        ? undefined
        : memoize(unlistedForms, record, () => formOf(record)),
    };
    signature.returned.forEach(
      (slot, index) =>
        slot instanceof OutputSlot && conversion.values.set(outputs[slot.index], new NodeValue(node, index)),
    );
    return node;
  });
}
