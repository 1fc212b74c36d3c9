import { beforeAll, describe, expect, it } from "vitest";
import * as torch from "../../index.ts";
import { session } from "../session.ts";
import { benchmark } from "./benchmark.ts";

beforeAll(() => torch.init());

describe.each(["cpu", "webgpu"] as const)("on %s", (device) => {
  beforeAll(() => {
    session.device = device;
    torch.set_default_device(device);
  });
  const verdicts = async (inputs, variants) => {
    const rows = await benchmark("Test", { inputs, variants, milliseconds: 0 });
    expect(rows.map(({ failure }) => failure).filter(Boolean)).toEqual([]);
    return rows.slice(1).map(({ agreement: { agrees, trial } }) => trial ?? agrees);
  };

  it("gives each variant copies of its own, with the strides that were given", async () => {
    const x = torch.randn([8, 6]).t().get("1:", "::2");
    const before = await x.tolist();
    const strides = new Set();
    const scale = (input) => (strides.add(input.stride().join()), input.mul_(1.01));
    const variants = { eager: scale, compiled: torch.compile(scale), half: { run: scale, dtype: torch.float16 } };
    expect(await verdicts(() => [x], variants)).toEqual([true, true]);
    expect(await x.tolist()).toEqual(before);
    expect([...strides]).toEqual([x.stride().join()]);
  });

  it("takes inputs that are expanded, overlapping, empty or of one element", async () => {
    const inputs = () => [
      torch.randn([4]).expand(3, 4),
      torch.randn([6]).unfold(0, 3, 1),
      torch.zeros([0, 2]),
      torch.tensor(2.5),
    ];
    const run = (...all) => all.map((x) => x.sum());
    expect(await verdicts(inputs, { a: run, b: run })).toEqual([true]);
  });

  it("is not fooled by stale memory, a kept answer, a mask or an index that is nearly right", async () => {
    let kept;
    const variants = {
      eager: (x) => x.relu(),
      unwritten: (x) => torch.empty_like(x),
      remembered: (x) => (kept ??= x.relu()),
      same: (x) => x.clamp_min(0),
    };
    expect(await verdicts(() => [torch.randn([512])], variants)).toEqual([false, "perturbed inputs", true]);
    const masked = (scale) => (x) => x.mul(scale).masked_fill(x.gt(0), -1e9);
    expect(await verdicts(() => [torch.randn([64])], { right: masked(0.125), zero: masked(0) })).toEqual([false]);
    const indices = { right: (x) => x.argmax(), next: (x) => x.argmax().add(1) };
    expect(await verdicts(() => [torch.arange(5000).float()], indices)).toEqual([false]);
  });

  it("judges a step by the state that it leaves, on a later call too", async () => {
    const step =
      (decay) =>
      ({ velocity, gradient }) =>
        void velocity.mul_(decay).add_(gradient);
    const inputs = () => [{ velocity: torch.zeros([16]), gradient: torch.randn([16]) }];
    expect(await verdicts(inputs, { a: step(0.9), b: step(0.9), c: step(0) })).toEqual([true, "a later call"]);
  });

  it("passes over perturbed inputs that the baseline refuses, and other inputs than dense tensors", async () => {
    const run = async (x, sparse, layer, tokens) => {
      if ((await x.sum().item()) !== 4) throw new Error("not normalised");
      return [torch.sparse.mm(sparse, layer(x.view(2, 2))), tokens.add(1)];
    };
    const inputs = () => [
      torch.ones([4]),
      torch.eye(2).to_sparse(),
      new torch.nn.Linear(2, 2),
      torch.tensor([3, 1, 2]),
    ];
    expect(await verdicts(inputs, { a: run, b: run })).toEqual([true]);
  });
});

it("keeps the baseline first, and benchmarks of one title apart", async () => {
  const run = () => 1;
  const measure = (variants, sizes?) => benchmark("Twice", { variants, sizes, milliseconds: 0 });
  expect((await measure({ eager: run, "64": run })).map(({ variant }) => variant)).toEqual(["eager", "64"]);
  const rows = await measure(
    new Map([
      [128, run],
      [64, run],
    ]),
  );
  expect(rows.map(({ benchmark: title, variant }) => `${title} ${variant}`)).toEqual(["Twice (2) 128", "Twice (2) 64"]);
  expect((await measure({ eager: run }, [8]))[0].benchmark).toBe("Twice");
});
