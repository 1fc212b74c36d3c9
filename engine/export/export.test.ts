/** What needs no Python. `npm run check:export` runs the exports in PyTorch. */
import { strFromU8, unzipSync } from "fflate";
import { expect, it } from "vitest";
import * as tl from "../torch/lang/index.ts";
import { batches, SHARDINGS, smallGpt } from "../torch/distributed/testing/gpt.ts";
import * as torch from "../index.ts";
import { expectClose } from "../testing/index.ts";
import { to_pytorch } from "./index.ts";
import { Medley } from "./testing/medley.ts";

const { nn } = torch;

class Wrapper extends nn.Module {
  fc = new nn.Linear(2, 2);

  constructor(private readonly fn: (x: torch.Tensor) => unknown) {
    super();
  }

  override forward(x: torch.Tensor): unknown {
    return this.fn(this.fc(x));
  }
}

const exportOf = (fn: (x: torch.Tensor) => unknown): Promise<Uint8Array> =>
  to_pytorch(new Wrapper(fn), [torch.ones(3, 2)]);
const sourceOf = async (zip: Promise<Uint8Array>, name = "model.py"): Promise<string> =>
  strFromU8(unzipSync(await zip)[name]);

it("keeps a sharded model's tree, weights, mesh and plan", async () => {
  const [plain, model] = [smallGpt("cpu"), SHARDINGS["a 2×2 mesh"](smallGpt("cpu"), "cpu")];
  const files = unzipSync(await to_pytorch(model, batches("cpu", 1)[0]));
  const weights = torch.load(files["model.safetensors"]);
  expect(Object.keys(weights).sort()).toEqual(Object.keys(plain.state_dict()).sort());
  await expectClose(weights["h.1.c_attn.weight"], await plain.get_parameter("h.1.c_attn.weight").tolist(), {
    rtol: 0,
    atol: 0,
  });
  const [source, script] = [files["model.py"], files["train.py"]].map((bytes) => strFromU8(bytes));
  expect(source.match(/^class \w+/gm)).toEqual(["class Block", "class Gpt"]);
  expect(source).toContain("self.c_attn = nn.Linear(16, 48)");
  expect(source).toContain(".reshape(batch, length, 4, 4)");
  expect(script).toContain('MESH_SHAPE = (2, 2)\nMESH_DIMS = ("dp", "tp")');
  expect(script).toContain('"h.*.c_fc": ColwiseParallel(');
  expect(script).toContain('for block in model.h:\n        fully_shard(block, mesh=mesh["dp"])');
});

it("leaves the model as it was, and follows its training flag", async () => {
  const model = new Medley().eval();
  const source = await sourceOf(to_pytorch(model, [torch.ones([2, 6], { dtype: torch.int64 })]));
  expect([await model.calls.item(), model.gate.penalty, model.gate.training]).toEqual([0, null, false]);
  expect(source).toContain("training=self.training");
  expect(source).toContain('model.heads["lambda"].weight = model.embed.weight');
  expect(source).toContain("model.eval()");
});

it.each<[string, (x: torch.Tensor) => unknown]>([
  ["a fraction", (x) => x.mul(1 / x.size(0))],
  ["a tensor", (x) => x.mul(torch.tensor(x.size(0)))],
  ["a branch", (x) => (x.size(0) > 3 ? x.relu() : x.tanh())],
])("does not claim any batch size where the code makes %s of it", async (_, fn) => {
  expect(await sourceOf(exportOf(fn))).toContain("Its sizes are the example's.");
  expect(await sourceOf(exportOf(fn), "train.py")).toContain("BATCHED = ()");
  const sharded = torch.distributed.fsdp.fully_shard(new Wrapper(fn), {
    mesh: torch.distributed.init_device_mesh("cpu", [3]),
  });
  await expect(to_pytorch(sharded, [torch.ones(3, 2)])).rejects.toThrow(/each rank needs a smaller batch, but it/);
});

