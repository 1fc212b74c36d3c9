import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import * as torch from "../../index.ts";

// Release 0.1.0 saved it after two steps, with the losses of its next three.
const { files, schedule, tuning, losses } = torch.load(
  readFileSync(new URL("fixtures/run-1.safetensors", import.meta.url)),
);

it("resumes from a distributed checkpoint and a schedule of version 1", async () => {
  const model = new torch.nn.Linear(3, 4);
  const optimizer = new torch.optim.AdamW(model.parameters());
  const scheduler = new torch.optim.lr_scheduler.MultiStepLR(optimizer, []);
  const state = { model, optimizer, epoch: 0 };
  torch.distributed.checkpoint.load(state, files);
  scheduler.load_state_dict(schedule);
  expect([state.epoch, losses.length]).toEqual([2, 3]);
  for (const expected of losses) {
    const loss = model(torch.ones(2, 3)).square().sum();
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    scheduler.step();
    expect(await loss.item()).toBeCloseTo(expected, 5);
  }
});

it("opens a tuning cache of version 1", () => {
  const choices = { "a GPU 1x2y 64,64": "tile 64×64, 1 splits" };
  torch.compiler.load_cache_artifacts(JSON.stringify({ ...JSON.parse(tuning), choices }));
  expect(JSON.parse(torch.compiler.save_cache_artifacts()).choices).toEqual(choices);
});
