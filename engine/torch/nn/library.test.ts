import { describe, expect, test } from "vitest";
import * as torch from "../../index.ts";
import { expectClose } from "../../testing/index.ts";

const { nn } = torch;
const keysOf = (module: torch.nn.Module) => Object.keys(module.state_dict());

describe("constructors", () => {
  test("take arguments by position or by name", () => {
    const printed = String(new nn.Conv2d(1, 2, 3, 2, 1));
    expect(String(new nn.Conv2d(1, 2, { kernel_size: 3, stride: 2, padding: 1 }))).toBe(printed);
    expect(new nn.Linear(1, 2, { dtype: torch.float64 }).weight.dtype).toBe("float64");
  });

  test("name what is wrong", () => {
    expect(() => new nn.Linear(1, 2, { biass: false } as object)).toThrow(/Linear: unknown argument "biass"/);
    expect(() => new nn.Linear(1, {})).toThrow(/out_features is missing/);
    expect(() => new nn.Linear(1, 2, { in_features: 1 } as object)).toThrow(/by position and by name/);
    expect(() => new nn.Linear(1.5, 2)).toThrow(/shape \[2, 1.5\]/);
    expect(() => new nn.Conv2d(3, 4, 3, { groups: 2 })).toThrow(/3 channels do not split into 2 groups/);
    expect(() => new nn.Conv2d(3, 4, 3, 2, "same")).toThrow(/stride of 1/);
    expect(() => new nn.Dropout(2)).toThrow(/between 0 and 1/);
    expect(() => new nn.MultiheadAttention(5, 2)).toThrow(/5 does not split into 2 heads/);
    expect(() => new nn.LSTM(2, 3)(torch.ones(4, 1, 2), [torch.ones(1, 3), torch.ones(1, 3)])).toThrow(
      /\[1, 1, 3\] and/,
    );
  });
});

describe("containers", () => {
  test("Sequential runs a shared module each time, and keeps names in order", async () => {
    const double = new nn.Linear(1, 1, false);
    nn.init.constant_(double.weight, 2);
    const model = new nn.Sequential({ b: double, a: new nn.ReLU() }).append(double);
    await expectClose(model(torch.ones(1)), [4]);
    expect([model.length, model.at(-1) === double, model.parameters().length]).toEqual([3, true, 1]);
    expect(keysOf(model.slice(0, 2))).toEqual(["b.weight"]);
    expect(() => new nn.Sequential([double] as never)).toThrow(/holds modules/);
  });

  test("ModuleList renumbers, and prints runs as PyTorch does", () => {
    const list = new nn.ModuleList<torch.nn.Module>([new nn.ReLU(), new nn.Tanh()]).insert(0, new nn.ReLU());
    expect(String(list)).toBe("ModuleList(\n  (0-1): 2 x ReLU()\n  (2): Tanh()\n)");
    list.append(new nn.PReLU()).pop(0);
    expect([keysOf(list), list[2] instanceof nn.PReLU]).toEqual([["2.weight"], true]);
    expect(() => list.at(3)).toThrow(torch.IndexError);
  });

  test("dictionaries and parameter lists register their entries", () => {
    const modules = new nn.ModuleDict({ head: new nn.Linear(1, 2, false) });
    expect([modules.head.out_features, keysOf(modules)]).toEqual([2, ["head.weight"]]);
    expect(() => modules.set("train", modules.head)).toThrow(/member "train"/);
    expect(keysOf(new nn.ParameterDict({ gain: torch.ones(1) }))).toEqual(["gain"]);
    expect(keysOf(new nn.ParameterList([torch.ones(1), torch.ones(2)]))).toEqual(["0", "1"]);
  });

  test("a deep copy shares nothing with the original, and keeps its own ties", async () => {
    const [first, second] = [new nn.Linear(2, 2), new nn.Linear(2, 2)];
    second.weight = first.weight;
    const model = new nn.Sequential(first, new nn.BatchNorm1d(2), second);
    const copy = nn.utils.deepcopy(model);
    expect([keysOf(copy), copy.parameters().length]).toEqual([keysOf(model), 5]);
    copy(torch.randn(4, 2)).sum().backward();
    expect([first.weight.grad, await model.get_buffer("1.num_batches_tracked").item()]).toEqual([null, 0]);
  });
});

describe("init", () => {
  const matrix = () => new nn.Parameter(torch.empty(200, 50));

  test.each([
    ["Linear's default", () => new nn.Linear(50, 200).weight, Math.sqrt(1 / 150)],
    ["Conv2d's default", () => new nn.Conv2d(8, 200, 3).weight, Math.sqrt(1 / 216)],
    ["xavier_uniform_", () => nn.init.xavier_uniform_(matrix(), 2), 2 * Math.sqrt(2 / 250)],
    ["kaiming_normal_", () => nn.init.kaiming_normal_(matrix(), { mode: "fan_out", nonlinearity: "relu" }), 0.1],
    // The standard deviation of a normal distribution that is cut off at ±2.
    ["trunc_normal_", () => nn.init.trunc_normal_(matrix()), 0.87963],
  ])("%s has PyTorch's spread", async (_, make, spread) => {
    torch.manual_seed(0);
    await expectClose(make().square().mean().sqrt(), [spread], { rtol: 0.03 });
  });

  test("structured fills", async () => {
    const tall = nn.init.orthogonal_(torch.empty(7, 3), 2);
    await expectClose(tall.t().matmul(tall), await nn.init.eye_(torch.empty(3, 3)).mul(4).tolist(), { atol: 1e-5 });
    const image = torch.randn(4, 3, 3);
    const filters = nn.init.dirac_(torch.empty(4, 2, 3, 3), 2);
    await expectClose(nn.functional.conv2d(image, filters, { padding: 1, groups: 2 }), await image.tolist());
    await expectClose(nn.init.sparse_(torch.empty(10, 2), 0.25).eq(0).sum(0), [3, 3]);
  });
});

test("a packed batch gives each sequence what it gets alone", async () => {
  const { pack_sequence, pad_packed_sequence, pad_sequence } = nn.utils.rnn;
  const lstm = new nn.LSTM(2, 3, 2, { bidirectional: true });
  const sequences = [2, 4, 1].map((length) => torch.randn(length, 2));
  const [packed, [hidden]] = lstm(pack_sequence(sequences, false));
  const [padded, lengths] = pad_packed_sequence(packed, { batch_first: true, padding_value: 9 });
  const alone = sequences.map((sequence) => lstm(sequence));
  await expectClose(lengths, [2, 4, 1]);
  await expectClose(
    padded,
    await pad_sequence(
      alone.map(([output]) => output),
      true,
      9,
    ).tolist(),
  );
  await expectClose(
    hidden,
    await torch
      .stack(
        alone.map(([, [last]]) => last),
        1,
      )
      .tolist(),
  );
});