it("names what cannot be exported", async () => {
  const twice = tl.kernel("twice", { x: tl.pointer, out: tl.pointer }, ({ x, out }) => {
    const offsets = tl.arange(0, 2);
    tl.store(out.add(offsets), tl.load(x.add(offsets)).mul(2));
  });
  const doubling = (x: torch.Tensor): torch.Tensor => {
    const out = torch.zeros_like(x);
    twice.launch([1], { x: x.detach(), out });
    return out;
  };
  class Clipped extends torch.autograd.Function {
    static forward = (_: unknown, x: torch.Tensor): torch.Tensor => x.clone();
  }
  await expect(exportOf(doubling)).rejects.toThrow(/nothing like the kernel twice, which is called in Wrapper/);
  await expect(exportOf((x) => Clipped.apply(x))).rejects.toThrow(/Clipped has a backward pass of its own/);
  await expect(exportOf((x) => x.nonzero())).rejects.toThrow(/nonzero's result depends on data/);
  await expect(exportOf((x) => x.tolist())).rejects.toThrow(/tolist\(\) reads values/);
  await expect(exportOf((x) => torch.fft.rfft(x))).rejects.toThrow(/fft.rfft.*complex/);
});

it.each<[string, (x: torch.Tensor) => unknown]>([
  ["ranks.total(self.fc(x).sum()) / 8", (x) => x.sum().div(8)],
  ["ranks.total(self.fc(x).sum()) / ranks.whole_size(batch)", (x) => x.sum().div(x.size(0))],
  ["ranks.mean(self.fc(x).mean()).sqrt()", (x) => x.mean().sqrt()],
  ["ranks.gather(self.fc(x)).max()", (x) => x.max()],
  ["ranks.total(self.fc(x).softmax(dim=1).sum())", (x) => x.softmax(1).sum()],
  ["ranks.gather(self.fc(x)).softmax(dim=0).sum()", (x) => x.softmax(0).sum()],
])("gives every rank the loss of the whole batch: %s", async (expected, fn) => {
  expect(await sourceOf(exportOf(fn))).toContain(expected);
});

it("keeps to one process where a write would be lost among ranks", async () => {
  const fn = (x: torch.Tensor): unknown => (x.select(0, 0).zero_(), x.sum());
  expect(await sourceOf(exportOf(fn), "train.py")).toMatch(
    /needs one process, since zero_.* views across the examples/,
  );
});

it("takes a scheduler and clipping, and does not drop a scheduler unasked", async () => {
  const [model, args] = [new nn.Linear(2, 2), [torch.ones(3, 2)]];
  const optimizer = new torch.optim.SGD(model.parameters(), { lr: 0.5 });
  const scheduler = new torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5);
  scheduler.step();
  expect(() => to_pytorch(model, args, { optimizer })).toThrow(
    /a scheduler sets this optimizer's rate, which is now 0.25/,
  );
  expect(await sourceOf(to_pytorch(model, args, { optimizer, scheduler: null }), "train.py")).toContain("lr=0.25)");
  const options = {
    scheduler,
    scheduler_interval: 3,
    clip_grad_norm: { max_norm: 2, norm_type: 1 },
    accumulation_steps: 4,
  };
  expect(await sourceOf(to_pytorch(model, args, options), "train.py")).toMatch(
    /lr=0.5\)[^]*StepLR[^]*update\(lr=0.25\)[^]*\(scheduler, 3, 0\)[^]*range\(4\)[^]*clip_grad_norm_\(model.parameters\(\), 2, norm_type=1\)/,
  );
  expect(() => to_pytorch(model, args, { clip_grad_norm: -1 })).toThrow(
    /clip_grad_norm must be a number of at least 0/,
  );
  await expect(to_pytorch(new nn.Linear(2, 2), args, { scheduler })).rejects.toThrow(/no parameter of the model/);
  model.weight.register_hook((grad) => grad.mul(2));
  await expect(to_pytorch(model, args)).rejects.toThrow(/"weight" has a hook on its gradient/);
});
