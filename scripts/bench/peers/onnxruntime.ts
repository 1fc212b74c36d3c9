import { precisionOf, type Problem } from "../../../engine/bench/problems.ts";
import type { Contender, Peer, Variants } from "../../../engine/bench/workload.ts";
import { decodeElements, encodeElements, type HostArray } from "../../../engine/core/host-array.ts";
import { type OnnxProblem, onnxProblem, type OnnxType } from "./onnx-graphs.ts";
import { importPeer, PEER_FOLDER, type PeerSettings } from "./peer.ts";

interface Tensor {
  readonly type: OnnxType;
  getData(): Promise<Float32Array>;
  dispose(): void;
}

interface Session {
  run(feeds: Record<string, Tensor>): Promise<Record<string, Tensor>>;
  release(): Promise<void>;
}

interface OnnxRuntime {
  readonly env: {
    wasm: { numThreads: number; wasmPaths: string };
    webgpu: { device: GPUDevice | Promise<GPUDevice> };
    versions: { web: string };
    logLevel: string;
  };
  readonly InferenceSession: { create(model: Uint8Array, options: object): Promise<Session> };
  readonly Tensor: {
    new (type: OnnxType, data: HostArray, dims: readonly number[]): Tensor;
    fromGpuBuffer(buffer: GPUBuffer, options: { dataType: OnnxType; dims: readonly number[] }): Tensor;
  };
}

interface Protobuf {
  onnx: { ModelProto: { fromObject(model: object): object; encode(model: object): { finish(): Uint8Array } } };
}

/** On a GPU, inputs and outputs stay on the device. */
async function contender(
  ort: OnnxRuntime,
  { graph, output, restore }: OnnxProblem,
  gpu: boolean,
  capture: boolean,
): Promise<Contender> {
  const { ModelProto } = (await importPeer<Protobuf>("onnx.js")).onnx;
  const session = await ort.InferenceSession.create(
    ModelProto.encode(ModelProto.fromObject(graph.model(output))).finish(),
    {
      executionProviders: [gpu ? "webgpu" : "wasm"],
      graphOptimizationLevel: "all",
      logSeverityLevel: 3,
      ...(gpu && { preferredOutputLocation: "gpu-buffer", enableGraphCapture: capture }),
    },
  );
  const device = gpu ? await ort.env.webgpu.device : undefined;
  const buffers: GPUBuffer[] = [];
  const feeds = Object.fromEntries(
    Object.entries(graph.feeds).map(([name, { type, shape, data }]) => {
      const elements = type === "float16" ? encodeElements(data, type) : data;
      if (!device) return [name, new ort.Tensor(type, elements, shape)];
      const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_DST | GPUBufferUsage.COPY_SRC;
      buffers.push(device.createBuffer({ size: Math.ceil(elements.byteLength / 16) * 16, usage }));
      device.queue.writeBuffer(buffers[buffers.length - 1], 0, elements.buffer);
      return [name, ort.Tensor.fromGpuBuffer(buffers[buffers.length - 1], { dataType: type, dims: shape })];
    }),
  );
  let last: Tensor;
  return {
    async run() {
      // A captured graph writes to the same buffer on every call.
      if (!capture) last?.dispose();
      last = (await session.run(feeds))[output];
    },
    finish: async () => void (await device?.queue.onSubmittedWorkDone()),
    async result() {
      const data = await last.getData();
      const bits = new Uint16Array(data.buffer, data.byteOffset, data.length);
      const values = last.type === "float16" ? (decodeElements(bits, "float16") as Float32Array) : data;
      return restore?.(values) ?? values;
    },
    async dispose() {
      await session.release();
      for (const buffer of buffers) buffer.destroy();
    },
  };
}

function supports(problem: Problem, gpu: boolean): boolean {
  if (problem.kind === "gpt") return !problem.train;
  if (precisionOf(problem) === "float16" && !gpu) return false;
  return problem.kind !== "copy" && !("gradient" in problem) && !("backward" in problem);
}

export async function loadOnnxRuntime({ gpu, threads }: PeerSettings): Promise<Peer> {
  const ort = await importPeer<OnnxRuntime>(gpu ? "ort.webgpu.min.mjs" : "ort.wasm.min.mjs");
  Object.assign(ort.env.wasm, { numThreads: threads, wasmPaths: PEER_FOLDER });
  ort.env.logLevel = "error";
  const name = `onnxruntime-web ${ort.env.versions.web}`;
  return {
    variants(problem, inputs): Variants {
      if (!supports(problem, gpu)) return {};
      const make = (fused: boolean, capture: boolean) => () =>
        contender(ort, onnxProblem(problem, inputs, fused), gpu, capture);
      const isModel = problem.kind === "gpt";
      return {
        [name]: make(false, false),
        ...((isModel || problem.kind === "attention") && { [`${name}, fused`]: make(true, false) }),
        ...(isModel && gpu && { [`${name}, captured`]: make(false, true) }),
      };
    },
  };
}
