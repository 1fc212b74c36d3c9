import * as torch from "../index.ts";
import { timedCall, upload } from "./contenders.ts";
import { checkSamples, sample } from "./expected.ts";
import { uniform } from "./problems.ts";
import type { Workload } from "./workload.ts";

const [ROWS, WIDTH, CALLS_PER_LAYER] = [4, 8, 5];

/** Traces, differentiates and compiles a deep network anew on each call. The time for each operator call should not grow with their number. */
export const compileTime = (calls: number): Workload => ({
  name: `compile-${calls}`,
  detail: `compiling ${calls} operator calls and their gradients, for each call`,
  scales: [],
  prepare() {
    const layers = calls / CALLS_PER_LAYER;
    const [start, matrix] = [uniform([ROWS, WIDTH], 1), uniform([WIDTH, WIDTH], 2)];
    const layer = (row: readonly number[]): number[] => {
      const sums = row.map((_, j) => row.reduce((sum, value, i) => sum + value * matrix.data[i * WIDTH + j], 0));
      const total = sums.reduce((sum, value) => sum + Math.exp(Math.tanh(value)), 0);
      return row.map((value, j) => value + Math.exp(Math.tanh(sums[j])) / total / layers);
    };
    const at = (index: number): number => {
      let row = [...start.data.subarray(index - (index % WIDTH))].slice(0, WIDTH);
      for (let count = 0; count < layers; count++) row = layer(row);
      return row[index % WIDTH];
    };
    return {
      operations: calls,
      check: checkSamples(ROWS * WIDTH, sample({ count: ROWS * WIDTH, at }), 1e-3),
      variants: {
        compiled() {
          const x = upload(start);
          const weights = Array.from({ length: layers }, () => upload(matrix).requires_grad_());
          const network = (): torch.Tensor =>
            weights.reduce((h, w) => h.add(h.matmul(w).tanh().softmax(-1).div(layers)), x);
          return timedCall(() => {
            const y = torch.compile(network)();
            torch.autograd.grad(y, weights, x);
            return y;
          }, [x, ...weights]);
        },
      },
    };
  },
});
