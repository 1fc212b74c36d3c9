import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import * as torch from "../../engine/index.ts";
import { runCommand, UsageError, wholeNumber } from "../support/cli.ts";
import { DEVICE_OPTIONS, deviceChoice, openDevice } from "../support/device.ts";

const USAGE = `Usage: node scripts/run.js scripts/checks/mnist.ts MNIST_SUBSET [--device D] [--compile] [--seed N] [--runs N]

Trains a small CNN for 3 epochs on a safetensors file of train_images, train_labels, test_images and test_labels.
Fails unless the mean test accuracy of the runs, whose seeds count up from N, is at least 94.5%. On 6,000 digits
PyTorch reaches 95.8%, with a standard deviation of 0.6 between seeds. Each model is then quantized to int8, and
may lose at most 0.5 points.`;

const [EPOCHS, BATCH, LEAST_ACCURACY] = [3, 64, 0.945];
const [CALIBRATION_BATCHES, MOST_LOSS] = [8, 0.005];
const { nn } = torch;
const { convert_fx, get_default_qconfig_mapping, prepare_fx } = torch.ao.quantization;
const { DataLoader, TensorDataset } = torch.utils.data;

const pixels = (images: torch.Tensor): torch.Tensor => images.unsqueeze(1).div(255);

/** Gives the test accuracy in float32, and in int8. */
async function train(data: Record<string, torch.Tensor>, compile: boolean): Promise<number[]> {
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
  const batches = pixels(data.train_images).split(BATCH).slice(0, CALIBRATION_BATCHES);
  const prepared = prepare_fx(module.eval(), get_default_qconfig_mapping("x86"), [batches[0]]);
  for (const images of batches) prepared(images);
  const guesses = [model, convert_fx(prepared)].map((run) =>
    torch.no_grad(() => run(pixels(data.test_images)).argmax(1)),
  );
  return Promise.all(guesses.map((guess) => guess.eq(data.test_labels).float().mean().item()));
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
  let [mean, worstLoss] = [0, 0];
  for (let seed = first; seed < first + runs; seed++) {
    torch.manual_seed(seed);
    const [accuracy, quantized] = await train(data, values.compile ?? false);
    console.log(`seed ${seed}: accuracy ${(100 * accuracy).toFixed(1)}%, in int8 ${(100 * quantized).toFixed(1)}%`);
    worstLoss = Math.max(worstLoss, accuracy - quantized);
    mean += accuracy / runs;
  }
  console.log(`${values.device}, ${values.compile ? "compiled" : "eager"}: mean accuracy ${(100 * mean).toFixed(1)}%`);
  return mean >= LEAST_ACCURACY && worstLoss <= MOST_LOSS ? 0 : 1;
});
