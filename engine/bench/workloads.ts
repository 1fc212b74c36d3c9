import { check } from "../core/errors.ts";
import { attentionWorkloads } from "./attention.ts";
import { headWorkload } from "./head.ts";
import { variantsOf } from "./contenders.ts";
import { checkerOf } from "./expected.ts";
import type { GptConfig } from "./gpt.ts";
import { compileTime } from "./compile-time.ts";
import { languageWorkloads } from "./language.ts";
import { llamaWorkloads } from "./llama.ts";
import { smallOperator } from "./overhead.ts";
import { largePlan } from "./planning.ts";
import { type ConvProblem, costOf, inputsOf, type MatmulProblem, type Problem } from "./problems.ts";
import { quantizedWorkloads } from "./quantized.ts";
import { spmm } from "./spmm.ts";
import { threadScaling } from "./threads.ts";
import type { Scale, Workload } from "./workload.ts";
import { zooWorkloads } from "./zoo.ts";

function describe(problem: Problem): string {
  switch (problem.kind) {
    case "matmul":
      return `${problem.batch ? `${problem.batch} of ` : ""}${problem.m}×${problem.n}×${problem.k}`;
    case "conv":
      return [problem.batch, problem.channels, problem.side, problem.side].join("×");
    case "gpt":
      return `${problem.config.layers} layers of ${problem.config.width}, ${problem.batch}×${problem.config.block} tokens`;
    default:
      return problem.shape.join("×");
  }
}

export const problemWorkload = (name: string, scales: Scale[], problem: Problem, plain?: string): Workload => ({
  name,
  scales,
  plain,
  detail: describe(problem),
  prepare() {
    const inputs = inputsOf(problem);
    return {
      ...costOf(problem),
      shared: { problem, inputs },
      check: checkerOf(problem, inputs),
      variants: variantsOf(problem, inputs),
    };
  },
});

const matmul = (m: number, n = m, k = m, more: Partial<MatmulProblem> = {}): Problem => ({
  kind: "matmul",
  dtype: "float32",
  m,
  n,
  k,
  ...more,
});
const conv = (batch: number, more: Partial<ConvProblem> = {}): Problem => ({
  kind: "conv",
  batch,
  channels: 128,
  side: 56,
  stride: 1,
  groups: 1,
  ...more,
});

/** The workloads of single operators, whose sizes follow the scale. */
function operatorWorkloads(scale: Scale): Workload[] {
  const full = scale === "full";
  const [side, images] = full ? [4096, 32] : [1024, 1];
  const attention = {
    kind: "attention",
    shape: full ? ([4, 12, 2048, 64] as const) : ([1, 4, 512, 64] as const),
  } as const;
  const rows = full ? ([16384, 4096] as const) : ([2048, 1024] as const);
  const make = (name: string, problem: Problem, plain?: string): Workload =>
    problemWorkload(name, [scale], problem, plain);
  return [
    make("matmul-f32", matmul(side)),
    ...(full ? [] : [make("matmul-f32", matmul(513))]),
    make("matmul-f16", matmul(side, side, side, { dtype: "float16" })),
    make("attention-f32", { ...attention, dtype: "float32" }),
    make("attention-f16", { ...attention, dtype: "float16" }),
    ...(full ? [64, 128, 256, 512] : []).flatMap((length) =>
      (["float32", "float16"] as const).map((dtype) =>
        make(`attention-short-f${dtype.slice(-2)}`, {
          kind: "attention",
          shape: [1, 12, length, 64],
          dtype,
          againstMath: true,
        }),
      ),
    ),
    make("attention-backward", { ...attention, dtype: "float32", backward: true }),
    make("conv-f32", conv(images)),
    make("softmax-f32", { kind: "softmax", shape: rows }),
    make("copy-f32", { kind: "copy", shape: rows }),
    make("cliff-ragged", matmul(side - 1, side + 1, side - 3), "matmul-f32"),
    make("cliff-transposed-a", matmul(side, side, side, { transposed: "a" }), "matmul-f32"),
    make("cliff-transposed-b", matmul(side, side, side, { transposed: "b" }), "matmul-f32"),
    make("cliff-batched", matmul(64, 64, 64, { batch: side }), "matmul-f32"),
    make("cliff-vector", matmul(4 * side, 1, 4 * side), "matmul-f32"),
    make("cliff-conv-grad-input", conv(images, { gradient: "x" }), "conv-f32"),
    make("cliff-conv-grad-weight", conv(images, { gradient: "w" }), "conv-f32"),
    make("cliff-conv-depthwise", conv(images, { groups: 128 }), "conv-f32"),
    make("cliff-conv-stride-2", conv(images, { stride: 2 }), "conv-f32"),
  ];
}

