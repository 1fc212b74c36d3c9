import { appendFileSync, mkdtempSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { deviceNamed } from "../../host/index.ts";
import * as torch from "../../index.ts";
import { BLOCK_BYTES } from "../../protocol/ranged-file.ts";
import { DEVICES, expectClose } from "../../testing/index.ts";
import { AutoModelForCausalLM, GPT2LMHeadModel, LlamaForCausalLM } from "../index.ts";
import { serveHub } from "../testing/hub.ts";
import { inSlabs } from "./slabs.ts";

const SIZES = { hidden_size: 32, intermediate_size: 64, num_attention_heads: 2, num_hidden_layers: 1 };
const llama = (more = {}) =>
  new LlamaForCausalLM({ vocab_size: 300, ...SIZES, initializer_range: 0.1, ...more }).eval();
const input_ids = torch.tensor([[0, 149, 150, 299, 7]], { dtype: torch.int64 });
const logitsOf = (model, ids = input_ids) => torch.no_grad(() => model(ids.to(model.device)).logits);

beforeEach(() => void torch.manual_seed(0));
afterEach(() => vi.restoreAllMocks());

describe.each(["int8", "int4"])("%s while loading", (quantization) => {
  const gpt2 = () => new GPT2LMHeadModel({ vocab_size: 300, n_embd: 32, n_head: 2, n_layer: 1, n_positions: 8 }).eval();

  test.each([llama, gpt2])("is near the float model, and is saved and loaded as it is (%#)", async (make) => {
    const original = make();
    const model = await AutoModelForCausalLM.from_pretrained(await original.save_pretrained(), { quantization });
    // The error on a few tokens varies too much with the weights.
    const everyToken = torch.arange(300).view(60, 5);
    const [own, expected] = [model, original].map((each) => logitsOf(each, everyToken));
    expect(await own.sub(expected).norm().div(expected.norm()).item()).toBeLessThan(
      quantization === "int8" ? 0.02 : 0.2,
    );
    expect(model.get_memory_footprint()).toBeLessThan(0.33 * original.get_memory_footprint());
    const again = await AutoModelForCausalLM.from_pretrained(await model.save_pretrained());
    expect([await logitsOf(again, everyToken).equal(own), again.get_memory_footprint()]).toEqual([
      true,
      model.get_memory_footprint(),
    ]);
  });
});

test.each(["int8_weight_only", "int4_weight_only", "quantize_dynamic"])(
  "a model after %s is saved and loaded",
  async (kind) => {
    const model = llama({ tie_word_embeddings: true });
    const { quantization } = torch.ao;
    if (kind === "quantize_dynamic") quantization.quantize_dynamic(model, { inplace: true });
    else quantization.quantize_(model, quantization[kind]());
    const again = await AutoModelForCausalLM.from_pretrained(await model.save_pretrained());
    expect(await logitsOf(again).equal(logitsOf(model))).toBe(true);
  },
);

test.each(DEVICES.slice(1).flatMap((device) => [null, "int4"].map((quantization) => ({ device, quantization }))))(
  "a matrix past the limit of a buffer is split, and saved whole: %j",
  async ({ device, quantization }) => {
    const files = await llama({ tie_word_embeddings: true }).save_pretrained();
    const expected = await logitsOf(await LlamaForCausalLM.from_pretrained(files, { device, quantization })).tolist();
    vi.spyOn(deviceNamed(device).backend.runtime, "maxBufferBytes", "get").mockReturnValue(9000);
    const model = await LlamaForCausalLM.from_pretrained(files, { device, quantization });
    expect(Math.max(...Object.values(model.state_dict()).map(({ nbytes }) => nbytes))).toBeLessThanOrEqual(9000);
    await expectClose(logitsOf(model), expected, { atol: 1e-4 });
    await expectClose(logitsOf(await LlamaForCausalLM.from_pretrained(await model.save_pretrained())), expected, {
      atol: 1e-4,
    });
  },
);

test.each(DEVICES.slice(1))("small quantized weights share a few buffers on %s, and do not overlap", async (device) => {
  const types = Array.from({ length: 20 }, (_, index) => ({ dtype: "int32", shape: [513 + index, 1025] }));
  const tensors = [...inSlabs([...types, { dtype: "int32", shape: [512, 1024] }], device)].map(([type, tensor]) => {
    expect(tensor.shape).toEqual(type.shape);
    return tensor;
  });
  expect([tensors.length, new Set(tensors.map(({ storage }) => storage)).size]).toEqual([20, 3]);
  const ends = tensors.map((tensor) => [tensor.get(0, 0), tensor.get(-1, -1)]);
  ends.flat().forEach((element, index) => element.fill_(index));
  expect(await torch.stack(ends.flat()).tolist()).toEqual([...Array(40).keys()]);
  expect(inSlabs(types.slice(0, 4), device).size).toBe(0);
});

test("weights that lie past 8 GiB of a file are read", async () => {
  const [original, folder, gap] = [llama(), mkdtempSync(join(tmpdir(), "brazier-streaming-")), 2 ** 33];
  const file = Buffer.from((await original.save_pretrained(folder))["model.safetensors"]);
  const end = 8 + file.readUInt32LE(0);
  const header = JSON.parse(file.toString("utf8", 8, end));
  for (const entry of Object.values(header)) entry.data_offsets &&= entry.data_offsets.map((at) => at + gap);
  for (const part of [0, 1, 2, 3]) {
    const data_offsets = [(part * gap) / 4, ((part + 1) * gap) / 4];
    header[`model.layers.${part}.rotary_emb.inv_freq`] = { dtype: "F32", shape: [gap / 16], data_offsets };
  }
  const [text, path] = [Buffer.from(JSON.stringify(header)), `${folder}/model.safetensors`];
  // The gap takes no room on the disk.
  writeFileSync(path, Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(text.length)).buffer), text]));
  truncateSync(path, 8 + text.length + gap);
  appendFileSync(path, file.subarray(end));
  const model = await LlamaForCausalLM.from_pretrained(folder).finally(() => rmSync(folder, { recursive: true }));
  expect(await logitsOf(model).equal(logitsOf(original))).toBe(true);
});

