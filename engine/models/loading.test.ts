import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import * as torch from "../index.ts";
import { GPT2LMHeadModel, T5ForConditionalGeneration, ViTForImageClassification } from "./index.ts";
import { serveHub } from "./testing/hub.ts";

const CONFIG = { vocab_size: 9, n_positions: 4, n_embd: 4, n_layer: 1, n_head: 2 };
const original = new GPT2LMHeadModel(CONFIG);
const files = await original.save_pretrained();
const state = torch.load(files["model.safetensors"]);
const folder = mkdtempSync(join(tmpdir(), "brazier-models-"));
afterAll(() => rmSync(folder, { recursive: true }));

const valuesOf = (model: torch.nn.Module) =>
  Promise.all(Object.values(model.state_dict()).map((tensor) => tensor.tolist()));
const mapState = (from, change) =>
  Object.fromEntries(Object.entries(from).map(([name, tensor]) => change(name, tensor)));
const withWeights = async (content: object, name = "model.safetensors") => ({
  "config.json": files["config.json"],
  [name]: await torch.save(content),
});

async function expectLoads(source, options = {}) {
  const model = await GPT2LMHeadModel.from_pretrained(source, options);
  expect(await valuesOf(model)).toEqual(await valuesOf(original));
  expect([model.training, model.lm_head.weight === model.transformer.wte.weight]).toEqual([false, true]);
}

describe("from files", () => {
  test("what save_pretrained wrote loads from a folder, and as dropped files", async () => {
    expect(state).not.toHaveProperty("lm_head.weight");
    expect(
      new TextDecoder().decode(
        (await new GPT2LMHeadModel({ ...CONFIG, attn_pdrop: 0 }).save_pretrained())["config.json"],
      ),
    ).toContain('"attn_pdrop": 0.0,');
    await original.save_pretrained(`${folder}/saved`);
    await expectLoads(`${folder}/saved`);
    await expectLoads([
      new File([files["config.json"]], "config (1).json"),
      new File([files["model.safetensors"]], "mine.safetensors"),
    ]);
  });

  test("a config may have a byte order mark, UTF-16, Python's infinities and other keys", async () => {
    const text = `\uFEFF${JSON.stringify({ ...CONFIG, note: "NaN" }).slice(0, -1)},\r\n"limit": Infinity}`;
    for (const config of [text, Buffer.from(text, "utf16le")]) await expectLoads({ ...files, "config.json": config });
  });

  test("a config may use transformers' common names", async () => {
    const sizes = { max_position_embeddings: 4, hidden_size: 4, num_hidden_layers: 1, num_attention_heads: 2 };
    await expectLoads({ ...files, "config.json": JSON.stringify({ vocab_size: 9, ...sizes }) });
  });

  test("checkpoints may be wrapped, prefixed, without the head's prefix, or sharded", async () => {
    await expectLoads(
      await withWeights(
        { epoch: 3, state_dict: mapState(state, (name, x) => [`module._orig_mod.${name}`, x]) },
        "last.ckpt",
      ),
    );
    await expectLoads(await withWeights({ model: state }, "pytorch_model.bin"));
    await expectLoads(await withWeights({ net: mapState(state, (name, x) => [`model.${name}`, x]) }));
    await expect(expectLoads(await withWeights({ net: state, ema: state }))).rejects.toThrow("entries are net, ema");
    await expectLoads(
      await withWeights({
        ...mapState(state, (name, x) => [name.replace("transformer.", ""), x]),
        "h.0.attn.bias": torch.ones(1),
      }),
    );
    const [first, ...rest] = Object.entries(state);
    const shards = {
      ...(await withWeights(Object.fromEntries([first]), "a.safetensors")),
      "model.safetensors.index.json": JSON.stringify({
        weight_map: mapState(state, (name) => [name, `${name === first[0] ? "a" : "b"}.safetensors`]),
      }),
    };
    await expect(GPT2LMHeadModel.from_pretrained(shards)).rejects.toThrow(/no b.safetensors, which/);
    await expectLoads({ ...shards, "b.safetensors": await torch.save(Object.fromEntries(rest)) });
  });

  test("half precision becomes float32, unless it is to be kept", async () => {
    const halves = await withWeights(
      mapState(state, (name, x) => [name, x.bfloat16()]),
      "model.fp16.safetensors",
    );
    for (const [dtype, expected] of [
      [undefined, "float32"],
      ["auto", "bfloat16"],
    ]) {
      const { weight } = (await GPT2LMHeadModel.from_pretrained(halves, { dtype, variant: "fp16" })).lm_head;
      expect([weight.dtype, await weight.tolist()]).toEqual([
        expected,
        await original.lm_head.weight.bfloat16().tolist(),
      ]);
    }
  });

  test("a head that differs from the embedding is untied, and T5 keeps its scaling", async () => {
    const t5 = new T5ForConditionalGeneration({ vocab_size: 9, d_model: 4, d_kv: 2, d_ff: 4, num_layers: 1 });
    const weights = await torch.save({ ...t5.state_dict(), "lm_head.weight": torch.ones(9, 4) });
    const loaded = await T5ForConditionalGeneration.from_pretrained({
      ...(await t5.save_pretrained()),
      "model.safetensors": weights,
    });
    expect([await loaded.shared.weight.equal(t5.shared.weight), await loaded.lm_head.weight.sum().item()]).toEqual([
      true,
      36,
    ]);
    expect(loaded.config).toMatchObject({ tie_word_embeddings: false, scale_decoder_outputs: true });
  });

  test("a new head needs ignore_mismatched_sizes, and is initialised", async () => {
    const vit = new ViTForImageClassification({
      hidden_size: 12,
      num_hidden_layers: 1,
      intermediate_size: 4,
      image_size: 16,
    });
    const [saved, config] = [await vit.save_pretrained(), { num_labels: 50 }];
    await expect(ViTForImageClassification.from_pretrained(saved, { config })).rejects.toThrow(
      /size mismatch for classifier/,
    );
    const loaded = await ViTForImageClassification.from_pretrained(saved, { config, ignore_mismatched_sizes: true });
    expect(await loaded.vit.embeddings.cls_token.equal(vit.vit.embeddings.cls_token)).toBe(true);
    expect(await loaded.classifier.weight.std().item()).toBeCloseTo(0.02, 2);
  });

  test.each([
    [{ "model.safetensors": files["model.safetensors"] }, /no config.json in the given files, only model.safetensors/],
    [{ "config.json": files["config.json"] }, /no model.safetensors or pytorch_model.bin/],
    [{ ...files, "config.json": "{" }, /config.json .* is not valid JSON/],
    [{ ...files, "config.json": JSON.stringify({ ...CONFIG, n_layer: 2 }) }, /Missing key.*h\.1\./],
    [
      { ...files, "model.safetensors": files["model.safetensors"].subarray(0, -9) },
      /model.safetensors .* cannot be read/,
    ],
    ["./no-such-folder", /no folder/],
  ])("wrong files are refused (%#)", (source, message) =>
    expect(GPT2LMHeadModel.from_pretrained(source)).rejects.toThrow(message),
  );
});

