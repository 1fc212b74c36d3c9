import { readdirSync, readFileSync } from "node:fs";
import { unzipSync, zipSync } from "fflate";
import { describe, expect, test } from "vitest";
import { Random } from "../../../kernels/testing/random.ts";
import { DTYPES } from "../../core/dtype.ts";
import { ArgumentError } from "../../core/errors.ts";
import { decodeElements } from "../../core/host-array.ts";
import { mapStored, parseFile } from "./parse.ts";

const FIXTURES = new URL("fixtures/", import.meta.url);
const fixture = (name) => new Uint8Array(readFileSync(new URL(name, FIXTURES)));
const latin1 = (text) => Uint8Array.from(text, (character) => character.charCodeAt(0));
const archive = (pickle, more = {}) => zipSync({ "archive/data.pkl": latin1(pickle), ...more }, { level: 0 });

function safetensors(header, dataBytes = 0) {
  const text = JSON.stringify(header);
  const file = new Uint8Array(8 + text.length + dataBytes);
  new DataView(file.buffer).setBigUint64(0, BigInt(text.length), true);
  file.set(latin1(text), 8);
  return file;
}

/** The file's content, with each tensor as its dtype and nested values. */
function read(bytes) {
  return mapStored(parseFile(bytes), ({ storage, layout: { sizes, strides, offset } }) => {
    const elements = decodeElements(storage.elements(), storage.dtype);
    const at = (axis, position) =>
      axis === sizes.length
        ? Number(elements[position])
        : Array.from({ length: sizes[axis] }, (_, i) => at(axis + 1, position + i * strides[axis]));
    return { [storage.dtype]: at(0, offset) };
  });
}

const TYPED = Object.fromEntries(DTYPES.map((dtype) => [dtype, { [dtype]: [0, 1, dtype === "bool" ? 1 : 100] }]));
const BASE = [0, 4, 8].map((row) => [row, row + 1, row + 2, row + 3]);
const TRANSPOSED = [0, 1, 2, 3].map((column) => [column, column + 4, column + 8]);

describe.each(["checkpoint.pt", "checkpoint-protocol-4.pt", "checkpoint-legacy.pt"])("%s", (name) => {
  test("gives what PyTorch saved", () => {
    const { model, typed, state, plain, named, numpy, args } = read(fixture(name));
    expect(model).toEqual({
      base: { float32: BASE },
      transposed: { float32: TRANSPOSED },
      slice: {
        float32: [
          [5, 7],
          [9, 11],
        ],
      },
      expanded: {
        float32: [
          [1, 2],
          [1, 2],
        ],
      },
      scalar: { float32: -2.5 },
      empty: { float32: [] },
    });
    expect(typed).toEqual(TYPED);
    expect(state).toEqual({ 0: { betas: [0.9, 0.999] } });
    expect(plain).toEqual([null, true, -7, 70000, 2 ** 40, 2n ** 70n, Infinity, "modèle", Uint8Array.of(0, 255), [3]]);
    expect(named).toEqual([[2, 3], "float16", "cuda:1", { 4: 2 }]);
    expect(numpy).toEqual([
      0.25,
      -3,
      true,
      {
        int16: [
          [1, 3],
          [2, 4],
        ],
      },
    ]);
    expect(args).toEqual({ lr: 0.1 });
  });

  test("keeps shared storage, parameters and a key named __proto__", () => {
    const content = parseFile(fixture(name));
    expect(content.model.slice.storage).toBe(content.model.base.storage);
    expect(content.parameter).toMatchObject({ isParameter: true, requiresGrad: true });
    expect(Object.keys(content)).toContain("__proto__");
    expect(content.polluted).toBeUndefined();
  });
});

test("safetensors and NumPy files", () => {
  expect(read(fixture("typed.safetensors"))).toEqual(TYPED);
  expect(read(fixture("fortran.npy"))).toEqual({ float32: TRANSPOSED });
  expect(read(fixture("no-checksums.pt"))).toEqual({ float32: BASE });
  expect(read(fixture("arrays.npz"))).toEqual({
    big_endian: { float32: [1.5, -2] },
    tokens: { int32: [0, 65535] },
    wide: { int64: [4e9] },
    scalar: { float16: 0.5 },
  });
});

test("NumPy's arrays are read from protocol 5, and its strings from any file", () => {
  const [words, transposed] = JSON.parse('[[["cat", "modèle"], ["", "🧀"]], [["cat", ""], ["modèle", "🧀"]]]');
  expect(read(fixture("protocol-5.pt"))).toEqual({
    plain: { int16: [0, 2, 4].map((start) => [start, start + 1]) },
    fortran: { int16: [0, 1].map((start) => [start, start + 2, start + 4]) },
    permuted: { int16: [0, 2, 4].map((row) => [row, row + 1].map((start) => [start, start + 6])) },
    words: transposed,
  });
  expect(read(fixture("strings.npz"))).toEqual({
    x: { int16: [0, 1] },
    words,
    swapped: transposed,
    name: "run",
    raw: [Uint8Array.of(97, 98)],
  });
});

