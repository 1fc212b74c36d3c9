// Vision Transformer
//
// Train a small ViT on handwritten digits, each cut into 16 patches.
//
// The model's source is in vit.ts: edit it, and run again.
import * as torch from "brazier";
import { ViTForImageClassification } from "brazier/models";
import * as play from "brazier/playground";
import { train } from "./shared/train.ts";

torch.manual_seed(0);
const digits = await play.mnist();
const images = digits.images.unsqueeze(1).div(255);
const batch = play.bySize({ tiny: 2, small: 16, large: 64 });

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

function loss_of_batch(): torch.Tensor {
  const rows = torch.randint(0, 6000, [batch]);
  const labels = digits.labels.get(rows);
  return model(images.get(rows), labels).loss as torch.Tensor;
}

const steps = play.bySize({ tiny: 1, small: 150, large: 150 });
await train(model, loss_of_batch, { steps, lr: 1e-3 });

const held_out = `6000:${6000 + 8 * batch}`;
const { logits } = torch.no_grad(() => model(images.get(held_out)));
const right = logits.argmax(1).eq(digits.labels.get(held_out));
console.log("accuracy on unseen digits:", await right.float().mean().item());
