import type { Profile } from "../../../engine/protocol/index.ts";
import { type Catalog, describeSite } from "../../analysis/catalog.ts";

/** Chrome's trace event format, which Perfetto opens too. Its times are in microseconds. */
export function chromeTrace({ label, method, timings }: Profile, catalog: Catalog): string {
  const events = timings.map(({ kernel: id, start, duration, ...own }) => {
    const { kernel, sites = [] } = catalog.kernels.get(id) ?? {};
    const source = sites.map((site) => describeSite(catalog.sites[site]));
    const args = { phase: kernel?.phase, bytes: kernel?.bytes, flops: kernel?.flops, ...own, source };
    return {
      name: kernel?.name ?? "kernel",
      cat: kernel?.kind,
      ph: "X",
      ts: start * 1e3,
      dur: duration * 1e3,
      pid: 1,
      tid: 1,
      args,
    };
  });
  const name = { name: "thread_name", ph: "M", pid: 1, tid: 1, args: { name: label } };
  return JSON.stringify({ traceEvents: [name, ...events], displayTimeUnit: "ms", otherData: { method } });
}