test("a file may start at any byte of its buffer", () => {
  const padded = Uint8Array.of(0, ...fixture("typed.safetensors"));
  expect(read(Buffer.from(padded.buffer, 1))).toEqual(TYPED);
});

const flipped = fixture("checkpoint.pt").map((byte, i) => (i === 200 ? byte ^ 1 : byte));
const tensorAt = (begin, end, shape = [1]) => ({ dtype: "F32", shape, data_offsets: [begin, end] });

test.each([
  ["is empty", new Uint8Array()],
  ['HTML or XML page ("404 Not Found")', latin1("\n<!DOCTYPE html><html><head><title>404 Not Found</title>")],
  [
    "Git LFS pointer to 548,105,171 bytes",
    latin1("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 548105171\n"),
  ],
  ['text that starts "Entry not found"', latin1("Entry not found")],
  ["index of a sharded checkpoint", latin1('{"metadata": {}, "weight_map": {}}')],
  ["whole pickled model", fixture("whole-model.pt")],
  ["needs the Python object posix.getcwd", fixture("command.pt")],
  ["not a dense one", fixture("sparse.pt")],
  ["a tensor of torch.float8_e4m3fn, which is not supported", fixture("float8.pt")],
  ["plain Python pickle", fixture("plain.pkl")],
  ["pickled Python objects", fixture("objects.npy")],
  ["zip archive of notes.txt", zipSync({ "notes.txt": latin1("hello") })],
  ["TorchScript", archive("\x80\x02N.", { "archive/constants.pkl": latin1(".") })],
  ["checksum of archive/data.pkl is wrong", flipped],
  ["contains itself", archive("\x80\x02]q\x00h\x00a.")],
  ["too large", latin1("\xff\xff\xff\x7f\0\0\0\0{")],
  ["too large", safetensors({ x: tensorAt(0, 2 ** 42, [2 ** 20, 2 ** 20]) })],
  ["overlaps another", safetensors({ x: tensorAt(0, 4), y: tensorAt(0, 4) }, 4)],
  ["unsupported dtype F8_E4M3", safetensors({ x: { ...tensorAt(0, 1), dtype: "F8_E4M3" } }, 1)],
  ["format version 2", safetensors({ __metadata__: { "brazier.checkpoint": '{"version":2}' } })],
])("refusal: %s", (message, bytes) => {
  expect(() => parseFile(bytes)).toThrow(message);
});

test.each(["checkpoint.pt", "checkpoint-legacy.pt", "typed.safetensors", "fortran.npy", "arrays.npz"])(
  "%s is called truncated wherever it is cut",
  (name) => {
    const bytes = fixture(name);
    for (let end = 9; end < bytes.length; end += 37)
      expect(() => parseFile(bytes.subarray(0, end))).toThrow("truncated");
  },
);

test("a value that a pickle shares 2^100 times is visited once", () => {
  const [left, right] = parseFile(archive(`\x80\x02]${"q\x00h\x00\x86".repeat(100)}.`));
  expect(left).toBe(right);
});

test("mutated files give a result or a deliberate error", () => {
  const random = new Random(1);
  const mutate = (original) => {
    const bytes = original.slice();
    for (let edits = random.integer(1, 3); edits > 0; edits--) {
      const [at, from] = [0, 1].map(() => random.integer(0, bytes.length - 1));
      const kind = random.next();
      if (kind < 0.2) bytes.fill(random.pick([0, 0xff, 0x39]), at, at + random.pick([1, 4, 8]));
      else if (kind < 0.6) bytes.copyWithin(at, from, from + random.integer(1, 24));
      else bytes[at] = random.integer(0, 255);
    }
    return bytes;
  };
  const nested = {
    version: 1,
    value: { object: [["a", [{ tensor: "x" }, { map: [[1, { bigint: "5" }]] }, { bytes: [1] }]]] },
  };
  const files = [
    ...readdirSync(FIXTURES).map(fixture),
    safetensors({ __metadata__: { "brazier.checkpoint": JSON.stringify(nested) }, x: tensorAt(0, 4) }, 4),
  ];
  // A checksum would stop nearly every change to a zipped pickle, so those are changed first and zipped again.
  const pickles = ["checkpoint.pt", "checkpoint-protocol-4.pt", "flagged.pt", "protocol-5.pt"].map((name) =>
    unzipSync(fixture(name)),
  );
  const rezip = (entries) =>
    zipSync({ ...entries, "archive/data.pkl": mutate(entries["archive/data.pkl"]) }, { level: 0 });
  let accepted = 0;
  for (let round = 0; round < 8000; round++) {
    const bytes = round % 4 === 0 ? rezip(random.pick(pickles)) : mutate(random.pick(files));
    try {
      mapStored(parseFile(bytes), ({ storage }) => storage.elements());
      accepted++;
    } catch (error) {
      if (!(error instanceof ArgumentError)) throw new Error(`round ${round}`, { cause: error });
    }
  }
  expect(accepted).toBeGreaterThan(200);
});
