import { type DType, isHalf } from "../../engine/core/dtype.ts";
import type { HostArray } from "../../engine/core/host-array.ts";
import type { AttentionProblem, Operand } from "../../engine/ir/kernel.ts";
import type { Combiner } from "../../engine/ir/loop.ts";
import { runAttention } from "../../engine/backend/runtime/reference/attention.ts";
import { Memory } from "../../engine/backend/runtime/interpreter/memory.ts";
import { type Fill, integers, KernelBuilder, type KernelCase, stridesOf, uniform } from "./builder.ts";

export interface AttentionOptions {
  /** Batch, heads, queries, keys and the width of a head. */
  readonly shape: readonly [number, number, number, number, number];
  readonly keyHeads?: number;
  readonly valueWidth?: number;
  readonly causal?: boolean;
  /** Each kind hides the whole of the second row. A rising one moves a row's maximum again and again. */
  readonly bias?: "float" | "bool" | "rising";
  readonly dropout?: number;
  readonly dtype?: DType;
  /** Query, key and value are slices of one [B, L, 3, H, E] buffer, as in GPT. */
  readonly packed?: boolean;
  readonly slots?: boolean;
}

export function attentionCase(options: AttentionOptions, backward: boolean): KernelCase {
  const [batch, heads, queries, keys, width] = options.shape;
  const { keyHeads = heads, valueWidth = width, causal = false, dtype = "float32", packed } = options;
  const kernel = new KernelBuilder({ slots: options.slots });
  const order = packed ? [0, 2, 1, 3] : undefined;
  const make = (access: "read" | "write", ...inner: number[]): Operand =>
    kernel.operand(dtype, access, [batch, ...inner], stridesOf([batch, ...inner], order));
  const row = heads * width;
  const shared = packed ? kernel.buffer(dtype, "read", batch * queries * 3 * row) : 0;
  const [query, key, value] = [
    [heads, queries, width],
    [keyHeads, keys, width],
    [keyHeads, keys, valueWidth],
  ].map((inner, part) =>
    packed
      ? kernel.view(shared, [batch, ...inner], [queries * 3 * row, width, 3 * row, 1], part * row)
      : make("read", ...inner),
  );
  const scores = [batch, heads, queries, keys];
  const biasFill: Fill = (i, random) => {
    const hidden = Math.floor(i / keys) === 1 || random.chance(0.2);
    return options.bias === "bool"
      ? Number(!hidden)
      : hidden
        ? -Infinity
        : random.next() + (options.bias === "rising" ? (i % keys) / 8 : 0);
  };
  const results = backward ? "read" : "write";
  const slot = (word: number): number => kernel.scalarSlot("i32", word);
  const problem: AttentionProblem = {
    query,
    key,
    value,
    output: make(results, heads, queries, valueWidth),
    logSumExp: kernel.operand("float32", results, [batch, heads, queries]),
    causal,
    scale: kernel.scalarSlot("f32", width ** -0.5),
    ...(options.bias && {
      bias: kernel.operand(options.bias === "bool" ? "bool" : dtype, "read", scores, stridesOf(scores, [0, 2, 3]), {
        fill: biasFill,
      }),
    }),
    ...(options.dropout && {
      dropout: { rate: options.dropout, seedLow: slot(-99), seedHigh: slot(5), offset: slot(3) },
    }),
  };
  const name = `attention${backward ? " backward" : ""} ${JSON.stringify(options).replace(/["{}]/g, "")}`;
  const tolerance = { rtol: 1e-4, atol: isHalf(dtype) ? 4e-3 : 5e-5 };
  if (!backward) return kernel.finish(name, tolerance, { kind: "attention", ...problem });

  const testCase = kernel.finish(name, tolerance, {
    kind: "attention_backward",
    ...problem,
    gradOutput: make("read", heads, queries, valueWidth),
    gradQuery: make("write", heads, queries, width),
    gradKey: make("write", heads, keys, width),
    gradValue: make("write", heads, keys, valueWidth),
    ...(options.bias === "float" && { gradBias: kernel.operand(dtype, "write", scores) }),
  });
  const dataAfterForward = (): HostArray[] => {
    const data = testCase.data();
    const memories = data.map((array, i) => new Memory(array, kernel.dtypeOf(i), `buffer ${i}`));
    runAttention(problem, { memories, sizes: testCase.sizes, scalars: testCase.scalars });
    return data;
  };
  return { ...testCase, data: dataAfterForward };
}

