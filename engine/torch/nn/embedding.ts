import { check } from "../../core/errors.ts";
import { bindCall, type Call, defineSignature, signatureOfFields } from "../../core/signature.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import type { Tensor } from "../tensor/index.ts";
import { normal_, zeros_ } from "./init.ts";
import { type Layer, layer, type LayerArguments, type LayerClass, signatureLike } from "./layer.ts";
import { Parameter } from "./parameter.ts";

type Maybe = number | null;

type TableSignature = (
  ...values: never[]
) => Pick<BagSettings, "num_embeddings" | "embedding_dim" | "padding_idx" | "_weight">;

interface Table<A> extends Layer<A> {
  weight: Parameter;
  reset_parameters(): void;
}

/** The base class of a table, which draws its weights unless they are given. */
function table<S extends TableSignature>(signature: S, printed: string): LayerClass<S, Table<ReturnType<S>>> {
  abstract class Bound extends layer<TableSignature>(signature, `=num_embeddings =embedding_dim ${printed}`) {
    weight = this.given._weight
      ? new Parameter(this.given._weight)
      : this.newParameter(this.num_embeddings, this.embedding_dim);

    constructor(...args: never[]) {
      super(...args);
      const { num_embeddings: rows, embedding_dim: width, padding_idx: padding } = this;
      const { shape } = this.weight;
      check(
        padding === null || (padding >= -rows && padding < rows),
        `padding_idx ${padding} is not among ${rows} rows`,
      );
      check(shape.join() === `${rows},${width}`, `the weights have shape [${shape}], not [${rows},${width}]`);
      if (padding !== null && padding < 0) this.padding_idx = padding + rows;
      if (!this.given._weight) this.reset_parameters();
    }

    reset_parameters(): void {
      normal_(this.weight);
      if (this.padding_idx !== null) zeros_(this.weight.detach().select(0, this.padding_idx));
    }
  }
  return Bound as unknown as LayerClass<S, Table<ReturnType<S>>>;
}

function sizesOf(embeddings: Tensor): [number, number] {
  check(embeddings.ndim === 2, () => `pretrained embeddings must be a matrix, but have shape [${embeddings.shape}]`);
  return [embeddings.shape[0], embeddings.shape[1]];
}

class EmbeddingSettings {
  constructor(
    public num_embeddings: number,
    public embedding_dim: number,
    public padding_idx: Maybe = null,
    public max_norm: Maybe = null,
    public norm_type = 2,
    public scale_grad_by_freq = false,
    public sparse = false,
    public _weight: Tensor | null = null,
    public _freeze = false,
  ) {}
}
const embedding = signatureOfFields(EmbeddingSettings);

const lookUp = signatureLike("embedding");
const pretrained = defineSignature((embeddings: Tensor, freeze = true, ...rest: Parameters<typeof lookUp>) => ({
  embeddings,
  freeze,
  ...lookUp(...rest),
}));

/** A table of vectors, looked up by index. */
export class Embedding extends table(embedding, "padding_idx? max_norm? norm_type? scale_grad_by_freq? sparse?") {
  constructor(...args: LayerArguments<typeof embedding>) {
    super(...args);
    this.weight.requires_grad_(!this._freeze);
  }

  static from_pretrained(...args: Call<typeof pretrained>): Embedding {
    const { embeddings, freeze, ...rest } = bindCall("Embedding.from_pretrained", pretrained, args);
    return new this(...sizesOf(embeddings), { _weight: embeddings, _freeze: freeze, ...rest });
  }

  override forward(input: Tensor): Tensor {
    const { weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse } = this;
    return F.embedding(input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse);
  }
}

type BagMode = "sum" | "mean" | "max";

class BagSettings {
  constructor(
    public num_embeddings: number,
    public embedding_dim: number,
    public max_norm: Maybe = null,
    public norm_type = 2,
    public scale_grad_by_freq = false,
    public mode: BagMode = "mean",
    public sparse = false,
    public _weight: Tensor | null = null,
    public include_last_offset = false,
    public padding_idx: Maybe = null,
  ) {}
}

/** The sum, mean or maximum of each bag of embeddings. */
export class EmbeddingBag extends table(
  signatureOfFields(BagSettings),
  "max_norm? norm_type? scale_grad_by_freq? mode padding_idx?",
) {
  static from_pretrained(
    embeddings: Tensor,
    { freeze = true, ...rest }: Partial<BagSettings & { freeze: boolean }> = {},
  ): EmbeddingBag {
    return new this(...sizesOf(embeddings), { ...rest, _weight: embeddings }).requires_grad_(!freeze);
  }

  override forward(input: Tensor, offsets: Tensor | null = null, per_sample_weights: Tensor | null = null): Tensor {
    const { max_norm, norm_type, scale_grad_by_freq, mode, sparse, include_last_offset, padding_idx } = this;
    const options = { max_norm, norm_type, scale_grad_by_freq, mode, sparse, include_last_offset, padding_idx };
    return F.embedding_bag(input, this.weight, offsets, { ...options, per_sample_weights });
  }
}
