import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { describe, expect, it } from "vitest";
import type { DType } from "../core/dtype.ts";
import * as torch from "../index.ts";
import { countDispatches, expectClose, SETUPS } from "../testing/index.ts";

const F = torch.nn.functional;

interface RecordedTensor {
  dtype: DType;
  shape: number[];
  values: unknown[];
}

interface Case {
  op: string;
  args: unknown[];
  kwargs: Record<string, unknown>;
  out?: RecordedTensor | RecordedTensor[];
  grad?: RecordedTensor;
  throws?: true;
}

// Recorded by scripts/record/elementwise.py.
const groups = JSON.parse(
  gunzipSync(readFileSync(new URL("fixtures/elementwise.json.gz", import.meta.url))).toString(),
  (_, value) => (typeof value?.number === "string" ? Number(value.number) : value),
) as Record<string, Case[]>;

const isRecorded = (value: unknown): value is RecordedTensor =>
  typeof value === "object" && value !== null && "values" in value && !Array.isArray(value);
const label = ({ op, args }: Case) =>
  `${op}(${args.map((arg) => (isRecorded(arg) ? `${arg.dtype}[${arg.shape}]` : arg))})`;

/** With `strided`, in reversed memory order, with gaps and an offset. */
function make(value: unknown, strided: boolean): unknown {
  if (!isRecorded(value)) return value;
  const tensor = torch.tensor(value.values as number[], { dtype: value.dtype }).reshape(value.shape);
  if (!strided) return tensor.detach();
  return tensor
    .new_zeros([...value.shape.toReversed(), 2])
    .select(-1, 1)
    .T.copy_(tensor)
    .detach();
}

const TOLERANCES: Partial<Record<DType, { rtol: number; atol: number }>> = {
  float16: { rtol: 2e-3, atol: 1e-4 },
  bfloat16: { rtol: 1.6e-2, atol: 1e-3 },
  float32: { rtol: 1e-5, atol: 1e-6 },
  float64: { rtol: 1e-11, atol: 1e-14 },
};

async function expectRecorded(got: torch.Tensor, want: RecordedTensor, exact: boolean) {
  expect([got.dtype, got.shape]).toEqual([want.dtype, want.shape]);
  await expectClose(got, want.values, (!exact && TOLERANCES[want.dtype]) || { rtol: 0, atol: 0 });
}

async function replay(recorded: Case, wrap: (typeof SETUPS)[number]["wrap"], strided: boolean) {
  const op = recorded.op.split(".").reduce((holder, name) => Reflect.get(holder, name), torch as object) as (
    ...args: unknown[]
  ) => torch.Tensor;
  const args = recorded.args.map((arg) => make(arg, strided));
  const kwargs = Object.fromEntries(Object.entries(recorded.kwargs).map(([name, arg]) => [name, make(arg, strided)]));
  const first = args[0] as torch.Tensor;
  if (recorded.grad) first.requires_grad_();
  const call = wrap(() => op(...args, kwargs));
  if (recorded.throws) return expect(call).toThrow(torch.ArgumentError);
  const result = call();
  for (const [index, want] of [recorded.out].flat().entries()) {
    await expectRecorded([result].flat()[index], want as RecordedTensor, recorded.op === "nextafter");
  }
  if (recorded.grad) await expectRecorded(torch.autograd.grad(result.sum(), first)[0], recorded.grad, false);
}

