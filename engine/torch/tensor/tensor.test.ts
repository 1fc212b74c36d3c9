import { describe, expect, it, onTestFinished, vi } from "vitest";
import { operatorTable } from "../../host/index.ts";
import * as torch from "../../index.ts";
import { DEVICES, expectClose, SETUPS } from "../../testing/index.ts";

const { nn } = torch;
const hasGpu = DEVICES.includes("webgpu");

describe.each(DEVICES)("memory on %s", (device) => {
  const allocated = () => torch.stats(device).bytes_allocated;
  const ones = () => torch.ones(1024, { device });

  it("is freed by scope, but for what is returned or kept, also when the body throws", async () => {
    const before = allocated();
    let [kept, lost] = [];
    const { result } = torch.scope(() => {
      kept = torch.keep(ones());
      lost = torch.scope(() => ones().add(1));
      return { result: [lost.add(1).get(":2")] };
    });
    expect(() => torch.scope(() => ones().add(torch.ones(3, { device })))).toThrow(/\[1024\] and \[3\]/);
    await expectClose(result[0], [3, 3]);
    expect(() => lost.add(1)).toThrow(/used after dispose.*torch\.keep/);
    expect(allocated()).toBeLessThanOrEqual(before + 2 * 4096);
    for (const tensor of [kept, result[0], kept]) tensor.dispose();
    expect(allocated()).toBeLessThanOrEqual(before);
  });

  it("is freed by `using` and by an async scope, unless autograd still needs it", async () => {
    const weight = ones().requires_grad_();
    const loss = await torch.scope(async () => {
      using x = ones().add(1);
      await x.array();
      return weight.mul(x).sum();
    });
    loss.backward();
    await expectClose(weight.grad.get(0), 2);
    const before = allocated();
    {
      using temporary = ones();
      expect([temporary.nbytes, allocated()]).toEqual([4096, before + 4096]);
    }
    expect(allocated()).toBe(before);
  });
});

describe.runIf(hasGpu)("devices", () => {
  it("follow the default, a block and an argument, in that order", async () => {
    const where = () => [torch.ones(1).device, torch.tensor([1]).device, new nn.LayerNorm(1).weight.device].join();
    torch.set_default_device("cuda");
    try {
      expect([where(), torch.device("cpu", where)]).toEqual(["webgpu,webgpu,webgpu", "cpu,cpu,cpu"]);
      expect(torch.ones_like(torch.ones(1, { device: "cpu" })).device).toBe("cpu");
      expect(await torch.device("cpu", async () => (await torch.ones(1).item(), where()))).toBe("cpu,cpu,cpu");
    } finally {
      torch.set_default_device(null);
    }
    expect(where()).toBe("cpu,cpu,cpu");
  });

  it("do not mix, but for single numbers and indices from the CPU", async () => {
    const [near, far] = [torch.ones(2), torch.tensor([3, 4]).to("webgpu")];
    for (const mix of [() => near.add(far), () => torch.cat([near, far]), () => torch.compile((x) => near.mul(x))(far)])
      expect(mix).toThrow(/same device.*cpu and webgpu/);
    await expectClose(far.get(torch.tensor([1n])).mul(torch.tensor(2)), [8]);
    expect(() => far.to("cpu")).toThrow(/use await t\.cpu\(\)/);
    expect(() => near.double().cuda()).toThrow(/float64/);
    expect([
      ...(await torch
        .tensor([2n ** 62n + 1n])
        .cuda()
        .array()),
    ]).toEqual([2n ** 62n + 1n]);
    expect([String(await far.cpu()), String(far)]).toEqual(["tensor([3., 4.])", expect.stringMatching(/size=\(2\)/)]);
  });
});

describe.each(SETUPS)("millions of elements on $device, $mode", ({ device, wrap }) => {
  it("are summed without drift", async () => {
    await expectClose(wrap((x) => x.sum())(torch.full([10 ** 7], 0.1, { device })), 10 ** 6);
  });

  it("are all reached, or the limit is named", async () => {
    const count = 2 ** 26 + 1;
    try {
      using x = torch.zeros(count, { device });
      using y = wrap((t) => t.add(1))(x);
      await expectClose(y.narrow(0, count - 2, 2), [1, 1]);
      if (device === "cpu") await expectClose(y.amin(), 1);
    } catch (error) {
      expect([device, error.message]).toEqual(["webgpu", expect.stringMatching(/limit of \d+ bytes/)]);
    }
  });

  it("are scanned, transposed and searched", async () => {
    const [rows, columns] = [1031, 1021];
    const fn = wrap((x) => {
      const counts = x.cumsum(0, torch.int32).view(rows, columns).t().flatten();
      return [counts.narrow(0, rows - 1, 2), counts.argmax()];
    });
    const [turn, last] = fn(torch.ones(rows * columns, { device, dtype: torch.int32 }));
    expect([await turn.tolist(), await last.item()]).toEqual([[(rows - 1) * columns + 1, 2], rows * columns - 1]);
  });
});

