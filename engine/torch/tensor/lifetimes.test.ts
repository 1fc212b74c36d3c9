import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { describe, expect, it } from "vitest";
import * as torch from "../../index.ts";
import { LlamaForCausalLM } from "../../models/index.ts";
import { expectClose, SETUPS } from "../../testing/index.ts";
import { noteHeld } from "../compile/stored.ts";

const { nn } = torch;
const F = nn.functional;
const MIB = 2 ** 20;
setFlagsFromString("--expose-gc");
const gc = runInNewContext("gc");
const bytes = () => torch.stats("cpu").bytes_allocated;

async function settledBytes() {
  for (let round = 0; round < 4; round++) await new Promise((resolve) => setTimeout(resolve, 5, gc()));
  return bytes();
}

/** How many MiB ten more steps leave behind. */
async function growthOf(step) {
  for (let count = 0; count < 2; count++) step();
  const before = await settledBytes();
  for (let count = 0; count < 10; count++) step();
  return ((await settledBytes()) - before) / MIB;
}

function trainer() {
  const model = new nn.Sequential(new nn.Linear(512, 512), new nn.Tanh(), new nn.Linear(512, 10));
  const optimizer = new torch.optim.SGD(model.parameters(), { lr: 0.1 });
  const update = (loss) => (optimizer.zero_grad(), loss.backward(), optimizer.step());
  return { model, optimizer, update, batch: () => [torch.randn(512, 512), torch.randint(10, [512])] };
}

describe.each(SETUPS.filter(({ device }) => device === "cpu"))("what a script collects, $mode", ({ wrap }) => {
  class Square extends torch.autograd.Function {
    static forward(ctx, x) {
      ctx.save_for_backward(x);
      return [x.square(), x.neg()];
    }
    static backward(ctx, grad) {
      return grad.mul(ctx.saved_tensors[0]).mul(2);
    }
  }

  it.each([
    ["a module", (model, x) => model(x)],
    ["a Function", (model, x) => model(Square.apply(model.at(0)(x))[0])],
    ["a checkpoint", (model, x) => torch.utils.checkpoint.checkpoint(model, x)],
  ])("holds no activations of %s in its losses", async (_, forward) => {
    const { model, update, batch } = trainer();
    const lossOf = wrap((x, y) => F.cross_entropy(forward(model, x), y));
    const losses = [];
    let total = torch.zeros([]);
    const step = () => {
      const loss = lossOf(...batch());
      update(loss);
      losses.push(loss);
      total = total.add(loss);
    };
    expect(await growthOf(step)).toBeLessThan(0.1);
    await expectClose(total, await torch.stack(losses).sum().item());
  });

  it("holds no batch in its predictions, whether the graph uses them or not", async () => {
    const { model, batch } = trainer();
    const kept = [];
    const evaluate = wrap((x, y) => {
      const logits = model(x);
      const worst = logits.argmin(1);
      kept.push(logits.argmax(1), worst);
      return worst.eq(y).sum();
    });
    expect(await growthOf(() => torch.no_grad(() => evaluate(...batch())))).toBeLessThan(0.2);
    expect(await kept[0].ne(kept[1]).all().item()).toBe(true);
  });

  it("can read norms, statistics and marked logits after the step", async () => {
    const run = async (compile) => {
      torch.manual_seed(0);
      const { model, optimizer, batch } = trainer();
      const seen = [];
      const step = compile((x, y) => {
        const logits = noteHeld(model(x));
        const each = F.cross_entropy(logits, y, { reduction: "none" });
        optimizer.zero_grad();
        each.mean().backward();
        seen.push(nn.utils.clip_grad_norm_(model.parameters(), 1), each, logits);
        optimizer.step();
      });
      for (let count = 0; count < 4; count++) step(...batch());
      return seen;
    };
    const [expected, actual] = [await run((fn) => fn), await run(wrap)];
    for (const [at, tensor] of actual.entries()) await expectClose(tensor, await expected[at].tolist(), { atol: 1e-4 });
  });
});