const ATTENTION: readonly AttentionOptions[] = [
  { shape: [1, 1, 1, 1, 4] },
  { shape: [2, 2, 64, 64, 16], causal: true, packed: true },
  { shape: [1, 2, 70, 70, 64], causal: true, packed: true, slots: true },
  { shape: [2, 3, 5, 7, 3], slots: true },
  { shape: [1, 2, 37, 131, 8], valueWidth: 20, slots: true },
  { shape: [1, 1, 9, 203, 6], bias: "float", slots: true },
  { shape: [1, 1, 45, 19, 32], causal: true },
  { shape: [1, 1, 19, 45, 32], causal: true, slots: true },
  { shape: [1, 4, 1, 300, 64], keyHeads: 2, slots: true },
  { shape: [1, 2, 2, 300, 8], bias: "bool" },
  { shape: [2, 6, 9, 12, 8], keyHeads: 2 },
  { shape: [1, 1, 20, 24, 128] },
  { shape: [2, 2, 18, 35, 16], bias: "float", slots: true },
  { shape: [2, 2, 33, 20, 8], bias: "bool", causal: true },
  { shape: [2, 2, 17, 23, 8], dropout: 0.25, causal: true, slots: true },
  { shape: [1, 2, 24, 24, 16], dtype: "float16", causal: true },
  { shape: [1, 2, 40, 72, 16], dtype: "float16", dropout: 0.25 },
  { shape: [1, 1, 20, 200, 16], dtype: "float16", bias: "rising" },
  { shape: [1, 2, 7, 9, 5], dtype: "bfloat16" },
  { shape: [1, 2, 7, 9, 6], dtype: "float64" },
];

export const attentionCases = (): KernelCase[] =>
  ATTENTION.flatMap((options) => [attentionCase(options, false), attentionCase(options, true)]);

export function scanCase(
  dtype: DType,
  combiner: Combiner,
  shape: readonly number[],
  order?: number[],
  given?: Fill,
): KernelCase {
  const kernel = new KernelBuilder({ slots: shape[1] % 2 === 1 });
  const factors: Fill = (_, random) => (random.chance(4 / shape[1]) ? 2 : random.pick([1, -1]));
  const fill = given ?? (combiner === "prod" ? factors : undefined);
  const input = kernel.operand(dtype, "read", shape, stridesOf(shape, order), { fill, offset: order ? 3 : 0 });
  const name = `${combiner} scan of ${dtype} [${shape.join(", ")}]${order ? ", strided" : ""}${given ? ", special values" : ""}`;
  const output = kernel.operand(dtype, "write", shape);
  return kernel.finish(name, { atol: 2e-5 * Math.sqrt(shape[1]) }, { kind: "scan", combiner, input, output });
}

export function scanCases(): KernelCase[] {
  const shapes = [
    [1, 1, 1],
    [3, 7, 1],
    [2, 256, 1],
    [2, 1025, 1],
    [1, 70_001, 1],
    [3, 33, 20],
    [1, 2100, 3],
  ];
  return [
    ...shapes.map((shape) => scanCase("float32", "sum", shape)),
    scanCase("float32", "sum", [4, 19, 5], [2, 0, 1]),
    scanCase("int64", "sum", [1, 5000, 1]),
    ...(["float32", "int32", "int64", "float64"] as const).flatMap((dtype) =>
      (["sum", "prod", "min", "max"] as const).map((combiner) => scanCase(dtype, combiner, [2, 301, 2])),
    ),
    ...(["sum", "min", "max"] as const).map((combiner) =>
      scanCase("float32", combiner, [3, 5, 1], undefined, [1, -Infinity, 3, Infinity, 2, 0, NaN]),
    ),
  ];
}

export function sortCase(
  dtype: DType,
  shape: readonly number[],
  descending: boolean,
  fill?: Fill,
  order?: number[],
): KernelCase {
  const kernel = new KernelBuilder({ slots: shape[1] % 2 === 1 });
  const input = kernel.operand(dtype, "read", shape, stridesOf(shape, order), { fill, offset: order ? 3 : 0 });
  const output = kernel.operand("int64", "write", shape, stridesOf(shape, order));
  const name = `${descending ? "descending" : "ascending"} sort of ${dtype} [${shape.join(", ")}]${order ? ", strided" : ""}`;
  return kernel.finish(name, {}, { kind: "sort", descending, input, output });
}

export function sortCases(): KernelCase[] {
  return [false, true].flatMap((descending) => [
    ...[
      [1, 1],
      [40, 5],
      [3, 64],
      [2, 1000],
      [2, 5003],
    ].map((shape) => sortCase("float32", shape, descending, uniform(-9, 9))),
    sortCase("float32", [1, 40_000], descending, integers(-50, 50)),
    sortCase("float32", [2, 29], descending, [NaN, 0, -0, Infinity, 1, -Infinity, -0, NaN, 0, -1, 1]),
    sortCase("float32", [6, 37], descending, integers(0, 5), [1, 0]),
    sortCase("int32", [2, 11], descending, [2 ** 31 - 1, 0, -(2 ** 31), -1, 2 ** 31 - 1, 1]),
    ...(["int32", "int64", "float64"] as const).map((dtype) => sortCase(dtype, [3, 300], descending)),
  ]);
}
