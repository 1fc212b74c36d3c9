import { describe, expect, test } from "vitest";
import * as torch from "../index.ts";
import { expectClose } from "../testing/index.ts";
import { resolveSettings } from "./generation-config.ts";
import * as models from "./index.ts";
import { audio, text, vision } from "./index.ts";
import { chancesOf } from "./sampling.ts";
import { build, recorded, tensors, wave } from "./testing/recorded.ts";

const CLOSE = { rtol: 1e-4, atol: 1e-4 };
const ids = (rows: number[][]) => torch.tensor(rows, { dtype: torch.int64 });

describe("models", () => {
  test.each(recorded.forward)(
    "$model with uncommon settings gives transformers' logits and loss",
    async ({ model, inputs, logits, loss }) => {
      const output = torch.no_grad(() => build(model)(tensors(inputs)));
      await expectClose(output.logits, logits, CLOSE);
      await expectClose(output.loss, loss, CLOSE);
    },
  );

  test.each(recorded.forward)("$model has its parameters in transformers' order", ({ model, parameters }) => {
    expect(
      build(model)
        .named_parameters()
        .map(([name]) => name),
    ).toEqual(parameters);
  });

  test("CamemBERT is saved with its embedding, and not its tied head", async () => {
    const state = torch.load((await build("camembert").save_pretrained())["model.safetensors"]);
    expect(Object.keys(state).filter((name) => /word_embeddings|decoder/.test(name))).toEqual([
      "roberta.embeddings.word_embeddings.weight",
    ]);
  });

  test.each(["cpu", "webgpu"])("T5 in float16 survives activations past 65,504 on %s", async (device) => {
    await torch.init();
    const { inputs } = recorded.forward.find(({ model }) => model === "t5");
    const given = torch.device(device, () => tensors(inputs));
    const model = build("t5");
    for (const [name, weight] of model.named_parameters()) if (name.endsWith("wo.weight")) weight.detach().mul_(20000);
    const load = async (from, dtype) =>
      models.T5ForConditionalGeneration.from_pretrained(await from.save_pretrained(), { dtype, device });
    const loaded = await load(await load(model, "float16"), "auto");
    const HALF = { rtol: 0, atol: 0.02 };
    for (const run of [loaded, torch.compile(loaded)]) {
      const { logits } = torch.no_grad(() => run(given));
      expect(logits.dtype).toBe("float16");
      await expectClose(logits, recorded.overflow.loaded, HALF);
    }
    await expectClose(
      torch.no_grad(() => loaded.half()(given).logits),
      recorded.overflow.cast,
      HALF,
    );
  });

  test("Whisper's SpecAugment silences spans of the recordings, and only in training", async () => {
    const time = { mask_time_prob: 0.01, mask_time_length: 3, mask_time_min_masks: 1 };
    const model = build("whisper", {
      apply_spec_augment: true,
      ...time,
      mask_feature_prob: 0.5,
      mask_feature_length: 2,
    });
    const heard = async () => {
      let features;
      const hook = model.get_submodule("model.encoder").register_forward_pre_hook((_, [x]) => void (features = x));
      const attention_mask = ids(Array(40).fill([1, 1, 1, 1, 1, 0, 0, 0, 0, 0]));
      model({ input_features: torch.ones(40, 4, 10), attention_mask, labels: ids(Array(40).fill([3])) });
      hook.remove();
      const patterns = async (dim) => new Set((await features.amax(dim).tolist()).map((row) => row.join("")));
      return [await patterns(1), await patterns(2)];
    };
    expect(await heard()).toEqual([new Set(["1111111111"]), new Set(["1111"])]);
    model.train();
    torch.manual_seed(0);
    expect(await heard()).toEqual([
      new Set(["0001111111", "1000111111", "1100011111"]),
      new Set(["0011", "1001", "1100"]),
    ]);
  });

  test.each([
    [() => new models.GPT2LMHeadModel({ add_cross_attention: true }), /add_cross_attention = true is not supported/],
    [() => new models.GPT2LMHeadModel({ model_type: "llama" }), /model_type = "llama"/],
    [() => new models.GPT2LMHeadModel({ n_embd: "768" }), /n_embd must be a number/],
    [() => new models.GPT2LMHeadModel({ vocab_size: 2, n_embd: 10, n_head: 3 }), /10 cannot be divided among 3/],
    [() => new models.LlamaForCausalLM({ rope_scaling: { rope_type: "dynamic" } }), /rope_type = "dynamic"/],
    [() => new models.UNet2DConditionModel({ class_embed_type: "timestep" }), /class_embed_type/],
    [() => build("gpt2")({ input_id: ids([[1]]) }), /unknown argument "input_id"/],
    [() => build("gpt2")(ids([[1]]).get(0)), /input_ids must have 2 dimensions/],
    [() => build("gpt2")(ids([Array(33).fill(1)])), /positions for only 32/],
    [() => build("camembert")(ids([[1, 2]]), ids([[1]])), /mask has shape \[1,1\]/],
    [() => build("vit")(torch.zeros(1, 3, 6, 6)), /takes 4×4 images/],
  ])("wrong settings and inputs are refused (%#)", (call, message) => expect(call).toThrow(message));

  test("a hook keeps what it sees inside a block", async () => {
    const [model, seen] = [build("gpt2"), []];
    model.get_submodule("transformer.h.0.mlp").register_forward_hook((_module, _args, output) => seen.push(output));
    model(ids([[1, 2]]));
    expect(await seen[0].array()).toHaveLength(32);
  });
});

