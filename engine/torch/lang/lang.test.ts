import { describe, expect, it } from "vitest";
import {
  canRun,
  pointwiseCases,
  randomCases,
  reductionCases,
  runCase,
  scalarCases,
} from "../../../kernels/testing/index.ts";
import { recipeOf } from "../../../kernels/webgpu/index.ts";
import { openBackend } from "../../../kernels/webgpu/testing/backend.ts";
import { ArgumentError, DeviceError, IndexError } from "../../core/errors.ts";
import { decodeElements } from "../../core/host-array.ts";
import * as torch from "../../index.ts";
import { createReferenceBackend } from "../../backend/runtime/reference/index.ts";
import * as tl from "./index.ts";

await torch.init({ limits: "default" });

const axpy = tl.kernel(
  "axpy",
  { x: tl.pointer, y: tl.pointer, a: tl.float32, n: tl.int32, BLOCK: tl.constexpr },
  ({ x, y, a, n, BLOCK }) => {
    const offsets = tl.program_id(0).mul(BLOCK).add(tl.arange(0, BLOCK));
    const mask = offsets.lt(n);
    const [first, second] = [x, y].map((tensor) => tl.load(tensor.add(offsets), { mask }));
    tl.store(y.add(offsets), first.mul(a).add(second), { mask });
  },
  { threads: 8 },
);

function addScaled(y: torch.Tensor, a: number, x: torch.Tensor) {
  const n = y.numel();
  axpy.launch([tl.cdiv(n, 8)], { x, y, a, n, BLOCK: 8 });
  return y;
}

