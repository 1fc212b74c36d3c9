import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { Gpt } from "../../bench/gpt.ts";
import * as torch from "../../index.ts";
import { countDispatches, DEVICES, expectClose, SETUPS } from "../../testing/index.ts";

const { nn } = torch;
const Q = torch.ao.quantization;
const recorded = JSON.parse(gunzipSync(readFileSync(new URL("testing/recorded.json.gz", import.meta.url))).toString());

function loaded<M extends torch.nn.Module>(module: M, { state }: { state: Record<string, number[]> }): M {
  module.load_state_dict(Object.fromEntries(Object.entries(state).map(([key, data]) => [key, torch.tensor(data)])));
  return module;
}

async function expectQParams(observer: InstanceType<typeof Q.ObserverBase>, [scale, zero]: number[][]) {
  const [ourScale, ourZero] = observer.calculate_qparams();
  await expectClose(ourScale, scale, { rtol: 2e-6, atol: 0 });
  await expectClose(ourZero, zero, { rtol: 2e-6, atol: 0 });
}

const relativeError = (got: torch.Tensor, want: torch.Tensor) => got.sub(want).norm().div(want.norm()).item();
const bytesOf = (module: torch.nn.Module) =>
  Object.values(module.state_dict()).reduce((sum, tensor) => sum + tensor.numel() * tensor.element_size(), 0);

function calibrated(
  model: torch.nn.Block,
  x: torch.Tensor,
  mapping = new Q.QConfigMapping().set_global(Q.default_per_channel_qconfig),
) {
  const prepared = Q.prepare_fx((model as torch.nn.Sequential).eval(), mapping, [x]);
  prepared(x);
  return Q.convert_fx(prepared);
}

describe("observers", () => {
  type Case = { name: "MinMaxObserver"; settings: object; qparams: Record<string, number[][]> };
  it.each(recorded.observers as Case[])("$name $settings matches PyTorch", async ({ name, settings, qparams }) => {
    for (const [stream, expected] of Object.entries(qparams)) {
      const observer = new Q[name](settings);
      for (const batch of recorded.streams[stream]) observer(torch.tensor(batch));
      await expectQParams(observer, expected);
    }
  });

  it.each([
    ["plain", "cpu", (x: torch.Tensor) => x],
    ["cubed", DEVICES.at(-1), (x: torch.Tensor) => x.mul(x).mul(x)],
    ["rectified", "cpu", (x: torch.Tensor) => x.relu()],
  ] as const)("the histogram's search cuts %s tails on %s as PyTorch's does", async (name, device, shape) => {
    const observer = new Q.HistogramObserver({ reduce_range: name === "rectified" });
    for (const [a, b] of recorded.tails.factors)
      observer(shape(torch.outer(torch.tensor(a, { device }), torch.tensor(b, { device }))));
    await expectQParams(observer, recorded.tails[name]);
  });

  it("start from 1 and 0, and the histogram skips infinities", async () => {
    const observer = new Q.HistogramObserver();
    await expectQParams(observer, [[1], [0]]);
    observer(torch.tensor([-1, 3, Infinity]));
    await expectClose(torch.stack([observer.min_val, observer.max_val, observer.histogram.sum()]), [-1, 3, 2]);
  });
});

describe.each(SETUPS)("quantizing on $device, $mode", ({ device, wrap }) => {
  beforeAll(() => torch.set_default_device(device));
  afterAll(() => torch.set_default_device("cpu"));

  it("saturates, and rounds ties to even", async () => {
    const huge = wrap(() => torch.quantize_per_tensor(torch.full([10], 2 ** 32), 0.5, 1, torch.quint8))();
    await expectClose(huge.int_repr(), new Array(10).fill(255));
    await expectClose(huge.dequantize(), new Array(10).fill(127));
    const ties = wrap((x: torch.Tensor) => torch.quantize_per_tensor(x, 1, 0, torch.qint8).int_repr());
    await expectClose(ties(torch.tensor([0.5, 1.5, 2.5, -0.5, -1.5])), [0, 2, 2, 0, -2]);
  });

  it("multiplies as PyTorch's dynamic Linear does", async () => {
    const model = Q.quantize_dynamic(new nn.Sequential(loaded(new nn.Linear(20, 6), recorded.linear)));
    await expectClose(wrap(model)(torch.tensor(recorded.linear.x)), recorded.linear.y, { atol: 1e-5 });
  });
});

