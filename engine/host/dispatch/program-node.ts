import { valuesReachedFrom } from "../../compiler/differentiate.ts";
import type { HalfCopy } from "../../compiler/half-copies.ts";
import type { SavedSource } from "../../compiler/partition.ts";
import type { Gradient, Program } from "../../compiler/program.ts";
import { StateError } from "../../core/errors.ts";
import type { Graph } from "../../ops/prims/index.ts";
import { modes } from "../tensor/modes.ts";
import type { Located } from "../tensor/storage.ts";
import { type Edge, type GradientType, GradNode, type GraphCaller } from "../tensor/tape.ts";
import { aliasOf, release, type Tensor } from "../tensor/tensor.ts";
import { execute, type Invocation } from "./executor.ts";
import { inputsRead, untouchedOutputs } from "./graph-parts.ts";
import type { SavedTensor } from "./saved-tensor.ts";
import { executeInStep } from "./step-graph.ts";

export interface Runnable {
  readonly program: Program;
  readonly gradient: Gradient | null;
  /** The program's last inputs, which its caller does not pass. */
  readonly copies?: readonly HalfCopy[];
  /** For each input and output, whether PyTorch's backward pass would do without it, so that a program may overwrite it. */
  readonly mayBeWritten?: Readonly<Record<SavedSource["from"], readonly ((() => boolean) | undefined)[]>>;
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

  override recomputer(): unknown {
    return (modes().grad ? this.sources : this.saved).find(({ recomputer }) => recomputer)?.recomputer;
  }

  backward(grads: readonly (Tensor | null)[], callGraph: GraphCaller, asked?: readonly boolean[]): (Tensor | null)[] {
    const arrived = grads.map((grad) => grad !== null);
    this.arrived = arrived;
    const cotangents = grads.filter((grad) => grad !== null);
    const part = modes().grad ? this.gradient.differentiable(arrived, asked) : this.gradient.backward(arrived, asked);
    const results =
      "graph" in part ? this.runDifferentiably(part.graph, cotangents, callGraph) : this.run(part.program, cotangents);
    const byInput = new Array<Tensor | null>(this.next.length).fill(null);
    part.reached.forEach((input, index) => (byInput[input] = results[index]));
    return byInput;
  }

  private run(program: Program, cotangents: readonly Tensor[]): Tensor[] {
    // What only the other gradients need may have changed, or be gone.
    const isRead = inputsRead(program.graph);
    const inputs = [...this.saved.map((saved, index) => (isRead[index] ? saved.verify(this) : saved)), ...cotangents];
    const outputs =
      program.options.mode === "compiled"
        ? executeInStep(program, inputs, { ...this.invocation, step: "starts" })
        : execute(program, inputs, this.invocation);
    return outputs.map((output) => aliasOf(output as Located));
  }

  private runDifferentiably(graph: Graph, cotangents: readonly Tensor[], callGraph: GraphCaller): Tensor[] {
    // A later pass would not come by such an output.
    for (const output of this.gradient.program.options.mode === "eager" ? [] : this.watched())
      if (this.gradient.recomputesOutput(this.gradient.seeded[output]))
        throw new StateError("the gradient of this output of a compiled graph cannot be watched with create_graph");
    const edgeOf = ({ from, index }: SavedSource): Edge | null =>
      from === "input" ? this.next[index] : { node: this, output: this.gradient.seeded.indexOf(index) };
    this.sources.forEach((source, index) => inputsRead(graph)[index] && source.verify(this));
    const primals = this.gradient.halves.sources.map((source, index) => this.sources[index].unpack(edgeOf(source)));
    const results = callGraph(this.name(), graph, [...primals, ...cotangents], this.invocation);
    primals.forEach(release);
    return results;
  }

  override dependentsOf(output: number): number[] {
    const { program, seeded } = this.gradient;
    if (program.options.mode === "eager") return [];
    const values = seeded.map((index) => program.graph.outputs[index]);
    const reached = valuesReachedFrom(program.graph, [values[output]]);
    return values.flatMap((value, other) => (value !== values[output] && reached.has(value) ? [other] : []));
  }

  override outputsReaching(inputs: readonly boolean[]): boolean[] {
    const { program, seeded } = this.gradient;
    const reaching = program.gradient(inputs)?.seeded ?? [];
    return seeded.map((index) => reaching.includes(index));
  }

  /** One pass through a compiled graph leaves what eager mode would: all that its untouched outputs still need. */
  override dropSaved(isGone: boolean): void {
    const { gradient } = this;
    let open: readonly boolean[] | undefined;
    if (!isGone && this.outputs.length > 1 && gradient.program.options.mode === "compiled") {
      this.used = this.arrived.map((has, index) => has || this.used[index] === true);
      open = untouchedOutputs(gradient, this.used);
    }
    const savedNeeded = open && inputsRead(gradient.backward(open).program.graph);
    const sourcesNeeded = open && inputsRead(gradient.differentiable(open).graph);
    this.saved.forEach((saved, index) => savedNeeded?.[index] || saved.release());
    this.sources.forEach((source, index) => sourcesNeeded?.[index] || source.release());
  }
}
