import { afterAll, describe, expect, it, vi } from "vitest";
import { Gpt } from "../../bench/gpt.ts";
import * as torch from "../../index.ts";
import { DEVICES, expectClose } from "../../testing/index.ts";
import { CASES, checkCase, chooser } from "./testing/cases.ts";
import { batches, fullyShard, SHARDINGS, smallGpt, tensorParallel, train } from "./testing/gpt.ts";

const { nn, distributed: dist } = torch;
const { init_device_mesh, checkpoint } = dist;
const { distribute_module, distribute_tensor, DTensor, Partial, Replicate, Shard, debug, parallel } = dist.tensor;
const { PairwiseParallel, parallelize_module } = parallel;
type DTensor = torch.distributed.tensor.DTensor;

const warn = vi.spyOn(console, "warn").mockImplementation(() => undefined);
afterAll(() => warn.mockRestore());

const pair = init_device_mesh("cpu", [2]);
const grid = init_device_mesh("cpu", [2, 2], { mesh_dim_names: ["dp", "tp"] });
const adam = (model: torch.nn.Module): torch.optim.AdamW => new torch.optim.AdamW(model.parameters(), { lr: 1e-2 });
const numbers = (...shape: number[]): torch.Tensor =>
  torch
    .arange(shape.reduce((a, b) => a * b))
    .float()
    .view(shape);

function collectivesOf(body: () => unknown): string[] {
  const mode = new debug.CommDebugMode();
  mode.run(body);
  return mode.collectives.map(({ phase, kind }) => `${phase} ${kind}`);
}

function expectLosses(actual: readonly number[], expected: readonly number[]): void {
  expect(actual).toHaveLength(expected.length);
  actual.forEach((loss, step) => expect(Math.abs(loss - expected[step])).toBeLessThan(1e-4));
}

describe.each(DEVICES)("on %s", (device) => {
  const mesh = init_device_mesh(device, [2]);

  it("averages uneven shards by their sizes", async () => {
    const x = distribute_tensor(numbers(3, 2), mesh, [new Shard(0)]);
    expect([x.to_local(0).shape, x.to_local(1).shape]).toEqual([
      [2, 2],
      [1, 2],
    ]);
    expect(await x.mean().item()).toBe(2.5);
  });

  it("finishes a pending sum before it adds a number", async () => {
    const sum = distribute_tensor(torch.tensor([1, 2, 3, 4]), mesh, [new Shard(0)]).sum() as DTensor;
    expect(sum.placements.join()).toBe("Partial(sum)");
    expect(await sum.add(5).item()).toBe(15);
  });

  // The software adapter builds each pipeline slowly, so it gets one block.
  const shape = { layers: device === "cpu" ? 2 : 1 };
  let unsharded: Promise<number[]> | undefined;
  it.each(Object.entries(SHARDINGS))(
    "trains a GPT under %s to the unsharded losses",
    async (_, shard) => {
      const [plain, model] = [smallGpt("cpu", shape), shard(smallGpt(device, shape), device)];
      const expected = await (unsharded ??= train(plain, adam(plain), batches("cpu", 10)));
      expectLosses(await train(model, adam(model), batches(device, 10)), expected);
    },
    120_000,
  );
});