describe("generate", () => {
  test.each(recorded.generations)(
    "$model with $options and $stored writes transformers' tokens",
    async ({ model, inputs, options, stored, tokens }) => {
      const writer = Object.assign(build(model), { generation_config: stored });
      expect(await (await writer.generate({ ...tensors(inputs), ...options })).tolist()).toEqual(tokens);
    },
  );

  test("a GPU writes the same tokens under each stored setting", async () => {
    await torch.init();
    for (const { model, inputs, options, stored, tokens } of recorded.generations) {
      if (model !== "gpt2" || Object.keys(stored).length === 0) continue;
      const writer = Object.assign(build(model).to("webgpu"), { generation_config: stored });
      const given = torch.device("webgpu", () => tensors(inputs));
      expect(await (await writer.generate({ ...given, ...options })).tolist()).toEqual(tokens);
    }
  });

  test.each(["gpt2", "llama", "t5", "whisper"])(
    "%s gives the same logits from its cache, a few tokens at a time",
    async (name) => {
      const { input_ids, input_features, attention_mask } = tensors(
        recorded.forward.find(({ model }) => model === name).inputs,
      );
      const [model, tokens] = [
        build(name),
        ids([
          [3, 8, 12, 2, 9],
          [7, 7, 15, 1, 4],
        ]),
      ];
      const source = { t5: { input_ids, attention_mask }, whisper: { input_features } }[name];
      const run = (part, past_key_values = null) =>
        torch.no_grad(
          () => model({ ...source, [source ? "decoder_input_ids" : "input_ids"]: part, past_key_values }).logits,
        );
      const cache = new models.StaticCache({ max_cache_len: 5 });
      await expectClose(
        torch.cat(
          tokens.split([2, 1, 2], 1).map((part) => run(part, cache)),
          1,
        ),
        await run(tokens).tolist(),
        CLOSE,
      );
      expect(() => run(tokens, cache)).toThrow(/The cache holds 5 tokens/);
    },
  );

  test.each(["llama", "t5"])(
    "a compiled %s writes the same, builds no kernel for more tokens, and frees all",
    async (name) => {
      const { inputs, options, tokens } = recorded.generations.find(({ model }) => model === name);
      const [model, given] = [torch.compile(build(name), { fullgraph: true }), tensors(inputs)];
      expect(await (await model.generate({ ...given, ...options })).tolist()).toEqual(tokens);
      const before = torch.stats();
      (await model.generate({ ...given, ...options, max_new_tokens: 30 })).dispose();
      expect(torch.stats().kernels_built).toBe(before.kernels_built);
      expect(torch.stats().bytes_allocated).toBeLessThanOrEqual(before.bytes_allocated);
    },
  );

  test.each(recorded.sampling)(
    "with $options, tokens have transformers' chances",
    async ({ options, prompt, chances }) => {
      const draws = 2000;
      torch.manual_seed(0);
      const written = await build("gpt2").generate(ids(prompt), {
        ...options,
        do_sample: true,
        max_new_tokens: 1,
        num_return_sequences: draws,
      });
      const drawn = await written.get(":", -1).tolist();
      chances.forEach((chance, token) => {
        const share = drawn.filter((other) => other === token).length / draws;
        expect(Math.abs(share - chance)).toBeLessThanOrEqual(4 * Math.sqrt(chance / draws));
      });
    },
  );

  test.each(recorded.warping)(
    "$options narrows the choice as in transformers",
    async ({ options, logits, chances }) => {
      await torch.init();
      const settings = resolveSettings({ vocab_size: 12 }, options, { do_sample: true });
      for (const device of ["cpu", "webgpu"])
        await expectClose(chancesOf(torch.tensor(logits, { device }), settings), chances, CLOSE);
    },
  );

  test.each(recorded.old_settings)(
    "settings in config.json count as in transformers, beside $file",
    async ({ old, file, tokens }) => {
      const [Class, { inputs }] = [models.GPT2LMHeadModel, recorded.generations[0]];
      const files = await build("gpt2").save_pretrained();
      files["config.json"] = JSON.stringify({ ...recorded.models.gpt2[1], ...old });
      if (file) files["generation_config.json"] = JSON.stringify(file);
      const model = file === "constructed" ? build("gpt2", old) : await Class.from_pretrained(files);
      for (const writer of [model, await Class.from_pretrained(await model.save_pretrained())])
        expect(await (await writer.generate(tensors(inputs))).tolist()).toEqual(tokens);
    },
  );

  test("biases are saved as Python's floats", async () => {
    const generation_config = { sequence_bias: [2, -Infinity].map((bias) => [[1], bias]) };
    const files = await Object.assign(build("gpt2"), { generation_config }).save_pretrained();
    const text = new TextDecoder().decode(files["generation_config.json"]);
    expect(text.replace(/\s/g, "")).toContain("[[[1],2.0],[[1],-Infinity]]");
    expect((await models.GPT2LMHeadModel.from_pretrained(files)).generation_config).toMatchObject(generation_config);
  });

  test.each([{ guidance_scale: 2 }, { num_beam_groups: 2 }, { do_sample: true, top_h: 0.4 }, { penalty_alpha: 0.6 }])(
    "a stored %j is refused by name",
    (generation_config) =>
      expect(Object.assign(build("gpt2"), { generation_config }).generate(ids([[5]]))).rejects.toThrow(
        `The setting ${Object.keys(generation_config).at(-1)} =`,
      ),
  );

  test("it streams the prompt and each token, and stops at a signal", async () => {
    const { inputs, tokens } = recorded.generations[0];
    const [stop, seen] = [new AbortController(), []];
    const streamer = { put: (rows) => seen.push(...rows[0]) === 8 && stop.abort(new Error("enough")) };
    await expect(build("gpt2").generate({ ...tensors(inputs), streamer, signal: stop.signal })).rejects.toThrow(
      "enough",
    );
    expect(seen).toEqual(tokens[0].slice(0, 8));
    expect(torch.is_grad_enabled()).toBe(true);
  });

  test.each([
    [{ num_beams: 2, num_return_sequences: 3 }, /at most num_beams/],
    [{ stop_strings: "." }, /need the \{ tokenizer/],
    [{ logits_processor: [(ids) => ids] }, /must give scores of shape \[1,23\]/],
    [{ max_tokens: 4 }, /unknown option "max_tokens"/],
    [{ do_sample: true, temperature: 0 }, /temperature must be above 0/],
    [{ sequence_bias: [[[23], 1]] }, /sequence_bias must be a list of \[token ids below 23, bias\]/],
    [{ eos_token_id: "2" }, /eos_token_id must be a token id, not "2"/],
    [{ top_p: "1" }, /top_p must be a number/],
    [{ bad_words_ids: [3] }, /bad_words_ids must be a list of lists/],
    [{ max_new_tokens: 40 }, /has 32 positions/],
    [{ attention_mask: ids([[1, 0]]) }, /on the left/],
  ])("wrong options are refused (%#)", (options, message) =>
    expect(build("gpt2").generate(ids([[5, 6]]), options)).rejects.toThrow(message),
  );
});

describe("tokenizers", () => {
  const { file, config, texts, batches } = recorded.tokenizer;
  const load = () =>
    models.AutoTokenizer.from_pretrained({ "tokenizer.json": file, "tokenizer_config.json": JSON.stringify(config) });

  test.each(batches)("a batch with $options is transformers'", async ({ options, input_ids, attention_mask }) => {
    const batch = (await load())(texts, options);
    expect([await batch.input_ids.tolist(), await batch.attention_mask.tolist()]).toEqual([input_ids, attention_mask]);
  });

  test("decoding gives the texts back, and a stream never splits a character", async () => {
    const [tokenizer, pieces] = [await load(), []];
    expect(await tokenizer.batch_decode(ids(batches[0].input_ids), { skip_special_tokens: true })).toEqual(texts);
    const streamer = new models.TextStreamer(tokenizer, {
      on_text: (piece) => pieces.push(piece),
      skip_prompt: true,
      skip_special_tokens: true,
    });
    for (const token of tokenizer.encode(texts[1])) streamer.put([[token]]);
    streamer.end();
    expect([pieces.join(""), pieces.at(-1)]).toEqual([texts[1], "🧀"]);
  });

  test("the config may cut texts on the left", async () => {
    const tokenizer = new models.AutoTokenizer(JSON.parse(file), { ...config, truncation_side: "left" });
    const options = { truncation: true, max_length: 2, add_special_tokens: false };
    const whole = tokenizer.encode(texts[0], options);
    expect(await tokenizer(texts[0], options).input_ids.tolist()).toEqual([whole.slice(-2)]);
  });

  test("files that are not llama2.c's are refused", () => {
    expect(() => models.load_llama2c(Int32Array.of(8, 8, 1, 2, 2, 4, 4, 0))).toThrow(
      /should have 2108 bytes, but has 32/,
    );
    expect(() => models.load_llama2c(new TextEncoder().encode("<!doctype html>".repeat(9)))).toThrow(
      /not a llama2.c model/,
    );
    expect(() => new models.Llama2cTokenizer(Int32Array.of(7, 0, 99))).toThrow(/not a llama2.c tokenizer/);
  });
});

describe("companions", () => {
  const { whisper, mels, resized } = recorded.companions;

  test("mel spectrograms are those of transformers", async () => {
    const sound = wave([1400], 2).mul(torch.linspace(0, 1, 1400).pow(4));
    await expectClose(audio.log_mel_spectrogram(sound, { n_samples: 1920 }), whisper, CLOSE);
    await expectClose(audio.mel_spectrogram(sound, { n_mels: 12 }), mels, { rtol: 1e-3 });
  });

  test("images become tensors, and are resized, cropped and normalized", async () => {
    const image = vision.to_tensor({ data: Uint8ClampedArray.of(255, 0, 51, 9, 0, 255, 102, 9), width: 2, height: 1 });
    await expectClose(image, [1, 0, 0, 1, 0.2, 0.4]);
    await expectClose(vision.normalize(image, [0.5, 0, 0.2], 0.5), [1, -1, 0, 2, 0, 0.4]);
    await expectClose(vision.resize(wave([3, 7, 11], 3), 4), resized, CLOSE);
    await expectClose(vision.center_crop(torch.arange(5).view(1, 1, 5), 2), [2, 3, 0, 0]);
  });

  test("a box is dropped only for one that is kept, and only within its class", async () => {
    // Neighbours overlap by 3/5, and the two ends by 1/3.
    const boxes = vision.box_convert(torch.tensor([2, 3, 4].map((x) => [x, 1, 4, 2])), "cxcywh", "xyxy");
    const scores = torch.tensor([0.7, 0.8, 0.9]);
    await expectClose(boxes.get(0), [0, 0, 4, 2]);
    expect(await (await vision.nms(boxes, scores, 0.5)).tolist()).toEqual([2, 0]);
    expect(await (await vision.batched_nms(boxes, scores, ids([0, 0, 1]), 0.5)).tolist()).toEqual([2, 1]);
    expect((await vision.nms(torch.zeros(0, 4), torch.zeros(0), 0.5)).shape).toEqual([0]);
  });

  test("a vocabulary orders by count, and batches are padded", async () => {
    const vocabulary = text.build_vocab_from_iterator(["ccb", "abcd", "a"], { specials: ["<unk>"], min_freq: 2 });
    expect(vocabulary.get_itos()).toEqual(["<unk>", "c", "a", "b"]);
    expect(() => vocabulary.get("d")).toThrow(/no token "d"/);
    vocabulary.set_default_index(0);
    const batch = text.to_tensor(
      ["abd", "c"].map((word) => vocabulary.lookup_indices(word)),
      9,
    );
    expect(await batch.tolist()).toEqual([
      [2, 3, 0],
      [1, 9, 9],
    ]);
  });
});
