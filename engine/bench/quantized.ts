/** Frozen float32 models against their quantized forms. */
import * as torch from "../index.ts";
import { timedCall, upload } from "./contenders.ts";
import { checkSamples, sample } from "./expected.ts";
import { countOf, uniform } from "./problems.ts";
import type { Contender, HostTensor, Inputs, Scale, Workload } from "./workload.ts";

const F = torch.nn.functional;
const Q = torch.ao.quantization;
type Model = (x: torch.Tensor) => torch.Tensor;

interface Case {
  readonly x: HostTensor;
  readonly weights: Inputs;
  readonly flops: number;
  forward(x: torch.Tensor, weights: Record<string, torch.Tensor>): torch.Tensor;
  /** One element of the result, which has the input's shape, by plain loops. */
  at(position: number): number;
}

function weight(shape: number[], seed: number): HostTensor {
  return uniform(shape, seed, { spread: Math.sqrt(3 / countOf(shape.slice(1))) });
}

function dotRow({ shape, data }: HostTensor, row: number, vector: ArrayLike<number>): number {
  const length = countOf(shape.slice(1));
  let total = 0;
  for (let i = 0; i < length; i++) total += data[row * length + i] * vector[i];
  return total;
}

function mlp(tokens: number, width: number): Case {
  const x = uniform([tokens, width], 1);
  const [w1, w2] = [weight([4 * width, width], 2), weight([width, 4 * width], 3)];
  const [b1, b2] = [uniform([4 * width], 4, { spread: 0.1 }), uniform([width], 5, { spread: 0.1 })];
  const gelu = (v: number): number => 0.5 * v * (1 + Math.tanh(Math.sqrt(2 / Math.PI) * (v + 0.044715 * v ** 3)));
  const hiddenRows = new Map<number, HostTensor["data"]>();
  return {
    x,
    weights: { w1, b1, w2, b2 },
    flops: 16 * tokens * width ** 2,
    forward: (input, p) => F.linear(F.gelu(F.linear(input, p.w1, p.b1), { approximate: "tanh" }), p.w2, p.b2),
    at(position) {
      const [token, column] = [Math.floor(position / width), position % width];
      const row = x.data.subarray(token * width);
      const hidden = hiddenRows.get(token) ?? b1.data.map((bias, unit) => gelu(bias + dotRow(w1, unit, row)));
      hiddenRows.set(token, hidden);
      return b2.data[column] + dotRow(w2, column, hidden);
    },
  };
}

/** A block of ResNet with its batch norms already folded. Each layer is its filters' count and side. */
function residualBlock(images: number, side: number, layers: readonly (readonly [number, number])[]): Case {
  const channels = layers[layers.length - 1][0];
  const x = uniform([images, channels, side, side], 1, { centre: 0.5, spread: 0.5 });
  const filters = layers.map(([count, size], i) => weight([count, layers.at(i - 1)?.[0] ?? 0, size, size], 2 + i));
  const biases = layers.map(([count], i) => uniform([count], 9 + i, { spread: 0.1 }));
  /** What `level` reads at a pixel, in its filters' order. `first` is where the image starts. */
  function window(level: number, first: number, i: number, j: number): Float32Array {
    const [, depth, size] = filters[level].shape;
    const values = new Float32Array(depth * size ** 2);
    for (let tap = 0; tap < size ** 2; tap++) {
      const [r, s] = [i + Math.floor(tap / size) - (size >> 1), j + (tap % size) - (size >> 1)];
      if (Math.min(r, s) < 0 || Math.max(r, s) >= side) continue;
      const below = level > 0 && window(level - 1, first, r, s);
      for (let c = 0; c < depth; c++) {
        values[c * size ** 2 + tap] = below
          ? Math.max(0, biases[level - 1].data[c] + dotRow(filters[level - 1], c, below))
          : x.data[first + (c * side + r) * side + s];
      }
    }
    return values;
  }
  const last = layers.length - 1;
  return {
    x,
    weights: Object.fromEntries(
      layers.flatMap((_, i) => [
        [`w${i}`, filters[i]],
        [`b${i}`, biases[i]],
      ]),
    ),
    flops: filters.reduce((total, { data }) => total + 2 * images * side ** 2 * data.length, 0),
    forward: (input, p) =>
      layers.reduce((hidden, [, size], i) => {
        const output = F.conv2d(hidden, p[`w${i}`], p[`b${i}`], 1, size >> 1);
        return (i === last ? output.add(input) : output).relu();
      }, input),
    at(position) {
      const plane = Math.floor(position / side ** 2);
      const channel = plane % channels;
      const inputs = window(last, (plane - channel) * side ** 2, Math.floor(position / side) % side, position % side);
      return Math.max(0, x.data[position] + biases[last].data[channel] + dotRow(filters[last], channel, inputs));
    },
  };
}

