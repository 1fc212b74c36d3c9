/** The classes that choose a model by its config's `model_type`. */
import { check } from "../core/errors.ts";
import { handOut } from "../torch/tensor/blocks.ts";
import type { GenerativeModel } from "./generative.ts";
import type { ModelSource } from "./hub/options.ts";
import { type Json, openRepository } from "./hub/repository.ts";
import type { BaseModelOutput, ModelInputs, ModelOutput, SpanOutput } from "./inputs.ts";
import type { PairedOutputs } from "./layer-outputs.ts";
import {
  describeModel,
  fromPretrained,
  type FromPretrainedOptions,
  LOADING_OPTIONS,
  type ModelClass,
} from "./loading.ts";
import type { PreTrainedModel } from "./pretrained.ts";
import { constructHollow, freeModel } from "./weights/construct.ts";
import * as bert from "./zoo/bert.ts";
import * as distilbert from "./zoo/distilbert.ts";
import * as gemma3 from "./zoo/gemma3.ts";
import * as gpt2 from "./zoo/gpt2.ts";
import * as llama from "./zoo/llama.ts";
import * as mistral from "./zoo/mistral.ts";
import * as phi3 from "./zoo/phi3.ts";
import * as qwen from "./zoo/qwen.ts";
import * as resnet from "./zoo/resnet.ts";
import * as roberta from "./zoo/roberta.ts";
import * as smollm3 from "./zoo/smollm3.ts";
import * as t5 from "./zoo/t5.ts";
import * as vit from "./zoo/vit.ts";
import * as whisper from "./zoo/whisper.ts";
import * as torch from "../index.ts";

type Inputs = { [Name in keyof ModelInputs]?: ModelInputs[Name] | null };
type Arguments = [inputs: Inputs] | [first: torch.Tensor, more?: Inputs];

/** Any model whose call gives `Output`. */
export type ModelGiving<Output, Base = PreTrainedModel> = ((...args: Arguments) => Output) & Base;

/** By `model_type`. Several that share a class are joined by spaces. */
type Classes = Record<string, ModelClass<PreTrainedModel>>;

export class AutoClass<Model extends PreTrainedModel> {
  readonly #name: string;
  readonly #classes = new Map<unknown, ModelClass<Model>>();

  /** @internal */
  constructor(name: string, classes: Classes) {
    this.#name = name;
    for (const [types, Class] of Object.entries(classes))
      for (const type of types.split(" ")) this.register(type, Class);
  }

  /** Adds a class of your own, or puts it in the place of the zoo's. */
  register(model_type: string, Class: ModelClass<PreTrainedModel>): void {
    this.#classes.set(model_type, Class as ModelClass<Model>);
  }

  /** @internal */
  classFor(config: Json): ModelClass<Model> | undefined {
    return this.#classes.get(config?.model_type);
  }

