// Tensors and gradients
//
// PyTorch's names in TypeScript: making, indexing and reading tensors,
// and fitting a curve with autograd.
import * as torch from "brazier";
import * as play from "brazier/playground";

// Keyword arguments go in one object at the end.
const a = torch.arange(6, { dtype: torch.float32 }).view(2, 3);
console.log(a);

// There is no operator overloading: a @ a.T + 1 is written with methods.
// After a run, each line shows the shape that it produced.
const gram = a.matmul(a.t()).add(1);

// gram[:, -1] is get(":", -1).
console.log(gram.get(":", -1));

// Work is queued on the device. Only reading a value needs an await.
console.log("The sum is", await gram.sum().item());

// Fit a cubic to a sine by gradient descent.
const x = torch.linspace(-3, 3, 60);
const powers = torch.stack([x.pow(0), x, x.pow(2), x.pow(3)], 1);
const weights = torch.zeros([4], { requires_grad: true });
const optimizer = new torch.optim.Adam([weights], { lr: 0.03 });

for (
  let step = 0;
  step < play.bySize({ tiny: 5, small: 200, large: 200 });
  step++
) {
  const loss = powers.matmul(weights).sub(x.sin()).square().mean();
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
  // A chart takes tensors, and reads them without holding up the loop.
  play.plot("Loss", step, loss, { xLabel: "step", logY: true });
}

console.log(weights);
play.plot("Fit", x, { sine: x.sin(), cubic: powers.matmul(weights) });