describe.each(["cpu", "webgpu"] as const)("on %s", (device) => {
  const range = (...shape: number[]) =>
    torch
      .arange(
        shape.reduce((a, b) => a * b),
        { dtype: torch.float32, device },
      )
      .view(shape);
  const counts = async (work: () => unknown) => {
    const before = torch.stats(device);
    await work();
    const after = torch.stats(device);
    return { dispatches: after.dispatches - before.dispatches, built: after.kernels_built - before.kernels_built };
  };

  it("changes a tensor in place in one dispatch, and builds nothing for new numbers", async () => {
    const [x, y] = [range(11), range(11)];
    addScaled(y, 2.5, x);
    expect(await counts(() => addScaled(y, -0.5, x))).toEqual({ dispatches: 1, built: 0 });
    expect(await y.tolist()).toEqual(await x.mul(3).tolist());
  });

  it("sees a view from its first element, and the old values of a tensor that is passed twice", async () => {
    const rows = range(3, 3);
    addScaled(rows.get(1), 10, rows.get(2));
    addScaled(rows, 1, rows);
    expect((await rows.tolist()).flat()).toEqual([0, 2, 4, 126, 148, 170, 12, 14, 16]);
  });

  it("counts down, by a step that is known at the launch or before", async () => {
    const digits = tl.kernel("digits", { y: tl.pointer, step: tl.int32 }, ({ y, step }) => {
      const number = tl.variable(0);
      for (const i of tl.range(7, 1, step)) number.set(number.mul(10).add(i));
      for (const i of tl.range(2, -1, -1)) number.set(number.mul(10).add(i));
      tl.store(y, tl.where(step.lt(0), 0, -1e30).add(number));
    });
    const y = range(1);
    digits.launch([1], { y, step: -2 });
    expect(await y.item()).toBe(753210);
  });

  it("reports an access past the end of a view", async () => {
    const rows = range(3, 4);
    const overrun = async () => {
      axpy.launch([1], { x: range(8), y: rows.get(1), a: 0, n: 5, BLOCK: 8 });
      await rows.tolist();
    };
    await expect(overrun()).rejects.toThrow(IndexError);
    await expect(overrun()).rejects.toThrow("index 4 is out of bounds for a dimension of size 4");
  });

  it("joins a compiled graph, whatever the layouts and sizes around it", async () => {
    const body = (x: torch.Tensor) => addScaled(x.t().contiguous().exp(), 2, x.t().contiguous()).t().contiguous().t();
    const compiled = torch.compile(body, { fullgraph: true });
    for (const rows of [3, 5, 6, 7]) {
      const x = range(rows, 4).div(10);
      expect(await torch.allclose(compiled(x), x.exp().add(x.mul(2)).t())).toBe(true);
    }
  });

  describe("a kernel with a backward", () => {
    let factor = 3;
    const scaled = (x: torch.Tensor) => addScaled(torch.zeros_like(x), factor, x);
    const product = tl.differentiable("product", {
      forward: (x: torch.Tensor, y: torch.Tensor) => ({ output: scaled(x.mul(y)), saved: [x, y] }),
      backward: (grad, [x, y]) => [scaled(grad.mul(y)), scaled(grad.mul(x))],
    });
    const loss = (x: torch.Tensor) => product(x.sin(), x).cos().sum();

    it.each([
      ["eager", loss],
      ["compiled", torch.compile(loss, { fullgraph: true })],
    ])("has its gradient when %s, as closures and sizes change", async (_, run) => {
      for (const length of [5, 5, 9, 12]) {
        factor += 0.5;
        const x = range(length).div(7).requires_grad_();
        const [actual] = torch.autograd.grad([run(x)], [x]);
        const [expected] = torch.autograd.grad([x.sin().mul(x).mul(factor).cos().sum()], [x]);
        expect(await torch.allclose(actual, expected, { atol: 1e-4 })).toBe(true);
      }
      const x = range(5).requires_grad_();
      const twice = () =>
        torch.autograd
          .grad([run(x)], [x], { create_graph: true })[0]
          .sum()
          .backward();
      expect(twice).toThrow("cannot be differentiated again");
    });

    it("has its gradient under torch.func, and throws where a transform would get zeros", async () => {
      const { grad, jvp, vmap } = torch.func;
      const x = range(5).div(7);
      const expected = grad((x: torch.Tensor) => x.sin().mul(x).mul(factor).cos().sum())(x);
      for (const gradient of [grad(loss), torch.compile(grad(loss))])
        expect(await torch.allclose(gradient(x), expected, { atol: 1e-4 })).toBe(true);

      const total = (x: torch.Tensor) => grad((x: torch.Tensor) => product(x, x).sum())(x).sum();
      expect(() => grad(total)(x)).toThrow("cannot be differentiated again");
      expect(() => total(x.clone().requires_grad_()).backward()).toThrow("cannot be differentiated again");
      expect(() => jvp(loss, [x], [x])).toThrow("no forward mode");
      expect(() => vmap(loss)(range(2, 5))).toThrow("give the grid an axis");
      expect(() => grad((x: torch.Tensor) => scaled(x).sum())(x)).toThrow("inside tl.differentiable");
    });

    it("breaks the graph if the backward changes a tensor from outside", async () => {
      const calls = torch.zeros([], { device });
      const counted = tl.differentiable("counted", {
        forward: (x: torch.Tensor) => ({ output: x.mul(2) }),
        backward: (grad) => [grad.mul(calls.add_(1))],
      });
      const x = range(2).requires_grad_();
      torch
        .compile((x: torch.Tensor) => counted(x.mul(5)).sum())(x)
        .backward();
      expect([await calls.item(), await x.grad?.tolist()]).toEqual([1, [5, 5]]);
    });
  });

  it("tunes without changing a tensor, and then launches the fastest config", async () => {
    const tuned = tl.autotune(axpy, { configs: [{ BLOCK: 4 }, { BLOCK: 64, threads: 16 }], key: ["n"] });
    const args = { x: range(100), y: range(100), a: 1, n: 100 };
    const used: number[] = [];
    const grid = ({ n, BLOCK }: { n: number; BLOCK: number }) => (used.push(BLOCK), [tl.cdiv(n, BLOCK)]);
    const timings = await tuned.tune(grid, args);
    expect(timings.map(({ milliseconds }) => Number.isFinite(milliseconds))).toEqual([true, true]);
    expect((await counts(() => tuned.tune(grid, args))).dispatches).toBe(0);
    tuned.launch(grid, args);
    expect(used.at(-1)).toBe(timings[0].config.BLOCK);
    expect(await args.y.tolist()).toEqual(await args.x.mul(2).tolist());
  });
});

describe("a GPU's limits", () => {
  const square = tl.kernel("square", { x: tl.pointer, N: tl.constexpr }, ({ x, N }) => {
    const at = x.add(tl.arange(0, N).unsqueeze(1).mul(N).add(tl.arange(0, N)));
    const block = tl.load(at);
    tl.store(at, tl.dot(block, block));
  });
  const x = torch.ones([64, 64], { device: "webgpu" });

  it("are named", () => {
    expect(() => square.launch([1], { x, N: 4 }, { threads: 512 })).toThrow(DeviceError);
    expect(() => square.launch([1], { x, N: 4 }, { threads: 512 })).toThrow(
      "512 threads, past this GPU's limit of 256",
    );
  });

  it("rule a config out", async () => {
    const timings = await tl.autotune(square, { configs: [{ N: 8, threads: 512 }, { N: 4 }] }).tune([1], { x });
    expect(timings).toMatchObject([
      { config: { N: 4 } },
      { milliseconds: Infinity, error: expect.stringContaining("512 threads") },
    ]);
  });
});