const BASIC = [
  [128, 3],
  [128, 3],
] as const;
const BOTTLENECK = [
  [128, 1],
  [128, 3],
  [512, 1],
] as const;

type Conversion = (model: Model, x: torch.Tensor) => Model;

const frozen =
  (fast_math: boolean): Conversion =>
  (model, x) =>
    torch.jit.freeze(torch.jit.trace(model, x), { fast_math });

const quantized =
  (qconfig: InstanceType<typeof Q.QConfig>): Conversion =>
  (model, x) => {
    const prepared = Q.prepare_fx(model, new Q.QConfigMapping().set_global(qconfig), [x]);
    prepared(x).dispose();
    return Q.convert_fx(prepared);
  };

/** Of a result's size plus the typical size. Activations of 7 bits add noise of 2% to the MLP: this is five times that. */
const TOLERANCE = 0.1;

function workload(
  name: string,
  scale: Scale,
  detail: string,
  make: () => Case,
  forms: Record<string, Conversion>,
): Workload {
  return {
    name,
    detail,
    scales: [scale],
    prepare() {
      const { x, weights, flops, forward, at } = make();
      const contender = (convert: Conversion): Contender => {
        const input = upload(x);
        const tensors = Object.fromEntries(Object.entries(weights).map(([key, data]) => [key, upload(data)]));
        const model = convert((given) => forward(given, tensors), input);
        return timedCall(() => model(input), [input, ...Object.values(tensors)]);
      };
      const all = Object.entries({ float32: frozen(false), ...forms });
      return {
        flops,
        check: checkSamples(x.data.length, sample({ count: x.data.length, at }), TOLERANCE),
        variants: Object.fromEntries(all.map(([label, convert]) => [label, () => contender(convert)])),
      };
    },
  };
}

export function quantizedWorkloads(scale: Scale): Workload[] {
  const [tokens, images, width] = scale === "full" ? [8192, 128, 4096] : [128, 8, 1024];
  const int8 = quantized(Q.get_default_qconfig("x86"));
  const dynamic = quantized(Q.per_channel_dynamic_qconfig);
  return [
    workload("int8-mlp", scale, `${tokens} tokens, 768 to 3072 to 768`, () => mlp(tokens, 768), {
      int8,
      "int8, dynamic": dynamic,
    }),
    workload("int8-resnet18", scale, `a basic block on ${images}×128×28×28`, () => residualBlock(images, 28, BASIC), {
      int8,
    }),
    workload(
      "int8-resnet50",
      scale,
      `a bottleneck block on ${images}×512×28×28`,
      () => residualBlock(images, 28, BOTTLENECK),
      { int8 },
    ),
    workload("int8-decode", scale, `1 token, ${width} to ${4 * width} to ${width}`, () => mlp(1, width), {
      "bfloat16 weights": frozen(true),
      "int8 weights": quantized(Q.int8_weight_only()),
      "int8, dynamic": dynamic,
    }),
  ];
}