describe("the library's scopes", () => {
  const llama = () =>
    new LlamaForCausalLM({
      vocab_size: 32,
      hidden_size: 16,
      intermediate_size: 32,
      num_hidden_layers: 4,
      num_attention_heads: 2,
      eos_token_id: null,
    }).eval();
  const input_ids = torch.tensor([[1, 5, 7]], { dtype: torch.int64 });

  it("never free what a hook, an adapter or a function in a field has made or seen", async () => {
    const [model, kept] = [llama(), []];
    class Adapter extends nn.Module {
      constructor(inner) {
        super();
        this.inner = inner;
      }
      forward(x) {
        kept.push(x, (this.aux = x.square().mean()));
        return this.inner(x);
      }
    }
    const [first, second, third] = model.model.layers;
    first.mlp.register_forward_hook((_module, _args, output) => void kept.push(output.detach(), output.mean(1)));
    second.mlp.up_proj = new Adapter(second.mlp.up_proj);
    third.mlp.act_fn = (x) => kept[kept.push(x, F.silu(x)) - 1];
    model({ input_ids });
    await model.generate({ input_ids, max_new_tokens: 2 });
    expect(kept).toHaveLength(18);
    for (const tensor of kept) expect(await tensor.isfinite().all().item()).toBe(true);
  });

  it("still free what the library's own layers make", () => {
    const model = llama();
    const madeBy = () => {
      const before = bytes();
      torch.no_grad(() => model({ input_ids }));
      return bytes() - before;
    };
    const plain = madeBy();
    for (const layer of model.model.layers) layer.register_forward_hook(() => {});
    expect(plain).toBeLessThan(madeBy() / 3);
  });

  it("let generations overlap, and run a streamer's consumer under its own modes", async () => {
    const model = llama();
    const alone = await (await model.generate({ input_ids, max_new_tokens: 4 })).tolist();
    const seen = [];
    let wake;
    const consumer = (async () => {
      for (let count = 0; count < 3; count++) {
        await new Promise((resolve) => (wake = resolve));
        seen.push([torch.is_grad_enabled(), torch.ones(1)]);
      }
    })();
    const streamer = { put: () => (wake(), void seen.push([torch.is_grad_enabled(), torch.ones(1)])) };
    const both = await Promise.all(
      [streamer, undefined].map((each) => model.generate({ input_ids, max_new_tokens: 4, streamer: each })),
    );
    await consumer;
    for (const tokens of both) expect(await tokens.tolist()).toEqual(alone);
    expect(seen).toHaveLength(8);
    for (const [isGradOn, tensor] of seen) expect([isGradOn, await tensor.item()]).toEqual([true, 1]);
  });

  it("leave a checkpointed function its lazy cache, and all else that it keeps", async () => {
    const run = (call) => {
      torch.manual_seed(0);
      const [layer, x, kept] = [new nn.Linear(64, 64), torch.randn(128, 64), []];
      let mask;
      const block = (input) => {
        mask ??= torch.ones(128, 64).tril();
        const hidden = layer(input).tanh();
        kept.push(hidden);
        return hidden.mul(mask).sin();
      };
      for (let step = 0; step < 2; step++) call(block, x).sum().add(kept.at(-1).square().sum()).backward();
      return [layer.weight.grad, mask, kept[0], kept.at(-1)];
    };
    const [expected, actual] = [run((fn, x) => fn(x)), run(torch.utils.checkpoint.checkpoint)];
    for (const [at, tensor] of actual.entries()) await expectClose(tensor, await expected[at].tolist(), { atol: 1e-4 });
  });
});

describe("scalars", () => {
  it("keep all 64 bits of a bigint", async () => {
    const ints = torch.tensor([1n, 3n]);
    expect([...(await ints.mul(6364136223846793005n).array())]).toEqual([
      6364136223846793005n,
      BigInt.asIntN(64, 3n * 6364136223846793005n),
    ]);
    const { min, max } = torch.iinfo(torch.int64);
    const filled = torch.compile((x) => x.masked_fill(x.eq(1), max).masked_fill(x.eq(3), min));
    expect([...(await filled(ints).array())]).toEqual([2n ** 63n - 1n, -(2n ** 63n)]);
    const loaded = torch.jit.load(await torch.jit.save(torch.jit.trace((x) => x.add(max - 3n), ints)));
    expect([...(await loaded(ints).array())]).toEqual([max - 2n, max]);
    expect([...(await torch.full([1], max, { dtype: torch.int64 }).array())]).toEqual([max]);
  });

  it.each([
    ["mul", (x, value) => x.mul(value)],
    ["alpha", (x, value) => x.add(x, { alpha: value })],
    ["clamp", (x, value) => x.clamp(0, value)],
    ["where", (x, value) => torch.where(x.gt(0), x, value)],
    ["lerp", (x, value) => x.lerp(x.neg(), value)],
    ["full", (x, value) => torch.full([2], value).add(x)],
    ["gt", (x, value) => x.gt(value)],
  ])("cause no recompile of %s where a fraction becomes whole", async (_, fn) => {
    const [compiled, x] = [torch.compile(fn), torch.tensor([-1, 2])];
    for (const value of [0.5, 0.7, 1, 3]) await expectClose(compiled(x, value), await fn(x, value).tolist());
    expect((await torch.compiler.explain(compiled, x, 0.25)).graph_count).toBe(1);
  });
});

it("sparse, quantized and distributed tensors are Tensors, which scopes free", async () => {
  const mesh = torch.distributed.device_mesh.init_device_mesh("cpu", [2]);
  const makers = [
    () =>
      torch.sparse_coo_tensor(
        [
          [0, 1],
          [1, 0],
        ],
        [2, 3],
      ),
    () => torch.quantize_per_tensor(torch.ones(2, 2), 0.5, 0, torch.qint8),
    () => torch.distributed.tensor.distribute_tensor(torch.ones(2, 2), mesh),
  ];
  for (const make of makers) {
    const before = bytes();
    const made = torch.scope(make);
    expect([made instanceof torch.Tensor, torch.is_tensor(made), made.size(0), made.numel()]).toEqual([
      true,
      true,
      2,
      4,
    ]);
    made.dispose();
    expect(bytes()).toBe(before);
  }
  await expectClose(torch.mm(makers[0](), torch.eye(2)), [0, 2, 3, 0]);
  expect(() => makers[0]().sin()).toThrow(/sin does not take a sparse tensor/);
  expect(() => torch.ones(2, 2).add(makers[1]())).toThrow(/add does not take a quantized tensor/);
});
