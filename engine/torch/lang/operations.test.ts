import { describe, expect, it } from "vitest";
import * as torch from "../../index.ts";
import * as tl from "./index.ts";

await torch.init({ limits: "default" });

const flatIndex = (shape) =>
  tl.reshape(
    tl.arange(
      0,
      shape.reduce((a, b) => a * b, 1),
    ),
    shape,
  );

describe.each(["cpu", "webgpu", "interpreter"])("on %s", (place) => {
  const device = place === "webgpu" ? place : "cpu";
  const launch = (kernel, grid, args) => kernel[place === "interpreter" ? "debug" : "launch"](grid, args);
  const zeros = (count, dtype = "int32") => torch.zeros(count, { dtype, device });

  /** The kernel's function of whole blocks must give what the operators give for whole tensors. */
  async function expectSame(shapes, inKernel, withOperators) {
    torch.manual_seed(0);
    const inputs = shapes.map((shape) => torch.randint(-9, 9, shape, { device, dtype: torch.float32 }));
    const expected = withOperators(...inputs)
      .float()
      .contiguous();
    const out = torch.zeros_like(expected);
    const kernel = tl.kernel(
      "probe",
      { a: tl.pointer, b: tl.pointer, out: tl.pointer },
      (args) => {
        const result = inKernel(...shapes.map((shape, at) => tl.load([args.a, args.b][at].add(flatIndex(shape)))));
        expect(result.shape).toEqual([...expected.shape]);
        tl.store(args.out.add(flatIndex(result.shape)), result);
      },
      { threads: 16 },
    );
    await launch(kernel, [1], { a: inputs[0], b: inputs.at(-1), out });
    expect(await out.tolist()).toEqual(await expected.tolist());
  }

  it.each([
    ["a sum over a middle axis", [[2, 8, 4]], (x) => tl.sum(x, 1), (x) => x.sum(1)],
    [
      "a maximum that is broadcast back",
      [[4, 2, 8]],
      (x) => x.sub(tl.max(x, 0, { keep_dims: true })),
      (x) => x.sub(x.amax(0, true)),
    ],
    ["permute", [[2, 8, 4]], (x) => tl.permute(x, [2, 0, 1]), (x) => x.permute(2, 0, 1)],
    ["flip", [[4, 8]], (x) => tl.flip(x, 0), (x) => x.flip(0)],
    ["split and cat", [[8, 2]], (x) => tl.cat(...tl.split(x)), (x) => x.t().flatten()],
    [
      "interleave",
      [
        [2, 4],
        [2, 4],
      ],
      tl.interleave,
      (a, b) => torch.stack([a, b], -1).flatten(1),
    ],
    ["cumsum from the end", [[4, 16]], (x) => tl.cumsum(x, 1, { reverse: true }), (x) => x.flip(1).cumsum(1).flip(1)],
    [
      "a scan that keeps its order",
      [[32]],
      (x) => tl.associative_scan(x, 0, (first) => first),
      (x) => x.get("0:1").expand(32),
    ],
    ["a reduction of one's own", [[8, 4]], (x) => tl.reduce(x, 0, (_, last) => last), (x) => x.get(-1)],
    ["argmax", [[4, 16]], (x) => tl.argmax(x, 1), (x) => x.argmax(1)],
    ["sort", [[2, 16]], (x) => tl.sort(x, 1, { descending: true }), (x) => x.sort(1, true).values],
    [
      "a batch of products",
      [
        [2, 8, 4],
        [2, 4, 8],
      ],
      tl.dot,
      torch.bmm,
    ],
    [
      "a product of integers",
      [
        [2, 4],
        [4, 2],
      ],
      (a, b) => tl.dot(a.to(tl.int32), b.to(tl.int32)),
      torch.mm,
    ],
    ["a float's bits", [[8]], (x) => tl.reinterpret(x).shr(23), (x) => x.view(torch.int32).bitwise_right_shift(23)],
  ])("%s", (_, shapes, inKernel, withOperators) => expectSame(shapes, inKernel, withOperators));

  it("splits what workgroup memory cannot hold", { timeout: 60_000 }, async () => {
    const [a, b] = [
      [16, 256],
      [256, 16],
    ].map((shape) => torch.randint(-3, 3, shape, { device, dtype: torch.float32 }));
    const out = zeros(256, "float32");
    const kernel = tl.kernel(
      "deep",
      { a: tl.pointer, b: tl.pointer, out: tl.pointer },
      (args) => {
        const left = tl.make_tensor_descriptor(args.a, [16, 256], [256, 1], [16, 256]).load([0, 0]);
        const right = tl.make_tensor_descriptor(args.b, [16, 256], [1, 16], [16, 256]).load([0, 0]);
        tl.make_tensor_descriptor(args.out, [16, 16], [16, 1], [16, 16]).store(
          [0, 0],
          tl.dot(tl.flip(left, 0), tl.trans(right)),
        );
      },
      { threads: 256 },
    );
    await launch(kernel, [1], { a, b, out });
    expect(await out.tolist()).toEqual(await a.flip(0).mm(b).flatten().tolist());
  });

  it("loops while a condition holds, and advances offsets", async () => {
    const collatz = tl.kernel("collatz", { out: tl.pointer, n: tl.int32 }, ({ out, n }) => {
      const [x, steps, at] = [tl.variable(tl.program_id(0).add(6)), tl.variable(0), tl.variable(tl.program_id(0))];
      tl.while_loop(
        () => x.ne(1),
        () => {
          x.set(tl.where(x.rem(2).eq(0), x.idiv(2), x.mul(3).add(1)));
          steps.set(steps.add(1));
        },
      );
      for (const i of tl.range(1, n, 3)) {
        at.set(at.add(2));
        tl.store(out.add(at), i);
      }
      tl.store(out.add(at.add(2)), steps);
    });
    const out = zeros(8);
    await launch(collatz, [2], { out, n: 6 });
    expect(await out.tolist()).toEqual([0, 0, 1, 1, 4, 4, 8, 16]);
  });

  it("gives each lane its own ticket, and guards a sum with a lock", async () => {
    const signature = { counter: tl.pointer, seen: tl.pointer, lock: tl.pointer, total: tl.pointer };
    const kernel = tl.kernel(
      "tickets",
      signature,
      ({ counter, seen, lock, total }) => {
        const lanes = tl.arange(0, 8);
        const tickets = tl.atomic_add(counter.add(lanes.mul(0)), 1, { mask: lanes.lt(5) });
        tl.store(seen.add(tickets), 1, { mask: lanes.lt(5) });
        tl.while_loop(
          () => tl.atomic_cas(lock, 0, 1).eq(1),
          () => {},
        );
        tl.store(total.add(lanes), tl.load(total.add(lanes)).add(lanes));
        tl.atomic_xchg(lock, 0);
      },
      { threads: 16 },
    );
    const args = { counter: zeros(1), seen: zeros(30), lock: zeros(1), total: zeros(8, "float16") };
    await launch(kernel, [6], args);
    expect(await Promise.all([args.counter.item(), args.seen.sum().item(), args.lock.item()])).toEqual([30, 30, 0]);
    expect(await args.total.tolist()).toEqual([0, 6, 12, 18, 24, 30, 36, 42]);
  });

  it("follows the strides of views that share their memory", async () => {
    const signature = { from: tl.pointer, to: tl.pointer, rows: tl.int32, columns: tl.int32 };
    const copy = tl.kernel(
      "copy",
      signature,
      ({ from, to, rows, columns }) => {
        const offsets = tl.arange(0, 2).unsqueeze(1).mul(rows).add(tl.arange(0, 2).mul(columns));
        tl.store(to.add(offsets), tl.load(from.add(offsets)));
      },
      { strided: true },
    );
    const all = torch.arange(8, { device }).reshape(2, 4);
    await launch(copy, [1], { from: all.get(":", "1::2"), to: all.get(":", "::2"), rows: 4, columns: 2 });
    expect((await all.tolist()).flat()).toEqual([1, 1, 3, 3, 5, 5, 7, 7]);
  });
});

