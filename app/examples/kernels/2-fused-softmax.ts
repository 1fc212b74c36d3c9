// Kernels 2: fused softmax
//
// Five operators make five trips to memory. One kernel that keeps each
// row on the chip makes one.
import * as torch from "brazier";
import type { Tensor } from "brazier";
import * as tl from "brazier/lang";
import * as play from "brazier/playground";

function naive_softmax(x: Tensor): Tensor {
  const weights = x.sub(x.amax(1, true)).exp();
  return weights.div(weights.sum(1, true));
}

const softmax_kernel = tl.kernel(
  "softmax",
  { x: tl.pointer, out: tl.pointer, n: tl.int32, BLOCK: tl.constexpr },
  ({ x, out, n, BLOCK }) => {
    // One program for each row. A block's length is a power of two, so
    // it is longer than the row, and a mask hides the rest.
    const columns = tl.arange(0, BLOCK);
    const mask = columns.lt(n);
    const offsets = tl.program_id(0).mul(n).add(columns);

    // The padding is -Infinity: never the maximum, and exp makes it 0.
    const row = tl.load(x.add(offsets), { mask, other: -Infinity });

    // A reduction is where the threads of a program talk to each other.
    const weights = tl.exp(row.sub(tl.max(row)));
    tl.store(out.add(offsets), weights.div(tl.sum(weights)), { mask });
  },
);

function softmax(x: Tensor): Tensor {
  const [rows, n] = x.shape;
  const out = torch.empty_like(x);
  const BLOCK = tl.next_power_of_2(n);
  // About 16 elements a thread, so that the row fits in registers.
  const threads = Math.min(256, Math.max(32, BLOCK / 16));
  softmax_kernel.launch([rows], { x, out, n, BLOCK }, { threads });
  return out;
}

// ---- Check ----

const x = torch.randn([23, 181]);
if (!(await torch.allclose(softmax(x), x.softmax(1)))) {
  throw new Error("The kernel disagrees with torch.softmax");
}
console.log("The kernel agrees with torch.softmax.");

// ---- Race ----

const rows = play.bySize({ tiny: 16, small: 256, large: 8192 });
await play.benchmark("Softmax", {
  sizeLabel: "columns",
  sizes: play.bySize({
    tiny: [128],
    small: [256, 1024, 4096],
    large: [256, 1024, 4096],
  }),
  inputs: (n) => [torch.randn([rows, n])],
  variants: {
    "torch.softmax": (x: Tensor) => x.softmax(1),
    "five operators": naive_softmax,
    ours: softmax,
  },
});
