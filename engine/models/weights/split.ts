/** Layers whose weight is past a GPU's limit for one buffer. Each part has some of its rows. */
import * as torch from "../../index.ts";
import { nn, type Tensor } from "../../index.ts";
import { builtIn } from "../../torch/tensor/scope.ts";

export abstract class SplitLayer extends nn.Module {
  parts: nn.ModuleList;

  constructor(parts: nn.Module[]) {
    super();
    this.parts = new nn.ModuleList(parts);
  }
}

export class SplitLinear extends SplitLayer {
  readonly in_features: number;
  readonly out_features: number;

  constructor(
    parts: nn.Module[],
    [outputs, inputs]: readonly number[],
    public bias: Tensor | null,
  ) {
    super(parts);
    this.in_features = inputs;
    this.out_features = outputs;
  }

  override forward(input: Tensor): Tensor {
    const output = torch.cat(
      [...this.parts].map((part) => part(input) as Tensor),
      -1,
    );
    return this.bias ? output.add(this.bias) : output;
  }
}

export class SplitEmbedding extends SplitLayer {
  readonly num_embeddings: number;
  readonly embedding_dim: number;

  /** All parts but the last have `rows` rows. */
  constructor(
    parts: nn.Module[],
    [count, width]: readonly number[],
    readonly rows: number,
  ) {
    super(parts);
    this.num_embeddings = count;
    this.embedding_dim = width;
  }

  override forward(input: Tensor): Tensor {
    const { rows } = this;
    const [first, ...others] = this.parts;
    // The two ends are left open, so that an index out of range is still an error.
    return others.reduce<Tensor>(
      (found, part, index) => {
        const own = input.sub((index + 1) * rows);
        const row = own.clamp(0, index + 1 < others.length ? rows - 1 : null);
        return (part(row) as Tensor).where(own.ge(0).unsqueeze(-1), found);
      },
      first(input.clamp_max(rows - 1)) as Tensor,
    );
  }
}

builtIn(SplitLinear, SplitEmbedding);
