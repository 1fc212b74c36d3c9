// Vision Transformer
//
// Train a small ViT on handwritten digits, each cut into 16 patches.
//
// The model's source is in vit.ts: edit it, and run again.
import * as torch from "brazier";
import { ViTForImageClassification } from "brazier/models";
import * as play from "brazier/playground";
import { loss_on_digits, print_accuracy } from "./shared/digits.ts";
import { train } from "./shared/train.ts";

torch.manual_seed(0);
const model = new ViTForImageClassification({
  image_size: 28,
  patch_size: 7,
  num_channels: 1,
  num_labels: 10,
  hidden_size: 48,
  intermediate_size: 96,
  num_attention_heads: 4,
  num_hidden_layers: play.bySize({ tiny: 1, small: 2, large: 4 }),
});

const steps = play.bySize({ tiny: 1, small: 150, large: 150 });
await train(model, () => loss_on_digits(model), { steps, lr: 1e-3 });
await print_accuracy(model);
