import type { SavedSource } from "../compiler/partition.ts";
import type { Gradient } from "../compiler/program.ts";
import { modes } from "../core/modes.ts";
import type { Graph } from "../prims/index.ts";
import { execute, type Invocation } from "./executor.ts";
import type { Located } from "./storage.ts";
import { type Edge, type GradientType, GradNode, type SavedTensor } from "./tape.ts";
import { aliasOf, type Tensor } from "./tensor.ts";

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
    const inputs = [...this.saved.map((saved) => saved.verify(this)), ...cotangents];
    return { reached, results: execute(program, inputs, this.invocation).map((output) => aliasOf(output as Located)) };
  }

  private runDifferentiably(
    arrived: readonly boolean[],
    cotangents: readonly Tensor[],
  ): { reached: readonly number[]; results: Tensor[] } {
    const { graph, sources, reached } = this.gradient.differentiable(arrived);
    const edgeOf = ({ from, index }: SavedSource): Edge | null =>
      from === "input" ? this.next[index] : { node: this, output: this.gradient.seeded.indexOf(index) };
    const primals = sources.map((source, index) => this.sources[index].unpack(this, edgeOf(source)));
    const results = callGraph(this.name(), graph, [...primals, ...cotangents], this.invocation);
    for (const primal of primals) primal.dispose();
    return { reached, results };
  }

  override release(): void {
    for (const saved of this.saved) saved.release();
    for (const source of this.sources) source.release();
  }
}
