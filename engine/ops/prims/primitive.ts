import { invariant } from "../../core/errors.ts";
import type { Layout } from "../../core/layout.ts";
import type { Size } from "../../core/size.ts";
import type { GraphNode, GraphOf, TensorType } from "../../ir/graph.ts";
import type { Computation, Operand } from "../../ir/kernel.ts";
import type { AxisRole, Combiner, Index, Instruction, Ref } from "../../ir/loop.ts";
import type { Value } from "./value.ts";

export type Node<A = unknown> = GraphNode<Value, A>;
export type Graph = GraphOf<Value>;

export interface VjpContext<A> {
  readonly inputs: readonly Value[];
  readonly attrs: A;
  readonly outputs: readonly Value[];
  /** One for each output; null where none arrived. */
  readonly grads: readonly (Value | null)[];
  /** The first output and its gradient, which is zeros if none arrived. */
  readonly output: Value;
  readonly grad: Value;
  /** Which inputs need a gradient. Others may be given too: unused work is removed. */
  readonly needs: readonly boolean[];
}

export interface BatchContext<A> {
  /** Those that `mapped` marks, at least one, have the batch as an extra first axis of `size`. */
  readonly inputs: readonly Value[];
  readonly mapped: readonly boolean[];
  readonly size: Size;
  readonly attrs: A;
  /** Adds the same primitive again. */
  rebind(inputs: readonly Value[], attrs: A): Value[];
}

/** All the rules of one primitive. Its attributes are plain data. */
export interface Primitive<A = unknown> {
  readonly name: string;
  infer(inputs: readonly Value[], attrs: A): readonly TensorType[];
  /**
   * One gradient for each input. It is summed over broadcast axes and cast for the input. It must be linear in the
   * incoming gradients. Without this rule or a `fallback`, the results are constants to autograd.
   */
  vjp?(context: VjpContext<A>): readonly (Value | null)[];
  /** The results for a whole batch, which is the first axis of each. Composites need none; undefined falls back. */
  batch?(context: BatchContext<A>): readonly Value[] | undefined;
  /** Makes it a composite: the node is replaced by this after differentiation. */
  decompose?(inputs: readonly Value[], attrs: A): readonly Value[];
  /** The same results from other primitives, for a transform that has no rule for this one. */
  fallback?(inputs: readonly Value[], attrs: A): readonly Value[];
  /** Makes it a view: the result's layout over the first input's storage, or null where that takes a copy. */
  restride?(layout: Layout, attrs: A): Layout | null;
  /** For a view: `base` after `value` was written through the view. */
  unview?(base: Value, value: Value, attrs: A): Value;
  /** For a view that may show an element more than once: `unview` then holds only if all of it was written. */
  readonly repeats?: boolean;
  /** One element of the result. Such a node can be computed inside any loop that needs it. */
  element?(body: Body, node: Node<A>, at: Point): Ref;
  /** The work of `element`, where an addition is 1. */
  readonly cost?: number;
  /** Emits the loops or the template of a node that has no `element`. */
  lower?(lowering: Lowering, node: Node<A>): void;
  /** How `lower` reads its inputs: inside its loop, in a template's loader (cheap work only), or from memory. */
  readonly reads?: "inline" | "loader" | "memory";
  /**
   * Whether `lower` starts from a copy of the first input, so that it may work in that input's place.
   * Each further result starts from the input at its position.
   */
  readonly updatesFirstInput?: boolean;
}

/** A position along one axis of a tensor, as a function of the loop's axes. */
export type Coordinate = Index<Size>;

export interface Point {
  readonly coordinates: readonly Coordinate[];
  /** Where it is false, the coordinates may be out of range and the value is not used. */
  readonly mask?: Ref;
}

/** Builds the body of one loop. */
export interface Body {
  emit(instruction: Instruction<Size>): Ref;
  /** Computes the value in place, or loads it. */
  read(value: Value, at: Point): Ref;
  write(value: Value, coordinates: readonly Coordinate[], x: Ref, combiner?: Combiner): void;
  /** `offset + Σ factor · coordinate`. */
  affine(offset: Size, ...terms: readonly (readonly [factor: Size, coordinate: Coordinate])[]): Coordinate;
  /** The coordinate that an `i32` holds. */
  fromRef(ref: Ref): Coordinate;
  toRef(coordinate: Coordinate): Ref;
  divMod(coordinate: Coordinate, divisor: Size): [quotient: Coordinate, remainder: Coordinate];
}

export interface Lowering {
  /** Emits a loop with an axis for each size. `build` gets their coordinates, and may be called more than once. */
  loop(sizes: readonly Size[], roles: readonly AxisRole[], build: (body: Body, at: Coordinate[]) => void): void;
  /** Fills `output` with `value`. */
  copy(value: Value, output: Value): void;
  /** Where an input lies, or where an output goes. A new output follows the memory order of `like`. */
  operand(value: Value, like?: Operand<Size>): Operand<Size>;
  /** The same as one axis of consecutive elements, in row-major order. An output starts as a copy of `initial`. */
  flatOperand(value: Value, initial?: Value): Operand<Size>;
  /** The slot that gives a template a number, or the value of a `scalar` node. */
  scalar(value: Value | number): number;
  template(computation: Computation<Size>): void;
}

const registry = new Map<string, Primitive>();

export function definePrimitive<A = undefined>(primitive: Primitive<A>): Primitive<A> {
  invariant(!registry.has(primitive.name), `the primitive ${primitive.name} is defined twice`);
  registry.set(primitive.name, primitive);
  return primitive;
}

export function primitiveNamed(name: string): Primitive {
  const primitive = registry.get(name);
  invariant(primitive, `there is no primitive named ${name}`);
  return primitive;
}

export const isNodeOf = <A>(node: Node, primitive: Primitive<A>): node is Node<A> => node.op === primitive.name;
