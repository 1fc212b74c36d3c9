/** Attention's memory at a great length, and the encoder's fast path. */
import * as torch from "../index.ts";
import { timedCall, upload } from "./contenders.ts";
import { agreement, checkerOf } from "./expected.ts";
import { inputsOf, type Problem } from "./problems.ts";
import type { Contender, Inputs, Scale, Workload } from "./workload.ts";

const mebibytes = (bytes: number): string => `${(bytes / 2 ** 20).toFixed(1)} MiB`;

function forwardAndBackward(inputs: Inputs): Contender {
  const [q, k, v, grad] = [inputs.q, inputs.k, inputs.v, inputs.grad].map((input) => upload(input));
  const leaves = [q, k, v].map((x) => x.requires_grad_());
  const before = torch.stats().bytes_allocated;
  torch.reset_peak_memory_stats();
  const call = (): torch.Tensor => {
    const output = torch.nn.functional.scaled_dot_product_attention(q, k, v, { is_causal: true });
    return torch.autograd.grad([output], leaves, [grad])[0] as torch.Tensor;
  };
  const [, heads, length] = q.shape;
  const note = (): string =>
    `peak ${mebibytes(torch.stats().peak_bytes_allocated - before)} above the inputs; ` +
    `q takes ${mebibytes(4 * q.numel())}, and the scores would take ${mebibytes(4 * heads * length ** 2)}`;
  return { ...timedCall(call, [q, k, v, grad]), note };
}

function long(scale: Scale): Workload {
  const shape = scale === "full" ? ([1, 4, 32768, 64] as const) : ([1, 1, 2048, 16] as const);
  const problem: Problem = { kind: "attention", dtype: "float32", shape, backward: true };
  return {
    name: "attention-long",
    detail: `${shape.join("×")}, causal, forward and backward`,
    scales: [scale],
    prepare() {
      const inputs = inputsOf(problem);
      return { check: checkerOf(problem, inputs), variants: { eager: () => forwardAndBackward(inputs) } };
    },
  };
}

function fastPath(scale: Scale): Workload {
  const [layers, width, heads, batch, length] = scale === "full" ? [12, 768, 12, 32, 256] : [2, 128, 4, 8, 64];
  const encode = (enabled: boolean): Contender => {
    torch.manual_seed(1);
    const layer = new torch.nn.TransformerEncoderLayer(width, heads, 4 * width, { batch_first: true });
    const encoder = new torch.nn.TransformerEncoder(layer, layers).eval();
    const source = torch.randn(batch, length, width);
    // Lengths are spread evenly up to the full one, so that half of the batch is padding.
    const lengths = torch.linspace(0, length, batch).round().clamp_min(1);
    const padding = torch.arange(length).ge(lengths.unsqueeze(1));
    const call = (): torch.Tensor => {
      torch.backends.mha.set_fastpath_enabled(enabled);
      try {
        return torch
          .no_grad(() => encoder(source, { src_key_padding_mask: padding }))
          .masked_fill(padding.unsqueeze(2), 0);
      } finally {
        torch.backends.mha.set_fastpath_enabled(true);
      }
    };
    return timedCall(call, [source, ...layer.parameters(), ...encoder.parameters()]);
  };
  return {
    name: "encoder-fast-path",
    detail: `${layers} layers of ${width}, ${batch}×${length} tokens, half of them padding`,
    scales: [scale],
    prepare: () => ({
      check: agreement(1e-3),
      variants: { "eager, fast path off": () => encode(false), "eager, fast path on": () => encode(true) },
    }),
  };
}

export const attentionWorkloads = (scale: Scale): Workload[] => [long(scale), fastPath(scale)];
