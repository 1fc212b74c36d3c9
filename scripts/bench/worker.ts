import { loadJax } from "./peers/jax.ts";
import { loadOnnxRuntime } from "./peers/onnxruntime.ts";
import { loadTensorFlow } from "./peers/tensorflow.ts";
import { loadWllama } from "./peers/wllama.ts";
import { type Progress, type Request, runSession } from "./session.ts";

export type WorkerMessage = Progress | { readonly type: "end"; readonly error?: string };

const post = (message: WorkerMessage): void => postMessage(message);

addEventListener("message", ({ data: request }: MessageEvent<Request>) => {
  const loaders = request.peers ? [loadOnnxRuntime, loadJax, loadTensorFlow, loadWllama] : [];
  const settings = { gpu: request.device !== "cpu", threads: request.threads ?? 1 };
  runSession(request, post, () => Promise.all(loaders.map((load) => load(settings)))).then(
    () => post({ type: "end" }),
    (error: unknown) => post({ type: "end", error: String(error) }),
  );
});
