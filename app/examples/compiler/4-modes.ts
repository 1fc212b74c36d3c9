// Compile modes
//
// The same two layers under each mode of torch.compile, with what each
// costs to compile and what it gives back.
import * as torch from "brazier";
import { nn } from "brazier";
import * as play from "brazier/playground";

const width = play.bySize({ tiny: 16, small: 256, large: 1024 });
const model = new nn.Sequential(
  new nn.Linear(width, 4 * width),
  new nn.GELU(),
  new nn.Linear(4 * width, width),
).requires_grad_(false);
const x = torch.randn([width, width]);

// reduce-overhead keeps a graph's temporaries from call to call.
const lean = torch.compile(model, { mode: "reduce-overhead" });

// max-autotune also times candidate tiles for each matrix product on
// the GPU. It does so in the background, unless warmup() waits for it.
// The playground keeps the winners, so a second run starts with them.
const tuned = torch.compile(model, { mode: "max-autotune" });
await tuned.warmup(x);

await play.benchmark("Two layers", {
  inputs: () => [x],
  variants: {
    eager: model,
    default: torch.compile(model),
    "reduce-overhead": lean,
    "max-autotune": tuned,
  },
});
