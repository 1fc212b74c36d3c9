// Graph breaks and recompiles
//
// What makes torch.compile split a graph or build a new one. Each
// reason appears on the line that caused it.
import * as torch from "brazier";

// Reading a value needs all the work before it, so the graph ends there
// and a second one starts. The Graph panel lists both.
async function clipByNorm(x: torch.Tensor): Promise<torch.Tensor> {
  const norm = x.square().sum().sqrt();
  if ((await norm.item()) > 1) return x.div(norm);
  return x;
}

// The same result with no read: one graph, and the device never waits.
function clipOnDevice(x: torch.Tensor): torch.Tensor {
  const norm = x.square().sum().sqrt();
  return x.div(norm.clamp({ min: 1 }));
}

const broken = torch.compile(clipByNorm);
const whole = torch.compile(clipOnDevice, { fullgraph: true });
console.log(await broken(torch.tensor([3, 4])));
console.log(whole(torch.tensor([3, 4])));

// A size is a constant until it changes. Then it becomes a symbol, and
// the new graph serves the sizes that follow.
for (const length of [3, 5, 7]) whole(torch.randn([length]));