describe("DTensor", () => {
  it.each(CASES)("gives the unsharded values and gradients: %s", async (...entry) => {
    const choose = chooser(entry[0].length * 7919);
    for (const mesh of [pair, grid]) await checkCase(entry, mesh, choose);
  });

  it("redistributes by the cheapest collective, and back in the backward pass", async () => {
    const [rows, columns, copies, terms] = [new Shard(0), new Shard(1), new Replicate(), new Partial()];
    const moves = [
      [rows, copies, ["forward all_gather"]],
      [rows, columns, ["forward all_to_all", "backward all_to_all"]],
      [terms, copies, ["forward all_reduce"]],
      [terms, rows, ["forward reduce_scatter", "backward all_gather"]],
      [copies, rows, ["backward all_gather"]],
    ] as const;
    for (const [from, to, expected] of moves) {
      const x = distribute_tensor(numbers(3, 3).requires_grad_(), pair, [from]);
      expect(collectivesOf(() => x.redistribute(pair, [to]).backward(numbers(3, 3)))).toEqual(expected);
      await expectClose(x.grad, await numbers(3, 3).tolist());
    }
  });

  it("joins local tensors, and passes gradients back to them", async () => {
    const locals = [torch.tensor([1, 2]), torch.tensor([3])].map((x) => x.requires_grad_());
    const shared = torch.tensor([2], { requires_grad: true });
    const joined = DTensor.from_local(locals, grid.get("tp"), [new Shard(0)]);
    joined.square().mul(DTensor.from_local(shared, grid)).full_tensor().sum().backward();
    await expectClose(torch.cat([...locals, shared].map((x) => x.grad as torch.Tensor)), [4, 8, 12, 14]);
    for (const [op, value] of [
      ["avg", 2],
      ["max", 3],
      ["min", 1],
    ] as const)
      await expectClose(DTensor.from_local([torch.tensor([1]), torch.tensor([3])], pair, [new Partial(op)]), [value]);
    expect(() => DTensor.from_local(locals.toReversed(), pair, [new Shard(0)])).toThrow(/rank 0 has .* shape \[1\]/);
  });

  it("gives one rank's gradient to every replica", async () => {
    const x = distribute_tensor(torch.ones(2, { requires_grad: true }), pair);
    x.to_local(1).mul(3).sum().backward();
    await expectClose((x.grad as DTensor).to_local(0), [3, 3]);
  });

  it("draws alike on replicas, and differently on shards", async () => {
    const x = nn.functional.dropout(
      distribute_tensor(torch.ones(2, 64), grid, [new Shard(0), new Replicate()]),
    ) as DTensor;
    const [first, twin, other] = await Promise.all([0, 1, 2].map((rank) => x.to_local(rank).tolist()));
    expect(twin).toEqual(first);
    expect(other).not.toEqual(first);
  });

  it("reports an operator that has to gather", () => {
    const mode = new debug.CommDebugMode();
    mode.run(() => distribute_tensor(numbers(4, 2), pair, [new Shard(0)]).diagonal());
    expect(mode.collectives).toMatchObject([{ kind: "all_gather", cause: "diagonal", implicit: true, bytes: 32 }]);
    expect(warn).toHaveBeenLastCalledWith(expect.stringMatching(/^diagonal .*Shard\(0\).*all_gather/));
  });

  it("writes through views, and refuses a write that would be lost", async () => {
    const x = distribute_tensor(numbers(2, 2), pair, [new Shard(0)]);
    x.set([":", 1], 9);
    await expectClose(x, [0, 9, 2, 9]);
    expect(() => x.set([0], 1)).toThrow(/would be lost/);
  });

  it("outlives the scope that returns it, and is freed with one that does not", async () => {
    const x = torch.scope(() => distribute_tensor(numbers(4), pair, [new Shard(0)]).mul(2));
    const before = torch.stats("cpu").bytes_allocated;
    torch.scope(() => void x.add(1).softmax(0));
    expect(torch.stats("cpu").bytes_allocated).toBeLessThanOrEqual(before);
    await expectClose(x, [0, 2, 4, 6]);
  });

  it("names what is wrong", async () => {
    const x = distribute_tensor(numbers(4), pair);
    expect(() => distribute_tensor(numbers(4), grid, [new Shard(0)])).toThrow(/needs an array of 2 placements/);
    expect(() => distribute_tensor(numbers(4), pair, [new Shard(1)])).toThrow(/Shard\(1\) does not fit/);
    expect(() => x.add(distribute_tensor(numbers(4), grid))).toThrow(/on one mesh/);
    expect(() => torch.func.grad((y: torch.Tensor) => y.mul(x).sum())(numbers(4))).toThrow(/cannot take a DTensor/);
    expect(() => grid.get("pp")).toThrow(/no dimension "pp"/);
    expect(() => parallelize_module(smallGpt("cpu"), pair, { "h.*.mlp": new PairwiseParallel() })).toThrow(
      /"h.\*.mlp"/,
    );
    const table = distribute_tensor(numbers(4, 2), pair, [new Shard(0)]);
    const lookUp = async (): Promise<unknown> =>
      nn.functional.embedding(torch.tensor([5], { dtype: "int64" }), table).tolist();
    await expect(lookUp()).rejects.toThrow(/5/);
  });
});

