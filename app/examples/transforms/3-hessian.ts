// A Hessian
//
// Newton's method finds the floor of Rosenbrock's valley in a few dozen
// steps, with second derivatives from torch.func.hessian.
import * as torch from "brazier";
import type { Tensor } from "brazier";
import * as play from "brazier/playground";

const { grad_and_value, hessian, vmap } = torch.func;

const dimensions = play.bySize({ tiny: 2, small: 8, large: 8 });
const steps = play.bySize({ tiny: 2, small: 24, large: 24 });

// A narrow, curved valley. Its lowest point is 0, where all x are 1.
function rosenbrock(x: Tensor): Tensor {
  const [head, tail] = [x.get(":-1"), x.get("1:")];
  const walls = tail.sub(head.square()).square().mul(100);
  return walls.add(head.sub(1).square()).sum();
}

// hessian is jacfwd(jacrev(f)): forward mode over reverse mode. Compiled,
// the function and its derivatives are one graph.
const derivatives = torch.compile((x: Tensor): Tensor[] => [
  ...grad_and_value(rosenbrock)(x),
  hessian(rosenbrock)(x),
]);

let x = torch.zeros(dimensions);
const lengths = torch.tensor([[1], [0.5], [0.25], [0.1], [0.01]]);

for (let step = 0; step < steps; step++) {
  const [slope, height, curvature] = derivatives(x);
  // A whole Newton step can overshoot, so vmap tries several lengths.
  const tries = x.sub(lengths.mul(torch.linalg.solve(curvature, slope)));
  x = tries.get(await vmap(rosenbrock)(tries).argmin().item());

  play.heatmap("Hessian", curvature);
  play.plot("Height", step, height.add(1e-12), {
    xLabel: "step",
    logY: true,
  });
}
console.log("The lowest point found:", x);
