/** A script can take over its worker, so nothing from there is believed until it has passed these schemas. */
import { z } from "zod";
import { COLLECTIVE_KINDS, LIMITS, type Output, type WorkerMessage } from "../../engine/protocol/index.ts";

const label = z.string().transform((text) => text.slice(0, 300));
const prose = z.string().transform((text) => text.slice(0, 10_000));
const index = z.number().int();
const indices = z.array(index);
const amount = z.number().catch(0);
const phase = z.enum(["forward", "backward"]);
const origin = z.object({ site: index, module: label });
const bytes = z.custom<Uint8Array<ArrayBuffer>>((value) => value instanceof Uint8Array);

export const deviceName = z.enum(["cpu", "webgpu", "mps"]);
export const device = z.object({ name: deviceName, description: label, software: z.boolean() });
export const spread = z.object({ median: z.number(), low: z.number(), high: z.number(), samples: index });
export const agreement = z.object({
  agrees: z.boolean(),
  error: z.number().nullable(),
  trial: z.enum(["a later call", "perturbed inputs"]).optional(),
});

export const measurement = z.object({
  benchmark: label,
  variant: label,
  device,
  size: z.number().nullable(),
  sizeLabel: label,
  time: spread.nullable(),
  firstCall: z.number().nullable(),
  agreement: agreement.nullable(),
  failure: prose.nullable(),
});

export const chartOptions = z.object({
  xLabel: label.optional(),
  yLabel: label.optional(),
  logX: z.boolean().optional(),
  logY: z.boolean().optional(),
  scatter: z.boolean().optional(),
});

export const table = z.object({
  title: label,
  columns: z.array(label).max(LIMITS.tableColumns),
  rows: z
    .array(z.array(z.union([prose, z.number(), z.boolean(), z.null()])).max(LIMITS.tableColumns))
    .max(LIMITS.tableRows),
});

export const ceilings = z.object({
  bytesPerSecond: z.number().positive(),
  flopsPerSecond: z.number().positive(),
  halfFlopsPerSecond: z.number().positive().optional(),
});

const node = z.object({
  id: index,
  op: label,
  detail: label,
  inputs: indices,
  types: z.array(label),
  calls: indices,
  kernels: indices.optional(),
});

const graph = z.object({
  stage: label,
  phase: z.enum(["forward", "backward", "joint"]),
  nodes: z.array(node),
  refusals: z.array(z.object({ kernels: z.tuple([index, index]), reason: prose })).optional(),
});

const listing = z.object({
  language: z.enum(["loop", "block", "triton", "wgsl", "wat"]),
  title: label,
  text: z.string(),
  lineCalls: z.array(indices),
});

const parameters = z.array(z.object({ name: label, dtype: label })).readonly();
export const kernelInterface = z.object({
  key: label,
  device: label,
  sizes: z.array(z.number()).readonly(),
  tensors: parameters,
  scalars: parameters,
});

const kernel = z.object({
  id: index,
  name: label,
  kind: label,
  phase,
  device: label,
  calls: indices,
  bytes: amount,
  flops: amount,
  listings: z.array(listing),
  interface: kernelInterface.optional(),
});

const program = z.object({
  program: index,
  mode: z.enum(["eager", "compiled"]),
  name: label,
  calls: z.array(z.object({ op: label, origin, types: z.array(label), remarks: z.array(prose).optional() })),
  graphs: z.array(graph),
  kernels: z.array(kernel),
  guards: z.array(label),
  compileMilliseconds: amount,
});

const frame = { title: label, width: index.positive(), height: index.positive() };
const picture = z
  .discriminatedUnion("kind", [
    z.object({
      ...frame,
      kind: z.enum(["image", "figure"]),
      rgba: z.custom<Uint8ClampedArray<ArrayBuffer>>((value) => value instanceof Uint8ClampedArray),
    }),
    z.object({
      ...frame,
      kind: z.literal("heatmap"),
      values: z.instanceof(Float32Array),
      rows: z.array(label).optional(),
      columns: z.array(label).optional(),
    }),
  ])
  .refine((item) => {
    const pixels = item.kind === "heatmap" ? item.values.length : item.rgba.length / 4;
    return pixels === item.width * item.height && pixels <= LIMITS.picturePixels;
  });

const race = z.discriminatedUnion("outcome", [
  z.object({
    outcome: z.literal("invalid"),
    problems: z.array(z.object({ line: index, column: index, length: index, message: prose })),
  }),
  z.object({
    outcome: z.literal("timed"),
    original: spread,
    edited: spread,
    agreement,
    compileMilliseconds: amount,
    method: label,
  }),
]);

