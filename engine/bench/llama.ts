/** Llama 3.2 1B's shape with random weights, in float16, int8 and 4 bits: decoding, and a long prompt. */
import { check } from "../core/errors.ts";
import * as torch from "../index.ts";
import { LlamaForCausalLM } from "../models/index.ts";
import { randomGguf } from "./random-gguf.ts";
import type { Contender, Job, Scale, TextProblem, Workload } from "./workload.ts";

const { nn } = torch;
const { int4_weight_only, int8_weight_only, quantize_ } = torch.ao.quantization;

const sizes = (vocab_size: number, hidden_size: number, num_hidden_layers: number): TextProblem["config"] => ({
  vocab_size,
  hidden_size,
  num_hidden_layers,
  intermediate_size: 4 * hidden_size,
  num_attention_heads: hidden_size / 64,
  num_key_value_heads: hidden_size / 256,
});
const CONFIGS = { full: sizes(128256, 2048, 16), small: sizes(8192, 512, 4) };
const PROMPT = 16;
const FILE_TYPES = { f16: "F16", int8: "Q8_0", int4: "Q4_0" } as const;
const KINDS = { f16: null, int8: int8_weight_only(), int4: int4_weight_only() };
type Kind = keyof typeof KINDS;
/** Of logits whose spread is about 1, after many layers in half precision. */
const TOLERANCE = 0.1;

const isMatrix = (module: torch.nn.Module): module is torch.nn.Linear | torch.nn.Embedding =>
  module instanceof nn.Linear || module instanceof nn.Embedding;

function randomModel(scale: Scale): LlamaForCausalLM {
  const config = { ...CONFIGS[scale], tie_word_embeddings: true, rope_theta: 500000, eos_token_id: null };
  const model = torch.device("meta", () => new LlamaForCausalLM(config));
  model.to(scale === "full" ? torch.float16 : torch.float32).to_empty({ device: torch.get_default_device() });
  torch.manual_seed(1);
  for (const weight of model.parameters()) {
    if (weight.ndim === 2) nn.init.normal_(weight, 0, 0.02);
    else nn.init.ones_(weight);
  }
  return model.eval();
}

function free(model: torch.nn.Module): void {
  for (const tensor of [...model.parameters(), ...model.buffers()]) tensor.dispose();
}

function modelOf(scale: Scale, kind: Kind): LlamaForCausalLM {
  const model = randomModel(scale);
  const floats = model.modules().filter(isMatrix);
  if (!KINDS[kind]) return model;
  quantize_(model, KINDS[kind], isMatrix);
  for (const { weight } of floats) weight.dispose();
  return model;
}

/** The logits of the last `count` positions, with no cache, from plain layers that hold the same values as the model's. */
function expectedLogits(scale: Scale, model: LlamaForCausalLM, input_ids: torch.Tensor, count: number): torch.Tensor {
  const plain = randomModel(scale);
  return torch.no_grad(() => {
    for (const [name, layer] of plain.named_modules())
      if (isMatrix(layer)) torch.scope(() => layer.weight.copy_((model.get_submodule(name) as typeof layer).weight));
    const logits = torch.scope(() => plain({ input_ids, logits_to_keep: count }).logits.get(0).float());
    free(plain);
    return logits;
  });
}

/** `expected` gives the logits that the last `count` tokens were chosen from. */
function writer(
  model: LlamaForCausalLM,
  count: number,
  compiled: boolean,
  expected: (input_ids: torch.Tensor) => torch.Tensor,
): Contender {
  const prompt = torch.randint(0, model.config.vocab_size, [1, PROMPT]);
  let text = prompt.clone();
  return {
    async run() {
      text.dispose();
      text = await model.generate(prompt, { max_new_tokens: count, disable_compile: !compiled });
    },
    finish: () => torch.synchronize(),
    // How far each token's logit lies below the best one.
    result: () =>
      torch.scope(() => {
        const logits = expected(text.get(":", ":-1"));
        const chosen = logits.gather(1, text.get(0, `${-count}:`, null));
        return logits.amax(1, true).sub(chosen).array() as Promise<Float32Array>;
      }),
    dispose: () => free(model),
  };
}

