import { beforeAll, describe, expect, test } from "vitest";
import * as torch from "../index.ts";
import { expectClose } from "../testing/index.ts";
import { AutoModelForCausalLM, DynamicCache } from "./index.ts";
import { checkpointOf, families } from "./testing/families.ts";

const CLOSE = { rtol: 1e-4, atol: 1e-4 };

/** A pass with no cache is what transformers' recordings check. */
describe.each(["mistral", "gemma3"])("the sliding windows of %s", (family) => {
  let model, ids;
  const part = (from, to) => ids.get(":", `${from}:${to}`);
  const run = (inputs) => torch.no_grad(() => model(inputs));

  beforeAll(async () => {
    const { shapes, configs } = families.forward.find(({ name, written }) => name === family && written);
    model = await AutoModelForCausalLM.from_pretrained(await checkpointOf(shapes, configs[0]));
    torch.manual_seed(0);
    ids = torch.randint(3, model.config.vocab_size, [2, 900]);
  });

  test("give the logits of a whole pass, in pieces of any length and after a crop", async () => {
    const attention_mask = torch.ones_like(ids);
    attention_mask.get(1, "596:598").zero_();
    const expected = run({ input_ids: ids, attention_mask }).logits;
    const past_key_values = new DynamicCache();
    for (const [from, to] of [
      [0, 200],
      [200, 300],
      [300, 599],
      [599, 600],
      [344, 346],
      [346, 900],
      [0, 3],
    ]) {
      past_key_values.crop(from);
      const inputs = { input_ids: part(from, to), attention_mask: attention_mask.get(":", `:${to}`), past_key_values };
      await expectClose(run(inputs).logits, await expected.get(":", `${from}:${to}`).tolist(), CLOSE);
    }
  });

  test("forget old keys, and say so if those are wanted", async () => {
    const past_key_values = new DynamicCache();
    run({ input_ids: part(0, 599), past_key_values });
    const { attentions } = run({ input_ids: part(599, 600), past_key_values, output_attentions: true });
    const whole = run({ input_ids: part(0, 600), output_attentions: true }).attentions;
    await expectClose(attentions[0], await whole[0].get(":", ":", "-1:").tolist(), CLOSE);
    expect(past_key_values.places_of_keys(torch.tensor([600]), model.config.sliding_window).size(0)).toBeLessThan(300);
    expect(() => past_key_values.crop(300)).toThrow(/sliding window can go back only 256 tokens/);
  });

  test("write the same tokens with a cache that is kept, however far back the prompt was edited", async () => {
    const past_key_values = new DynamicCache();
    const settings = { max_new_tokens: 6, eos_token_id: null };
    for (const length of [520, 500, 100]) {
      const written = await model.generate(part(0, length), { ...settings, past_key_values });
      const chosen = run({ input_ids: written.get(":", ":-1"), logits_to_keep: 6 }).logits.argmax(-1);
      expect(await written.get(":", "-6:").tolist()).toEqual(await chosen.tolist());
    }
  });
});