const CHARACTER_GPT: GptConfig = {
  layers: 6,
  heads: 6,
  width: 384,
  block: 256,
  vocabulary: 65,
  bias: false,
  tied: true,
  gelu: "tanh",
};
const gpt = { kind: "gpt", config: CHARACTER_GPT, batch: 16, train: true, dtype: "float32" } as const;

/** A new workload needs one line here. */
export const WORKLOADS: readonly Workload[] = [
  ...operatorWorkloads("full"),
  ...operatorWorkloads("small"),
  problemWorkload("gpt-forward", ["full"], { ...gpt, train: false }),
  problemWorkload("gpt-step", ["full"], gpt),
  problemWorkload("gpt-step-amp", ["full"], { ...gpt, dtype: "float16" }),
  ...[false, true].map((train) =>
    problemWorkload(train ? "gpt-step-small" : "gpt-forward-small", ["small"], {
      ...gpt,
      train,
      config: { ...CHARACTER_GPT, layers: 2, heads: 4, width: 64, block: 64 },
    }),
  ),
  // The playground's default example, at its sizes for a GPU and for the CPU.
  problemWorkload("gpt-step-default", ["full"], {
    ...gpt,
    config: { ...CHARACTER_GPT, layers: 4, heads: 4, width: 128, block: 128, bias: true },
  }),
  problemWorkload("gpt-step-default", ["small"], {
    ...gpt,
    config: { ...CHARACTER_GPT, layers: 2, heads: 4, width: 64, block: 32, bias: true },
  }),
  // The operators of gpt-step on next to no data: what is left is capture, autograd and dispatch.
  problemWorkload("gpt-step-overhead", ["full", "small"], {
    ...gpt,
    batch: 2,
    config: { ...CHARACTER_GPT, heads: 2, width: 8, block: 4 },
  }),
  smallOperator,
  largePlan,
  compileTime(1000),
  compileTime(10_000),
  spmm,
  ...(["full", "small"] as const).flatMap((scale) => [...attentionWorkloads(scale), ...zooWorkloads(scale)]),
  headWorkload,
  ...languageWorkloads("full"),
  ...languageWorkloads("small"),
  ...llamaWorkloads("full"),
  ...llamaWorkloads("small"),
  ...quantizedWorkloads("full"),
  ...quantizedWorkloads("small"),
  threadScaling(problemWorkload("matmul", [], matmul(1024))),
  threadScaling(problemWorkload("conv", [], conv(1))),
];

/** All workloads of a scale, or the named ones, at that scale where they have it. A name may end in `*`. */
export function selectWorkloads(scale: Scale, names: readonly string[] = []): Workload[] {
  const ofScale = (workloads: readonly Workload[]): Workload[] =>
    workloads.filter(({ scales }) => scales.includes(scale));
  if (names.length === 0) return ofScale(WORKLOADS);
  const chosen = names.flatMap((wanted) => {
    const named = WORKLOADS.filter(({ name }) =>
      wanted.endsWith("*") ? name.startsWith(wanted.slice(0, -1)) : name === wanted,
    );
    check(
      named.length > 0,
      () => `There is no workload ${wanted}. There are: ${[...new Set(WORKLOADS.map(({ name }) => name))].join(" ")}`,
    );
    return ofScale(named).length > 0 ? ofScale(named) : named;
  });
  return [...new Set(chosen)];
}
