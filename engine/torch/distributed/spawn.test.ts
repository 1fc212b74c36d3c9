import { describe, expect, it } from "vitest";
import * as torch from "../../index.ts";
import { DEVICES } from "../../testing/index.ts";

const dist = torch.distributed;

describe("spawn", () => {
  it.each(DEVICES)("runs each collective on %s, and CPU tensors in the same group", async (device) => {
    const results = await dist.spawn(
      async (rank) => {
        const own = (): torch.Tensor => torch.tensor([1, 10], { device }).mul(rank.rank + 1);
        const [sum, largest, sent, host] = [own(), own(), own(), torch.tensor([rank.rank])];
        const [gathered, part, dealt, received] = [[4], [1], [2], [2]].map((shape) => torch.empty(shape, { device }));
        await rank.all_reduce(sum);
        await dist.all_reduce(largest, dist.ReduceOp.MAX);
        await rank.all_reduce(host, { op: dist.ReduceOp.AVG, async_op: true }).wait();
        await rank.broadcast(sent, 0);
        await dist.all_gather_into_tensor(gathered, own());
        await rank.reduce_scatter_tensor(part, own());
        await rank.all_to_all(dealt.chunk(2), own().chunk(2));
        await Promise.all([rank.isend(own(), 1 - rank.rank), rank.recv(received, 1 - rank.rank)]);
        await rank.barrier();
        const values = await torch.cat([sum, largest, sent, gathered, part, dealt, received]).tolist();
        return [dist.get_rank(), await host.item(), ...values];
      },
      { nprocs: 2 },
    );
    const common = [0.5, 3, 30, 2, 20, 1, 10, 1, 10, 2, 20];
    expect(results).toEqual([
      [0, ...common, 3, 1, 2, 2, 20],
      [1, ...common, 30, 10, 20, 1, 10],
    ]);
  });

  it("reduces within groups, of the ranks that init_process_group set", async () => {
    dist.init_process_group("gloo", { world_size: 3 });
    const sums = dist.spawn(async (rank) => {
      const x = torch.tensor(rank.rank + 1);
      await rank.all_reduce(x, { group: rank.new_group([0, 2]) });
      return x.item();
    });
    dist.destroy_process_group();
    expect(await sums).toEqual([4, 2, 4]);
  });

  const one = (): torch.Tensor => torch.ones(1);
  it.each<[RegExp, (rank: torch.distributed.Rank) => unknown, string?]>([
    [
      /rank 0 called barrier, but rank 1 called all_reduce/,
      (rank) => (rank.rank ? rank.all_reduce(one()) : rank.barrier()),
    ],
    [/rank 0 called .*\[1\].*but rank 1 called .*\[2\]/, (rank) => rank.all_reduce(torch.ones(rank.rank + 1))],
    [/ranks 0, 2 called barrier, but rank 1 returned without/, (rank) => rank.rank !== 1 && rank.barrier()],
    [
      /for ever: rank 0 called recv .* from rank 1, but rank 1 did not/,
      (rank) => rank.recv(one(), (rank.rank + 1) % 3),
    ],
    [/all returned: rank 2 called send/, (rank) => void (rank.rank === 2 && rank.isend(one(), 0))],
    [/nothing has happened.*rank 2 did not/, (rank) => (rank.rank < 2 ? rank.barrier() : new Promise(() => undefined))],
    [/on rank 2: .*view/, (rank) => (rank.rank < 2 ? rank.barrier() : one().view(2))],
    [/"nccl" does not serve tensors on cpu/, (rank) => rank.all_reduce(one()), "nccl"],
  ])("fails with %s, and does not hang", async (message, fn, backend?: string) => {
    await expect(dist.spawn(fn, { nprocs: 3, backend, timeout: 0.05 })).rejects.toThrow(message);
  });
});
