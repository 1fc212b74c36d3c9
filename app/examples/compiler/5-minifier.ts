// A back end of your own, and the minifier
//
// Rewrite the captured graph with a wrong rule, then let the minifier
// cut 80 operator calls down to the few that show the fault.
import * as torch from "brazier";
import * as play from "brazier/playground";

function model(x: torch.Tensor): torch.Tensor {
  let y = x;
  for (let step = 0; step < 20; step++) {
    y = step === 18 ? y.sub(9).abs() : y.sin().add(2);
    y = y.mul(0.5).add(x);
  }
  return y;
}

// A back end gets the graph, and returns the function to run. This one
// takes abs for relu, which holds only until a value is negative.
const backend: torch.compiler.CustomBackend = (module) => {
  for (const node of module.graph.nodes) {
    if (node.op === "call_function" && node.target === "abs") {
      node.target = "relu";
    }
  }
  return module.forward;
};

const x = torch.tensor([0.1, 0.7]);
const found = await torch.compiler.minify(model, [x], { backend });
if (found) {
  console.log(`${found.fault}. Calls left: ${found.calls}`);
  // It is a whole program: paste it into a new project and run it.
  console.log(found.script);
  await play.saveFile("minified.txt", found.script);
}
