/** Turns a graph of primitives into stages over buffers. */
import { invariant } from "../core/errors.ts";
import { denseLayout, isDense, type Layout, memoryOrder, range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import type { Computation, Operand } from "../ir/kernel.ts";
import { type AxisRole, SCALAR_TYPES } from "../ir/loop.ts";
import type { Place, PlanBuffer } from "../ir/plan.ts";
import {
  catPrimitive,
  type Coordinate,
  emptyPrimitive,
  type Graph,
  isNodeOf,
  type Lowering,
  type Node,
  permutePrimitive,
  primitiveNamed,
  reshapePrimitive,
  scalarPrimitive,
  type Value,
} from "../ops/prims/index.ts";
import { imageOrders, withInnermost } from "./channels-last.ts";
import { buildLoop, type LoopBuilder, type Memory } from "./loop-builder.ts";
import { chooseStored, isView } from "./materialize.ts";
import { usersOf } from "./rewrite.ts";
import type { Stage, TemplateStage } from "./stage.ts";

/** Where a graph's output goes. */
export type OutputSpec =
  /** New storage, with its axes in this order; with no order, the compiler picks one. */
  | { readonly kind: "fresh"; readonly order?: readonly number[] }
  /** A view of an input where that needs no kernel, else new storage. */
  | { readonly kind: "any" }
  /** Over an input, after everything has read it. */
  | { readonly kind: "write"; readonly input: number }
  /** A view that the caller makes itself. */
  | { readonly kind: "view" };

export interface LowerRequest {
  /** Buffers are numbered from 0 in order of first use. */
  readonly inputs: readonly Place[];
  readonly outputs: readonly OutputSpec[];
  readonly maxBuffers: number;
  readonly fuse: boolean;
  readonly prologues: boolean;
  readonly stored?: ReadonlySet<Value>;
}

export interface Lowered {
  readonly buffers: PlanBuffer[];
  readonly stages: readonly Stage[];
  readonly outputs: readonly (Place | null)[];
}

class GraphLowering implements Lowering, Memory {
  readonly buffers: PlanBuffer[] = [];
  readonly stages: Stage[] = [];
  /** The values that have been computed, or are being written. */
  readonly places = new Map<Value, Place>();
  readonly orders = new Map<Value, readonly number[] | undefined>();
  /** Values that are built where they end up: in an input, or in a concatenation. */
  readonly inherited = new Map<Value, Place>();
  node!: Node;
  private readonly afterTemplate: (() => void)[] = [];
  private readonly views = new Map<Value, Place | undefined>();
  private pending = {
    reads: new Set<number>(),
    writes: new Set<number>(),
    scalars: [] as TemplateStage["scalars"][number][],
  };

  find(value: Value): Place | undefined {
    const own = this.places.get(value);
    if (own || !isView(value.node)) return own;
    if (!this.views.get(value)) {
      const source = this.find(value.node.inputs[0]);
      const layout = source && primitiveNamed(value.node.op).restride?.(source.layout, value.node.attrs);
      this.views.set(value, source && layout ? { buffer: source.buffer, layout } : undefined);
    }
    return this.views.get(value);
  }

  reserve(value: Value, order?: readonly number[]): Place {
    let place = this.places.get(value);
    if (!place)
      this.places.set(
        value,
        (place = this.inherited.get(value) ?? this.allocate(value, this.orders.get(value) ?? order)),
      );
    return place;
  }

  allocate({ dtype, sizes, numel }: Value, order?: readonly number[]): Place {
    return { buffer: this.buffers.push({ dtype, count: numel }) - 1, layout: denseLayout(sizes, order) };
  }

  loop(sizes: readonly Size[], roles: readonly AxisRole[], build: (body: LoopBuilder, at: Coordinate[]) => void): void {
    if (!sizes.includes(0)) this.stages.push(buildLoop(sizes, roles, { memory: this, node: this.node }, build));
  }

  /** Computes `value` into `place`, which need not be its own. */
  fill(place: Place, value: Value): Place {
    if (isNodeOf(value.node, emptyPrimitive)) return place;
    this.loop(value.sizes, [], (body, coordinates) =>
      body.store(place, coordinates, body.read(value, { coordinates })),
    );
    return place;
  }

  copy(value: Value, output: Value): void {
    if (!this.inherited.has(output)) this.fill(this.reserve(output), value);
  }

  operand(value: Value, like?: Operand<Size>): Operand<Size> {
    const isOutput = value.node === this.node;
    const { buffer, layout } = isOutput
      ? this.reserve(value, like && memoryOrder(like))
      : (this.find(value) ?? this.fill(this.allocate(value), value));
    (isOutput ? this.pending.writes : this.pending.reads).add(buffer);
    return { buffer, offset: layout.offset, sizes: value.sizes, strides: layout.strides };
  }

  flatOperand(value: Value, initial?: Value): Operand<Size> {
    const own = initial ? this.reserve(value) : this.find(value);
    const place = own && isDense(own.layout, range(value.ndim)) ? own : this.allocate(value);
    if (place !== own || (initial && !this.inherited.has(value))) this.fill(place, initial ?? value);
    if (initial && own && place !== own) this.afterTemplate.push(() => this.move(value, place, own));
    this.pending.reads.add(place.buffer);
    if (initial) this.pending.writes.add(place.buffer);
    return { buffer: place.buffer, offset: place.layout.offset, sizes: [value.numel], strides: [1] };
  }

  /** Copies a value from one place to another. */
  move(value: Value, source: Place, target: Place): void {
    this.loop(value.sizes, [], (body, coordinates) =>
      body.store(target, coordinates, body.load(value, source, { coordinates })),
    );
  }

  scalar(value: Value | number): number {
    if (typeof value === "number") return this.pending.scalars.push({ source: { value }, type: "f32" }) - 1;
    const { node, known } = value;
    const source = isNodeOf(node, scalarPrimitive)
      ? { slot: node.attrs.slot }
      : known !== undefined && { value: known };
    invariant(source, "a template's scalar must be a plain number");
    return this.pending.scalars.push({ source, type: SCALAR_TYPES[value.dtype] }) - 1;
  }

  template(computation: Computation<Size>): void {
    this.stages.push({ kind: "template", computation, nodes: [this.node.id], ...this.pending });
    this.pending = { reads: new Set(), writes: new Set(), scalars: [] };
    for (const step of this.afterTemplate.splice(0)) step();
  }
}

/** The values of a chain of updates that leads from an input to what overwrites it, and that nothing else reads. */
function updatesInPlace(
  graph: Graph,
  request: LowerRequest,
  users: (value: Value) => readonly Node[],
  output: number,
  input: number,
): Value[] {
  const { buffer } = request.inputs[input];
  if (request.inputs.some((other, index) => index !== input && other.buffer === buffer)) return [];
  const chain: Value[] = [];
  let value = graph.outputs[output];
  if (graph.outputs.lastIndexOf(value) !== graph.outputs.indexOf(value)) return [];
  while (primitiveNamed(value.node.op).updatesFirstInput) {
    chain.push(value);
    const { inputs, outputs } = value.node;
    value = inputs[outputs.indexOf(value)];
    if (users(value).length > 1 || inputs.lastIndexOf(value) > inputs.indexOf(value) || graph.outputs.includes(value))
      return [];
  }
  return value === graph.inputs[input] ? chain : [];
}

/** Where a value must lie for this view of it to lie in `layout`. */
function behindView(view: Node, layout: Layout): Layout | undefined {
  const [{ sizes }] = view.inputs;
  if (isNodeOf(view, reshapePrimitive)) return reshapePrimitive.restride?.(layout, { sizes }) ?? undefined;
  if (!isNodeOf(view, permutePrimitive)) return undefined;
  return { ...layout, sizes, strides: sizes.map((_, axis) => layout.strides[view.attrs.order.indexOf(axis)]) };
}

/**
 * Has attention's backward pass write its gradients straight into the concatenation of them. A loop needs no such
 * help, since it fuses with its copy.
 */
function placePieces(lowering: GraphLowering, node: Node, owners: ReadonlyMap<Value, number>): boolean {
  if (!isNodeOf(node, catPrimitive)) return false;
  const [{ dim }, [output]] = [node.attrs, node.outputs];
  const { strides } = denseLayout(output.sizes, lowering.orders.get(output));
  const layouts = new Map<Value, Layout>();
  let start: Size = 0;
  for (let value of node.inputs) {
    let layout: Layout | undefined = { sizes: value.sizes, strides, offset: S.mul(start, strides[dim]) };
    start = S.add(start, value.sizes[dim]);
    for (; layout && isView(value.node); [value] = value.node.inputs) layout = behindView(value.node, layout);
    const [first = value] = layouts.keys();
    const isFree = !owners.has(value) && !lowering.inherited.has(value) && !layouts.has(value);
    if (!layout || !isFree || value.node.op !== "attention_backward" || value.node !== first.node) return false;
    layouts.set(value, layout);
  }
  const { buffer } = lowering.reserve(output);
  for (const [value, layout] of layouts) lowering.inherited.set(value, { buffer, layout });
  return true;
}

export function lower(graph: Graph, request: LowerRequest): Lowered {
  const lowering = new GraphLowering();
  graph.inputs.forEach((input, index) => {
    lowering.places.set(input, request.inputs[index]);
    lowering.buffers[request.inputs[index].buffer] = { dtype: input.dtype };
  });
  const inputBuffers = lowering.buffers.length;

  // An output that is a view of an input needs no work; the first other claim on a value gets its buffer.
  const users = usersOf(graph.nodes);
  const owners = new Map<Value, number>();
  const imageOrder = imageOrders(graph);
  for (const { outputs } of graph.nodes) for (const value of outputs) lowering.orders.set(value, imageOrder(value));
  const computed: Value[] = [];
  const outputs = request.outputs.map((spec, index): Place | null | undefined => {
    const value = graph.outputs[index];
    if (spec.kind === "view") return null;
    const view = spec.kind === "any" ? lowering.find(value) : undefined;
    if (view) return view;
    computed.push(value);
    if (spec.kind === "write") {
      for (const update of updatesInPlace(graph, request, users, index, spec.input)) {
        lowering.inherited.set(update, request.inputs[spec.input]);
      }
    } else if (value.node.op !== "input" && !owners.has(value)) {
      owners.set(value, index);
      lowering.orders.set(value, spec.kind === "fresh" ? (spec.order ?? imageOrder(value)) : undefined);
    }
    return undefined;
  });

  const stored = chooseStored(graph, {
    ...request,
    outputs: [...computed, ...(request.stored ?? [])],
    maxLoads: request.maxBuffers - 1,
  });
  const joined = new Set(graph.nodes.filter((node) => request.fuse && placePieces(lowering, node, owners)));
  for (const node of graph.nodes) {
    const [output] = node.outputs;
    lowering.node = node;
    if (node.op === "channels_last" && lowering.find(output)?.layout.strides[2] !== 1)
      lowering.places.set(output, lowering.fill(lowering.allocate(output, withInnermost(output, 2)), output));
    if (node.op === "input" || !stored.has(output) || joined.has(node)) continue;
    const primitive = primitiveNamed(node.op);
    if (!primitive.lower) {
      lowering.places.set(output, lowering.fill(lowering.allocate(output, lowering.orders.get(output)), output));
      continue;
    }
    if (node.outputs.some((result) => !result.sizes.includes(0))) primitive.lower(lowering, node);
    for (const result of node.outputs) lowering.reserve(result);
  }

  // Everything that reads an input is done before the first write to one.
  const sources = request.outputs.map((spec, index) => {
    const value = graph.outputs[index];
    if (outputs[index] !== undefined) return outputs[index];
    lowering.node = value.node;
    const place = lowering.reserve(value);
    const isOwn =
      spec.kind === "write"
        ? place.buffer >= inputBuffers || lowering.inherited.has(value)
        : owners.get(value) === index;
    return isOwn
      ? place
      : lowering.fill(lowering.allocate(value, spec.kind === "fresh" ? spec.order : undefined), value);
  });
  const results = request.outputs.map((spec, index) => {
    const [value, source] = [graph.outputs[index], sources[index]];
    if (spec.kind !== "write" || !source) return source;
    const target = request.inputs[spec.input];
    lowering.node = value.node;
    if (source !== target) lowering.move(value, source, target);
    return null;
  });
  return { buffers: lowering.buffers, stages: lowering.stages, outputs: results };
}
