/** Llama 3.2 1B's shape with random weights, in float16, int8 and 4 bits: decoding, and a long prompt. */
import { check } from "../core/errors.ts";
import * as torch from "../index.ts";
import { LlamaForCausalLM } from "../models/index.ts";
import type { Contender, Scale, Workload } from "./workload.ts";

const { nn } = torch;
const { int4_weight_only, int8_weight_only, quantize_ } = torch.ao.quantization;

const CONFIGS = {
  full: { vocab_size: 128256, hidden_size: 2048, intermediate_size: 8192, num_hidden_layers: 16 },
  small: { vocab_size: 8192, hidden_size: 512, intermediate_size: 2048, num_hidden_layers: 4 },
};
const KINDS = { f16: null, int8: int8_weight_only(), int4: int4_weight_only() };
type Kind = keyof typeof KINDS;
/** Of logits whose spread is about 1, after many layers in half precision. */
const TOLERANCE = 0.1;

const isMatrix = (module: torch.nn.Module): module is torch.nn.Linear | torch.nn.Embedding =>
  module instanceof nn.Linear || module instanceof nn.Embedding;

function randomModel(scale: Scale): LlamaForCausalLM {
  const heads = CONFIGS[scale].hidden_size / 64;
  const shared = { tie_word_embeddings: true, rope_theta: 500000, eos_token_id: null };
  const config = { ...CONFIGS[scale], ...shared, num_attention_heads: heads, num_key_value_heads: heads / 4 };
  const model = torch.device("meta", () => new LlamaForCausalLM(config));
  model.to(scale === "full" ? torch.float16 : torch.float32).to_empty({ device: torch.get_default_device() });
  torch.manual_seed(1);
  for (const weight of model.parameters()) weight.ndim === 2 ? nn.init.normal_(weight, 0, 0.02) : nn.init.ones_(weight);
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

function decoding(scale: Scale, kind: Kind, count: number, compiled: boolean): Contender {
  const model = modelOf(scale, kind);
  const prompt = torch.randint(0, model.config.vocab_size, [1, 16]);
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
        const logits = expectedLogits(scale, model, text.get(":", ":-1"), count);
        return logits
          .amax(1, true)
          .sub(logits.gather(1, text.get(0, `${-count}:`, null)))
          .array() as Promise<Float32Array>;
      }),
    dispose: () => free(model),
  };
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

export function llamaWorkloads(scale: Scale): Workload[] {
  const jobs = [
    ["decode", decoding, scale === "full" ? 128 : 32, "new after a prompt of 16"],
    ["prompt", reading, scale === "full" ? 512 : 64, "in one prompt"],
  ] as const;
  const shape = scale === "full" ? "Llama 3.2 1B's shape" : "a Llama of 19M parameters with float32 activations";
  return jobs.flatMap(([job, contender, count, what]) =>
    (Object.keys(KINDS) as Kind[]).map((kind) => ({
      name: `llama-${job}-${kind === "f16" && scale === "small" ? "f32" : kind}`,
      detail: `${shape}, batch 1, each of ${count} tokens ${what}`,
      scales: [scale],
      prepare: () => ({
        operations: count,
        unit: "tokens",
        check: (gaps) =>
          check(
            gaps.length >= count && Array.from(gaps).every((gap) => gap < TOLERANCE),
            "the logits are not those of plain layers with the same weights",
          ),
        variants: {
          eager: () => contender(scale, kind, count, false),
          compiled: () => contender(scale, kind, count, true),
        },
      }),
    })),
  );
}
