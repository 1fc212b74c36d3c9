import { check } from "../../core/errors.ts";
import { bindCall, type Call, defineSignature } from "../../core/signature.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import type { Tensor } from "../tensor/index.ts";
import { normal_, zeros_ } from "./init.ts";
import { layer, type LayerArguments } from "./layer.ts";
import { Parameter } from "./parameter.ts";

type Maybe = number | null;

const SIZES = "=num_embeddings =embedding_dim";

interface Table {
  num_embeddings: number;
  embedding_dim: number;
  padding_idx: Maybe;
  weight: Parameter;
  reset_parameters(): void;
}

/** Checks a new table and wraps its padding index. Unless the weights were given, it draws them. */
function prepare(table: Table, isGiven: boolean): void {
  const { num_embeddings: rows, embedding_dim: width, padding_idx: padding, weight } = table;
  check(
    padding === null || (padding >= -rows && padding < rows),
    () => `padding_idx ${padding} is not among ${rows} rows`,
  );
  check(
    weight.shape.join() === `${rows},${width}`,
    () => `the weights have shape [${weight.shape}], not [${rows},${width}]`,
  );
  if (padding !== null && padding < 0) table.padding_idx = padding + rows;
  if (!isGiven) table.reset_parameters();
}

function reset({ weight, padding_idx }: Table): void {
  normal_(weight);
  if (padding_idx !== null) zeros_(weight.detach().select(0, padding_idx));
}

function sizesOf(embeddings: Tensor): [number, number] {
  check(embeddings.ndim === 2, () => `pretrained embeddings must be a matrix, but have shape [${embeddings.shape}]`);
  return [embeddings.shape[0], embeddings.shape[1]];
}

const embedding = defineSignature(
  (
    num_embeddings: number,
    embedding_dim: number,
    padding_idx: Maybe = null,
    max_norm: Maybe = null,
    norm_type = 2,
    scale_grad_by_freq = false,
    sparse = false,
    _weight: Tensor | null = null,
    _freeze = false,
  ) => ({
    num_embeddings,
    embedding_dim,
    padding_idx,
    max_norm,
    norm_type,
    scale_grad_by_freq,
    sparse,
    _weight,
    _freeze,
  }),
);

const pretrained = defineSignature(
  (
    embeddings: Tensor,
    freeze = true,
    padding_idx: Maybe = null,
    max_norm: Maybe = null,
    norm_type = 2,
    scale_grad_by_freq = false,
    sparse = false,
  ) => ({ embeddings, freeze, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse }),
);

/** A table of vectors, looked up by index. */
export class Embedding extends layer(
  embedding,
  `${SIZES} padding_idx? max_norm? norm_type? scale_grad_by_freq? sparse?`,
) {
  weight = this.given._weight
    ? new Parameter(this.given._weight)
    : this.newParameter(this.num_embeddings, this.embedding_dim);

  constructor(...args: LayerArguments<typeof embedding>) {
    super(...args);
    prepare(this, this.given._weight !== null);
    this.weight.requires_grad_(!this._freeze);
  }

  static from_pretrained(...args: Call<typeof pretrained>): Embedding {
    const { embeddings, freeze, ...rest } = bindCall("Embedding.from_pretrained", pretrained, args);
    return new this(...sizesOf(embeddings), { _weight: embeddings, _freeze: freeze, ...rest });
  }

  reset_parameters(): void {
    reset(this);
  }

  override forward(input: Tensor): Tensor {
    return F.embedding(
      input,
      this.weight,
      this.padding_idx,
      this.max_norm,
      this.norm_type,
      this.scale_grad_by_freq,
      this.sparse,
    );
  }
}

type BagMode = "sum" | "mean" | "max";

const bag = defineSignature(
  (
    num_embeddings: number,
    embedding_dim: number,
    max_norm: Maybe = null,
    norm_type = 2,
    scale_grad_by_freq = false,
    mode: BagMode = "mean",
    sparse = false,
    _weight: Tensor | null = null,
    include_last_offset = false,
    padding_idx: Maybe = null,
  ) => ({
    num_embeddings,
    embedding_dim,
    max_norm,
    norm_type,
    scale_grad_by_freq,
    mode,
    sparse,
    _weight,
    include_last_offset,
    padding_idx,
  }),
);

/** The sum, mean or maximum of each bag of embeddings. */
export class EmbeddingBag extends layer(bag, `${SIZES} max_norm? norm_type? scale_grad_by_freq? mode padding_idx?`) {
  weight = this.given._weight
    ? new Parameter(this.given._weight)
    : this.newParameter(this.num_embeddings, this.embedding_dim);

  constructor(...args: LayerArguments<typeof bag>) {
    super(...args);
    prepare(this, this.given._weight !== null);
  }

  static from_pretrained(
    embeddings: Tensor,
    { freeze = true, ...rest }: Partial<ReturnType<typeof bag> & { freeze: boolean }> = {},
  ): EmbeddingBag {
    return new this(...sizesOf(embeddings), { ...rest, _weight: embeddings }).requires_grad_(!freeze);
  }

  reset_parameters(): void {
    reset(this);
  }

  override forward(input: Tensor, offsets: Tensor | null = null, per_sample_weights: Tensor | null = null): Tensor {
    const { max_norm, norm_type, scale_grad_by_freq, mode, sparse, include_last_offset, padding_idx } = this;
    const options = { max_norm, norm_type, scale_grad_by_freq, mode, sparse, include_last_offset, padding_idx };
    return F.embedding_bag(input, this.weight, offsets, { ...options, per_sample_weights });
  }
}
