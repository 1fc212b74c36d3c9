/** A language model's head with its cross entropy, whose logits a compiled graph does not keep. */
import * as torch from "../index.ts";
import { timedCall } from "./contenders.ts";
import { agreement } from "./expected.ts";
import type { Contender, Workload } from "./workload.ts";

const [ROWS, WIDTH, VOCABULARY] = [4096, 768, 50257];

function contender(compiles: boolean): Contender {
  torch.manual_seed(1);
  const leaves = [torch.randn(ROWS, WIDTH), torch.randn(VOCABULARY, WIDTH).div_(32)].map((x) => x.requires_grad_());
  const labels = torch.randint(VOCABULARY, [ROWS]);
  const F = torch.nn.functional;
  const loss = torch.compile(() => F.cross_entropy(F.linear(leaves[0], leaves[1]), labels, { reduction: "sum" }), {
    disable: !compiles,
  });
  let peak = 0;
  const call = (): torch.Tensor => {
    const before = torch.stats().bytes_allocated;
    torch.reset_peak_memory_stats();
    const [gradient] = torch.autograd.grad([torch.autocast({ dtype: torch.float16 }, loss)], leaves);
    const sample = (gradient as torch.Tensor).narrow(0, 0, 64).clone();
    peak = torch.stats().peak_bytes_allocated - before;
    return sample;
  };
  return {
    ...timedCall(call, [...leaves, labels]),
    note: () => `peak ${Math.round(peak / 2 ** 20)} MiB above the inputs`,
  };
}

export const headWorkload: Workload = {
  name: "head-loss",
  detail: `${ROWS} tokens of ${WIDTH} into ${VOCABULARY}, float16 autocast, forward and backward`,
  scales: ["full"],
  prepare: () => ({
    check: agreement(2e-2),
    variants: { eager: () => contender(false), compiled: () => contender(true) },
  }),
};