describe("sharded modules", () => {
  it.each([false, true])(
    "runs a pairwise MLP with exactly one all-reduce each way (compiled: %s)",
    async (compiles) => {
      const mlp = new nn.Sequential(new nn.Linear(4, 10), new nn.GELU(), new nn.Linear(10, 4));
      const x = torch.randn(3, 4, { requires_grad: true });
      const expected = await mlp(x).tolist();
      parallelize_module(mlp, init_device_mesh("cpu", [4]), new PairwiseParallel());
      const run = compiles ? torch.compile(mlp, { fullgraph: true }) : mlp;
      expect(collectivesOf(() => run(x))).toEqual(["forward all_reduce"]);
      expect(collectivesOf(() => run(x).sum().backward())).toEqual(["forward all_reduce", "backward all_reduce"]);
      await expectClose(run(x), expected);
    },
  );

  it("keeps attention's heads on their ranks", async () => {
    const attention = new nn.MultiheadAttention(8, 4, { batch_first: true });
    const [x, memory] = [torch.randn(2, 3, 8), torch.randn(2, 2, 8)];
    const key_padding_mask = torch.tensor([
      [false, true],
      [false, false],
    ]);
    const calls = [
      () => attention(x, x, x, { need_weights: false }),
      () => attention(x, memory, memory, { key_padding_mask }),
    ];
    const expected = await Promise.all(calls.map((call) => call()[0].tolist()));
    parallelize_module(attention, pair, new PairwiseParallel());
    for (const [at, call] of calls.entries()) {
      expect(collectivesOf(call)).toEqual(["forward all_reduce"]);
      await expectClose(call()[0], expected[at]);
    }
    const model = tensorParallel(smallGpt("cpu"), pair);
    expect(collectivesOf(() => model(...batches("cpu", 1)[0]))).toEqual(new Array(4).fill("forward all_reduce"));
  });

  it("distributes a module by a function, and replicates the rest", async () => {
    const layer = new nn.Linear(2, 3);
    const expected = await layer(numbers(2, 2)).tolist();
    distribute_module(
      layer,
      pair,
      () => (layer.weight = new nn.Parameter(distribute_tensor(layer.weight, pair, [new Shard(0)]))),
    );
    expect(layer.parameters().map((each) => (each as DTensor).placements.join())).toEqual(["Shard(0)", "Replicate()"]);
    await expectClose(layer(numbers(2, 2)), expected);
  });

  it("trains with tied weights, an uneven batch and clipping: under DDP, HSDP and compile", async () => {
    const data = batches("cpu", 3, 3);
    const run = (wrap: (model: Gpt) => (...batch: [torch.Tensor, torch.Tensor]) => torch.Tensor): Promise<number[]> => {
      const model = smallGpt("cpu", { tied: true, layers: 1 });
      const optimizer = new torch.optim.SGD(model.parameters(), { lr: 0.1, momentum: 0.9 });
      const step = optimizer.step.bind(optimizer);
      return train(
        wrap(model),
        Object.assign(optimizer, { step: () => (nn.utils.clip_grad_norm_(model.parameters(), 0.5), step()) }),
        data,
      );
    };
    const expected = await run((model) => model);
    expectLosses(await run((model) => new nn.parallel.DistributedDataParallel(model, { device_mesh: pair })), expected);
    expectLosses(await run((model) => fullyShard(model, grid)), expected);
    expectLosses(
      await run((model) => torch.compile(SHARDINGS["a 2×2 mesh"](model, "cpu"), { fullgraph: true })),
      expected,
    );
  }, 60_000);

  it("holds a share of the bytes on each rank under FSDP", async () => {
    const bytesOfFirstRank = async (ranks: number): Promise<number> => {
      const model = new dist.fsdp.FullyShardedDataParallel(
        new nn.Sequential(new nn.Linear(8, 16), new nn.Linear(16, 8)),
        {
          device_mesh: init_device_mesh("cpu", [ranks]),
          auto_wrap_policy: [nn.Linear],
        },
      );
      const optimizer = adam(model);
      await train((x) => model(x).sum(), optimizer, [[torch.randn(8, 8), torch.zeros([])]]);
      const held = model
        .parameters()
        .flatMap((each) => [each, each.grad, ...Object.values(optimizer.state.get(each) ?? {})]);
      return held.reduce<number>(
        (sum, x) =>
          sum + (x instanceof DTensor ? (x.shards.locals[0].storage.buffer ? x.to_local().numel() * 4 : NaN) : 0),
        0,
      );
    };
    const whole = 4 * 4 * (8 * 16 + 16 + 16 * 8 + 8);
    for (const ranks of [1, 2, 4, 8]) expect(await bytesOfFirstRank(ranks)).toBe(whole / ranks);
  });

  it("frees gathered parameters until the backward pass, also under checkpointing", async () => {
    const layer = new nn.Linear(256, 256, { bias: false });
    const x = torch.ones(2, 256, { requires_grad: true });
    const expected = await layer.weight.sum(0).tolist();
    dist.fsdp.fully_shard(layer, { mesh: pair, reshard_after_forward: true });
    const before = torch.stats("cpu").bytes_allocated;
    const loss = layer(x).sum();
    expect(torch.stats("cpu").bytes_allocated - before).toBeLessThan(256 * 256);
    // The weight again, the input's gradient, and the weight's.
    expect(collectivesOf(() => loss.backward())).toEqual(
      ["all_gather", "all_gather", "reduce_scatter"].map((kind) => `backward ${kind}`),
    );
    torch.utils.checkpoint.checkpoint(layer, x).sum().backward();
    await expectClose(x.grad?.get(0).div(2) ?? null, expected, { atol: 1e-4 });
  });

  it("gathers a parameter that has no dimension to cut again too, and frees each step's tensors", async () => {
    class Scaled extends nn.Module {
      scale = new nn.Parameter(torch.tensor(3));
      weight = new nn.Parameter(torch.ones(64));
      override forward(x: torch.Tensor): torch.Tensor {
        return x.mul(this.weight).mul(this.scale).sum();
      }
    }
    const model = dist.fsdp.fully_shard(new Scaled(), { mesh: pair, reshard_after_forward: true });
    const bytes = [0, 1, 2].map(() => {
      model.zero_grad();
      torch.scope(() => model(torch.ones(2, 64)).backward());
      return torch.stats("cpu").bytes_allocated;
    });
    expect(bytes[2]).toBeLessThanOrEqual(bytes[0]);
    expect([await model.scale.item(), await model.scale.grad?.item(), await model.weight.grad?.mean().item()]).toEqual([
      3, 128, 6,
    ]);
  });

  it("skips a step on every rank if one rank's gradient overflows", async () => {
    const weight = new nn.Parameter(distribute_tensor(torch.ones(2), pair, [new Shard(0)]));
    const [optimizer, scaler] = [new torch.optim.SGD([weight], { lr: 1 }), new torch.amp.GradScaler()];
    for (const factor of [Infinity, 2]) {
      optimizer.zero_grad();
      scaler.scale(weight.mul(torch.tensor([1, factor])).sum()).backward();
      scaler.step(optimizer);
      scaler.update();
    }
    await expectClose(weight, [0, -1]);
  });
});

