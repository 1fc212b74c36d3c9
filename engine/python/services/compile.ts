/** `torch.compile`. Python's counts say which results are still held, so all of those are stored, and no others. */
import { range } from "../../core/layout.ts";
import { CompiledCall, config, GraphCache, modes, type Tensor } from "../../host/index.ts";
import { type Services, setModes } from "../bridge/work.ts";

const dynamicDims = new WeakMap<Tensor, readonly number[]>();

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
    if (!cache.exhausted) setModes({ capture: new CompiledCall(cache, fullgraph) });
  },
  endCapture() {
    const { capture } = modes();
    try {
      if (capture instanceof CompiledCall) capture.finish();
    } finally {
      setModes({ capture: undefined });
    }
  },
  /** Breaks the graph, and gives what goes on with the capture. */
  pauseCapture(reason: string) {
    const { capture } = modes();
    if (capture instanceof CompiledCall) capture.runAndBreak(reason);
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
