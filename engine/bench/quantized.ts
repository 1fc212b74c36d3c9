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

/** ResNet's basic block, with its batch norms already folded. */
function residualBlock(images: number, channels: number, side: number): Case {
  const x = uniform([images, channels, side, side], 1, { centre: 0.5, spread: 0.5 });
  const [w1, w2] = [2, 3].map((seed) => weight([channels, channels, 3, 3], seed));
  const [b1, b2] = [4, 5].map((seed) => uniform([channels], seed, { spread: 0.1 }));
  /** The window around a pixel, in the filters' order. `column` gives all channels of a pixel. */
  function patch(i: number, j: number, column: (i: number, j: number) => HostTensor["data"]): Float32Array {
    const values = new Float32Array(9 * channels);
    for (let tap = 0; tap < 9; tap++) {
      const [r, s] = [i + Math.floor(tap / 3) - 1, j + (tap % 3) - 1];
      if (Math.min(r, s) >= 0 && Math.max(r, s) < side) column(r, s).forEach((v, c) => (values[9 * c + tap] = v));
    }
    return values;
  }
  return {
    x,
    weights: { w1, b1, w2, b2 },
    flops: 36 * images * (channels * side) ** 2,
    forward: (input, p) =>
      F.conv2d(F.conv2d(input, p.w1, p.b1, 1, 1).relu(), p.w2, p.b2, 1, 1)
        .add(input)
        .relu(),
    at(position) {
      const plane = Math.floor(position / side ** 2);
      const channel = plane % channels;
      const pixel = (i: number, j: number): HostTensor["data"] =>
        b1.data.map((_, c) => x.data[((plane - channel + c) * side + i) * side + j]);
      const hidden = (i: number, j: number): HostTensor["data"] => {
        const window = patch(i, j, pixel);
        return b1.data.map((bias, filter) => Math.max(0, bias + dotRow(w1, filter, window)));
      };
      const window = patch(Math.floor(position / side) % side, position % side, hidden);
      return Math.max(0, x.data[position] + b2.data[channel] + dotRow(w2, channel, window));
    },
  };
}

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

/** Of a result's size plus the typical size. It allows for activations of 7 bits. */
const TOLERANCE = 0.05;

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
    workload("int8-resnet", scale, `a basic block on ${images}×128×28×28`, () => residualBlock(images, 128, 28), {
      int8,
    }),
    workload("int8-decode", scale, `1 token, ${width} to ${4 * width} to ${width}`, () => mlp(1, width), {
      "bfloat16 weights": frozen(true),
      "int8 weights": quantized(Q.int8_weight_only()),
      "int8, dynamic": dynamic,
    }),
  ];
}
