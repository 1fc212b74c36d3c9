import { crc32 } from "node:zlib";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { randomGguf } from "../../bench/random-gguf.ts";
import { deviceNamed, fromHost } from "../../host/index.ts";
import * as torch from "../../index.ts";
import { DEVICES, expectClose } from "../../testing/index.ts";
import { PackedLinear } from "../../torch/quantization/packed.ts";
import { AutoModelForCausalLM, AutoTokenizer } from "../index.ts";
import { families } from "../testing/families.ts";
import { wave } from "../testing/recorded.ts";
import { freeModel } from "../weights/construct.ts";
import { BLOCK_TYPES, partsOf, repack } from "./blocks.ts";

describe.each(families.blocks)("$type in rows of $length", ({ type, length, bytes, checksum }) => {
  const rows = Buffer.from(bytes, "base64");

  /** Its rows are the two recorded ones, in the order of `picks`. */
  function layerOf(picks: number[], device): PackedLinear {
    const data = Buffer.concat(
      picks.map((row) => rows.subarray((row * rows.length) / 2, ((row + 1) * rows.length) / 2)),
    );
    const arrays = repack(BLOCK_TYPES[type], data, length);
    const parts = Object.entries(partsOf(BLOCK_TYPES[type], [picks.length, length]));
    const held = Object.fromEntries(
      parts.map(([name, { dtype, shape }]) => [name, fromHost(arrays[name], shape, dtype, deviceNamed(device))]),
    );
    return new PackedLinear({ super_scales: null, ...held, bits: (32 * held.qweight.size(1)) / length }, null);
  }

  test.each(DEVICES)("has the weights of Python's gguf on %s", async (device) => {
    expect(crc32((await layerOf([0, 1], device).weight.array()).map((value) => value + 0))).toBe(checksum);
  });

  test.each(DEVICES)("multiplies by them on %s", async (device) => {
    const layer = layerOf(
      Array.from({ length: 35 }, (_, row) => (row % 3) % 2),
      device,
    );
    const weight = (await layer.weight.cpu()).double();
    for (const count of device === "cpu" ? [1, 3, 6] : [1]) {
      const x = wave([count, length], count);
      const expected = x.double().matmul(weight.t());
      const atol = 1e-6 * (await x.double().abs().matmul(weight.abs().t()).amax().item());
      await expectClose(layer(x.to(device)), await expected.tolist(), { atol });
    }
  });
});

describe("a file", async () => {
  const sizes = { vocab_size: 272, hidden_size: 32, intermediate_size: 64, num_hidden_layers: 1 };
  const config = { ...sizes, num_attention_heads: 2, num_key_value_heads: 1 };
  const file = new Uint8Array(await randomGguf({ config, type: "Q4_0" }).arrayBuffer());
  const headerBytes = Buffer.from(file).lastIndexOf("ffn_down") + 48;
  const load = (bytes) => AutoModelForCausalLM.from_pretrained({ "model.gguf": bytes });

  test("gives a model that stays packed when it is saved, and a tokenizer", async () => {
    const [model, tokenizer] = [await load(file), await AutoTokenizer.from_pretrained({ "model.gguf": file })];
    expect(tokenizer.encode("é")).toEqual([1, ...[0xe2, 0x96, 0x81, 0xc3, 0xa9].map((byte) => byte + 3)]);
    expect(model.config).toMatchObject({ ...config, tie_word_embeddings: true });
    const again = await AutoModelForCausalLM.from_pretrained(await model.save_pretrained());
    for (const each of [model, again])
      expect(each.get_memory_footprint()).toBeLessThanOrEqual(file.length - headerBytes);
    const { input_ids } = tokenizer("é");
    expect(await again(input_ids).logits.equal(model(input_ids).logits)).toBe(true);
  });

  test.each(["\uFEFFabc", "a\0bcde"])("keeps every character of a token (%#)", async (token) => {
    const bytes = Buffer.from(file);
    bytes.write(token, bytes.indexOf("<0x00>"));
    const tokenizer = await AutoTokenizer.from_pretrained({ "model.gguf": new Uint8Array(bytes) });
    expect(tokenizer.convert_ids_to_tokens([3, 4])).toEqual([token, "<0x01>"]);
  });

  test("that is cut off anywhere says so", () =>
    fc.assert(
      fc.asyncProperty(
        fc.oneof(fc.integer({ min: 4, max: headerBytes }), fc.integer({ min: 4, max: file.length - 1 })),
        async (size) => {
          await expect(load(file.subarray(0, size))).rejects.toThrow(/model.gguf .* It is (truncated|damaged)/);
        },
      ),
      { seed: 1, numRuns: 60 },
    ));

  test("with damage in its header loads, or is refused with a reason, and keeps no memory", async () => {
    const near = fc.oneof(fc.nat(500), fc.integer({ min: headerBytes - 700, max: headerBytes }), fc.nat(headerBytes));
    const before = torch.stats().bytes_allocated;
    const attempt = async (changes): Promise<void> => {
      const bytes = file.slice();
      for (const [place, value] of changes) bytes[place] = value;
      for (const read of [
        (own) => load(own).then(freeModel),
        (own) => AutoTokenizer.from_pretrained({ "model.gguf": own }),
      ])
        await torch
          .scope(async () => void (await read(bytes)))
          .catch((error) => expect(error).toBeInstanceOf(torch.BrazierError));
    };
    const damage = fc.array(fc.tuple(near, fc.nat(255)), { minLength: 1, maxLength: 3 });
    await fc.assert(fc.asyncProperty(damage, attempt), {
      seed: 1,
      numRuns: Number(process.env.BRAZIER_GGUF_CASES ?? 150),
    });
    expect(torch.stats().bytes_allocated).toBeLessThanOrEqual(before);
  });

  test.each([
    ["<!doctype html><title>404</title>", /not a GGUF file, but .*(web page|HTML)/i],
    ["version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5", /not a GGUF file, but .*LFS/],
    [new Uint8Array(), /not a GGUF file, but .*empty/],
    [torch.save({ a: torch.ones(1) }), /not a GGUF file, but a safetensors file/],
  ])("of another kind is named (%#)", async (content, message) => expect(load(await content)).rejects.toThrow(message));
});