describe.each(DEVICES)("static quantization on %s", (device) => {
  it("gives a convolution's border the zero point", async () => {
    const layer = loaded(new nn.Conv2d(4, 6, 3, { stride: 2, padding: 1, groups: 2 }), recorded.conv);
    const x = torch.tensor(recorded.conv.x);
    await expectClose(calibrated(layer, x).to(device)(x.to(device)), recorded.conv.y, { atol: 1e-5 });
  });
});

describe("quantized tensors", () => {
  it("have a scale for each channel", async () => {
    const [scales, zeros] = [torch.tensor([0.1, 0.01]), torch.tensor([10, 0], { dtype: torch.int64 })];
    const q = torch.quantize_per_channel(torch.tensor([-1, 0, 1, 2]).view(2, 2), scales, zeros, 0, torch.quint8);
    await expectClose(q.int_repr(), [0, 10, 100, 200]);
    await expectClose(torch.dequantize(q), [-1, 0, 1, 2]);
    expect([q.dtype, q.qscheme(), q.q_per_channel_axis()]).toEqual([torch.quint8, torch.per_channel_affine, 0]);
    expect(() => q.q_scale()).toThrow(/per_channel_affine/);
  });

  it("name the argument that is wrong", () => {
    const x = torch.ones(2);
    expect(() => torch.quantize_per_tensor(x, 0, 0, torch.qint8)).toThrow(/scale must be one positive/);
    expect(() => torch.quantize_per_tensor(x, 1, 200, torch.qint8)).toThrow(/\[-128, 127\]/);
    expect(() => torch.quantize_per_tensor(x.int(), 1, 0, torch.qint8)).toThrow(/floating point/);
    expect(() => torch.quantize_per_channel(x, torch.ones(3), x, 0, torch.qint8)).toThrow(
      /scales must have shape \[2\]/,
    );
    expect(() => Reflect.set(torch.backends.quantized, "engine", "arm")).toThrow(/"x86", "fbgemm"/);
  });
});

