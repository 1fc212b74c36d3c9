import * as torch from "../../engine/index.ts";
import * as models from "../../engine/models/index.ts";
import type { Network } from "./networks.ts";

const F = torch.nn.functional;

type WithLoss = torch.nn.Module & { forward(inputs: object): models.modeling.ModelOutput };

const withLoss = (Model: new (config: never) => WithLoss): Network<WithLoss> => ({
  create: (config) => new Model(config),
  run(model, inputs) {
    const { logits, loss } = model(inputs);
    return { logits, loss: loss as torch.Tensor };
  },
});

const unet: Network<models.UNet2DConditionModel> = {
  create: (config) => new models.UNet2DConditionModel(config),
  run(model, { target, ...inputs }) {
    const { sample } = model(inputs);
    return { sample, loss: F.mse_loss(sample, target) };
  },
};

const detector: Network<models.Detector> = {
  create: (config) => new models.Detector(config),
  run(model, { images, target_p3, target_p4, target_p5 }) {
    const maps = model(images);
    const [p3, p4, p5] = maps;
    const loss = [target_p3, target_p4, target_p5]
      .map((target, scale) => F.binary_cross_entropy_with_logits(maps[scale], target))
      .reduce((sum, part) => sum.add(part));
    const decoded = model.training ? undefined : model.decode(maps);
    return { p3, p4, p5, loss, ...(decoded && { boxes: decoded.get("...", ":4"), scores: decoded.get("...", "4:") }) };
  },
};

export const ZOO_NETWORKS: Record<string, Network> = {
  "transformers.GPT2LMHeadModel": withLoss(models.GPT2LMHeadModel),
  "transformers.CamembertForMaskedLM": withLoss(models.CamembertForMaskedLM),
  "transformers.T5ForConditionalGeneration": withLoss(models.T5ForConditionalGeneration),
  "transformers.LlamaForCausalLM": withLoss(models.LlamaForCausalLM),
  "transformers.WhisperForConditionalGeneration": withLoss(models.WhisperForConditionalGeneration),
  "transformers.ViTForImageClassification": withLoss(models.ViTForImageClassification),
  "transformers.ResNetForImageClassification": withLoss(models.ResNetForImageClassification),
  "diffusers.UNet2DConditionModel": unet,
  "record_models.Detector": detector,
};
