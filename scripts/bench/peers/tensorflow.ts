import { type Problem, precisionOf } from "../../../engine/bench/problems.ts";
import type { Contender, Inputs, Peer } from "../../../engine/bench/workload.ts";
import { importPeer, PEER_FOLDER, type PeerSettings } from "./peer.ts";

interface Tensor {
  readonly shape: number[];
  data(): Promise<Float32Array>;
  dispose(): void;
}

interface TensorFlow {
  tensor(data: ArrayLike<number>, shape: readonly number[]): Tensor;
  matMul(a: Tensor, b: Tensor, transposeA?: boolean, transposeB?: boolean): Tensor;
  conv2d(x: Tensor, w: Tensor, stride: number, padding: number): Tensor;
  depthwiseConv2d(x: Tensor, w: Tensor, stride: number, padding: number): Tensor;
  transpose(x: Tensor, order: number[]): Tensor;
  softmax(x: Tensor): Tensor;
  add(a: Tensor, b: Tensor): Tensor;
  mul(a: Tensor, b: number): Tensor;
  tidy<T>(work: () => T): T;
  setBackend(name: string): Promise<boolean>;
  backend(): { submitQueue?(): void; endComputePassEncoder?(): void; commandEncoder?: unknown; queue?: GPUQueue };
  setWasmPaths(prefix: string): void;
  setThreadsCount(count: number): void;
  version_core: string;
}

function supports(problem: Problem): boolean {
  if (problem.kind === "conv") return !problem.gradient;
  if (problem.kind === "attention" && problem.backward) return false;
  return precisionOf(problem) === "float32" && problem.kind !== "gpt" && problem.kind !== "copy";
}

function contender(tf: TensorFlow, problem: Problem, inputs: Inputs): Contender {
  const owned: Tensor[] = [];
  const own = (tensor: Tensor): Tensor => owned[owned.push(tensor) - 1];
  const { a, b, q, k, v, x, w } = Object.fromEntries(
    Object.entries(inputs).map(([name, { data, shape }]) => [name, own(tf.tensor(data, shape))]),
  );

  function makeCall(): () => Tensor {
    if (problem.kind === "matmul") return () => tf.matMul(a, b, problem.transposed === "a", problem.transposed === "b");
    if (problem.kind === "conv") {
      // Its own layout is channels last. Converting to it and back is not timed.
      const depthwise = problem.groups > 1;
      const [image, filter] = [
        own(tf.transpose(x, [0, 2, 3, 1])),
        own(tf.transpose(w, depthwise ? [2, 3, 0, 1] : [2, 3, 1, 0])),
      ];
      return () => (depthwise ? tf.depthwiseConv2d : tf.conv2d)(image, filter, problem.stride, 1);
    }
    if (problem.kind !== "attention") return () => tf.softmax(x);
    const [, , length, width] = problem.shape;
    const hidden = Float32Array.from({ length: length * length }, (_, i) => (i % length > i / length ? -1e30 : 0));
    const mask = own(tf.tensor(hidden, [length, length]));
    return () => tf.matMul(tf.softmax(tf.add(tf.matMul(tf.mul(q, width ** -0.5), k, false, true), mask)), v);
  }

  const call = makeCall();
  let last: Tensor;
  return {
    run() {
      last?.dispose();
      last = tf.tidy(call);
    },
    async finish() {
      const backend = tf.backend();
      if (backend.commandEncoder) {
        backend.endComputePassEncoder?.();
        backend.submitQueue?.();
      }
      await backend.queue?.onSubmittedWorkDone();
    },
    result: () => (problem.kind === "conv" ? own(tf.transpose(last, [0, 3, 1, 2])) : last).data(),
    dispose: () => [last, ...owned].forEach((tensor) => tensor?.dispose()),
  };
}

export async function loadTensorFlow({ gpu, threads }: PeerSettings): Promise<Peer> {
  const tf = await importPeer<TensorFlow>("tensorflow.js");
  tf.setWasmPaths(PEER_FOLDER);
  tf.setThreadsCount(threads);
  const started = await tf.setBackend(gpu ? "webgpu" : "wasm");
  const make = (problem: Problem, inputs: Inputs): Contender => {
    if (!started) throw new Error("its back end did not start");
    return contender(tf, problem, inputs);
  };
  return {
    variants: (problem, inputs) =>
      supports(problem) ? { [`TensorFlow.js ${tf.version_core}`]: () => make(problem, inputs) } : {},
  };
}
