import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import * as torch from "../../engine/index.ts";
import { runCommand, UsageError, wholeNumber } from "../support/cli.ts";
import { DEVICE_OPTIONS, deviceChoice, openDevice } from "../support/device.ts";

const USAGE = `Usage: node scripts/run.js scripts/checks/mnist.ts MNIST_SUBSET [--device D] [--compile] [--seed N]

Trains a small CNN for 3 epochs on a safetensors file of train_images, train_labels, test_images and test_labels.
Fails unless the test accuracy is at least 94.5% (on 6,000 digits, PyTorch reaches 95.8%).`;

const [EPOCHS, BATCH, LEAST_ACCURACY] = [3, 64, 0.945];
const { nn } = torch;
const { DataLoader, TensorDataset } = torch.utils.data;

await runCommand(USAGE, async () => {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      ...DEVICE_OPTIONS,
      compile: { type: "boolean" },
      verbose: { type: "boolean" },
      seed: { type: "string", default: "0" },
    },
  });
  if (positionals.length !== 1) throw new UsageError("Name the file of digits.");
  await openDevice(deviceChoice(values));
  torch.manual_seed(wholeNumber("--seed", values.seed));
  const data = torch.load(readFileSync(positionals[0]), { map_location: torch.get_default_device() }) as Record<
    string,
    torch.Tensor
  >;
  const pixels = (images: torch.Tensor): torch.Tensor => images.unsqueeze(1).div(255);

  const module = new nn.Sequential(
    ...[new nn.Conv2d(1, 8, 3, { padding: 1 }), new nn.ReLU(), new nn.MaxPool2d(2)],
    ...[new nn.Conv2d(8, 16, 3, { padding: 1 }), new nn.ReLU(), new nn.MaxPool2d(2)],
    ...[new nn.Flatten(), new nn.Linear(784, 10)],
  );
  const model = values.compile ? torch.compile(module) : module;
  const optimizer = new torch.optim.Adam(module.parameters(), { lr: 3e-3 });
  const loader = new DataLoader(new TensorDataset(pixels(data.train_images), data.train_labels), BATCH, true);
  const start = performance.now();
  for (let epoch = 1; epoch <= EPOCHS; epoch++) {
    let total = 0;
    for (const [images, labels] of loader) {
      const loss = nn.functional.cross_entropy(model(images), labels);
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      total += await loss.item();
    }
    console.log(`epoch ${epoch}: loss ${(total / loader.length).toFixed(3)}`);
  }
  const seconds = ((performance.now() - start) / 1000).toFixed(1);
  const guesses = torch.no_grad(() => model(pixels(data.test_images)).argmax(1));
  const accuracy = await guesses.eq(data.test_labels).float().mean().item();
  console.log(
    `${values.device}, ${values.compile ? "compiled" : "eager"}: accuracy ${(100 * accuracy).toFixed(1)}% after ${seconds} s`,
  );
  return accuracy >= LEAST_ACCURACY ? 0 : 1;
});
