/** Gives tensors a backward pass that the front end computes. */
import { isFloat } from "../../core/dtype.ts";
import { checkWritable, gradientEdge, rebaseHistory, setHistory } from "../dispatch/history.ts";
import { SavedTensor } from "../dispatch/saved-tensor.ts";
import { callBack, type Steps } from "../tensor/steps.ts";
import { type Edge, type Gradients, gradientTypeOf, GradNode } from "../tensor/tape.ts";
import { aliasOf, type Tensor } from "../tensor/tensor.ts";

export interface FunctionCall {
  readonly name: string;
  /** Called back with a gradient or null for each output. It gives the same for each input. */
  readonly backward: unknown;
  /** Null for an argument that needs no gradient. */
  readonly inputs: readonly (Tensor | null)[];
  readonly outputs: readonly Tensor[];
  readonly saved: readonly (Tensor | null)[];
  /** The inputs that were overwritten, and the outputs that have no derivative. */
  readonly dirty: readonly Tensor[];
  readonly constant: readonly Tensor[];
}

export class FunctionNode extends GradNode {
  private saved: ({ readonly tensor: SavedTensor; readonly edge: Edge | null } | null)[] = [];

  private constructor(
    name: string,
    private readonly callee: unknown,
    next: readonly (Edge | null)[],
    outputs: readonly Tensor[],
  ) {
    super(`${name}Backward`, next, outputs.map(gradientTypeOf));
  }

  /** Gives the node, and for each output the tensor that has the history: a new one, unless it is a dirty input. */
  static attach({ name, backward, inputs, outputs, saved, dirty, constant }: FunctionCall): [FunctionNode, Tensor[]] {
    const next = inputs.map((input) => input && gradientEdge(input));
    const node = new FunctionNode(name, backward, next, outputs);
    const edges = new Map(inputs.map((input, index) => [input, next[index]]));
    node.retain();
    const connected = outputs.map((result, output) => {
      if (constant.includes(result) || !isFloat(result.dtype)) return aliasOf(result);
      const isDirty = dirty.includes(result);
      if (isDirty || !edges.has(result)) edges.set(result, { node, output });
      // A fresh tensor, since the result may be an input, or a view that was made under no_grad.
      const own = isDirty ? result : aliasOf(result);
      if (isDirty) checkWritable(result);
      (isDirty ? rebaseHistory : setHistory)(own, { node, output });
      return own;
    });
    node.saved = saved.map((tensor) => tensor && { tensor: new SavedTensor(tensor), edge: edges.get(tensor) ?? null });
    node.release();
    return [node, connected];
  }

  /** New tensors of what it saved. */
  unpack(): (Tensor | null)[] {
    return this.saved.map((saved) => saved && saved.tensor.verify(this).unpack(saved.edge));
  }

  override recomputer(): unknown {
    return this.saved.find((saved) => saved?.tensor.recomputer)?.tensor.recomputer;
  }

  backward(grads: readonly (Tensor | null)[]): Steps<Gradients> {
    return callBack(this.callee, ...grads);
  }

  override dropSaved(): void {
    for (const saved of this.saved) saved?.tensor.release();
  }
}
