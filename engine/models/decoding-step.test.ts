import { describe, expect, test, vi } from "vitest";
import { Executable } from "../host/index.ts";
import * as torch from "../index.ts";
import { build, recorded, tensors } from "./testing/recorded.ts";

const prompt = () => torch.tensor([[3, 8, 12]], { dtype: torch.int64 });
const LONG = { max_new_tokens: 12, eos_token_id: null };

describe("a step of generate", () => {
  test.each(["gpt2", "llama", "t5", "whisper"])("of %s runs as one executable, after one recording", async (name) => {
    const { inputs } = recorded.generations.find(({ model }) => model === name);
    const options = { ...tensors(inputs), ...LONG, do_sample: true, top_p: 0.9, repetition_penalty: 1.3 };
    const write = async (more) => {
      torch.manual_seed(1);
      return (await build(name).generate({ ...options, min_new_tokens: 3, max_new_tokens: 6, ...more })).tolist();
    };
    const expected = await write({ disable_compile: true });
    const run = vi.spyOn(Executable.prototype, "run");
    expect(await write()).toEqual(expected);
    expect(run.mock.results.map(({ value }) => value?.length)).toEqual([1, 1, 1, 1]);
    run.mockRestore();
  });

  const changes = {
    hook: (model) => model.model.norm.register_forward_hook((_, __, output) => output.neg()),
    method: (model) => (model.model.norm.forward = (x) => x.flip(-1)),
    weight: (model) => (model.model.norm.weight = new torch.nn.Parameter(model.model.norm.weight.detach().neg())),
    elements: (model) => model.model.norm.weight.detach().neg_(),
  };

  test.each(["hook", "method", "weight", "elements"])("sees a new %s in the middle of a text", async (kind) => {
    const write = async (change, options) => {
      const model = build("llama");
      let count = 0;
      const streamer = { put: () => void (++count === 5 && change?.(model)) };
      return (await model.generate(prompt(), { ...LONG, streamer, ...options })).tolist();
    };
    const expected = await write(changes[kind], { disable_compile: true });
    expect(expected).not.toEqual(await write(null));
    expect(await write(changes[kind])).toEqual(expected);
  });

  test.each([false, true])("runs the user's code each time (compiled: %s)", async (compiled) => {
    const model = build("llama");
    let calls = 0;
    model.model.layers[0].mlp.act_fn = (x) => x.mul(++calls);
    await (compiled ? torch.compile(model) : model).generate(prompt(), LONG);
    expect(calls).toBe(12);
  });
});