describe("prepare_fx and convert_fx", () => {
  const network = () => {
    torch.manual_seed(0);
    const model = new nn.Sequential(
      ...[new nn.Conv2d(3, 16, 3, { padding: 1 }), new nn.BatchNorm2d(16), new nn.ReLU({ inplace: true })],
      ...[new nn.Conv2d(16, 32, 3, { padding: "same" }), new nn.ReLU()],
      ...[new nn.AdaptiveAvgPool2d(1), new nn.Flatten(), new nn.Linear(32, 4)],
    );
    model(torch.randn(4, 3, 8, 8).add(1));
    return model.eval();
  };

  it("keep a network's results at other sizes, with a quarter of the bytes, and through a file", async () => {
    const model = network();
    const prepared = torch.quantization.quantize_fx.prepare_fx(model, Q.get_default_qconfig_mapping("x86"), {
      example_inputs: [torch.ones(1, 3, 8, 8)],
    });
    expect(() => Q.convert_fx(prepared)).toThrow(/no calibration: the observer of "0"/);
    const x = torch.randn(3, 3, 16, 16);
    await expectClose(prepared(x), await model(x).tolist(), { atol: 1e-5 });
    const quantized = Q.convert_fx(prepared);
    expect(await relativeError(quantized(x), model(x))).toBeLessThan(0.02);
    expect(bytesOf(quantized)).toBeLessThan(0.29 * bytesOf(model));
    expect(Object.keys(quantized.state_dict())).toEqual(
      expect.arrayContaining(["0.qweight", "0.bias", "3.input_scale"]),
    );
    expect(quantized.code).not.toMatch(/batch_norm|conv2d\(/);

    const want = await quantized(x).tolist();
    await expectClose(torch.jit.load(await torch.jit.save(quantized))(x), want, { rtol: 0, atol: 0 });
    const other = calibrated(network(), x.mul(9));
    other.load_state_dict(torch.load(await torch.save(quantized.state_dict())));
    await expectClose(other(x), want, { rtol: 0, atol: 0 });
  });

  it("fuse a layer with its ReLU and with the next layer's quantizing", () => {
    const x = torch.randn(8, 16);
    const quantized = calibrated(new nn.Sequential(new nn.Linear(16, 16), new nn.ReLU(), new nn.Linear(16, 8)), x);
    expect(countDispatches("cpu", () => quantized(x))).toBe(3);
  });

  it("follow names, then types, then the global choice", () => {
    const mapping = new Q.QConfigMapping()
      .set_global(Q.default_qconfig)
      .set_object_type(nn.Linear, Q.default_dynamic_qconfig)
      .set_module_name("0", null);
    const x = torch.randn(1, 3, 4, 4);
    const targets = calibrated(network(), x, mapping).graph.nodes.map(
      (node) => node.op === "call_function" && node.target,
    );
    expect(targets.filter((target) => /conv|linear/.test(String(target)))).toEqual([
      "nn.functional.conv2d",
      "quantized_conv",
      "quantized_linear_dynamic",
    ]);
    expect(() => calibrated(network(), x, mapping.set_module_name("head", null))).toThrow(/no module named "head"/);
    expect(() => Q.convert_fx(network() as never)).toThrow(/result of prepare_fx/);
  });

  it("leave integers where their sums could overflow, and take asymmetric weights", async () => {
    const [layer, x] = [new nn.Linear(140_000, 1, { bias: false }), torch.ones(1, 140_000)];
    nn.init.ones_(layer.weight);
    for (const weight of [Q.default_weight_observer, Q.MinMaxObserver]) {
      const mapping = new Q.QConfigMapping().set_global(new Q.QConfig(Q.MinMaxObserver, weight));
      await expectClose(calibrated(layer, x, mapping)(x), [140_000], { rtol: 5e-3 });
    }
  });

  it("refuse a file of a later version", async () => {
    const file = await torch.save({ format: "brazier.program", version: 3 });
    expect(() => torch.jit.load(file)).toThrow(/format version 3/);
  });
});

describe("swapped layers", () => {
  it("match PyTorch's per-channel Linear and its LSTM", async () => {
    const { per_channel, lstm } = recorded;
    const spec = new Map([[nn.Linear, Q.per_channel_dynamic_qconfig]]);
    const linear = Q.quantize_dynamic(loaded(new nn.Linear(20, 6), per_channel), spec);
    await expectClose(linear(torch.tensor(per_channel.x)), per_channel.y, { atol: 1e-5 });
    const recurrent = Q.quantize_dynamic(loaded(new nn.LSTM(5, 4), lstm), new Set([nn.LSTM]), { dtype: torch.qint8 });
    await expectClose(recurrent(torch.tensor(lstm.x))[0], lstm.y, { atol: 1e-5 });
    expect(recurrent.parameters()).toEqual([]);
  });

  it("give a language model int8 weights, which one token reads with no wider copy", async () => {
    torch.manual_seed(0);
    const config = { layers: 1, heads: 2, width: 64, block: 8, vocabulary: 500, bias: true, tied: false };
    const model = new Gpt({ ...config, gelu: "tanh" }).eval();
    const tokens = torch.randint(0, 500, [1, 5]);
    const [want, before] = [model(tokens), bytesOf(model)];
    Q.quantize_(model, Q.int8_weight_only(), (layer) => layer instanceof nn.Linear || layer instanceof nn.Embedding);
    expect(await relativeError(model(tokens), want)).toBeLessThan(0.02);
    expect(bytesOf(model)).toBeLessThan(0.29 * before);

    const x = torch.randn(1, 64);
    torch.reset_peak_memory_stats("cpu");
    const allocated = torch.stats("cpu").bytes_allocated;
    expect(countDispatches("cpu", () => model.lm_head?.(x))).toBe(1);
    expect(torch.stats("cpu").peak_bytes_allocated - allocated).toBeLessThan(500 * 64);
  });

  it("leave the model as it was, unless told otherwise", async () => {
    const model = new nn.Sequential(new nn.Linear(4, 4), new nn.Linear(4, 2));
    const half = Q.quantize_dynamic(model, ["1"], torch.float16);
    expect(Object.values(half.state_dict()).map(({ dtype }) => dtype)).toEqual([
      "float32",
      "float32",
      "float16",
      "float32",
    ]);
    expect(model.parameters()).toHaveLength(4);
    expect(Q.quantize_dynamic(model, { inplace: true }).parameters()).toEqual([]);
    expect(() => Q.quantize_dynamic(model)).toThrow(/found no Linear/);
    expect(() => Q.quantize_dynamic(model, { "0": Q.default_qconfig })).toThrow(/needs calibration/);
  });
});
