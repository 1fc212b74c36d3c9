// Handwritten digits, for the zoo's classifiers.
import * as torch from "brazier";
import * as play from "brazier/playground";

type Classifier = (
  images: torch.Tensor,
  options: { labels?: torch.Tensor },
) => { loss?: torch.Tensor | null; logits: torch.Tensor };

const { images: pixels, labels } = await play.mnist();
const images = pixels.unsqueeze(1).div(255);
const batch = play.bySize({ tiny: 2, small: 16, large: 64 });
const TRAINING = 6000;

export function loss_on_digits(model: Classifier): torch.Tensor {
  const rows = torch.randint(0, TRAINING, [batch]);
  const options = { labels: labels.get(rows) };
  return model(images.get(rows), options).loss as torch.Tensor;
}

export async function print_accuracy(model: Classifier): Promise<void> {
  const unseen = `${TRAINING}:${TRAINING + 8 * batch}`;
  const { logits } = torch.no_grad(() => model(images.get(unseen), {}));
  const right = logits.argmax(1).eq(labels.get(unseen));
  console.log(
    "accuracy on unseen digits:",
    await right.float().mean().item(),
  );
}