describe("limits and mistakes", () => {
  const x = torch.ones(2, 3);

  it.each([
    [() => torch.zeros(2 ** 31, { dtype: torch.uint8 }), /past the limit of 2147483647 elements/],
    [() => torch.ones(1).expand(2 ** 40), /past the limit/],
    [() => torch.tril_indices(1e10, 1e10), /past the limit/],
    [() => torch.zeros(Array(65).fill(1)), /at most 64 dimensions/],
    [
      () =>
        torch
          .ones(1)
          .expand(2 ** 30)
          .split(1),
      /pieces are past the limit/,
    ],
    [
      () =>
        torch
          .ones(1)
          .expand(2 ** 30)
          .tolist(),
      /use array\(\)/,
    ],
    [() => torch.zeros(2 ** 28, 0).tolist(), /use array\(\)/],
    [() => x * 2, /x\.mul\(2\)/],
    [() => (x[0] = 1), /t\.set\(\[0\], value\)/],
    [() => x.add(x.sum().item()), /missing await/],
    [() => x.to("float"), /a dtype \(torch\.float32\)/],
    [() => new nn.Sequential([new nn.ReLU()]), /one by one/],
    [() => new nn.Sequential(nn.ReLU), /make one with `new`/],
    [() => new nn.Linear("3", 2), /in_features is the string "3"/],
    [() => nn.init.normal_(new nn.Linear(1, 1)), /layer\.weight/],
    [() => new nn.Linear(1, 1).load_state_dict({ net: { weight: x }, epoch: 1 }), /pass its "net" entry/],
    [() => new nn.Linear(1, 1).load_state_dict({ "_orig_mod.weight": x }), /prefix "_orig_mod\."/],
  ])("are named: %s", (action, message) => {
    expect(action).toThrow(message);
    expect(action).toThrow(torch.ArgumentError);
  });

  it("leave no module unregistered, whatever holds it", () => {
    const layer = () => new nn.PReLU();
    const held = { map: new Map([["a", layer()]]), set: new Set([layer()]), pairs: [[2, [[[layer()]]]]] };
    expect(Object.keys(Object.assign(new nn.Module(), held).state_dict())).toEqual([
      "map.a.weight",
      "set.0.weight",
      "pairs.0.1.0.0.0.weight",
    ]);
  });

  it.runIf(hasGpu)("name the lines that hold the most, past the memory budget", async () => {
    await torch.init({ memoryLimit: 600 * 2 ** 20 });
    const hoard = [];
    const fill = () => {
      for (;;) {
        hoard.push(torch.empty(2 ** 23, { device: "webgpu" }));
        hoard.push(torch.empty(2 ** 19, { device: "webgpu" }));
      }
    };
    const empty = () => hoard.splice(0).forEach((tensor) => tensor.dispose());
    // Below a recent peak no lines are noted until memory has run out once. A stopped clock keeps the peak recent.
    const clock = vi.spyOn(performance, "now").mockReturnValue(performance.now());
    onTestFinished(() => clock.mockRestore());
    torch.empty(2 ** 27, { device: "webgpu" }).dispose();
    expect(fill).toThrow(/held by tensors from unknown lines \(\d{3} MiB\)/);
    empty();
    expect(fill).toThrow(/held by tensors from \S*tensor\.test\.ts:\d+ \(\d{3} MiB\).*torch\.scope/);
    empty();
  });
});

it.runIf(hasGpu)('on an Apple GPU, "mps" and "webgpu" are one device', async () => {
  await torch.init({ profile: "apple" });
  const model = new torch.nn.Linear(2, 1).to("webgpu").to("mps");
  const output = model(torch.ones(2, { device: "mps" })).add(torch.ones(1, { device: "webgpu" }));
  expect([output.device, output.is_mps]).toEqual(["webgpu", true]);
});

it("exports each operator under its own name", () => {
  const names = [...operatorTable().functions.keys()].filter((path) => !path.includes("."));
  expect(names.length).toBeGreaterThan(300);
  expect(names.map((name) => torch[name].name)).toEqual(names);
});