test("a file of torch.save is read by ranges, and its damage is named", async () => {
  const original = llama({ vocab_size: 300_000, tie_word_embeddings: true });
  const bytes = await torch.save(original.state_dict(), { format: "pt" });
  const load = (content) =>
    LlamaForCausalLM.from_pretrained({
      "config.json": JSON.stringify(original.config),
      "pytorch_model.bin": new Blob([content]),
    });
  const slice = vi.spyOn(Blob.prototype, "slice");
  const model = await load(bytes);
  expect(Math.max(...slice.mock.calls.map(([start, end]) => end - start))).toBeLessThan(bytes.length / 8);
  expect(await logitsOf(model).equal(logitsOf(original))).toBe(true);
  bytes[bytes.length - 10_000] ^= 1;
  await expect(load(bytes)).rejects.toThrow(/pytorch_model.bin .* checksum/);
});

describe("a large file on the Hub", async () => {
  const original = llama({ vocab_size: 1_300_000, tie_word_embeddings: true }).to("bfloat16");
  const files = await original.save_pretrained();
  const size = files["model.safetensors"].length;
  const huge = JSON.stringify({ model_type: "llama" });
  const hub = await serveHub({
    "a/large": { files },
    "a/huge": { files: { ...files, "config.json": Buffer.from(huge) } },
  });
  const folder = mkdtempSync(join(tmpdir(), "brazier-streaming-"));
  const options = { endpoint: hub.endpoint, cache_dir: folder, dtype: "auto" };
  afterAll(() => {
    hub.close();
    rmSync(folder, { recursive: true });
  });

  test("goes on where it broke off, and takes little more memory than its weights", async () => {
    const stop = new AbortController();
    const on_progress = ({ loaded }) => loaded > 2.5 * BLOCK_BYTES && stop.abort(new Error("enough"));
    await expect(
      LlamaForCausalLM.from_pretrained("a/large", { ...options, on_progress, signal: stop.signal }),
    ).rejects.toThrow("enough");
    hub.repositories["a/large"].fault = "cut once";
    hub.starts.length = 0;
    torch.reset_peak_memory_stats();
    const before = torch.stats().bytes_allocated;
    const model = await LlamaForCausalLM.from_pretrained("a/large", options);
    expect(torch.stats().peak_bytes_allocated - before).toBeLessThan(size + BLOCK_BYTES);
    expect(await model.lm_head.weight.equal(original.lm_head.weight)).toBe(true);
    expect(hub.starts).toEqual([2 * BLOCK_BYTES, expect.toSatisfy((start) => start > 2 * BLOCK_BYTES)]);
    const offline = await LlamaForCausalLM.from_pretrained("a/large", { ...options, local_files_only: true });
    expect(await offline.lm_head.weight.equal(original.lm_head.weight)).toBe(true);
  });

  test("is not asked for if the model cannot fit", async () => {
    const seen = new Set();
    const loading = LlamaForCausalLM.from_pretrained("a/huge", {
      ...options,
      dtype: "float32",
      on_progress: ({ file }) => seen.add(file),
    });
    await expect(loading).rejects.toThrow(/needs 25.1 GiB for its weights, which do not fit on "cpu"/);
    expect([...seen]).toEqual(["config.json"]);
  });
});
