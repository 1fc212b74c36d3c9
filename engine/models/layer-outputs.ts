/** Runs a stack of layers, and collects what `output_hidden_states` and `output_attentions` ask for. */
import { modes, moveToScope } from "../host/index.ts";
import * as torch from "../index.ts";
import type { nn, Tensor } from "../index.ts";
import { temporaries } from "../torch/tensor/index.ts";

export interface LayerOutputs {
  /** The embeddings, and then each layer's result. The last is the model's, after any final norm. */
  readonly hidden_states?: Tensor[];
  /** Each layer's [batch, heads, queries, keys]. */
  readonly attentions?: Tensor[];
}

/** Of a model with an encoder and a decoder, where they are asked for. */
export type PairedOutputs = {
  readonly [Name in `${"encoder" | "decoder"}_${keyof LayerOutputs}` | "cross_attentions"]?: Tensor[];
};

type Wishes = Partial<Record<"output_hidden_states" | "output_attentions", unknown>>;

/** One pass's. */
export class Collector {
  readonly #scope = modes().scope;
  readonly #states: Tensor[] | undefined;
  readonly #attentions: Tensor[] | undefined;

  /** The call's wishes come before the config's. */
  constructor(inputs: Wishes = {}, config: object = {}) {
    const wants = (name: keyof Wishes): unknown => inputs[name] ?? (config as Wishes)[name];
    this.#states = wants("output_hidden_states") ? [] : undefined;
    this.#attentions = wants("output_attentions") ? [] : undefined;
  }

  /** `context`, with which `attend` also gives its weights to this, if they are wanted. */
  watching<Context extends object>(context: Context): Context {
    return this.#attentions ? { ...context, collector: this } : context;
  }

  /** @internal */
  addAttention(weights: Tensor): void {
    this.#attentions?.push(moveToScope(weights, this.#scope));
  }

  /**
   * Passes `x` through the layers, each with the arguments that `more` gives, and frees what they make on the way. In
   * training, `owner.gradient_checkpointing` makes them run again in the backward pass.
   */
  run<Layer extends nn.Module>(
    owner: nn.Module & { readonly gradient_checkpointing?: boolean },
    layers: Iterable<Layer>,
    x: Tensor,
    more: (index: number) => unknown[] = () => [],
  ): Tensor {
    return [...layers].reduce((input: Tensor, layer: nn.Module, index) => {
      this.#states?.push(input);
      const args = more(index);
      // A second run would write to the cache again.
      const hasEffects = this.#attentions ?? args.some((arg) => (arg as { cache?: unknown } | null)?.cache);
      const call = (...given: unknown[]): Tensor => layer(...given) as Tensor;
      const isRepeated = owner.gradient_checkpointing && owner.training && !hasEffects;
      return temporaries(() =>
        isRepeated ? torch.utils.checkpoint.checkpoint(call, input, ...args) : call(input, ...args),
      );
    }, x);
  }

  /** Only what was asked for is there. */
  outputs(last_hidden_state: Tensor): LayerOutputs & { last_hidden_state: Tensor } {
    return {
      last_hidden_state,
      ...(this.#states && { hidden_states: [...this.#states, last_hidden_state] }),
      ...(this.#attentions && { attentions: this.#attentions }),
    };
  }
}

/** The outputs of an encoder and of a decoder, whose layers attend to themselves and then to the encoder. */
export function paired_outputs(encoder: LayerOutputs, decoder: LayerOutputs): PairedOutputs {
  const outputs = {
    encoder_hidden_states: encoder.hidden_states,
    encoder_attentions: encoder.attentions,
    decoder_hidden_states: decoder.hidden_states,
    decoder_attentions: decoder.attentions?.filter((_, index) => index % 2 === 0),
    cross_attentions: decoder.attentions?.filter((_, index) => index % 2 === 1),
  };
  return Object.fromEntries(Object.entries(outputs).filter(([, tensors]) => tensors));
}
