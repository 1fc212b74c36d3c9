import { describe, expect, it } from "vitest";
import * as torch from "../index.ts";
import { DEVICES, expectClose, SETUPS } from "../testing/index.ts";

const F = torch.nn.functional;
const COUNT = 20_000;
const numbers = async (tensor: torch.Tensor) => Array.from<number | bigint, number>(await tensor.array(), Number);

/** By the Dvoretzky-Kiefer-Wolfowitz inequality, a true sample is this far from its law once in 10^5 times. */
const LIMIT = Math.sqrt(Math.log(2e5) / (2 * COUNT));

const empty = () => torch.empty(COUNT);
const weights = () => torch.tensor([0, 1, 0, 3, 4, 0]);
const NORMAL = [0.02275, 0.15866, 0.5, 0.69146, 0.97725];

/** Each draw, some points, and the chance of a value that is at most each point. */
const LAWS: [string, () => torch.Tensor, number[], number[]][] = [
  ["rand", () => torch.rand(COUNT), [0.1, 0.5, 0.9], [0.1, 0.5, 0.9]],
  ["rand in bfloat16", () => torch.rand(COUNT, { dtype: torch.bfloat16 }), [0.249, 0.999], [0.25, 1]],
  ["randn", () => torch.randn(COUNT), [-2, -1, 0, 0.5, 2], NORMAL],
  ["normal", () => torch.normal(torch.full([COUNT], 3), 2), [-1, 1, 3, 4, 7], NORMAL],
  ["log_normal_", () => empty().log_normal_(0, 1), [-2, -1, 0, 0.5, 2].map(Math.exp), NORMAL],
  ["uniform_", () => empty().uniform_(-2, 6), [-2.001, 0, 5, 6], [0, 0.25, 0.875, 1]],
  ["exponential_", () => empty().exponential_(2), [0, 0.5, 1], [0, 0.63212, 0.86466]],
  ["cauchy_", () => empty().cauchy_(1, 2), [-1, 1, 3], [0.25, 0.5, 0.75]],
  ["geometric_", () => empty().geometric_(0.25), [0, 1, 2], [0, 0.25, 0.4375]],
  ["bernoulli", () => torch.full([COUNT], 0.3).bernoulli(), [0, 1], [0.7, 1]],
  ["randint", () => torch.randint(-3, 2, [COUNT]), [-4, -3, 0, 1], [0, 0.2, 0.8, 1]],
  ["randint over most of 31 bits", () => torch.randint(1.5e9, [COUNT]), [-1, 5e8, 1e9], [0, 1 / 3, 2 / 3]],
  ["random_", () => torch.empty(COUNT, { dtype: torch.int8 }).random_(), [-1, 31, 127], [0, 0.25, 1]],
  [
    "multinomial with replacement",
    () => weights().multinomial(COUNT, true),
    [0, 1, 2, 3, 4],
    [0, 0.125, 0.125, 0.5, 1],
  ],
  ["multinomial of one", () => weights().expand(COUNT, 6).multinomial(1), [0, 1, 2, 3, 4], [0, 0.125, 0.125, 0.5, 1]],
  // The second of two draws is 1 with the chance 3/8 · 1/5 + 4/8 · 1/4, and 3 with 1/8 · 3/7 + 4/8 · 3/4.
  [
    "multinomial without replacement",
    () => weights().expand(COUNT, 6).multinomial(2).select(1, 1),
    [0, 1, 3, 4],
    [0, 0.2, 0.62857, 1],
  ],
  ["dropout", () => F.dropout(torch.ones(COUNT), 0.2), [0, 1.24, 1.25], [0.2, 0.2, 1]],
];

describe.each(DEVICES)("on %s", (device) => {
  it.each(LAWS)("%s follows its distribution", async (_, draw, points, chances) => {
    torch.manual_seed(1);
    const values = await numbers(torch.device(device, draw));
    points.forEach((point, index) => {
      const share = values.filter((value) => value <= point).length / COUNT;
      const isCertain = chances[index] === 0 || chances[index] === 1;
      expect(Math.abs(share - chances[index]), `at ${point}`).toBeLessThanOrEqual(isCertain ? 0 : LIMIT);
    });
  });

  it("randperm shuffles every integer once", async () => {
    const values = await numbers(torch.randperm(COUNT, { device }));
    expect(values.toSorted((a, b) => a - b)).toEqual([...values.keys()]);
    const rising = values.filter((value, index) => value > values[index - 1]).length;
    expect(Math.abs(rising / COUNT - 0.5)).toBeLessThan(LIMIT);
  });
});

it("gives a seed the same numbers on every device, eager and compiled", async () => {
  const results: number[][] = [];
  for (const { device, wrap } of SETUPS) {
    const generator = new torch.Generator().manual_seed(7);
    const options = { generator, device };
    const draw = () => torch.cat([torch.rand(5, options), torch.randn(5, options), torch.randint(1000, [5], options)]);
    const drawn = wrap(draw)();
    results.push(await numbers(drawn));
    await expectClose(drawn, results[0], { atol: 1e-4 });
  }
});

it.each([
  [0, 2 ** 40],
  [-(2 ** 62), 2 ** 62],
  [-(2 ** 63), 2 ** 63 - 1024],
])("draws the same integers from %d to %d on every device", async (low, high) => {
  const results: unknown[] = [];
  for (const { device, wrap } of SETUPS) {
    const generator = new torch.Generator().manual_seed(7);
    const drawn = wrap(() => torch.randint(low, high, [COUNT], { generator, device }))();
    const values = await numbers(drawn);
    expect(values.every((value) => value >= low && value <= high)).toBe(true);
    const quarter = values.filter((value) => value < low + (high - low) / 4).length;
    expect(Math.abs(quarter / COUNT - 0.25)).toBeLessThan(LIMIT);
    results.push(await drawn.array());
    expect(results.at(-1)).toEqual(results[0]);
  }
});

it.each(SETUPS)("fills int64 with 63 random bits on $device, $mode", async ({ device, wrap }) => {
  torch.manual_seed(3);
  const values = await numbers(wrap(() => torch.empty([COUNT], { dtype: torch.int64, device }).random_())());
  expect(Math.abs(values.filter((value) => value >= 2 ** 61).length / COUNT - 0.75)).toBeLessThan(LIMIT);
});

it("drops whole channels, and alpha dropout keeps the mean and the variance", async () => {
  torch.manual_seed(2);
  const [low, high] = F.dropout2d(torch.ones(8, 8, 3, 3))
    .flatten(2)
    .aminmax(2);
  expect(await low.equal(high)).toBe(true);
  expect(new Set(await numbers(low))).toEqual(new Set([0, 2]));
  await expectClose(torch.stack(torch.var_mean(F.alpha_dropout(torch.randn(COUNT), 0.3, true))), [1, 0], {
    atol: 0.04,
  });
});

it.each<[() => unknown, RegExp]>([
  [() => torch.randint(3, 3, [2]), /lower bound/],
  [() => torch.randint(2.5, [2]), /whole numbers/],
  [() => empty().normal_(0, -1), /std cannot be negative/],
  [() => empty().uniform_(1, 0), /from <= to/],
  [() => empty().bernoulli_(1.5), /between 0 and 1/],
  [() => empty().exponential_(0), /lambd/],
  [() => torch.rand(2, { dtype: torch.int64 }), /floating point/],
  [() => weights().multinomial(7), /without replacement/],
  [() => F.dropout(empty(), 2), /between 0 and 1/],
])("rejects %s", (call, message) => expect(call).toThrow(message));
