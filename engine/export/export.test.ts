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
