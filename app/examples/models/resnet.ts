// ResNet
//
// Train a small ResNet on handwritten digits.
//
// The model's source is in resnet.ts: edit it, and run again.
import * as torch from "brazier";
import { ResNetForImageClassification } from "brazier/models";
import * as play from "brazier/playground";
import { loss_on_digits, print_accuracy } from "./shared/digits.ts";
import { train } from "./shared/train.ts";

torch.manual_seed(0);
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

const steps = play.bySize({ tiny: 1, small: 150, large: 150 });
await train(model, () => loss_on_digits(model), { steps, lr: 3e-3 });
await print_accuracy(model);
