import * as torch from "../index.ts";
import { timedCall, upload } from "./contenders.ts";
import { checkSamples, sample } from "./expected.ts";
import { uniform } from "./problems.ts";
import type { Contender, HostTensor, Workload } from "./workload.ts";

export const OPERATIONS = 500;
const ELEMENTS = 16;

export const smallOperands = (): HostTensor[] => [1, 2].map((seed) => uniform([ELEMENTS], seed, { bits: 11 }));

/** The cost of one small operator on a warm cache. Its `host` time is the figure that matters. */
export const smallOperator: Workload = {
  name: "small-op",
  detail: `one add of ${ELEMENTS} elements`,
  scales: ["full", "small"],
  prepare() {
    const [start, step] = smallOperands();
    const contender = (recording: boolean, compile: boolean): Contender => {
      const [x, y] = [upload(start), upload(step).requires_grad_(recording)];
      const chain = (total: torch.Tensor): torch.Tensor => {
        for (let i = 0; i < OPERATIONS; i++) total = total.add(y);
        return total;
      };
      const call = compile ? torch.compile(chain) : chain;
      return timedCall(() => call(x), [x, y]);
    };
    const samples = sample({ count: ELEMENTS, at: (i) => start.data[i] + OPERATIONS * step.data[i] });
    return {
      operations: OPERATIONS,
      check: checkSamples(ELEMENTS, samples, 0),
      variants: {
        eager: () => contender(false, false),
        "eager, with grad": () => contender(true, false),
        compiled: () => contender(false, true),
      },
    };
  },
};