  #choose(config: Json): ModelClass<Model> {
    const Class = this.classFor(config);
    check(
      Class,
      () =>
        `${this.#name} has no model for the model_type ${JSON.stringify(config?.model_type)}. It has ${[...this.#classes.keys()].join(", ")}`,
    );
    return Class;
  }

  from_pretrained(source: ModelSource, options: FromPretrainedOptions = {}): Promise<Model> {
    return fromPretrained((config) => this.#choose(config), source, options);
  }

  /** With newly initialised weights. */
  from_config(config: Json): Model {
    return new (this.#choose(config))(config as never);
  }
}

const ROBERTAS = "roberta xlm-roberta camembert";

export const AutoModel = new AutoClass<ModelGiving<BaseModelOutput & PairedOutputs>>("AutoModel", {
  bert: bert.BertModel,
  distilbert: distilbert.DistilBertModel,
  [ROBERTAS]: roberta.RobertaModel,
  "gemma3_text gemma3": gemma3.Gemma3TextModel,
  gpt2: gpt2.GPT2Model,
  llama: llama.LlamaModel,
  mistral: mistral.MistralModel,
  phi3: phi3.Phi3Model,
  qwen2: qwen.Qwen2Model,
  qwen3: qwen.Qwen3Model,
  smollm3: smollm3.SmolLM3Model,
  "t5 mt5": t5.T5Model,
  whisper: whisper.WhisperModel,
  resnet: resnet.ResNetModel,
  vit: vit.ViTModel,
});

type Writer = ModelGiving<ModelOutput, GenerativeModel>;

export const AutoModelForCausalLM = new AutoClass<Writer>("AutoModelForCausalLM", {
  "gemma3_text gemma3": gemma3.Gemma3ForCausalLM,
  gpt2: gpt2.GPT2LMHeadModel,
  llama: llama.LlamaForCausalLM,
  mistral: mistral.MistralForCausalLM,
  phi3: phi3.Phi3ForCausalLM,
  qwen2: qwen.Qwen2ForCausalLM,
  qwen3: qwen.Qwen3ForCausalLM,
  smollm3: smollm3.SmolLM3ForCausalLM,
});

export const AutoModelForSeq2SeqLM = new AutoClass<Writer>("AutoModelForSeq2SeqLM", {
  "t5 mt5": t5.T5ForConditionalGeneration,
  whisper: whisper.WhisperForConditionalGeneration,
});

export const AutoModelForSpeechSeq2Seq = new AutoClass<Writer>("AutoModelForSpeechSeq2Seq", {
  whisper: whisper.WhisperForConditionalGeneration,
});

type Classifier = ModelGiving<ModelOutput>;

export const AutoModelForMaskedLM = new AutoClass<Classifier>("AutoModelForMaskedLM", {
  bert: bert.BertForMaskedLM,
  distilbert: distilbert.DistilBertForMaskedLM,
  "roberta xlm-roberta": roberta.RobertaForMaskedLM,
  camembert: roberta.CamembertForMaskedLM,
});

export const AutoModelForSequenceClassification = new AutoClass<Classifier>("AutoModelForSequenceClassification", {
  bert: bert.BertForSequenceClassification,
  distilbert: distilbert.DistilBertForSequenceClassification,
  [ROBERTAS]: roberta.RobertaForSequenceClassification,
  gemma3_text: gemma3.Gemma3TextForSequenceClassification,
  gpt2: gpt2.GPT2ForSequenceClassification,
  llama: llama.LlamaForSequenceClassification,
  mistral: mistral.MistralForSequenceClassification,
  phi3: phi3.Phi3ForSequenceClassification,
  qwen2: qwen.Qwen2ForSequenceClassification,
  qwen3: qwen.Qwen3ForSequenceClassification,
  smollm3: smollm3.SmolLM3ForSequenceClassification,
});

export const AutoModelForTokenClassification = new AutoClass<Classifier>("AutoModelForTokenClassification", {
  bert: bert.BertForTokenClassification,
  distilbert: distilbert.DistilBertForTokenClassification,
  [ROBERTAS]: roberta.RobertaForTokenClassification,
});

export const AutoModelForQuestionAnswering = new AutoClass<ModelGiving<SpanOutput>>("AutoModelForQuestionAnswering", {
  bert: bert.BertForQuestionAnswering,
  distilbert: distilbert.DistilBertForQuestionAnswering,
  [ROBERTAS]: roberta.RobertaForQuestionAnswering,
});

export const AutoModelForImageClassification = new AutoClass<Classifier>("AutoModelForImageClassification", {
  resnet: resnet.ResNetForImageClassification,
  vit: vit.ViTForImageClassification,
});

export const AutoConfig = {
  /** A model's config.json, or what its GGUF file says, with the defaults of its type where the zoo has that. */
  from_pretrained(source: ModelSource, options: FromPretrainedOptions = {}): Promise<Json> {
    const read = async (): Promise<Json> => {
      const { config, checkpoint } = await describeModel(openRepository(source, options, LOADING_OPTIONS), options);
      checkpoint?.close();
      const Class = AutoModel.classFor(config);
      if (!Class) return config;
      const { model } = torch.device("meta", () => constructHollow(() => new Class(config as never)));
      freeModel(model);
      return model.config;
    };
    return handOut(read());
  },
};
