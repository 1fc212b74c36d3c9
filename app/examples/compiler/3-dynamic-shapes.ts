// Dynamic shapes
//
// One graph for many sizes: how a size becomes a symbol, and the guards
// under which the graph is reused.
//
// After the run, pick each function in the Graph panel. Symbols show in
// the shapes as s0, s1, and the guards stand below the graph.
import * as torch from "brazier";
import type { Tensor } from "brazier";

// Pools pairs of positions, so the length has to be even.
function pool(x: Tensor): Tensor {
  return x.view(-1, 2, 8).softmax(1).amax(1);
}

// Each copy has its own name, to tell them apart in the panel.
const automatic = torch.compile(function automatic(x: Tensor) {
  return pool(x);
});
const dynamic = torch.compile(
  function dynamic(x: Tensor) {
    return pool(x);
  },
  { dynamic: true },
);
const fixed = torch.compile(
  function fixed(x: Tensor) {
    return pool(x);
  },
  { dynamic: false },
);

// By default the first graph has constant sizes, and the second makes a
// symbol of what changed. dynamic: true starts with symbols, and false
// builds a graph for each size.
for (const length of [4, 6, 10, 12]) {
  const x = torch.randn([length, 8]);
  automatic(x);
  dynamic(x);
  fixed(x);
}

// If you know which size will vary, say so before the first call.
const marked = torch.randn([4, 8]);
torch.compiler.mark_dynamic(marked, 0);
console.log(torch.compile(pool)(marked).shape);