function decoding(scale: Scale, kind: Kind, count: number, compiled: boolean): Contender {
  const model = modelOf(scale, kind);
  return writer(model, count, compiled, (input_ids) => expectedLogits(scale, model, input_ids, count));
}

/** A CPU has no room for a float copy of the full model, so the check is the same model's pass over the whole text. */
async function decodingFile(problem: TextProblem, compiled: boolean): Promise<Contender> {
  const dtype = torch.get_default_device() === "cpu" ? "float32" : "float16";
  const model = await LlamaForCausalLM.from_pretrained({ "random.gguf": randomGguf(problem) }, { dtype });
  model.generation_config.eos_token_id = null;
  const whole = (input_ids: torch.Tensor): torch.Tensor =>
    torch.no_grad(() => model({ input_ids, logits_to_keep: problem.written }).logits.get(0).float());
  return writer(model, problem.written, compiled, whole);
}

function reading(scale: Scale, kind: Kind, count: number, compiled: boolean): Contender {
  const model = modelOf(scale, kind);
  const call = torch.compile(model, { disable: !compiled });
  const input_ids = torch.randint(0, model.config.vocab_size, [1, count]);
  let logits = input_ids.clone();
  return {
    run() {
      logits.dispose();
      logits = torch.scope(() => torch.no_grad(() => call({ input_ids, logits_to_keep: 1 }).logits));
    },
    finish: () => torch.synchronize(),
    result: () =>
      torch.scope(() => expectedLogits(scale, model, input_ids, 1).sub(logits).abs().array()) as Promise<Float32Array>,
    dispose: () => free(model),
  };
}

const jobOf = (text: TextProblem, count: number, make: (compiled: boolean) => Contender | Promise<Contender>): Job => ({
  operations: count,
  unit: "tokens",
  text,
  check: (gaps) =>
    check(
      gaps.length >= count && Array.from(gaps).every((gap) => gap < TOLERANCE),
      "the logits are not those of a plain pass over the same weights",
    ),
  variants: { eager: () => make(false), compiled: () => make(true) },
});

export function llamaWorkloads(scale: Scale): Workload[] {
  const [written, read] = scale === "full" ? [128, 512] : [32, 64];
  const shape = scale === "full" ? "Llama 3.2 1B's shape" : "a Llama of 19M parameters with float32 activations";
  const problem = (kind: Kind): TextProblem => ({
    config: CONFIGS[scale],
    type: FILE_TYPES[kind],
    prompt: PROMPT,
    written,
  });
  const nameOf = (kind: Kind): string => (kind === "f16" && scale === "small" ? "f32" : kind);
  const common = {
    scales: [scale],
    detail: `${shape}, batch 1, each of ${written} tokens new after a prompt of ${PROMPT}`,
  };
  const kinds = Object.keys(KINDS) as Kind[];
  return [
    ...kinds.map((kind) => ({
      ...common,
      name: `llama-decode-${nameOf(kind)}`,
      prepare: () => jobOf(problem(kind), written, (compiled) => decoding(scale, kind, written, compiled)),
    })),
    {
      ...common,
      name: "llama-decode-gguf",
      prepare: () => jobOf(problem("int4"), written, (compiled) => decodingFile(problem("int4"), compiled)),
    },
    ...kinds.map((kind) => ({
      ...common,
      name: `llama-prompt-${nameOf(kind)}`,
      detail: `${shape}, batch 1, each of ${read} tokens in one prompt`,
      prepare: () =>
        jobOf({ ...problem(kind), prompt: read, written: 1 }, read, (compiled) => reading(scale, kind, read, compiled)),
    })),
  ];
}