describe.each(SETUPS)("on $device, $mode", ({ device, mode, wrap }) => {
  const on = (body: () => Promise<unknown>) => () => torch.device(device, body);

  // Each case builds a kernel, which is slow on a software GPU. There the two modes share a sample of the cases.
  const sample = (cases: Case[], every: number) =>
    device === "cpu"
      ? cases
      : cases.filter(
          (recorded, index) => index % every === (mode === "eager" ? 0 : 1) && !label(recorded).includes("float64"),
        );

  it.each([
    ["promotion", 23],
    ["halves", 6],
    ["edges", 2],
    ["doubles", 1],
    ["gradients", 6],
  ])(
    "agrees with PyTorch's %s, also for strided inputs",
    (group, every) =>
      torch.device(device, async () => {
        const failures: string[] = [];
        for (const [index, recorded] of sample(groups[group], every).entries()) {
          const strided = (index % 2 === 0) === (mode === "eager");
          await replay(recorded, wrap, strided).catch((error) =>
            failures.push(`${label(recorded)}: ${error.message} ${error.actual ?? ""} / ${error.expected ?? ""}`),
          );
        }
        expect(failures).toEqual([]);
      }),
    120_000,
  );

  it(
    "does not overflow inside a function",
    on(async () => {
      await expectClose(wrap(torch.tanh)(torch.tensor([44, 50, 1000, -1000])), [1, 1, 1, -1]);
      await expectClose(wrap(F.softplus)(torch.tensor(100)), 100);
      const x = torch.tensor(-100, { requires_grad: true });
      await expectClose(torch.autograd.grad(wrap(torch.sigmoid)(x), x)[0], 0);
    }),
  );

  it(
    "defines the powers that WGSL does not",
    on(async () => {
      const power = wrap((x: torch.Tensor, y: torch.Tensor | number) => x.pow(y));
      await expectClose(power(torch.tensor([-2, -3, 0]), torch.tensor([2, 3, 0])), [4, -27, 1]);
      await expectClose(power(torch.tensor(-2), 0.5), NaN);
    }),
  );

  it(
    "keeps NaN and infinities, as values and as fills",
    on(async () => {
      await expectClose(wrap((x: torch.Tensor) => torch.where(x.isnan(), 0, x))(torch.tensor([NaN, 1, Infinity])), [
        0,
        1,
        Infinity,
      ]);
      const fill = (value: number) => torch.tensor([1, 2]).masked_fill(torch.tensor([true, false]), value);
      await expectClose(wrap(fill)(NaN), [NaN, 2]);
      await expectClose(wrap(() => fill(-Infinity).softmax(0))(), [0, 1]);
    }),
  );

  it(
    "writes through a transposed view",
    on(async () => {
      const b = torch.arange(6).float().view(2, 3);
      wrap(() =>
        b.t().addcdiv_(
          torch.tensor([
            [2, 4],
            [6, 8],
            [10, 12],
          ]),
          torch.full([3, 2], 2),
        ),
      )();
      await expectClose(b, [
        [1, 4, 7],
        [5, 8, 11],
      ]);
    }),
  );

  it(
    "draws a fresh dropout mask at each call, and uses it again for the gradient",
    on(async () => {
      const x = torch.ones(64, 64, { requires_grad: true });
      const drop = wrap(() => F.dropout(x, 0.5));
      const [first, second] = [drop(), drop()];
      expect(await first.equal(second)).toBe(false);
      expect(await torch.autograd.grad(first.sum(), x)[0].equal(first)).toBe(true);
    }),
  );

  it(
    "loses nothing to a large mean",
    on(async () => {
      await expectClose(wrap((x: torch.Tensor) => x.var())(torch.tensor([10000, 10001, 10002, 10003])), 5 / 3);
    }),
  );

  it(
    "reports a label that is out of range, and values that cannot be probabilities",
    on(async () => {
      const attempt = async (body: () => torch.Tensor) => wrap(body)().tolist();
      const [scores, labels] = [torch.zeros(2, 3), torch.tensor([0, 5], { dtype: torch.int64 })];
      await expect(attempt(() => F.cross_entropy(scores, labels))).rejects.toThrow(/index 5/);
      await expect(attempt(() => F.binary_cross_entropy(torch.tensor([1.5]), torch.ones(1)))).rejects.toThrow(
        /probability/,
      );
      await expect(attempt(() => torch.tensor([1, -1, 2]).multinomial(1))).rejects.toThrow(/weights/);
      await expect(attempt(() => torch.zeros(3).multinomial(4, true))).rejects.toThrow(/positive sum/);
    }),
  );

  it(
    "runs cross entropy in few kernels, with no tensor of the scores' size but the gradient",
    on(async () => {
      const [scores, labels] = [torch.randn(256, 512, { requires_grad: true }), torch.randint(512, [256])];
      const before = torch.stats(device).bytes_allocated;
      let loss!: torch.Tensor;
      expect(countDispatches(device, () => (loss = wrap(F.cross_entropy)(scores, labels)))).toBeLessThanOrEqual(3);
      expect(torch.stats(device).bytes_allocated - before).toBeLessThan(scores.numel());
      const seed = torch.ones([]);
      expect(countDispatches(device, () => torch.autograd.grad(loss, scores, seed))).toBe(1);
    }),
  );
});

it("names the dtype that class labels need", () => {
  expect(() => F.cross_entropy(torch.zeros(2, 3), torch.tensor([0, 1]))).toThrow("{ dtype: torch.int64 }");
});

it("gives float32 where two numbers alone set the dtype", () => {
  expect(torch.where(torch.tensor([true]), 1, 0).dtype).toBe(torch.float32);
});
