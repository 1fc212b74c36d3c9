/** What scripts/record/families.py recorded, and the checkpoints that it used. */
import { readFileSync } from "node:fs";
import { crc32, gunzipSync } from "node:zlib";
import * as torch from "../../index.ts";
import type { ChatMessage } from "../index.ts";
import { wave } from "./recorded.ts";

type Json = Record<string, unknown>;
type Shapes = Record<string, number[]>;

export const families = JSON.parse(
  gunzipSync(readFileSync(new URL("families.json.gz", import.meta.url))).toString(),
) as {
  forward: {
    name: string;
    auto: string;
    class: string;
    shapes: Shapes;
    configs: Json[];
    inputs: Json;
    outputs: Json;
    written?: number[][];
  }[];
  searches: { model: string; inputs: Json; options: Json; outputs: Json }[];
  transcript: Record<"more" | "stored" | "inputs" | "options", Json> & { segments: Json[][] };
  adapters: {
    model: string;
    settings: Json;
    files: Record<string, string>;
    inputs: Json;
    losses: number[];
    counts: number[];
  }[];
  blocks: { type: string; length: number; bytes: string; checksum: number }[];
  chats: { template: string; messages: ChatMessage[]; options: Json; text: string }[];
};

export async function checkpointOf(shapes: Shapes, config: Json): Promise<Record<string, string | Uint8Array>> {
  const weights = Object.entries(shapes).map(([key, shape]) => {
    const [scale, shift] = shape.length === 1 && key.endsWith("weight") ? [0.3, 1] : [0.4, 0];
    return [key, wave(shape, crc32(key) % 1000, scale, shift)];
  });
  return { "config.json": JSON.stringify(config), "model.safetensors": await torch.save(Object.fromEntries(weights)) };
}