const entries = <T extends z.ZodType>(entry: T): z.ZodArray<T> => z.array(entry).max(LIMITS.planEntries);
const shape = z.array(amount).max(32);
const plan = z.object({
  name: label,
  mesh: z
    .array(z.object({ name: label, size: index.positive(), bandwidth: z.number().positive(), latency: amount }))
    .max(8),
  flops: z.number().positive(),
  parameter_count: amount,
  tensors: entries(
    z.object({
      name: label,
      role: z.enum(["parameter", "buffer", "output"]),
      dtype: label,
      shape,
      local_shape: shape,
      local_bytes: amount,
      placements: z.array(label).max(8),
      cuts: z.array(z.object({ mesh_dim: index, dim: index, split_factor: index.positive() })).max(8),
    }),
  ),
  steps: entries(
    z.discriminatedUnion("kind", [
      z.object({ kind: z.literal("compute"), phase, flops: amount, module: label }),
      z.object({
        kind: z.enum(COLLECTIVE_KINDS),
        phase,
        mesh_dim: label,
        ranks: index.positive(),
        bytes: amount,
        cause: label,
        implicit: z.boolean(),
        module: label,
        site: index,
      }),
    ]),
  ),
  memory: entries(
    z.object({
      rank: index,
      parameters: amount,
      gradients: amount,
      optimizer: amount,
      gathered: amount,
      activations: amount,
    }),
  ).min(1),
});

const step = z.object({
  kind: z.enum(["training", "inference"]),
  site: index,
  repeats: z.boolean(),
  calls: z.array(z.object({ site: index, name: label })).max(1000),
  backwards: indices.max(1000),
});

const values = z.custom<Float64Array>((value) => value instanceof Float64Array);
const trial = z.object({
  time: spread,
  firstCall: amount,
  peakBytes: amount,
  outputs: z.array(
    z.array(z.object({ dtype: z.custom<Output["dtype"]>((value) => typeof value === "string"), values })),
  ),
  profiledSteps: index,
  stalls: z.array(z.object({ kind: z.enum(["read", "break"]), site: index, count: amount, milliseconds: amount })),
});

const output = { level: z.enum(["log", "warn", "error"]), text: z.string(), site: index };

const report = z.discriminatedUnion("type", [
  z.object({ type: z.literal("console"), ...output }),
  z.object({ type: z.literal("preview"), id: index, ...output }),
  z.object({ type: z.literal("previewed"), id: index }),
  z.object({
    type: z.literal("points"),
    chart: label,
    series: label,
    x: z.array(z.number()),
    y: z.array(z.number().nullable()),
    options: chartOptions,
  }),
  z.object({ type: z.literal("picture"), picture }),
  z.object({ type: z.literal("table"), table }),
  z.object({ type: z.literal("tuning"), tuning: z.string() }),
  z.object({ type: z.literal("progress"), fraction: amount, label }),
  z.object({ type: z.literal("device"), device }),
  z.object({ type: z.literal("program"), program }),
  z.object({
    type: z.literal("notice"),
    notice: z.object({ kind: z.enum(["graph-break", "recompile", "fallback"]), name: label, reason: prose, origin }),
  }),
  z.object({
    type: z.literal("profile"),
    profile: z.object({
      label,
      method: label,
      timings: z
        .array(
          z.object({
            kernel: index,
            start: amount,
            duration: amount,
            bytes: amount.optional(),
            flops: amount.optional(),
          }),
        )
        .max(LIMITS.profileLaunches),
    }),
  }),
  z.object({ type: z.literal("memory"), seconds: amount, bytes: amount, peak: amount }),
  z.object({ type: z.literal("measurement"), measurement }),
  z.object({ type: z.literal("ceilings"), ceilings }),
  z.object({ type: z.literal("sharding"), plan }),
  z.object({ type: z.literal("export"), name: label, bytes }),
  z.object({ type: z.literal("race"), result: race }),
  z.object({ type: z.literal("busy"), label, milliseconds: amount }),
  z.object({ type: z.literal("replaced"), index }),
  z.object({ type: z.literal("step"), step }),
  z.object({ type: z.literal("trial"), trial }),
  z.object({
    type: z.literal("finished"),
    failure: z
      .object({ name: label, message: prose, trace: z.array(z.object({ file: label, line: index })).max(100) })
      .nullable(),
  }),
]);

const request = z.discriminatedUnion("type", [
  z.object({ type: z.literal("read"), name: label }),
  z.object({ type: z.literal("fetch"), url: z.string().max(4096) }),
  z.object({ type: z.literal("size"), source: z.string().max(4096) }),
  z.object({
    type: z.literal("range"),
    source: z.string().max(4096),
    start: index.nonnegative(),
    length: index.nonnegative().max(LIMITS.fileBytes),
  }),
  z.object({ type: z.literal("ask"), prompt: label }),
  z.object({ type: z.literal("save"), name: label, bytes }),
  z.object({ type: z.literal("remove"), name: label }),
  z.object({ type: z.literal("wheel"), name: label }),
  z.object({ type: z.literal("pypi"), url: z.string().max(4096), wanted: label }),
  z.object({ type: z.literal("decode-audio"), bytes, sampleRate: z.number() }),
  z.object({ type: z.literal("mnist") }),
  z.object({ type: z.literal("recordings") }),
  z.object({ type: z.literal("sonnets") }),
]);

export const workerMessage: z.ZodType<WorkerMessage> = z.discriminatedUnion("type", [
  z.object({ type: z.literal("ready"), devices: z.array(device).min(1).max(3) }),
  z.object({ type: z.literal("reports"), reports: z.array(report) }),
  z.object({ type: z.literal("request"), id: index, request }),
]);
