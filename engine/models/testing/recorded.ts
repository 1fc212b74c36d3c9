/** What scripts/record/zoo.py recorded from transformers, and the models that it used. */
import { readFileSync } from "node:fs";
import { crc32, gunzipSync } from "node:zlib";
import * as torch from "../../index.ts";
import * as models from "../index.ts";

type Json = Record<string, unknown>;
type Model = models.modeling.GenerativeModel & { forward(inputs: object): models.modeling.ModelOutput };

export const recorded = JSON.parse(gunzipSync(readFileSync(new URL("zoo.json.gz", import.meta.url))).toString()) as {
  models: Record<string, [name: string, config: Json]>;
  forward: { model: string; inputs: Json; parameters: string[]; logits: number[][]; loss: number }[];
  generations: { model: string; inputs: Json; options: Json; stored: Json; tokens: number[][] }[];
  sampling: { options: Json; prompt: number[][]; chances: number[] }[];
  warping: { options: Json; logits: number[][]; chances: number[][] }[];
  old_settings: { old: Json; file: Json | "constructed" | null; tokens: number[][] }[];
  overflow: Record<"loaded" | "cast", number[][][]>;
  tokenizer: {
    file: string;
    config: Json;
    texts: string[];
    batches: { options: Json; input_ids: number[][]; attention_mask: number[][] }[];
  };
  companions: Record<"whisper" | "mels" | "resized", number[][]>;
};

export function wave(shape: readonly number[], seed: number, scale = 1, shift = 0): torch.Tensor {
  const length = shape.reduce((product, size) => product * size, 1);
  const values = Float32Array.from({ length }, (_, i) => shift + scale * Math.sin(i * i * 0.37 + i * 1.3 + seed));
  return torch.tensor(values).view(shape);
}

export function build(kind: string, more: Json = {}): Model {
  const [name, config] = recorded.models[kind];
  const own = name.replace(/^MT5/, "T5").replace(/^XLM/, "");
  const model = new (Reflect.get(models, own) as new (config: Json) => Model)({ ...config, ...more });
  const named = model.named_parameters({ remove_duplicate: false });
  for (const [key, parameter] of named) {
    const tied = named.filter(([, other]) => other === parameter).length > 1;
    const [scale, shift] = parameter.ndim === 1 && key.endsWith("weight") ? [0.3, 1] : [tied ? 0.15 : 0.5, 0];
    parameter.data = wave(parameter.shape, tied ? 0 : crc32(key) % 1000, scale, shift);
  }
  return model.eval();
}

export function tensors(inputs: Json): Record<string, torch.Tensor> {
  const convert = (value: unknown): unknown =>
    Array.isArray(value)
      ? torch.tensor(value as number[], { dtype: torch.int64 })
      : typeof value === "object"
        ? wave((value as { wave: number[] }).wave, 1)
        : value;
  return Object.fromEntries(Object.entries(inputs).map(([name, value]) => [name, convert(value) as torch.Tensor]));
}
