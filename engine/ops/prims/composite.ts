import { definePrimitive, type VjpContext } from "./primitive.ts";
import { bind, graphInput, trace, type Value } from "./value.ts";

export interface Composite<A> {
  readonly name: string;
  /** Draws no random numbers: pass them in. */
  forward(inputs: readonly Value[], attrs: A): Value;
  /** May compute parts of `forward` again: equal nodes are merged, and the partitioner picks what to save. */
  vjp(context: VjpContext<A>): readonly (Value | null)[];
}

/** A function of primitives with a derivative of its own, for where the chain rule is unstable or slow. */
export function defineComposite<A = void>(composite: Composite<A>): (inputs: readonly Value[], attrs: A) => Value {
  const primitive = definePrimitive<A>({
    name: composite.name,
    infer: (inputs, attrs) => trace(() => [composite.forward(inputs.map(graphInput), attrs)]).outputs,
    decompose: (inputs, attrs) => [composite.forward(inputs, attrs)],
    vjp: composite.vjp,
  });
  return (inputs, attrs) => bind(primitive, inputs, attrs);
}

/** A composite of one tensor. `derivative` gets the incoming gradient, the input and the result. */
export function defineFunction(
  name: string,
  forward: (x: Value) => Value,
  derivative: (grad: Value, x: Value, y: Value) => Value,
): (x: Value) => Value {
  const composite = defineComposite({
    name,
    forward: ([x]) => forward(x),
    vjp: ({ grad, inputs: [x], output }) => [derivative(grad, x, output)],
  });
  return (x) => composite([x]);
}
