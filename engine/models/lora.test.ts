import { describe, expect, test } from "vitest";
import * as torch from "../index.ts";
import { DEVICES, expectClose } from "../testing/index.ts";
import { get_peft_model, LlamaForCausalLM, PeftModel } from "./index.ts";
import { families } from "./testing/families.ts";
import { build, tensors } from "./testing/recorded.ts";

async function train(model, inputs, steps: number): Promise<number[]> {
  const optimizer = new torch.optim.SGD(
    model.parameters().filter(({ requires_grad }) => requires_grad),
    { lr: 0.1 },
  );
  const losses = [];
  for (let step = 0; step < steps; step++) {
    const { loss } = model(inputs);
    loss.backward();
    optimizer.step();
    optimizer.zero_grad();
    losses.push(await loss.item());
  }
  return losses;
}

describe.each(families.adapters)(
  "$model with $settings",
  ({ model: kind, settings, files, inputs, losses, counts }) => {
    const peftFiles = Object.fromEntries(
      Object.entries(files).map(([name, text]) => [name, Buffer.from(text, "base64")]),
    );
    const shapesIn = (bytes) =>
      Object.entries(torch.load(bytes))
        .map(([name, x]) => `${name} ${x.shape}`)
        .sort();

    test("trains as in peft, and gives the same when saved or merged", async () => {
      const model = await PeftModel.from_pretrained(build(kind), peftFiles, { is_trainable: true });
      await expectClose(torch.tensor(await train(model, tensors(inputs), 4)), losses.slice(0, 4), { atol: 1e-4 });
      const again = await PeftModel.from_pretrained(build(kind), await model.save_pretrained());
      if (!settings.modules_to_save)
        await expectClose(
          model.disable_adapter(() => model(tensors(inputs)).loss),
          losses[0],
        );
      for (const same of [again, model.merge_and_unload()])
        await expectClose(same(tensors(inputs)).loss, losses[4], { atol: 1e-4 });
    });

    test("get_peft_model adapts the layers that peft does", async () => {
      const model = get_peft_model(build(kind), settings);
      const saved = (await model.save_pretrained())["adapter_model.safetensors"];
      expect(shapesIn(saved)).toEqual(shapesIn(peftFiles["adapter_model.safetensors"]));
      expect(model.get_nb_trainable_parameters()[0]).toBe(counts[0]);
    });
  },
);

test.each(DEVICES)("a 4-bit base with checkpointing learns as its float values do, on %s", async (device) => {
  const sizes = {
    vocab_size: 23,
    hidden_size: 32,
    intermediate_size: 32,
    num_attention_heads: 2,
    num_hidden_layers: 1,
  };
  const files = await new LlamaForCausalLM({ ...sizes, initializer_range: 0.2 }).save_pretrained();
  const packed = await LlamaForCausalLM.from_pretrained(files, { quantization: "int4", device });
  const plain = await LlamaForCausalLM.from_pretrained(files);
  for (const [name, weight] of plain.named_parameters()) {
    const values = packed.get_submodule(name.replace(/\.weight$/, "")).weight;
    weight.data = await (values.is_quantized ? values.dequantize() : values).detach().cpu();
  }
  const expected = get_peft_model(plain, { r: 2, target_modules: ["q_proj", "down_proj"] });
  const model = await PeftModel.from_pretrained(packed, await expected.save_pretrained(), { is_trainable: true });
  model.train().gradient_checkpointing_enable();
  const { inputs } = families.adapters[0];
  const losses = await train(
    model,
    torch.device(device, () => tensors(inputs)),
    3,
  );
  await expectClose(torch.tensor(losses), await train(expected, tensors(inputs), 3), { atol: 1e-4 });
  expect(losses[2]).toBeLessThan(losses[0]);
});

test.each([
  [{ target_modules: ["query"] }, /no layer matches .* The linear layers are q_proj, k_proj/],
  [{ rank: 4 }, /unknown setting "rank"/],
  [{ r: 0 }, /r must be a positive whole number/],
  [{ target_modules: ["mlp"] }, /mlp is a LlamaMLP/],
])("%j is refused", (settings, message) => expect(() => get_peft_model(build("llama"), settings)).toThrow(message));