it.each<[string, object, number[]?]>([
  ["y must be a tensor, but got undefined", { y: undefined }],
  ['unknown argument "z"', { z: 1 }],
  ["n must be a whole number that fits in int32, but got 1.5", { n: 1.5 }],
  ["x is not contiguous", { x: torch.ones([4, 2]).t() }],
  ["y is on cpu, but x is on webgpu", { x: torch.ones([8], { device: "webgpu" }) }],
  ["the grid must be one to three whole numbers", {}, [2.5]],
  ["arange's length must be a power of two, but is 6", { BLOCK: 6 }],
])("a bad launch says: %s", (message, changes, grid = [1]) => {
  const launch = () => axpy.launch(grid, { x: torch.ones([8]), y: torch.ones([8]), a: 1, n: 8, BLOCK: 8, ...changes });
  expect(launch).toThrow(ArgumentError);
  expect(launch).toThrow(message);
});

it("runs the listing of a generated kernel as a program, with the same result", async () => {
  const gpu = await openBackend();
  const capabilities = { ...gpu.runtime.capabilities, family: "nvidia" } as const;
  const random = (["pointwise", "reduction", "bundle"] as const).flatMap((kind) => randomCases(10, kind));
  const cases = [...scalarCases(), ...pointwiseCases(), ...reductionCases(), ...random];
  for (const each of cases.filter((one, i) => i % 2 === 0 && canRun(gpu, one) && !one.indexError)) {
    const { kernel, sizes, scalars } = each;
    const recipe = recipeOf(kernel, sizes, capabilities);
    const data = each.data();
    const tensors = kernel.buffers.map(({ dtype }, i) => torch.tensor(decodeElements(data[i], dtype), { dtype }));
    for (const { text } of recipe.listings().filter(({ language }) => language === "block")) {
      const source = text.replace(/^import .*/, "").replaceAll("export ", "");
      const program = new Function("tl", `${source}; return { kernel, grid, sizes, dtypes };`)(tl);
      const argumentFor = (name: string, slot = Number(/\d+/.exec(name))) => {
        if (name.startsWith("scalar")) return scalars[slot];
        const dtype = program.dtypes[name];
        return (tensors[slot] ??= torch.empty([recipe.temporaries[slot - kernel.buffers.length] as number], { dtype }));
      };
      const names = Object.keys(program.kernel.definition.signature).filter((name) => !name.startsWith("size"));
      program.kernel.launch(program.grid, {
        ...program.sizes,
        ...Object.fromEntries(names.map((name) => [name, argumentFor(name)])),
      });
    }
    const expected = await runCase(createReferenceBackend(), each, data);
    for (const [i, { dtype }] of kernel.buffers.entries()) {
      const reference = torch.tensor(decodeElements(expected[i], dtype), { dtype }).to(torch.float64);
      const rtol = dtype.endsWith("float16") ? 2 ** -7 : (each.rtol ?? 2e-5);
      const close = torch.allclose(tensors[i].to(torch.float64), reference, {
        rtol,
        atol: each.atol ?? 2e-6,
        equal_nan: true,
      });
      expect(await close, `${each.name}, buffer ${i}`).toBe(true);
    }
  }
});

it("lists a kernel of the CPU's as a program too, in float64", async () => {
  const x = torch.tensor([3, 4, 5, 12], { dtype: torch.float64 }).view(2, 2);
  const { graphs } = await torch.compiler.explain((t) => t.mul(t).sum(1).sqrt(), x);
  const [{ text }] = graphs[0].kernels[0].listings.filter(({ language }) => language === "block");
  const source = text.replace(/^import .*/, "").replaceAll("export ", "");
  const { kernel, grid, sizes } = new Function("tl", `${source}; return { kernel, grid, sizes };`)(tl);
  const [sums, norms] = [x.new_zeros([2]), x.new_zeros([2])];
  kernel.launch(grid, { ...sizes, in0: x, out1: sums, out2: norms });
  expect(await sums.tolist()).toEqual([25, 169]);
  expect(await norms.tolist()).toEqual([5, 13]);
});

it.each(["cpu", "webgpu"] as const)("tells int64 seeds apart by all their bits on %s", async (device) => {
  const signature = { out: tl.pointer, small: tl.int32, wide: tl.int64 } as const;
  const draw = tl.kernel("draw", signature, ({ out, small, wide }) =>
    [small, small.to(tl.int64), wide, wide.add(1), wide.add(2n ** 32n)].forEach((seed, i) =>
      tl.store(out.add(i), tl.rand(seed, 0)),
    ),
  );
  const out = torch.empty([5], { device });
  draw.launch([1], { out, small: -7, wide: 2 ** 40 - 7 });
  const [first, ...others] = await out.array();
  expect(others[0]).toBe(first);
  expect(new Set(others).size).toBe(4);
});

it.each(["cpu", "webgpu"] as const)("passes a bigint to a kernel with all its bits on %s", async (device) => {
  const next = tl.kernel("next", { out: tl.pointer, n: tl.int64 }, ({ out, n }) => tl.store(out, n.add(1)));
  const out = torch.empty([1], { dtype: torch.int64, device });
  next.launch([1], { out, n: 2n ** 62n + 2n });
  expect([...(await out.array())]).toEqual([2n ** 62n + 3n]);
});
