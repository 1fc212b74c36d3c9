// Kernels 1: vector add
//
// Write your first GPU kernel in the block language that the compiler
// itself emits, check it, and race it against torch.add.
//
// Open the Kernels panel to see the WGSL or WebAssembly that it became.
import * as torch from "brazier";
import type { Tensor } from "brazier";
import * as tl from "brazier/lang";
import * as play from "brazier/playground";

// A kernel is launched as a grid of programs. Each program works on
// whole blocks; the compiler deals their elements out to threads.
const add_kernel = tl.kernel(
  "add",
  {
    x: tl.pointer, // a tensor, seen as a flat run of elements
    y: tl.pointer,
    out: tl.pointer,
    n: tl.int32, // a number that may change at each launch
    BLOCK: tl.constexpr, // a number that is built into the code
  },
  ({ x, y, out, n, BLOCK }) => {
    // Program 0 takes the first BLOCK elements, program 1 the next...
    const start = tl.program_id(0).mul(BLOCK);
    const offsets = start.add(tl.arange(0, BLOCK));

    // ...and the last one may hang over the end. Try it without the
    // mask: the error names the index that was out of range.
    const mask = offsets.lt(n);

    const a = tl.load(x.add(offsets), { mask });
    const b = tl.load(y.add(offsets), { mask });
    tl.store(out.add(offsets), a.add(b), { mask });
  },
);

function add(x: Tensor, y: Tensor): Tensor {
  const out = torch.empty_like(x);
  const n = x.numel();
  const BLOCK = 1024;
  add_kernel.launch([tl.cdiv(n, BLOCK)], { x, y, out, n, BLOCK });
  return out;
}

// ---- Check ----

const x = torch.randn([9843]);
const y = torch.randn([9843]);
if (!(await torch.equal(add(x, y), x.add(y)))) {
  throw new Error("The kernel disagrees with torch.add");
}
console.log("The kernel agrees with torch.add.");

// ---- Race ----

// Both move 12 bytes for each element, so memory sets the pace.
await play.benchmark("Vector add", {
  sizeLabel: "elements",
  sizes: play.bySize({
    tiny: [2 ** 12],
    small: [2 ** 16, 2 ** 18, 2 ** 20],
    large: [2 ** 18, 2 ** 21, 2 ** 24],
  }),
  inputs: (n) => [torch.randn([n]), torch.randn([n])],
  variants: { "torch.add": (x: Tensor, y: Tensor) => x.add(y), ours: add },
});
