import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import * as torch from "../../engine/index.ts";
import { runCommand, UsageError, wholeNumber } from "../support/cli.ts";
import { DEVICE_OPTIONS, deviceChoice, openDevice } from "../support/device.ts";

const USAGE = `Usage: node scripts/run.js scripts/checks/mnist.ts MNIST_SUBSET [--device D] [--compile] [--seed N] [--runs N]

Trains a small CNN for 3 epochs on a safetensors file of train_images, train_labels, test_images and test_labels.
Fails unless the mean test accuracy of the runs, whose seeds count up from N, is at least 94.5%. On 6,000 digits
PyTorch reaches 95.8%, with a standard deviation of 0.6 between seeds.`;

const [EPOCHS, BATCH, LEAST_ACCURACY] = [3, 64, 0.945];
const { nn } = torch;
const { DataLoader, TensorDataset } = torch.utils.data;

const pixels = (images: torch.Tensor): torch.Tensor => images.unsqueeze(1).div(255);

/** Gives the test accuracy. */
async function train(data: Record<string, torch.Tensor>, compile: boolean): Promise<number> {
  const module = new nn.Sequential(
    ...[new nn.Conv2d(1, 8, 3, { padding: 1 }), new nn.ReLU(), new nn.MaxPool2d(2)],
    ...[new nn.Conv2d(8, 16, 3, { padding: 1 }), new nn.ReLU(), new nn.MaxPool2d(2)],
    ...[new nn.Flatten(), new nn.Linear(784, 10)],
  );
  const model = compile ? torch.compile(module) : module;
  const optimizer = new torch.optim.Adam(module.parameters(), { lr: 3e-3 });
  const loader = new DataLoader(new TensorDataset(pixels(data.train_images), data.train_labels), BATCH, true);
  for (let epoch = 1; epoch <= EPOCHS; epoch++) {
    for (const [images, labels] of loader) {
      const loss = nn.functional.cross_entropy(model(images), labels);
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      await torch.synchronize();
    }
  }
  const guesses = torch.no_grad(() => model(pixels(data.test_images)).argmax(1));
  return guesses.eq(data.test_labels).float().mean().item();
}

await runCommand(USAGE, async () => {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      ...DEVICE_OPTIONS,
      compile: { type: "boolean" },
      verbose: { type: "boolean" },
      seed: { type: "string", default: "0" },
      runs: { type: "string", default: "3" },
    },
  });
  if (positionals.length !== 1) throw new UsageError("Name the file of digits.");
  await openDevice(deviceChoice(values));
  const data = torch.load(readFileSync(positionals[0]), { map_location: torch.get_default_device() }) as Record<
    string,
    torch.Tensor
  >;
  const [first, runs] = [wholeNumber("--seed", values.seed), wholeNumber("--runs", values.runs)];
  let mean = 0;
  for (let seed = first; seed < first + runs; seed++) {
    torch.manual_seed(seed);
    const accuracy = await train(data, values.compile ?? false);
    console.log(`seed ${seed}: accuracy ${(100 * accuracy).toFixed(1)}%`);
    mean += accuracy / runs;
  }
  console.log(`${values.device}, ${values.compile ? "compiled" : "eager"}: mean accuracy ${(100 * mean).toFixed(1)}%`);
  return mean >= LEAST_ACCURACY ? 0 : 1;
});
