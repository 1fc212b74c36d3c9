import { loadJax } from "./peers/jax.ts";
import { loadOnnxRuntime } from "./peers/onnxruntime.ts";
import { loadTensorFlow } from "./peers/tensorflow.ts";
import { loadWllama } from "./peers/wllama.ts";
import { startPython } from "./python.ts";
import { type Progress, type Request, runSession } from "./session.ts";

export type WorkerMessage = Progress | { readonly type: "end"; readonly error?: string };

const post = (message: WorkerMessage): void => postMessage(message);

addEventListener("message", ({ data: request }: MessageEvent<Request>) => {
  const loaders = request.peers ? [loadOnnxRuntime, loadJax, loadTensorFlow, loadWllama] : [];
  const settings = { gpu: request.device !== "cpu", threads: request.threads ?? 1 };
  const run = async (): Promise<void> => {
    const extend = request.python
      ? await startPython("/python", await (await fetch("/python/sources.json")).json())
      : undefined;
    await runSession(request, post, () => Promise.all(loaders.map((load) => load(settings))), extend);
  };
  run().then(
    () => post({ type: "end" }),
    (error: unknown) => post({ type: "end", error: String(error) }),
  );
});
