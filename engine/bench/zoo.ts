/** What compiling gains on the zoo's models, and how fast GPT-2 writes. */
import { check } from "../core/errors.ts";
import * as torch from "../index.ts";
import * as models from "../models/index.ts";
import { timedCall, timedTraining } from "./contenders.ts";
import { agreement } from "./expected.ts";
import { checkAgainstPyTorch, type Entry } from "./zoo-check.ts";
import type { Contender, Job, Scale, Workload } from "./workload.ts";

const TRAINING_BATCH = 8;
/** Under float16, fusing changes where results are rounded. */
const TOLERANCE = 2e-2;

/** The published models' sizes, or toys of the same build. Dropout is on in training, as their configs have it. */
function entries(full: boolean): Record<string, Entry> {
  const sized = <A, B>(published: A, toy: B): A | B => (full ? published : toy);
  const [length, side, classes] = sized([128, 224, 1000], [16, 32, 10]);
  const vocabulary = (size: number): number => sized(size, 211);
  const tokens = (size: number, batch: number, count = length): torch.Tensor =>
    torch.randint(5, vocabulary(size), [batch, count]);
  const text = (size: number): Omit<Entry, "create"> => ({
    detail: `${length} tokens`,
    inputs: (batch) => ({ input_ids: tokens(size, batch), labels: tokens(size, batch) }),
  });
  const images: Omit<Entry, "create"> = {
    detail: `${side}×${side}`,
    inputs: (batch) => ({
      pixel_values: torch.randn(batch, 3, side, side),
      labels: torch.randint(0, classes, [batch]),
    }),
  };
  const encoder = sized({}, { hidden_size: 32, num_hidden_layers: 1, num_attention_heads: 2, intermediate_size: 64 });
  const [frames, spoken] = sized([3000, 64], [40, 8]);
  const toyWhisper = {
    d_model: 24,
    encoder_layers: 1,
    decoder_layers: 1,
    encoder_ffn_dim: 48,
    decoder_ffn_dim: 48,
    pad_token_id: 0,
  };
  return {
    distilgpt2: {
      ...text(50257),
      create: () =>
        new models.GPT2LMHeadModel({
          vocab_size: vocabulary(50257),
          ...sized({ n_layer: 6 }, { n_layer: 1, n_embd: 48 }),
        }),
    },
    camembert: {
      ...text(32005),
      create: () =>
        new models.CamembertForMaskedLM({
          vocab_size: vocabulary(32005),
          max_position_embeddings: 514,
          type_vocab_size: 1,
          layer_norm_eps: 1e-5,
          ...encoder,
        }),
    },
    t5: {
      detail: `${length} tokens in and out`,
      create: () =>
        new models.T5ForConditionalGeneration({
          vocab_size: vocabulary(32128),
          ...sized({}, { d_model: 32, d_kv: 8, d_ff: 64, num_layers: 1 }),
        }),
      inputs: (batch) => ({ ...text(32128).inputs(batch), decoder_input_ids: tokens(32128, batch) }),
    },
    vit: {
      ...images,
      create: () => new models.ViTForImageClassification({ image_size: side, num_labels: classes, ...encoder }),
    },
    resnet18: {
      ...images,
      create: () =>
        new models.ResNetForImageClassification({
          layer_type: "basic",
          num_labels: classes,
          ...sized(
            { depths: [2, 2, 2, 2], hidden_sizes: [64, 128, 256, 512], embedding_size: 64 },
            { depths: [1, 1], hidden_sizes: [8, 16], embedding_size: 8 },
          ),
        }),
    },
    whisper: {
      detail: `${frames / 100} s of audio, ${spoken} tokens`,
      create: () =>
        new models.WhisperForConditionalGeneration({
          vocab_size: vocabulary(51865),
          max_source_positions: frames / 2,
          ...sized({}, toyWhisper),
        }),
      inputs: (batch) => ({
        input_features: torch.randn(batch, 80, frames),
        decoder_input_ids: tokens(51865, batch, spoken),
        labels: tokens(51865, batch, spoken),
      }),
    },
  };
}

/** Both modes start from one seed, and so from the same weights, inputs and dropout masks. */
function contender(entry: Entry, train: boolean, compile: boolean): Contender {
  torch.manual_seed(1);
  const module = entry.create().train(train);
  const model = compile ? torch.compile(module, { fullgraph: true }) : module;
  const { labels, ...inputs } = entry.inputs(train ? TRAINING_BATCH : 1);
  const parameters = module.parameters();
  if (train) return timedTraining(parameters, () => model({ ...inputs, labels }).loss as torch.Tensor, true);
  const infer = (): torch.Tensor => torch.autocast({ dtype: torch.float16 }, () => model(inputs).logits);
  return timedCall(() => torch.no_grad(infer), parameters);
}

/** The modes must agree with each other, and the model with PyTorch's. That comes after the first call, which it would warm. */
function checker(name: string, entry: Entry, train: boolean): Job["check"] {
  const agrees = agreement(TOLERANCE);
  let recorded: Promise<void> | undefined;
  return async (result) => {
    agrees(result);
    await (recorded ??= checkAgainstPyTorch(name, entry, train, TOLERANCE));
  };
}

const modelWorkloads = (scale: Scale): Workload[] =>
  [true, false].flatMap((train) =>
    Object.entries(entries(scale === "full")).map(([name, entry]) => ({
      name: `zoo-${name}-${train ? "train" : "infer"}`,
      detail: `${scale === "full" ? "" : "toy, "}batch ${train ? TRAINING_BATCH : 1}, ${entry.detail}, float16 autocast`,
      scales: [scale],
      prepare: () => ({
        check: checker(`${name} ${scale}`, entry, train),
        variants: { eager: () => contender(entry, train, false), compiled: () => contender(entry, train, true) },
      }),
    })),
  );

function decode(scale: Scale): Workload {
  const [config, prompted, count] =
    scale === "full" ? [{}, 16, 128] : [{ n_layer: 2, n_embd: 48, vocab_size: 211 }, 4, 16];
  const writer = (compile: boolean): Contender => {
    torch.manual_seed(1);
    const module = new models.GPT2LMHeadModel({ ...config, eos_token_id: null }).eval();
    const model = compile ? torch.compile(module, { fullgraph: true }) : module;
    const prompt = torch.randint(0, module.config.vocab_size, [1, prompted]);
    let text = prompt.clone();
    return {
      async run() {
        text.dispose();
        text = await model.generate(prompt, { max_new_tokens: count, disable_compile: !compile });
      },
      finish: () => torch.synchronize(),
      // How far each token's logit lies below the best one, when the whole text runs without a cache.
      async result() {
        const logits = torch.no_grad(() => module(text).logits.get(0, `${prompted - 1}:-1`));
        return (await logits
          .amax(1, true)
          .sub(logits.gather(1, text.get(0, `${prompted}:`, null)))
          .array()) as Float32Array;
      },
      dispose: () => module.parameters().forEach((parameter) => parameter.dispose()),
    };
  };
  return {
    name: "gpt2-decode",
    detail: `${scale === "full" ? "GPT-2 small" : "toy"}, batch 1, float32, each of ${count} tokens after a prompt of ${prompted}`,
    scales: [scale],
    prepare: () => ({
      operations: count,
      unit: "tokens",
      check: (gaps) =>
        check(gaps.length === count && Array.from(gaps).every((gap) => gap < 1e-3), "a token is not the likeliest"),
      variants: { eager: () => writer(false), compiled: () => writer(true) },
    }),
  };
}

export const zooWorkloads = (scale: Scale): Workload[] => [...modelWorkloads(scale), decode(scale)];
