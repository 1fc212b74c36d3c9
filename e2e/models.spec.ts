import { readdirSync, readFileSync } from "node:fs";
import { randomGguf } from "../engine/bench/random-gguf.ts";
import { expect, LONG, test } from "./support/fixtures.ts";
import type { Ide } from "./support/ide.ts";

const HUB = "https://huggingface.co/";
const STORIES = readFileSync("app/examples/models/stories.ts", "utf8");
const headers = { "Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "ETag", ETag: '"1"' };

/** llama2.c's files for a model that says " la" whatever it is given: that token's embedding is the longest. */
function storyFiles(): Record<string, Buffer> {
  const pieces = [...Array<string>(259).fill("?"), " la"];
  const entries = pieces.flatMap((piece) => [Buffer.from(Int32Array.of(0, piece.length).buffer), Buffer.from(piece)]);
  // Width 2, one layer of zeros, and 4 positions. The final norm's weights are ones.
  const embeddings = pieces.flatMap((piece) => (piece === "?" ? [1, 1] : [2, 2]));
  const floats = Float32Array.from([...embeddings, ...Array<number>(32).fill(0), 1, 1, ...Array<number>(8).fill(0)]);
  const header = Int32Array.of(2, 2, 1, 1, 1, pieces.length, 4);
  return {
    "stories260K.bin": Buffer.concat([Buffer.from(header.buffer), Buffer.from(floats.buffer)]),
    "tok512.bin": Buffer.concat([Buffer.alloc(4), ...entries]),
  };
}

test("a script saves PyTorch's format by the file's name, and runs a tokenizer's own patterns", async ({ ide }) => {
  await ide.open(`import { AutoTokenizer } from "brazier/models";
await play.saveFile("run.pt", { weight: torch.ones([2]), epoch: 3 });
const bytes = await play.readBytes("run.pt");
console.log(String.fromCharCode(bytes[0], bytes[1]), "epoch", torch.load<{ epoch: number }>(bytes).epoch);
const pre_tokenizer = { type: "Split", pattern: { Regex: "(?i:ca)[[:alpha:]]++" }, behavior: "Isolated", invert: false };
const tokenizer = new AutoTokenizer({ pre_tokenizer, model: { vocab: { "?": 0, Café: 7 }, unk_token: "?" } });
console.log("ids", tokenizer.encode("Café!").join());`);
  await ide.run();
  await expect(ide.console).toContainText("PK epoch 3");
  await expect(ide.console).toContainText("ids 7,0");
});

test("each model of the zoo opens with its source, and runs from it", LONG, async ({ ide, page }) => {
  const names = readdirSync("app/examples/models").filter((name) => !/^(shared|gcn|stories)\b|\.py$/.test(name));
  test.setTimeout(60_000 * names.length);
  await ide.open("");
  for (const name of names) {
    await ide.button("Examples").click();
    await page.locator(`[data-example="${name.replace(".ts", "")}"]`).click();
    await expect(ide.source).toContainText(`"./${name.replace("camembert", "roberta")}"`);
    await expect(ide.status).not.toHaveAttribute("data-status", "finished");
    await ide.run();
  }
});

test("the story comes from the Hub, then from the cache, or from dropped files", async ({ ide, page, allowed }) => {
  const files = storyFiles();
  const story = `Once upon a time${" la".repeat(16)}`;
  allowed.urls.push(HUB);
  allowed.errors.push(/Failed to load resource/);
  let hub = "offline";
  await page.route(`${HUB}**`, (route) => {
    const body = files[route.request().url().replace(`${HUB}karpathy/tinyllamas/resolve/main/stories260K/`, "")];
    if (hub === "offline") return route.abort();
    return route.fulfill(hub === "busy" ? { status: 429, headers } : { body, headers });
  });
  const run = async (expected: string): Promise<void> => {
    await ide.open(STORIES);
    await ide.run();
    await expect(ide.console).toContainText(expected);
  };
  await run("and drop them onto this page");
  for (const [name, bytes] of Object.entries(files)) {
    await ide.drop(name, bytes);
    await expect(await ide.show("Files")).toContainText(name);
  }
  await ide.show("Console");
  await ide.start();
  await expect(ide.console).toContainText(story);
  for (hub of ["online", "busy", "offline"]) await run(story);
});

test("from_pretrained reads what the project saved, and names a model that the Hub refuses", async ({
  ide,
  page,
  allowed,
}) => {
  allowed.urls.push(HUB);
  allowed.errors.push(/Failed to load resource/);
  await page.route(`${HUB}**`, (route) =>
    route.fulfill({ status: route.request().url().includes("gated") ? 401 : 404, headers }),
  );
  await ide.open(`import { GPT2LMHeadModel as GPT2 } from "brazier/models";
    const model = new GPT2({ vocab_size: 5, n_embd: 12, n_layer: 1 });
    await model.save_pretrained(".");
    console.log("same:", await (await GPT2.from_pretrained(".")).lm_head.weight.equal(model.lm_head.weight));
    for (const name of ["some/gated", "some/empty"]) await GPT2.from_pretrained(name).catch((e) => console.log(e.message));`);
  await ide.run();
  await expect(ide.console).toContainText(/same: true.*private or gated.*drop them.*There is no config.json/s);
});

test("a copy of the zoo's source runs for every token only once it is edited", async ({ ide }) => {
  const source = readFileSync("engine/models/zoo/llama.ts", "utf8")
    .replaceAll('"../../index.ts"', '"brazier"')
    .replace('* as modeling from "../modeling.ts"', '{ modeling } from "brazier/models"');
  const script = `import { LlamaForCausalLM } from "./llama.ts";
    const sizes = { vocab_size: 9, hidden_size: 8, intermediate_size: 8, num_attention_heads: 2, num_hidden_layers: 1 };
    const model = torch.compile(new LlamaForCausalLM({ ...sizes, eos_token_id: null }).eval());
    let passes = 0;
    const { chunk } = torch.Tensor.prototype;
    torch.Tensor.prototype.chunk = function (...args) { passes += 0.5; return chunk.apply(this, args); };
    await model.generate(null, { max_new_tokens: 20 });
    console.log("passes:", passes, "of 20");`;
  for (const [text, passes] of [
    [source, /passes: [23] of/],
    [`${source}// Mine\n`, /passes: 20 of/],
  ] as const) {
    await ide.open(script, { files: { "llama.ts": text } });
    await ide.run();
    await expect(ide.console).toContainText(passes);
  }
});

async function dropModel(ide: Ide): Promise<void> {
  const sizes = { vocab_size: 272, hidden_size: 32, intermediate_size: 64, num_hidden_layers: 1 };
  const config = { ...sizes, num_attention_heads: 2, num_key_value_heads: 1 };
  const file = randomGguf({ config, type: "Q4_0" }, "{% for message in messages %}{{ message.content }}{% endfor %}");
  await ide.drop("mine.gguf", new Uint8Array(await file.arrayBuffer()));
  await expect(await ide.show("Files")).toContainText("mine.gguf");
}

test("the chat runs in Python too", LONG, async ({ ide }) => {
  await ide.open(readFileSync("app/examples/pretrained/1-chat.py", "utf8"), { version: 2 });
  await dropModel(ide);
  await ide.start();
  for (const line of ["Où ?", ""]) await ide.answer(line);
  await ide.ended();
  await expect(ide.console).toContainText(/You: Où \?.* a second/s);
});

test("the chat reads a dropped GGUF file, asks for lines, and lights a kernel of the model's source", async ({
  ide,
  page,
}) => {
  await ide.open("");
  await ide.button("Examples").click();
  await page.locator('[data-example="1-chat"]').click();
  await dropModel(ide);
  await ide.start();
  await ide.answer("Où ?");
  await expect(ide.console).toContainText(/You: Où \?.* a second/s);
  await page.locator(".file-tab", { hasText: "llama.ts" }).click();
  await ide.line("brazier/models").click();
  await page.keyboard.press("ControlOrMeta+f");
  await page.keyboard.type("return this.down_proj");
  await page.keyboard.press("Escape");
  await ide.line("this.down_proj(this.act_fn").click();
  const chosen = (await ide.show("Kernels")).locator("tr.linked[aria-current=true]");
  await expect(chosen).toContainText(/matmul.*mlp\.gate_proj/);
  await expect(ide.status).toHaveAttribute("data-status", "running");
  await ide.answer("");
  await ide.ended();
});
