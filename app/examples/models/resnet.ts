// ResNet
//
// Train a small ResNet on handwritten digits.
//
// The model's source is in resnet.ts: edit it, and run again.
import * as torch from "brazier";
import { ResNetForImageClassification } from "brazier/models";
import * as play from "brazier/playground";
import { train } from "./shared/train.ts";

torch.manual_seed(0);
const digits = await play.mnist();
const images = digits.images.unsqueeze(1).div(255);
const batch = play.bySize({ tiny: 2, small: 16, large: 64 });

const model = new ResNetForImageClassification({
  num_channels: 1,
  num_labels: 10,
  layer_type: "basic",
  embedding_size: 16,
  ...play.bySize({
    tiny: { depths: [1], hidden_sizes: [16] },
    small: { depths: [1, 1], hidden_sizes: [16, 32] },
    large: { depths: [2, 2], hidden_sizes: [32, 64] },
  }),
});

function loss_of_batch(): torch.Tensor {
  const rows = torch.randint(0, 6000, [batch]);
  const labels = digits.labels.get(rows);
  return model(images.get(rows), labels).loss as torch.Tensor;
}

const steps = play.bySize({ tiny: 1, small: 150, large: 150 });
await train(model, loss_of_batch, { steps, lr: 3e-3 });

const held_out = `6000:${6000 + 8 * batch}`;
const { logits } = torch.no_grad(() => model(images.get(held_out)));
const right = logits.argmax(1).eq(digits.labels.get(held_out));
console.log("accuracy on unseen digits:", await right.float().mean().item());
