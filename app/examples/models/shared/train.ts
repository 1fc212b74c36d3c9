// The training loop of the zoo's examples.
import * as torch from "brazier";
import * as play from "brazier/playground";

/** Trains with AdamW, plots the loss, and leaves the model in eval mode. */
export async function train(
  model: torch.nn.Module,
  loss_of_batch: () => torch.Tensor,
  { steps, lr }: { steps: number; lr: number },
): Promise<void> {
  const optimizer = new torch.optim.AdamW(model.parameters(), { lr });
  for (let step = 0; step < steps; step++) {
    const loss = torch.scope(() => {
      const loss = loss_of_batch();
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      return loss.detach();
    });
    play.plot("Loss", step, await loss.item(), { xLabel: "step" });
    play.progress(step + 1, steps);
  }
  model.eval();
}
