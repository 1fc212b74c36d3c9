/** Loads a real model by name, and compares it with what record.py kept of transformers. It runs in the playground too. */
import * as torch from "../../../engine/index.ts";
import * as models from "../../../engine/models/index.ts";

type Tensor = torch.Tensor;
type Tensors = Record<string, Tensor>;

interface Case {
  readonly kind: keyof typeof CLASSES;
  readonly name: string;
  readonly tokenized?: { text: string; ids: number[]; back: string }[];
  readonly chat?: models.ChatMessage[] | null;
  readonly texts?: string[];
  readonly pairs?: string[];
  readonly generations?: { options: models.GenerateOptions; tokens: number[][] }[];
  readonly segments?: { start: number; end: number; tokens: number[] }[];
}

const TOLERANCE = 1e-3;
const CLASSES = {
  causal: models.AutoModelForCausalLM,
  seq2seq: models.AutoModelForSeq2SeqLM,
  masked: models.AutoModelForMaskedLM,
  sentences: models.AutoModel,
  speech: models.AutoModelForSpeechSeq2Seq,
  image: models.AutoModelForImageClassification,
};

class Findings {
  readonly errors: string[] = [];
  readonly faults: string[] = [];

  equal(what: string, actual: unknown, expected: unknown): void {
    const [own, theirs] = [actual, expected].map((value) => JSON.stringify(value));
    if (own !== theirs) this.faults.push(`${what}: ${own}\n    and not ${theirs}`);
  }

  async close(what: string, actual: Tensor, expected: Tensor): Promise<void> {
    if (actual.shape.join() !== expected.shape.join()) return this.equal(what, actual.shape, expected.shape);
    const error = Number(await actual.sub(expected).abs().amax().item());
    this.errors.push(`${what} ${error.toExponential(1)}`);
    if (!(error <= TOLERANCE)) this.faults.push(`${what} differ by ${error}`);
  }
}

function caseIn(file: Uint8Array): Case {
  const length = new DataView(file.buffer, file.byteOffset).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(file.subarray(8, 8 + length))) as {
    __metadata__: { case: string };
  };
  return JSON.parse(header.__metadata__.case) as Case;
}

const within = (tensors: Tensors, prefix: string): Tensors =>
  Object.fromEntries(
    Object.entries(tensors).flatMap(([name, x]) => (name.startsWith(prefix) ? [[name.slice(prefix.length), x]] : [])),
  );

function inputsOf({ kind, chat, texts = [], pairs }: Case, tensors: Tensors, tokenizer?: models.AutoTokenizer): object {
  if (kind === "speech") return { input_features: models.audio.log_mel_spectrogram(tensors.sound.unsqueeze(0)) };
  if (!tokenizer) return within(tensors, "input.");
  if (chat) return tokenizer.apply_chat_template(chat, { add_generation_prompt: true });
  return tokenizer(texts, { padding: true, text_pair: pairs });
}

/** Gives a line that says how near it came, and what is wrong. */
export async function compare(file: Uint8Array<ArrayBuffer>): Promise<{ summary: string; faults: string[] }> {
  const expected = caseIn(file);
  const { kind, name, tokenized, generations = [], segments } = expected;
  const tensors = torch.load<Tensors>(file, { map_location: torch.get_default_device() });
  const found = new Findings();
  const tokenizer = tokenized && (await models.AutoTokenizer.from_pretrained(name));
  for (const { text, ids, back } of tokenized ?? []) {
    found.equal(`the ids of ${JSON.stringify(text)}`, tokenizer?.encode(text), ids);
    found.equal("the decoded text", tokenizer?.decode(ids), back);
  }
  const inputs = inputsOf(expected, tensors, tokenizer) as Tensors;
  for (const [key, tensor] of Object.entries(within(tensors, "input."))) {
    if (key === "input_features") await found.close("features", inputs[key], tensor);
    else if (tokenizer && key in inputs) found.equal(key, await inputs[key].tolist(), await tensor.tolist());
    else if (tokenizer && (await tensor.any().item())) found.faults.push(`the tokenizer gives no ${key}`);
  }

  const model = await CLASSES[kind].from_pretrained(name);
  const inner = "attentions" in tensors && { output_hidden_states: true, output_attentions: true };
  const output = torch.no_grad(() => model({ ...inputs, ...within(tensors, "more."), ...inner }));
  if ("logits" in output) await found.close("logits", output.logits, tensors.output);
  else await found.close("states", output.last_hidden_state, tensors.output);
  for (const key of inner ? (["hidden_states", "attentions"] as const) : [])
    await found.close(key, torch.stack(output[key] ?? []), tensors[key]);
  if (kind === "sentences") {
    const encoder = await models.SentenceTransformer.from_pretrained(name);
    await found.close("vectors", encoder.encode(expected.texts ?? [], { batch_size: 3 }), tensors.vectors);
  }
  if (model instanceof models.modeling.GenerativeModel) {
    for (const { options, tokens } of generations) {
      const written = await model.generate({ ...inputs, ...options, ...(options.stop_strings && { tokenizer }) });
      found.equal(`the tokens with ${JSON.stringify(options)}`, await written.tolist(), tokens);
    }
    if (segments) {
      const input_features = models.audio.log_mel_spectrogram(tensors.sound.unsqueeze(0), { n_samples: null });
      const heard = await model.generate({ input_features, return_timestamps: true, return_segments: true });
      const rounded = (all: Case["segments"] = []): unknown =>
        all.map(({ start, end, tokens }) => [start.toFixed(2), end.toFixed(2), tokens]);
      found.equal("the segments", rounded(heard.segments?.[0]), rounded(segments));
    }
  }
  const counts = [
    generations.length > 0 && `${generations.length} generations`,
    segments && `${segments.length} segments to ${segments.at(-1)?.end.toFixed(1)} s`,
  ];
  return { summary: `${name}: ${[...found.errors, ...counts.filter(Boolean)].join(", ")}`, faults: found.faults };
}
