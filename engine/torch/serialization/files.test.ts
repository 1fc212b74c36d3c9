import { readFileSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { DTYPES } from "../../core/dtype.ts";
import * as torch from "../../index.ts";

const fixture = (name) => readFileSync(new URL(`fixtures/${name}`, import.meta.url));
const headerOf = (bytes) =>
  JSON.parse(Buffer.from(bytes.subarray(8, 8 + Buffer.from(bytes).readUInt32LE())).toString());

beforeAll(() => torch.init());

test("PyTorch's views keep their strides and share their storage", async () => {
  const { model, parameter } = torch.load(fixture("checkpoint.pt"));
  expect([model.slice.stride(), model.slice.storage_offset(), model.expanded.stride()]).toEqual([[4, 2], 5, [0, 1]]);
  model.transposed.mul_(10);
  expect(await model.slice.tolist()).toEqual([
    [50, 70],
    [90, 110],
  ]);
  expect(parameter).toBeInstanceOf(torch.nn.Parameter);
  expect(parameter.requires_grad).toBe(true);
});

describe.each(["cpu", "webgpu"])("on %s", (device) => {
  test("a nested checkpoint comes back as it was when it was saved", async () => {
    const weight = torch.tensor(
      [
        [1, 2],
        [3, 4],
      ],
      { device },
    );
    const plain = {
      epoch: 3,
      best: Infinity,
      zero: -0,
      name: "modèle",
      none: null,
      count: 2n ** 70n,
      betas: [0.9, NaN],
    };
    const saving = torch.save({
      ...plain,
      model: { "a/b": weight.t(), a: { b: weight.get(1) } },
      state: new Map([[0, weight]]),
    });
    weight.zero_();
    const { model, state, ...rest } = torch.load(await saving, { map_location: device });
    expect(rest).toEqual(plain);
    expect(await model["a/b"].tolist()).toEqual([
      [1, 3],
      [2, 4],
    ]);
    expect(await model.a.b.tolist()).toEqual([3, 4]);
    expect(state.get(0).device).toBe(device);
  });

  test("unsigned tensors are widened, and the negative bit is applied", async () => {
    const loaded = Object.entries(torch.load(fixture("flagged.pt"), device));
    const read = await Promise.all(loaded.map(async ([name, x]) => [name, [x.dtype, await x.tolist()]]));
    expect(Object.fromEntries(read)).toEqual({
      uint16: ["int32", [0, 7, 65535]],
      uint32: ["int64", [0, 7, 65535]],
      uint64: ["int64", [0, 7, 65535]],
      tail: ["int32", [7, 65535]],
      negated: ["float32", [-2, 4]],
      parameter: ["float32", [-2, 4]],
    });
  });

  test('the "pt" format holds a checkpoint as it was at the call, with its tied weights tied', async () => {
    const weight = new torch.nn.Parameter(torch.tensor([1.5, 2, 3, 4], { device }).view(2, 2));
    const plain = { epoch: 3, big: [2 ** 31, -(2 ** 40), -(2n ** 70n), 1e300], odd: [-0, NaN, null, true, "modèle"] };
    const tensors = { weight, tied: weight.detach(), turned: weight.detach().t(), empty: torch.zeros(0, 2) };
    const raw = Uint8Array.of(0, 200);
    const saving = torch.save({ plain, raw, ...tensors, map: new Map([[1, "a"]]) }, { format: "pt" });
    tensors.tied.zero_();
    const loaded = torch.load(await saving);
    expect([loaded.plain, loaded.raw, loaded.map, loaded.empty.shape]).toEqual([plain, raw, { 1: "a" }, [0, 2]]);
    expect([loaded.weight instanceof torch.nn.Parameter, loaded.weight.requires_grad]).toEqual([true, true]);
    loaded.tied.mul_(2);
    expect([await loaded.weight.flatten().tolist(), await loaded.turned.flatten().tolist()]).toEqual([
      [3, 4, 6, 8],
      [1.5, 3, 2, 4],
    ]);
  });

  test("every dtype keeps its values", async () => {
    const { float64: _, ...typed } = torch.load(fixture("typed.safetensors"));
    const twice = torch.load(await torch.save(torch.load(await torch.save(typed), device)));
    for (const dtype of DTYPES.filter((name) => name !== "float64")) {
      expect(twice[dtype].dtype).toBe(dtype);
      expect((await twice[dtype].tolist()).map(Number)).toEqual([0, 1, dtype === "bool" ? 1 : 100]);
    }
  });
});

test("a state dict is a plain safetensors file, with its tensors aligned", async () => {
  const bytes = await torch.save({
    flags: torch.tensor([true]),
    empty: torch.zeros(0, 2),
    weight: torch.tensor([1.5]),
  });
  expect(headerOf(bytes)).toEqual({
    __metadata__: { format: "pt" },
    flags: { dtype: "BOOL", shape: [1], data_offsets: [4, 5] },
    empty: { dtype: "F32", shape: [0, 2], data_offsets: [0, 0] },
    weight: { dtype: "F32", shape: [1], data_offsets: [0, 4] },
  });
  expect((bytes.length - 5) % 8).toBe(0);
  expect([...bytes.subarray(-5)]).toEqual([0, 0, 0xc0, 0x3f, 1]);
});

test("a checkpoint of format version 1 still loads", async () => {
  const { model, state, epoch } = torch.load(fixture("version-1.safetensors"));
  expect([await model.weight.tolist(), model.weight.requires_grad]).toEqual([[1, 2], true]);
  expect([state, epoch]).toEqual([new Map([[0, [Infinity, 5n, Uint8Array.of(7), null]]]), 3]);
});

test("a load that fails half way frees what it made", () => {
  const before = torch.stats("webgpu").bytes_allocated;
  expect(() => torch.load(fixture("checkpoint.pt"), "webgpu")).toThrow("float64");
  expect(torch.stats("webgpu").bytes_allocated).toBeLessThanOrEqual(before);
});

test("wrong arguments name their remedy", () => {
  const cycle = {};
  cycle.self = cycle;
  expect(() => torch.load("model.pt")).toThrow("read or fetch the file first");
  expect(() => torch.load(new Blob([]))).toThrow("arrayBuffer()");
  expect(() => torch.load(Promise.resolve())).toThrow("missing await");
  expect(() => torch.save({}, "model.pt")).toThrow("takes no path");
  expect(() => torch.save({ model: new torch.nn.Module() })).toThrow(
    '"model" is a module or an optimizer: save its state_dict()',
  );
  expect(() => torch.save({}, { format: "pickle" })).toThrow('"safetensors" or "pt", not "pickle"');
  expect(() => torch.save(new Map([[{}, 1]]), { format: "pt" })).toThrow("the keys of a Map must be");
  expect(() => torch.save(cycle)).toThrow("contains itself");
});

test("what training scripts save beside their weights loads, or is null on request", async () => {
  const { buffer, ...extras } = torch.load(fixture("extras.pt"));
  expect(extras).toEqual({ args: { out: "/runs/a" }, names: [["cat", "modèle"], "a", [{ a: 1 }]], recent: [1, 2] });
  expect(await buffer.tolist()).toEqual([1.5]);
  expect(() => torch.load(fixture("strangers.pt"))).toThrow(/datetime.date.*weights_only: false/);
  const { weight, ...rest } = torch.load(fixture("strangers.pt"), { weights_only: false });
  expect([await weight.tolist(), rest]).toEqual([[0, 1, 2, 3], { date: null, loss: null }]);
  expect(() => torch.load(fixture("whole-model.pt"), { weights_only: false })).toThrow("whole pickled model");
});

test("complex tensors are read as PyTorch wrote them, and survive both formats", async () => {
  const partsOf = (tensors) => Promise.all(tensors.map((z) => torch.view_as_real(z).flatten().tolist()));
  const whole = [1, 2, 3, -4, 0, 5, 6, 0];
  const expected = [whole, [3, -4, 6, 0], [1, -2, 3, 4, 0, -5, 6, -0], whole];
  const loaded = torch.load(fixture("complex.pt"));
  expect(loaded.map(({ dtype }) => dtype)).toEqual(["complex64", "complex64", "complex64", "complex128"]);
  expect(await partsOf(loaded)).toEqual(expected);
  expect(await partsOf(torch.load(await torch.save(loaded, { format: "pt" })))).toEqual(expected);
  expect(await partsOf(torch.load(await torch.save(loaded.slice(0, 3))))).toEqual(expected.slice(0, 3));
  expect(() => torch.save(loaded)).toThrow(/complex128, which safetensors cannot hold/);
});