describe("from the Hub", async () => {
  const hub = await serveHub({
    "some/gpt": { files },
    "some/gated": { files, token: "secret" },
    "some/cut": { files, fault: "cut" },
    "some/stalled": { files, fault: "stall" },
    "some/parts": { files: mapState(files, (name, bytes) => [`text/${name}`, bytes]) },
  });
  const options = { endpoint: hub.endpoint, cache_dir: folder };
  const load = (name: string, more = {}) => GPT2LMHeadModel.from_pretrained(name, { ...options, ...more });
  afterAll(hub.close);

  test("by name or by URL, with progress, and only once while a file is unchanged", async () => {
    const [progress, size] = [[], files["model.safetensors"].length];
    const watched = { ...options, on_progress: (event) => progress.push(event) };
    await expectLoads("some/gpt", watched);
    expect(progress.splice(0).at(-1)).toEqual({ file: "model.safetensors", loaded: size, total: size });
    for (const path of ["", "/tree/main", "/blob/main/model.safetensors"])
      await expectLoads(`${hub.endpoint}/some/gpt${path}`, watched);
    await expectLoads(`${hub.endpoint}/some/gpt/resolve/main/`, { ...watched, endpoint: undefined });
    expect(progress).toEqual([]);
    await expectLoads("some/parts", { ...options, subfolder: "text" });
    hub.repositories["some/gpt"] = {
      files: { ...files, "config.json": Buffer.from(JSON.stringify({ ...CONFIG, edited: 1 })) },
    };
    expect((await load("some/gpt")).config.edited).toBe(1);
  });

  test("a token opens a gated model, and goes to no other host", async () => {
    await expect(load("some/gated")).rejects.toThrow(/is gated: accept the terms/);
    await expectLoads("some/gated", { ...options, token: "secret" });
    expect(hub.leaked).toEqual([]);
  });

  test("each failure has its own message, and leaves nothing half kept", async () => {
    await expect(load("some/other")).rejects.toThrow(/no such model/);
    await expect(load("some/gpt", { revision: "v2" })).rejects.toThrow(/no such revision/);
    await expect(load("some/parts")).rejects.toThrow(/There is no config.json/);
    await expect(load("some/stalled", { timeout: 1 })).rejects.toThrow(/stalled for 1 s/);
    await expect(load("some/cut")).rejects.toThrow(/was cut off after .* of /);
    await expect(load("some/cut", { local_files_only: true })).rejects.toThrow(/not in the cache/);
    const stop = new AbortController();
    const on_progress = ({ file }) => file === "model.safetensors" && stop.abort(new Error("cancelled"));
    await expect(load("some/stalled", { signal: stop.signal, on_progress })).rejects.toThrow("cancelled");
  });

  test.each([429, 503])("the cache serves while the Hub answers %i", async (status) => {
    const repository = (hub.repositories[`some/busy-${status}`] = { files, status });
    await expect(load(`some/busy-${status}`)).rejects.toThrow(`status ${status}. Try again later`);
    repository.status = undefined;
    await load(`some/busy-${status}`);
    repository.status = status;
    await expectLoads(`some/busy-${status}`, options);
  });

  test("the cache serves offline", async () => {
    await load("some/gpt");
    hub.close();
    await expectLoads("some/gpt", options);
    await expect(load("some/gpt", { force_download: true })).rejects.toThrow(/you are offline/);
  });
});
