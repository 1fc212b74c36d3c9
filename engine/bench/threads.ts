import { check } from "../core/errors.ts";
import * as torch from "../index.ts";
import type { Contender, Variants, Workload } from "./workload.ts";

async function onThreads(count: number, make: Variants[string]): Promise<Contender> {
  const usual = torch.get_num_threads();
  const contender = await make();
  return {
    ...contender,
    async run() {
      torch.set_num_threads(count);
      try {
        check(torch.get_num_threads() === count, "this context has one thread: pass --threads 2");
        await contender.run();
      } finally {
        torch.set_num_threads(usual);
      }
    },
  };
}

/** A workload's last variant on one CPU thread and on two, in turn. It runs only when it is named. */
export const threadScaling = (workload: Workload): Workload => ({
  name: `threads-${workload.name}`,
  detail: workload.detail,
  scales: [],
  async prepare() {
    const { variants, ...job } = await workload.prepare();
    const make = Object.values(variants).at(-1) as Variants[string];
    return {
      ...job,
      shared: undefined,
      variants: { "1 thread": () => onThreads(1, make), "2 threads": () => onThreads(2, make) },
    };
  },
});
