// Int8 quantization
//
// Train a network on digits, calibrate it, and convert it to int8. See
// what each layer saves in size and time, and what error it adds.
//
// MNIST is by Yann LeCun and Corinna Cortes, from NIST's data, under
// CC BY-SA 3.0: https://creativecommons.org/licenses/by-sa/3.0/
import * as torch from "brazier";
import { nn, type Tensor } from "brazier";
import * as play from "brazier/playground";

const { convert_fx, get_default_qconfig_mapping, prepare_fx } =
  torch.ao.quantization;
torch.manual_seed(0);

const { width, steps, test_size } = play.bySize({
  tiny: { width: 2, steps: 1, test_size: 8 },
  small: { width: 32, steps: 60, test_size: 500 },
  large: { width: 32, steps: 180, test_size: 1000 },
});

// ---- A model in float32 ----

const { images, labels } = await play.mnist();
const pixels = images.unsqueeze(1).div(255);
const [test_x, test_y] = [pixels, labels].map((t) => t.get(`${-test_size}:`));

const convolution = (from: number, to: number): nn.Sequential =>
  new nn.Sequential(
    new nn.Conv2d(from, to, 3, { padding: 1 }),
    new nn.ReLU(),
    new nn.MaxPool2d(2),
  );
const layers = {
  conv1: convolution(1, width),
  conv2: convolution(width, 2 * width),
  hidden: new nn.Sequential(
    new nn.Flatten(),
    new nn.Linear(2 * width * 49, 8 * width),
    new nn.ReLU(),
  ),
  head: new nn.Sequential(new nn.Linear(8 * width, 10)),
};
const model = new nn.Sequential(layers);

const optimizer = new torch.optim.Adam(model.parameters(), { lr: 2e-3 });
for (let step = 0; step < steps; step++) {
  const [x, y] = [pixels, labels].map((t) => t.narrow(0, 32 * step, 32));
  const loss = nn.functional.cross_entropy(model(x), y);
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
  play.progress(step + 1, steps, `loss ${(await loss.item()).toFixed(2)}`);
}
model.eval().requires_grad_(false);

// ---- Quantizing ----

type Model = ((x: Tensor) => Tensor) & Pick<nn.Module, "state_dict">;

function quantize(float: nn.Sequential, samples: Tensor): Model {
  // Observers watch the input of each layer...
  const mapping = get_default_qconfig_mapping("x86");
  const prepared = prepare_fx(float, mapping, [samples]);
  // ...while typical data goes through...
  prepared(samples);
  // ...and then choose the range that its 8-bit values will cover.
  return convert_fx(prepared);
}

const kilobytes = (module: Model): number =>
  Object.values(module.state_dict()).reduce(
    (sum, t) => sum + (t.numel() * t.element_size()) / 1000,
    0,
  );

// Each is timed against a frozen float32 copy, which is fused as well.
async function compare(
  name: string,
  float: nn.Sequential,
  int8: Model,
  x: Tensor,
): Promise<number> {
  const frozen = torch.jit.freeze(torch.jit.trace(float, x));
  const [slow, fast] = await play.benchmark(name, {
    variants: { float32: () => frozen(x), int8: () => int8(x) },
    tolerance: 0.1,
  });
  const exact = frozen(x);
  const error = await int8(x).sub(exact).norm().div(exact.norm()).item();
  const sizes = [float, int8].map((m) => kilobytes(m).toFixed(1));
  const times = [slow, fast].map(({ time }) => time?.median.toFixed(2));
  console.log(
    `${name.padEnd(7)} ${sizes.join(" → ").padStart(15)} kB`,
    `${times.join(" → ").padStart(17)} ms`,
    `  error ${(100 * error).toFixed(2)}%`,
  );
  return 100 * error;
}

// ---- Layer by layer, each on the input that it gets in float32 ----

const batch = Math.min(test_size, 64);
let [samples, x] = [pixels, test_x].map((t) => t.get(`:${batch}`));
const quantized = quantize(model, samples);
await compare("model", model, quantized, x);

for (const [index, [name, layer]] of Object.entries(layers).entries()) {
  const error = await compare(name, layer, quantize(layer, samples), x);
  play.plot("Error by layer", index + 1, error, {
    xLabel: "layer",
    yLabel: "%",
  });
  [samples, x] = [layer(samples), layer(x)];
}

for (const [name, run] of Object.entries({
  float32: model,
  int8: quantized,
})) {
  const right = run(test_x).argmax(1).eq(test_y).float().mean();
  console.log(`${name}: ${(100 * (await right.item())).toFixed(1)}% right`);
}