describe("a checked run", () => {
  const fill = tl.kernel("fill", { out: tl.pointer, step: tl.int32 }, ({ out, step }) => {
    tl.store(out.add(tl.program_id(0).mul(step).add(tl.arange(0, 4))), 1);
  });

  it.each([
    [
      4,
      /fill at operations.test.ts:\d+, program \(1, 0, 0\) stores to index 7 of out, which has 7 elements. It is element \(3\)/,
    ],
    [
      3,
      /program \(1, 0, 0\) stores to index 3 of out, which program \(0, 0, 0\) has written at operations.test.ts:\d+/,
    ],
  ])("names the line, the program and the index", (step, message) =>
    expect(fill.debug([2], { out: torch.zeros(7, { device: "webgpu" }), step })).rejects.toThrow(message),
  );

  it("prints and asserts", async () => {
    const talk = tl.kernel("talk", { x: tl.pointer }, ({ x }) => {
      const values = tl.load(x.add(tl.arange(0, 2)));
      tl.device_print("x", values);
      tl.device_assert(values.gt(0), "x is positive");
    });
    const [lines, x] = [[], torch.tensor([1.5, -2])];
    await expect(talk.debug([1], { x }, (line) => lines.push(line))).rejects.toThrow("at element (1): x is positive");
    expect(lines).toEqual(["pid (0, 0, 0) idx (0) x: 1.500000", "pid (0, 0, 0) idx (1) x: -2.000000"]);
    expect(() => talk.launch([1], { x })).toThrow("device_print needs a checked run");
  });
});
