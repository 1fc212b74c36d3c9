import { valuesReachedFrom } from "../../compiler/differentiate.ts";
import type { SavedSource } from "../../compiler/partition.ts";
import type { Gradient } from "../../compiler/program.ts";
import { modes } from "../../core/modes.ts";
import type { Graph } from "../../ops/prims/index.ts";
import { execute, type Invocation } from "./executor.ts";
import { hasUntouchedPart, inputsRead } from "./graph-parts.ts";
import type { Located } from "../tensor/storage.ts";
import { type Edge, type GradientType, GradNode, type SavedTensor } from "../tensor/tape.ts";
import { aliasOf, type Tensor } from "../tensor/tensor.ts";

type GraphCaller = (name: string, graph: Graph, tensors: readonly Tensor[], invocation: Invocation) => Tensor[];
let callGraph: GraphCaller;

/** The dispatcher supplies this: it builds these nodes, and a differentiable backward pass goes through it again. */
export function setGraphCaller(caller: GraphCaller): void {
  callGraph = caller;
}

/** The backward pass of an eager operator or of a compiled segment. */
export class ProgramNode extends GradNode {
  override readonly isPrivate = true;
  private readonly saved: SavedTensor[];
  private readonly sources: SavedTensor[];
  /** The outputs that had a gradient in the latest pass, and in any pass that did not retain the graph. */
  private arrived: readonly boolean[] = [];
  private used: readonly boolean[] = [];

  /** `save` takes one of the forward pass's inputs or outputs. */
  constructor(
    label: string,
    private readonly gradient: Gradient,
    private readonly invocation: Invocation,
    next: readonly (Edge | null)[],
    outputs: readonly GradientType[],
    save: (source: SavedSource) => SavedTensor,
  ) {
    super(label, next, outputs);
    this.saved = gradient.halves.saved.map(save);
    this.sources = gradient.halves.sources.map(save);
  }

  backward(grads: readonly (Tensor | null)[]): (Tensor | null)[] {
    const arrived = grads.map((grad) => grad !== null);
    this.arrived = arrived;
    const cotangents = grads.filter((grad) => grad !== null);
    const { reached, results } = modes().grad
      ? this.runDifferentiably(arrived, cotangents)
      : this.run(arrived, cotangents);
    const byInput = new Array<Tensor | null>(this.next.length).fill(null);
    reached.forEach((input, index) => (byInput[input] = results[index]));
    return byInput;
  }

  private run(
    arrived: readonly boolean[],
    cotangents: readonly Tensor[],
  ): { reached: readonly number[]; results: Tensor[] } {
    const { program, reached } = this.gradient.backward(arrived);
    // What only the other outputs need may have changed, but it must still be there.
    const isRead = inputsRead(program.graph);
    const inputs = [...this.saved.map((saved, index) => saved.verify(this, isRead[index])), ...cotangents];
    return { reached, results: execute(program, inputs, this.invocation).map((output) => aliasOf(output as Located)) };
  }

  private runDifferentiably(
    arrived: readonly boolean[],
    cotangents: readonly Tensor[],
  ): { reached: readonly number[]; results: Tensor[] } {
    const { graph, sources, reached } = this.gradient.differentiable(arrived);
    const edgeOf = ({ from, index }: SavedSource): Edge | null =>
      from === "input" ? this.next[index] : { node: this, output: this.gradient.seeded.indexOf(index) };
    const primals = sources.map((source, index) =>
      this.sources[index].unpack(this, edgeOf(source), inputsRead(graph)[index]),
    );
    const results = callGraph(this.name(), graph, [...primals, ...cotangents], this.invocation);
    for (const primal of primals) primal.dispose();
    return { reached, results };
  }

  override dependentsOf(output: number): number[] {
    const { program, seeded } = this.gradient;
    if (program.options.mode === "eager") return [];
    const values = seeded.map((index) => program.graph.outputs[index]);
    const reached = valuesReachedFrom(program.graph, [values[output]]);
    return values.flatMap((value, other) => (value !== values[output] && reached.has(value) ? [other] : []));
  }

  override release(): void {
    if (this.outputs.length > 1 && this.gradient.program.options.mode === "compiled") {
      this.used = this.arrived.map((has, index) => has || this.used[index] === true);
      if (this.used.includes(false) && hasUntouchedPart(this.gradient, this.used)) return;
    }
    for (const saved of this.saved) saved.release();
    for (const source of this.sources) source.release();
  }
}
