// Stable Diffusion's UNet
//
// Train a small UNet to take the noise out of handwritten digits,
// given their labels as the prompt.
//
// The model's source is in unet.ts: edit it, and run again.
import * as torch from "brazier";
import { UNet2DConditionModel } from "brazier/models";
import * as play from "brazier/playground";
import { train } from "./shared/train.ts";

torch.manual_seed(0);
const digits = await play.mnist();
const images = digits.images.unsqueeze(1).div(255);

const batch = play.bySize({ tiny: 1, small: 4, large: 32 });
const levels = play.bySize({ tiny: 1, small: 2, large: 2 });

const model = new UNet2DConditionModel({
  in_channels: 1,
  out_channels: 1,
  block_out_channels: [16, 32].slice(0, levels),
  down_block_types: Array<string>(levels).fill("DownBlock2D"),
  up_block_types: Array<string>(levels).fill("UpBlock2D"),
  layers_per_block: 1,
  norm_num_groups: 4,
  attention_head_dim: 2,
  cross_attention_dim: 10,
});

// The prompt is the digit's label. Time runs from 0 (clean) to 1 (noise).
function denoise(rows: torch.Tensor, time: torch.Tensor): torch.Tensor[] {
  const F = torch.nn.functional;
  const clean = F.avg_pool2d(images.get(rows), 2);
  const noise = torch.randn_like(clean);
  const noisy = clean.lerp(noise, time.view(-1, 1, 1, 1));
  const prompt = torch.eye(10).get(digits.labels.get(rows)).unsqueeze(1);
  return [clean, noisy, model(noisy, time.mul(1000), prompt).sample];
}

function loss_of_batch(): torch.Tensor {
  const rows = torch.randint(0, 6000, [batch]);
  const [clean, , guess] = denoise(rows, torch.rand(batch));
  return torch.nn.functional.mse_loss(guess, clean);
}

const steps = play.bySize({ tiny: 1, small: 100, large: 100 });
await train(model, loss_of_batch, { steps, lr: 3e-3 });

const rows = torch.arange(6000, 6000 + batch);
const [, noisy, guess] = torch.no_grad(() =>
  denoise(rows, torch.full([batch], 0.25)),
);
play.image("Noisy", noisy);
play.image("Denoised", guess);
