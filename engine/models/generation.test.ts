import { describe, expect, test } from "vitest";
import * as torch from "../index.ts";
import { expectClose } from "../testing/index.ts";
import { AutoTokenizer, DynamicCache } from "./index.ts";
import { families } from "./testing/families.ts";
import { build, recorded, tensors } from "./testing/recorded.ts";

const ids = (rows: number[][]) => torch.tensor(rows, { dtype: torch.int64 });
const EXACTLY = (count: number) => ({ max_new_tokens: count, min_new_tokens: count });

test.each(families.searches)(
  "$model with $options gives transformers' result",
  async ({ model, inputs, options, outputs }) => {
    const result = await build(model).generate({ ...tensors(inputs), ...options });
    for (const [key, expected] of Object.entries(outputs))
      await expectClose(Array.isArray(result[key]) ? torch.stack(result[key]) : result[key], expected, { atol: 1e-4 });
  },
);

test("Whisper cuts long recordings into transformers' segments", async () => {
  const { more, stored, inputs, options, segments } = families.transcript;
  const model = Object.assign(build("whisper", more), { generation_config: stored });
  const rounded = ({ start, end, tokens }) => ({
    start: Number(start.toFixed(6)),
    end: Number(end.toFixed(6)),
    tokens,
  });
  const result = await model.generate({ ...tensors(inputs), ...options });
  expect(result.segments.map((own) => own.map(rounded))).toEqual(segments);
});

describe("a cache that is kept", () => {
  test("spares the tokens that it shares with the next prompt, grows, and changes no token", async () => {
    const [model, past_key_values, lengths] = [build("llama"), new DynamicCache(), []];
    const [first] = await (await model.generate(ids([[5, 9, 14]]), { ...EXACTLY(6), past_key_values })).tolist();
    expect(past_key_values.get_seq_length()).toBe(8);
    for (const [prompt, count] of [
      [[...first, 7, 7], 60],
      [[5, 9, 3, 4], 2],
    ]) {
      const expected = await (await model.generate(ids([prompt]), EXACTLY(count))).tolist();
      const streamer = { put: () => lengths.push(past_key_values.get_seq_length()) };
      expect(
        await (await model.generate(ids([prompt]), { ...EXACTLY(count), past_key_values, streamer })).tolist(),
      ).toEqual(expected);
    }
    expect([lengths[0], lengths[61]]).toEqual([8, 2]);
  });

  test("can be cropped", async () => {
    const [model, past_key_values] = [build("llama").requires_grad_(false), new DynamicCache()];
    model({ input_ids: ids([[5, 9, 14, 7, 20]]), past_key_values });
    past_key_values.crop(-3);
    const expected = await model(ids([[5, 9, 11]]))
      .logits.get(0, -1)
      .tolist();
    await expectClose(model({ input_ids: ids([[11]]), past_key_values }).logits, expected, { atol: 1e-5 });
  });
});

test("logits processors and stopping criteria see each token before the next is made", async () => {
  const counting = async (tokens, scores) => scores.index_fill(1, tokens.get(0, "-1:").add(1), 1e9);
  const options = { logits_processor: [counting], stopping_criteria: [(tokens) => tokens.get(":", -1).eq(8)] };
  expect(await (await build("gpt2").generate(ids([[5]]), options)).tolist()).toEqual([[5, 6, 7, 8]]);
});

test("a stop string may span tokens", async () => {
  const { inputs, tokens } = recorded.generations[0];
  const tokenizer = { decode: (row) => row.map((id) => `<${id}>`).join("") };
  const [row, prompt] = [tokens[0], inputs.input_ids[0]];
  const stop_strings = ["never", `${row[prompt.length]}><${row[prompt.length + 1]}`];
  const written = await build("gpt2").generate(ids([prompt]), { stop_strings, tokenizer });
  expect(await written.tolist()).toEqual([row.slice(0, prompt.length + 2)]);
});

describe("chat templates", () => {
  const tokenizerWith = (template) =>
    AutoTokenizer.from_pretrained({
      "tokenizer.json": recorded.tokenizer.file,
      "tokenizer_config.json": JSON.stringify(recorded.tokenizer.config),
      ...(template && { "chat_template.jinja": template }),
    });

  test.each(families.chats)("with $options give transformers' text", async ({ template, messages, options, text }) => {
    for (const saved of [template, `\uFEFF${template.replaceAll("\n", "\r\n")}`]) {
      const tokenizer = await tokenizerWith(saved);
      expect(tokenizer.apply_chat_template(messages, { ...options, tokenize: false })).toBe(text);
      const { input_ids } = tokenizer.apply_chat_template(messages, options);
      expect(await input_ids.tolist()).toEqual([tokenizer.encode(text, { add_special_tokens: false })]);
    }
  });

  test("say what is wrong", async () => {
    const [tokenizer, bare] = [await tokenizerWith(families.chats[0].template), await tokenizerWith(null)];
    expect(() => tokenizer.apply_chat_template([{ role: "tool", content: "" }])).toThrow(/No tools here/);
    expect(() => tokenizer.apply_chat_template("Hello")).toThrow(/takes a list of messages/);
    expect(() => bare.apply_chat_template([{ role: "user", content: "" }])).toThrow(/has no chat template/);
  });
});