describe("checkpoints", () => {
  it("go from one mesh to another, and to none", async () => {
    const data = batches("cpu", 3);
    const model = SHARDINGS["a 2×2 mesh"](smallGpt("cpu"), "cpu");
    const optimizer = adam(model);
    await train(model, optimizer, data.slice(0, 1));
    const files = await checkpoint.save({ model, optimizer, epoch: 3 });
    expect(Object.keys(files)).toHaveLength(5);
    const expected = await train(model, optimizer, data.slice(1));
    for (const other of [SHARDINGS.FSDP(smallGpt("cpu"), "cpu"), smallGpt("cpu")]) {
      const state = { model: other, optimizer: adam(other), epoch: 0 };
      checkpoint.load(state, files);
      expect(state.epoch).toBe(3);
      expect(state.optimizer.state.get(other.wte.weight)?.exp_avg instanceof DTensor).toBe(
        other.wte.weight instanceof DTensor,
      );
      expectLosses(await train(other, state.optimizer, data.slice(1)), expected);
    }
    delete files["rank-2.safetensors"];
    expect(() => checkpoint.read(files)).toThrow(/lacks its file rank-2/);
  });
});

describe("plan", () => {
  it("foresees the collectives that a real step runs", () => {
    const [x, y] = batches("cpu", 1)[0];
    const model = SHARDINGS["a 2×2 mesh"](smallGpt("cpu"), "cpu");
    const mode = new debug.CommDebugMode();
    mode.run(() => model(x, y).backward());
    const essentials = (steps: torch.distributed.Plan["steps"]): string[] =>
      steps.flatMap((step) =>
        step.kind === "compute" ? [] : [`${step.phase} ${step.kind} ${step.mesh_dim} ${step.bytes}`],
      );
    expect(essentials(dist.plan(model, () => model(x, y)).steps)).toEqual(essentials(mode.collectives));
  });

  it("prices a step by the ring algorithms", () => {
    const build = (): torch.nn.Sequential =>
      parallelize_module(
        new nn.Sequential(new nn.Linear(8, 32, false), new nn.Linear(32, 8, false)),
        init_device_mesh("cpu", [4]),
        new PairwiseParallel(),
      );
    const { estimate, memory } = dist.plan(build, (mlp) => mlp(torch.ones(5, 8)), {
      bandwidth: 100,
      latency: 1,
      flops: 10,
    });
    // Five products of 5 × 8 × 8, and one all-reduce of 160 bytes in 6 hops.
    expect(estimate.compute).toBeCloseTo((5 * 2 * 5 * 8 * 8) / 10);
    expect(estimate.communication).toBeCloseTo(6 + (6 * 40) / 100);
    expect(memory[3]).toEqual({
      rank: 3,
      parameters: 512,
      gradients: 512,
      optimizer: 1024,
      gathered: 0,
      activations: 320,
    });
    expect(() => dist.plan(build, (mlp) => mlp(torch.ones(8)).tolist())).toThrow(/shapes alone: tolist/);
  });

  it("plans a huge model on 512 ranks, and allocates nothing", () => {
    const mesh = init_device_mesh("cpu", [64, 8], { mesh_dim_names: ["dp", "tp"] });
    const config = {
      layers: 32,
      heads: 32,
      width: 4096,
      block: 2048,
      vocabulary: 64000,
      bias: false,
      tied: false,
      gelu: "tanh",
    } as const;
    const before = torch.stats("cpu");
    const { parameter_count, memory } = dist.plan(
      () => fullyShard(tensorParallel(new Gpt(config), mesh.get("tp")), mesh.get("dp")),
      (model) =>
        model(...([0, 1].map(() => torch.zeros([1024, 2048], { dtype: "int64" })) as [torch.Tensor, torch.Tensor])),
    );
    expect(torch.stats("cpu")).toMatchObject({
      dispatches: before.dispatches,
      peak_bytes_allocated: before.peak_bytes_allocated,
    });
    const [inBlocks, others] = [32 * 12 * 4096 ** 2, (2 * 64000 + 2048 + 65) * 4096];
    expect(parameter_count).toBe(inBlocks + others);
    expect(memory[511].parameters).toBe(4 * (inBlocks / 512 + others / 64));
  });
});
