import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { type DType, isComplex, isFloat } from "../core/dtype.ts";
import * as torch from "../index.ts";
import { expectClose, SETUPS } from "../testing/index.ts";

/** See scripts/record/extremes.py. */
interface Recorded {
  readonly dtype: DType;
  readonly shape: number[];
  readonly elements: string;
}

/** Without `out`, PyTorch throws. */
interface Case {
  readonly op: string;
  readonly args: unknown[];
  readonly out?: Recorded[];
  readonly grads?: Recorded[];
}

const fixture = readFileSync(new URL("fixtures/extremes.json.gz", import.meta.url));
const GROUPS = JSON.parse(gunzipSync(fixture).toString()) as Record<string, Case[]>;

const textsOf = ({ elements }: Recorded): string[] => elements.split(",").filter(Boolean);

function decode(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(decode);
  if (typeof value !== "object" || value === null || !("elements" in value)) return value;
  const { dtype, shape } = value as Recorded;
  const texts = textsOf(value as Recorded);
  if (isComplex(dtype)) return torch.view_as_complex(torch.tensor(texts.map(Number)).view(...shape, 2));
  return torch
    .tensor(dtype === "int64" ? texts.map(BigInt) : texts.map(Number), { dtype })
    .view(shape)
    .detach();
}

async function expectRecorded(actual: torch.Tensor, expected: Recorded): Promise<void> {
  expect([actual.dtype, actual.shape]).toEqual([expected.dtype, expected.shape]);
  if (isFloat(actual.dtype) || actual.is_complex()) return expectClose(actual, textsOf(expected).map(Number));
  expect((await actual.array()).join()).toBe(expected.elements);
}

type Call = (...args: unknown[]) => unknown;

function functionNamed(op: string): Call {
  if (op.startsWith(".")) return (self, ...args) => Reflect.get(self as object, op.slice(1)).apply(self, args);
  const target = op.split(".").reduce((owner, name) => Reflect.get(owner, name), torch as object) as Call;
  return (...args) => target(...args);
}

describe.each(SETUPS)("on $device, $mode, as PyTorch", ({ device, wrap }) => {
  beforeAll(() => torch.set_default_device(device));
  afterAll(() => torch.set_default_device("cpu"));

  describe.each(Object.entries(GROUPS))("%s", (_, cases) => {
    it.each(cases)("$op, case %#", async ({ op, args, out, grads = [] }) => {
      const given = decode(args) as torch.Tensor[];
      const leaves = given.slice(0, grads.length).map((leaf) => leaf.requires_grad_());
      const results = async () => [await wrap(functionNamed(op))(...given)].flat() as torch.Tensor[];
      if (!out) return expect(results().then(([first]) => first.array())).rejects.toThrow(torch.ArgumentError);
      const outputs = await results();
      expect(outputs).toHaveLength(out.length);
      for (const [i, expected] of out.entries()) await expectRecorded(outputs[i], expected);
      if (leaves.length > 0) outputs[0].sum().backward();
      for (const [i, expected] of grads.entries()) await expectRecorded(leaves[i].grad as torch.Tensor, expected);
    });
  });

  it("sums past 32 bits", async () => {
    expect(await wrap(() => torch.arange(100_000).sum())().item()).toBe(4_999_950_000);
    const image = torch.full([3000, 3000], 255, { dtype: torch.uint8 });
    await expectClose(wrap((x: torch.Tensor) => x.sum().div(9e6))(image), 255);
  });

  it("sorts by keys that join a row and a column", async () => {
    const [rows, columns] = [
      [59_999n, 1n, 40_000n, 40_000n],
      [3n, 59_999n, 7n, 2n],
    ].map((list) => torch.tensor(list));
    const order = wrap((row: torch.Tensor, column: torch.Tensor) => row.mul(60_000).add(column).argsort());
    expect(await order(rows, columns).tolist()).toEqual([1, 3, 2, 0]);
  });

  it("names an index that is past 32 bits", async () => {
    const pick = wrap((x: torch.Tensor, index: torch.Tensor) => x.index_select(0, index));
    const reading = async () => pick(torch.ones(3), torch.tensor([-(2n ** 62n) + 1n])).array();
    await expect(reading()).rejects.toThrow("index -4611686018427387903 is out of bounds for a dimension of size 3");
  });
});
