import { afterAll, beforeAll, describe, it } from "vitest";
import * as torch from "../index.ts";
import type { TensorIndex } from "../torch/tensor/indexing.ts";
import { SETUPS } from "../testing/index.ts";
import { replaySeeded, SEEDED, type SeededCase } from "./testing/seeded.ts";

type Tensor = torch.Tensor;

/** The recordings hold complex numbers as pairs. */
function withPairs(name: string, takesPairs: boolean) {
  const call = name.split(".").reduce((holder, key) => holder[key], torch);
  const withoutFlag = (arg) =>
    arg?.complex ? Object.fromEntries(Object.entries(arg).filter(([key]) => key !== "complex")) : arg;
  return (x: Tensor, ...args) => {
    const input = takesPairs ? torch.complex(x.select(-1, 0), x.select(-1, 1)) : x;
    const result = call(input, ...args.map((arg) => (torch.is_tensor(arg) ? arg : withoutFlag(arg))));
    return result.is_complex() ? torch.view_as_real(result) : result;
  };
}

const calls = {
  ...Object.fromEntries([
    ...["fft.rfft", "fft.rfft2", "fft.ihfft", "stft"].map((name) => [name, withPairs(name, false)]),
    ...["fft.fft", "fft.ifft", "fft.fftn", "fft.irfft", "fft.irfft2", "istft"].map((name) => [
      name,
      withPairs(name, true),
    ]),
  ]),
  get: (x: Tensor, indices: TensorIndex[]) => x.get(...indices),
  set(x: Tensor, indices: TensorIndex[], value: Tensor | number) {
    const copy = x.clone();
    copy.set(indices, value);
    return copy;
  },
  "mode.values": (x: Tensor) => x.mode().values,
  "squared.svd": (x: Tensor) => torch.linalg.svd(x, false).map((part) => part.square()),
  "squared.eigh": (x: Tensor) => torch.linalg.eigh(x).map((part) => part.square()),
  whole_linspace: (start: number, end: number, steps: number) => torch.linspace(start, end, steps, { dtype: "int64" }),
  async sparse_product(rows: Tensor, columns: Tensor, values: Tensor, dense: Tensor, reduce: "sum") {
    const indices = torch.stack([rows.pow(3).floor_divide(1000), columns]);
    return torch.sparse.mm(
      await torch.sparse_coo_tensor(indices, values, [28, dense.size(0)]).to_sparse_csr(),
      dense,
      reduce,
    );
  },
};

const titleOf = ({ op, args }: SeededCase): string =>
  `${op} ${JSON.stringify(args, (_, value) => (value?.made ? `${value.made.dtype}[${value.made.shape}]` : value))}`;

/**
 * Every case runs in eager mode on the CPU. Building shaders is slow on a software adapter, so the other setups take
 * one case in so many, and each a different one. EXHAUSTIVE=1 runs them all.
 */
function isSampled(device: string, mode: string, group: string, position: number): boolean {
  const period = device === "cpu" ? (mode === "eager" ? 1 : 3) : group === "sparse" ? 4 : 14;
  return Boolean(process.env.EXHAUSTIVE) || (position + (mode === "eager" ? 8 : 5)) % period === 0;
}

describe.each(SETUPS)("on $device, $mode, as PyTorch", ({ device, mode, wrap }) => {
  beforeAll(() => torch.set_default_device(device));
  afterAll(() => torch.set_default_device("cpu"));

  describe.each(Object.entries(SEEDED))("%s", (group, cases) => {
    cases.forEach((recorded, position) => {
      const strided = group !== "millions" && position % 2 === 0;
      if (!isSampled(device, mode, group, position)) return;
      it(`${titleOf(recorded)}${strided ? ", strided" : ""}`, { timeout: 120_000 }, () =>
        replaySeeded(recorded, { calls, wrap, strided }),
      );
    });
  });
});
