import { describe, expect, test } from "vitest";
import * as torch from "../index.ts";
import { expectClose } from "../testing/index.ts";
import * as models from "./index.ts";
import { checkpointOf, families } from "./testing/families.ts";
import { recorded, tensors } from "./testing/recorded.ts";

const CLOSE = { rtol: 1e-4, atol: 1e-4 };
const PROMPTS = recorded.generations.find(({ model }) => model === "llama").inputs;

describe.each(families.forward)("$name as $auto", ({ auto, shapes, configs, inputs, outputs, written, ...more }) => {
  test("gives transformers' outputs, from a config of version 4 or 5", async () => {
    for (const config of configs) {
      const model = await models[auto].from_pretrained(await checkpointOf(shapes, config));
      const result = torch.no_grad(() => model(tensors(inputs)));
      expect(model.constructor.name).toBe(more.class);
      for (const [key, expected] of Object.entries(outputs)) {
        expect(result, key).toHaveProperty(key);
        await expectClose(Array.isArray(result[key]) ? torch.stack(result[key]) : result[key], expected, CLOSE);
      }
    }
  });

  if (written)
    test("writes transformers' tokens, also after it was saved", async () => {
      const loaded = await models[auto].from_pretrained(await checkpointOf(shapes, configs[0]));
      const model = await models[auto].from_pretrained(await loaded.save_pretrained());
      const tokens = await model.generate({ ...tensors(PROMPTS), max_new_tokens: 9, min_new_tokens: 9 });
      expect(await tokens.tolist()).toEqual(written);
    });
});

describe("the Auto classes", () => {
  const { shapes, configs } = families.forward.find(({ name, auto }) => name === "bert" && auto.endsWith("MaskedLM"));

  test("take the body out of a checkpoint that has a head, and give it another head", async () => {
    const files = await checkpointOf(shapes, configs[0]);
    const [whole, bare, other] = await Promise.all(
      ["ForMaskedLM", "", "ForSequenceClassification"].map((head) => models[`AutoModel${head}`].from_pretrained(files)),
    );
    const input_ids = torch.tensor([[5, 9, 14]], { dtype: torch.int64 });
    const expected = await whole.bert(input_ids).last_hidden_state.tolist();
    for (const body of [bare, other.bert]) await expectClose(body(input_ids).last_hidden_state, expected);
    expect((await other(input_ids).logits.isfinite().tolist()).flat()).toEqual([true, true]);
  });

  test("fill in a config's defaults, and name the types that they have", async () => {
    const files = { "config.json": '{ "model_type": "qwen3", "num_hidden_layers": 2 }' };
    expect(await models.AutoConfig.from_pretrained(files)).toMatchObject({ head_dim: 128, num_hidden_layers: 2 });
    await expect(models.AutoModelForMaskedLM.from_pretrained(files)).rejects.toThrow(
      /"qwen3". It has bert, distilbert/,
    );
  });
});
