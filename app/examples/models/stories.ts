// A pretrained Llama tells a story
//
// Stream a story from stories260K, a Llama of 260,000 parameters that
// Andrej Karpathy trained on TinyStories for llama2.c (MIT licence).
//
// It downloads 1 MB from huggingface.co, or reads the two files from
// the project if you drop them onto the page.
import * as models from "brazier/models";
import * as play from "brazier/playground";

const prompt = "Once upon a time";
const names = ["stories260K.bin", "tok512.bin"];

function read(name: string): Promise<Uint8Array> {
  if (play.listFiles().includes(name)) return play.readBytes(name);
  const where = { subfolder: "stories260K" };
  return models.hf_hub_download("karpathy/tinyllamas", name, where);
}

async function tell([weights, vocabulary]: Uint8Array[]): Promise<void> {
  const model = models.load_llama2c(weights);
  const tokenizer = new models.Llama2cTokenizer(vocabulary);
  const start = performance.now();
  const { input_ids } = tokenizer(prompt);
  const story = await model.generate(input_ids, {
    max_new_tokens: play.bySize({ tiny: 16, small: 256, large: 256 }),
    // Set this to true for another story on each run.
    do_sample: false,
    streamer: new models.TextStreamer(tokenizer, { on_text: play.write }),
  });
  const count = story.size(1) - input_ids.size(1);
  const seconds = (performance.now() - start) / 1000;
  console.log(`\n\n${count} tokens in ${seconds.toFixed(1)} s`);
}

await Promise.all(names.map(read)).then(tell, (error: Error) => {
  console.warn(error.message);
  console.log(
    `Get ${names.join(" and ")} from`,
    "https://huggingface.co/karpathy/tinyllamas/tree/main/stories260K",
    "and drop them onto this page.",
  );
});
