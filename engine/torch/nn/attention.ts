/** `nn.attention`. */
import { check } from "../../core/errors.ts";
import { ATTENTION_BACKENDS, type AttentionBackend } from "../../ops/attention.ts";
import { withBlock } from "../tensor/blocks.ts";
import { checkChoice } from "../tensor/index.ts";

export type SDPBackend = AttentionBackend;

/** The implementations of scaled_dot_product_attention. */
export const SDPBackend = {
  FLASH_ATTENTION: "FLASH_ATTENTION",
  EFFICIENT_ATTENTION: "EFFICIENT_ATTENTION",
  MATH: "MATH",
} as const;

/** Lets scaled_dot_product_attention use only these implementations while `body` runs. */
export function sdpa_kernel<T>(backends: SDPBackend | readonly SDPBackend[], body: () => T): T {
  const wanted = [backends].flat();
  for (const backend of wanted) checkChoice("sdpa_kernel: a backend", backend, ATTENTION_BACKENDS);
  check(typeof body === "function", "sdpa_kernel takes the block as a callback: sdpa_kernel(backends, () => …)");
  const attention = ATTENTION_BACKENDS.filter((backend) => wanted.includes(backend));
  return withBlock("sdpa_kernel", ({ settings }) => ({ settings: { ...settings, attention } }), body);
}

export * as flex_attention from "./flex-attention.ts";
