/** Random convolutional networks. A GPU chooses the order of their images in memory, and finds their statistics in products. */
import { Random } from "../../../../kernels/testing/index.ts";
import { range } from "../../../core/layout.ts";
import { deviceNamed } from "../../../host/index.ts";
import * as torch from "../../../index.ts";

type Tensor = torch.Tensor;
const F = torch.nn.functional;

interface Builder {
  readonly random: Random;
  /** The next parameter. */
  weight(...shape: number[]): Tensor;
  /** The next running statistic. */
  running(channels: number): Tensor;
}

function convolve(x: Tensor, { random, weight }: Builder): Tensor {
  const [channels, space] = [x.size(1), x.shape.slice(2)];
  const outputs = random.pick([8, 16, 16, 24, 18]);
  const groups = channels % 2 === 0 && random.chance(0.15) ? 2 : 1;
  const taps = space.map(() => random.pick([1, 2, 3, 3]));
  const options = {
    stride: random.pick([1, 1, 2]),
    dilation: random.pick([1, 1, 1, 2]),
    padding: Math.min(...space) < 5 ? 2 : random.integer(0, 1),
    groups,
  };
  const bias = random.chance(0.5) ? weight(outputs) : null;
  if (x.numel() < 20_000 && random.chance(0.25)) {
    const filters = weight(channels, outputs / groups, ...taps);
    const back = [F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d][space.length - 1];
    return back(x, filters, bias, { ...options, padding: 0 });
  }
  return [F.conv1d, F.conv2d, F.conv3d][space.length - 1](
    x,
    weight(outputs, channels / groups, ...taps),
    bias,
    options,
  );
}

/** They are smooth, so that a rounding decides no gradient. */
const LAYERS: ((x: Tensor, builder: Builder) => Tensor)[] = [
  ...range(4).map(() => (x: Tensor, { running, weight }: Builder) => {
    const channels = x.size(1);
    return F.batch_norm(x, running(channels), running(channels), weight(channels), weight(channels), true).tanh();
  }),
  (x, { running }) => F.batch_norm(x, running(x.size(1)), running(x.size(1))),
  (x) => F.group_norm(x, 2),
  (x) => x.add(F.silu(x)),
  (x) =>
    x.mul(
      x
        .flatten(2)
        .mean(2)
        .sigmoid()
        .reshape(x.shape.map((size, axis) => (axis < 2 ? size : 1))),
    ),
  (x) => torch.cat([x, x.sin()], 1),
  (x) => x.softmax(1).add(x.cumsum(-1).div(4)),
  (x) => x.transpose(1, -1).contiguous().tanh().transpose(1, -1),
  (x) => (x.ndim === 4 ? F.avg_pool2d(x, 3, 2, 1) : x),
  (x) => (x.numel() < 20_000 ? F.interpolate(x, { scale_factor: 2 }) : x),
  (x, { weight }) => (x.ndim === 4 ? F.conv2d(x, weight(x.size(1), 1, 3, 3), { padding: 1, groups: x.size(1) }) : x),
];

/** The result, the running statistics, and the gradients of the image and the parameters. */
async function run(seed: number, device: "cpu" | "webgpu", compiles: boolean): Promise<Tensor[]> {
  torch.manual_seed(seed);
  const setup = new Random(seed);
  const space = setup.pick([[37], [9, 8], [7, 7], [12, 5], [56, 53], [4, 5, 4]]);
  const [isMixed, pools, isLast] = [0.75, 0.3, 0.2].map((share) => setup.chance(share));
  const drawn = (shape: number[], scale: number): Tensor =>
    torch.randn(shape, { device: "cpu" }).mul(scale).half().float().to(device);
  const image = drawn([setup.pick([1, 3, 8]), setup.pick([3, 8, 16]), ...space], 1).requires_grad_();
  const tensors: Tensor[] = [];
  const net = (input: Tensor): Tensor => {
    let count = 0;
    const next = (make: () => Tensor): Tensor => (tensors[count++] ??= make());
    const scaleOf = (shape: number[]): number => shape.slice(1).reduce((a, b) => a * b, 1) ** -0.5;
    const builder: Builder = {
      random: new Random(seed + 1),
      weight: (...shape) => next(() => drawn(shape, scaleOf(shape)).requires_grad_()),
      running: (channels) => next(() => drawn([channels], 1).abs().add(0.5)),
    };
    let x = input.ndim === 4 && isLast ? input.contiguous({ memory_format: "channels_last" }) : input;
    if (input.ndim === 4 && pools) x = F.max_pool2d(x, 3, 2, 1);
    for (let left = builder.random.integer(1, 3); left > 0; left--)
      x = builder.random.pick(LAYERS)(convolve(x, builder), builder);
    return x.float();
  };
  const enabled = isMixed && device !== "cpu";
  const forward = (body: typeof net): Tensor => torch.autocast({ dtype: torch.float16, enabled }, () => body(image));
  // This makes the parameters.
  const direction = drawn([...torch.no_grad(() => forward(net)).shape], 1);
  const result = forward(compiles ? torch.compile(net) : net);
  result.backward(direction);
  const seen = [result.detach(), image, ...tensors].map((tensor) => tensor.grad ?? tensor.detach());
  return Promise.all(seen.map((tensor) => tensor.cpu()));
}

const normOf = async (x: Tensor): Promise<number> => Number(await x.norm().item());

/** What differs between the GPU, in either mode, and the CPU in float32. */
export async function compareConvolutions(seed: number): Promise<string | undefined> {
  // Only a GPU with subgroup matrices would ask for it.
  deviceNamed("webgpu").backend.runtime.target.prefersChannelsLast = true;
  const expected = await run(seed, "cpu", false);
  // A bias in front of a batch norm has a gradient of 0, which is rounded at the scale of the others.
  const floor = Math.max(...(await Promise.all(expected.map(normOf)))) / 30;
  for (const compiles of [false, true]) {
    for (const [index, actual] of (await run(seed, "webgpu", compiles)).entries()) {
      const [error, size] = [await normOf(actual.sub(expected[index])), await normOf(expected[index])];
      if (!(error <= 1e-2 * Math.max(size, floor)))
        return `seed ${seed}, ${compiles ? "compiled" : "eager"}: tensor ${index}, of norm ${size}, is off by ${error}`;
    }
  }
  return undefined;
}
