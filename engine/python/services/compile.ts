/** `torch.compile`. Python's counts say which results are still held, so all of those are stored, and no others. */
import { range } from "../../core/layout.ts";
import { CompiledCall, config, GraphCache, modes, type Tensor } from "../../host/index.ts";
import { type Services, setModes, type Work } from "../bridge/work.ts";
import { BackendCache, BackendCall } from "./backends.ts";

const dynamicDims = new WeakMap<Tensor, readonly number[]>();

/** Gives whether any of its graphs ran without the back end. */
function* endThroughBackend(call: BackendCall): Work<boolean> {
  setModes({ capture: undefined });
  yield* call.handOver(() => call.finish());
  return call.graphs.takeSkipped();
}

export const compileServices = {
  graphCache(name: string, backend: string, mode: string, isStatic: boolean) {
    const dimsOf = (tensor: Tensor): readonly number[] => dynamicDims.get(tensor) ?? [];
    return new GraphCache({
      name,
      backend,
      mode,
      fuse: backend !== "aot_eager",
      dynamicDims: isStatic ? null : dimsOf,
    });
  },
  markDynamic(tensor: Tensor, dims: number[] | null) {
    dynamicDims.set(tensor, dims ? [...(dynamicDims.get(tensor) ?? []), ...dims] : range(tensor.ndim));
  },
  beginCapture(cache: GraphCache, fullgraph: boolean) {
    if (cache instanceof BackendCache) setModes({ capture: new BackendCall(cache, fullgraph) });
    else if (!cache.exhausted) setModes({ capture: new CompiledCall(cache, fullgraph) });
  },
  endCapture() {
    const { capture } = modes();
    if (capture instanceof BackendCall) return endThroughBackend(capture);
    try {
      if (capture instanceof CompiledCall) capture.finish();
      return false;
    } finally {
      setModes({ capture: undefined });
    }
  },
  /** Breaks the graph, and gives what goes on with the capture. */
  *pauseCapture(reason: string) {
    const { capture } = modes();
    if (capture instanceof BackendCall) yield* capture.handOver(() => capture.runAndBreak(reason));
    else if (capture instanceof CompiledCall) capture.runAndBreak(reason);
    else capture?.flush(reason);
    setModes({ capture: undefined });
    return capture;
  },
  endPause: (capture: CompiledCall | null) => setModes({ capture: capture ?? undefined }),
  describeGraphs: ({ graphs, notices }: GraphCache) => [
    graphs.length,
    notices.map(({ kind, reason }) => [kind, reason]),
  ],
  setCompileLimits: (limits: Partial<typeof config>) => void Object.assign(config, limits),
} satisfies Services;
