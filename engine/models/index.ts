import "./built-ins.ts";

export { type Adjacency, GCNConv, SAGEConv } from "./graph-convolutions.ts";
export { GCN, GraphSAGE } from "./graph-networks.ts";
export * from "./auto.ts";
export { DynamicCache, StaticCache } from "./cache.ts";
export type { ChatMessage } from "./chat.ts";
export type { GenerateOutput } from "./generation.ts";
export { get_peft_model, type LoraConfig, PeftModel } from "./lora.ts";
export { SentenceTransformer } from "./sentences.ts";
export * as modeling from "./modeling.ts";
export {
  type BertConfig,
  BertForMaskedLM,
  BertForQuestionAnswering,
  BertForSequenceClassification,
  BertForTokenClassification,
  BertModel,
} from "./zoo/bert.ts";
export {
  type DistilBertConfig,
  DistilBertForMaskedLM,
  DistilBertForQuestionAnswering,
  DistilBertForSequenceClassification,
  DistilBertForTokenClassification,
  DistilBertModel,
} from "./zoo/distilbert.ts";
export {
  type CamembertConfig,
  CamembertForMaskedLM,
  type RobertaConfig,
  RobertaForMaskedLM,
  RobertaForQuestionAnswering,
  RobertaForSequenceClassification,
  RobertaForTokenClassification,
  RobertaModel,
} from "./zoo/roberta.ts";
export {
  type Gemma3Config,
  Gemma3ForCausalLM,
  Gemma3TextForSequenceClassification,
  Gemma3TextModel,
} from "./zoo/gemma3.ts";
export * from "./zoo/mistral.ts";
export { type Phi3Config, Phi3ForCausalLM, Phi3ForSequenceClassification, Phi3Model } from "./zoo/phi3.ts";
export * from "./zoo/qwen.ts";
export * from "./zoo/smollm3.ts";
export { type GPT2Config, GPT2ForSequenceClassification, GPT2LMHeadModel, GPT2Model } from "./zoo/gpt2.ts";
export { type LlamaConfig, LlamaForCausalLM, LlamaForSequenceClassification, LlamaModel } from "./zoo/llama.ts";
export { type ResNetConfig, ResNetForImageClassification, ResNetModel } from "./zoo/resnet.ts";
export { type T5Config, T5ForConditionalGeneration, T5Model } from "./zoo/t5.ts";
export { type UNet2DConditionConfig, UNet2DConditionModel } from "./zoo/unet.ts";
export { type ViTConfig, ViTForImageClassification, ViTModel } from "./zoo/vit.ts";
export { type WhisperConfig, WhisperForConditionalGeneration, WhisperModel } from "./zoo/whisper.ts";
export { Detector, type DetectorConfig } from "./zoo/yolov5.ts";
export type {
  GenerateOptions,
  GenerationConfig,
  LogitsProcessor,
  StoppingCriteria,
  Streamer,
} from "./generation-config.ts";
export * as audio from "./companions/audio.ts";
export * as einops from "./companions/einops.ts";
export * as text from "./companions/text.ts";
export * as vision from "./companions/vision.ts";
export { DownloadError } from "../protocol/download.ts";
export type { DownloadOptions, DownloadProgress, ModelSource } from "./hub/options.ts";
export { hf_hub_download } from "./hub/repository.ts";
export { Llama2cTokenizer, load_llama2c } from "./llama2c.ts";
export type { FromPretrainedOptions } from "./loading.ts";
export { TextStreamer } from "./streamer.ts";
export { AutoTokenizer, PreTrainedTokenizer } from "./tokenizer.ts";
