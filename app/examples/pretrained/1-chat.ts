// Chat
//
// Talk to SmolLM2-135M-Instruct (a download of 271 MB), or to a GGUF
// file that you drop onto the page.
//
// The model's source is in llama.ts: click a line there while it
// writes, and that line's kernel lights up.
import * as torch from "brazier";
import { LlamaForCausalLM } from "brazier/models";
import * as models from "brazier/models";
import * as play from "brazier/playground";

const gguf_file = play.listFiles().find((name) => /\.gguf$/i.test(name));
const source = gguf_file ? "." : "HuggingFaceTB/SmolLM2-135M-Instruct";
console.log(`Loading ${gguf_file ?? `${source}: 271 MB, once`}`);

// As it stands, llama.ts runs once, and each token replays its
// plan. Once you edit it, it runs for each token, and is slower.
models.AutoModelForCausalLM.register("llama", LlamaForCausalLM);

const tokenizer = await models.AutoTokenizer.from_pretrained(source, {
  gguf_file,
});
const loaded = await models.AutoModelForCausalLM.from_pretrained(source, {
  gguf_file,
  // "int4" halves that again, and suits models of a billion or more.
  quantization: "int8",
});
const megabytes = Math.round(loaded.get_memory_footprint() / 1e6);
console.log(`Loaded ${megabytes} MB. Building the kernels…`);
const isCopy = loaded instanceof LlamaForCausalLM;
const model = isCopy ? torch.compile(loaded) : loaded;
const settings = {
  max_new_tokens: play.bySize({ tiny: 8, small: 200, large: 400 }),
  // Add do_sample: true for another answer each time.
  repetition_penalty: 1.1,
  // With the cache, a turn reads only what is new in the conversation.
  past_key_values: new models.DynamicCache(),
};

// This builds the kernels, and times them for the panels.
let made = 0;
const stopping_criteria = [() => ++made === 4];
await play.profile("Four tokens", () =>
  model.generate({ ...tokenizer("Hello"), ...settings, stopping_criteria }),
);
console.log("Ready. An empty line ends the chat.");

// Starts a new line at the first space past column 60.
let column = 0;
function show(text: string): void {
  for (const letter of text) {
    const breaks = letter === "\n" || (letter === " " && column > 60);
    column = breaks ? 0 : column + 1;
    play.write(breaks ? "\n" : letter);
  }
}

const messages: models.ChatMessage[] = [];

for (let line; (line = await play.input("You: "));) {
  messages.push({ role: "user", content: line });
  const prompt = tokenizer.apply_chat_template(messages, {
    add_generation_prompt: true,
  });
  let [content, started] = ["", 0];
  const streamer = new models.TextStreamer(tokenizer, {
    skip_prompt: true,
    skip_special_tokens: true,
    on_text(text) {
      started ||= performance.now();
      content += text;
      show(text);
    },
  });
  const tokens = await model.generate({ ...prompt, ...settings, streamer });
  messages.push({ role: "assistant", content });
  const count = tokens.size(1) - prompt.input_ids.size(1);
  const rate = (1000 * (count - 1)) / (performance.now() - started);
  show(`\n[${count} tokens, ${rate.toFixed(1)} a second]\n\n`);
}
