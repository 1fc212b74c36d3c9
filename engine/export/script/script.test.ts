/** What is found in a script, and what is refused. `npm run check:export` lets PyTorch continue such scripts. */
import { strFromU8, unzipSync } from "fflate";
import { expect, it } from "vitest";
import * as torch from "../../index.ts";
import { exportScript } from "./index.ts";

const { nn, optim, distributed } = torch;
const [F, schedulers] = [nn.functional, optim.lr_scheduler];
const { fully_shard } = distributed.fsdp;
const mesh = distributed.init_device_mesh("cpu", [2]);
const twoLayers = () => new nn.Sequential(new nn.Linear(4, 6), new nn.Tanh(), new nn.Linear(6, 2));

async function filesOf(script: () => unknown, plan?: string): Promise<Record<string, Uint8Array>> {
  return unzipSync((await exportScript(async () => void (await script()), plan)).bytes);
}
const trainFileOf = async (script: () => unknown, plan?: string): Promise<string> =>
  strFromU8((await filesOf(script, plan))["train.py"]);

interface Parts {
  readonly model: ReturnType<typeof twoLayers>;
  readonly optimizer: torch.optim.Optimizer;
  /** Clears the gradients, and makes new ones. */
  readonly backward: (scale?: number, size?: number) => void;
}

/** Runs `body` for each of six steps. */
const looping = (setUp: (parts: Parts) => (step: number) => unknown) => (): void => {
  const model = fully_shard(twoLayers(), { mesh });
  const optimizer = new optim.Adam(model.parameters(), { lr: 0.5 });
  const backward = (scale = 1, size = 4): void => {
    optimizer.zero_grad();
    model(torch.randn(size, 4)).sum().mul(scale).backward();
  };
  const body = setUp({ model, optimizer, backward });
  for (let step = 0; step < 6; step++) body(step);
};

it("exports the clipping, the scheduler and the optimizer's state", async () => {
  const files = await filesOf(
    looping(({ model, optimizer, backward }) => {
      const scheduler = new schedulers.CosineAnnealingLR(optimizer, 3);
      return (step) => {
        backward(1 / 8);
        nn.utils.clip_grad_norm_(model.parameters(), 0.25);
        optimizer.step();
        if (step % 2 === 1) scheduler.step();
      };
    }),
  );
  const source = strFromU8(files["train.py"]);
  expect(source).toContain("return ranks.total(model(input_0).sum()) * 0.125");
  expect(source).toContain("nn.utils.clip_grad_norm_(model.parameters(), 0.25)");
  expect(source).toContain("torch.optim.Adam(model.parameters(), lr=0.5)");
  expect(source).toMatch(
    /CosineAnnealingLR\(optimizer, T_max=3, eta_min=0\)[^]*last_epoch=3[^]*\[\(scheduler, 2, 0\)\]/,
  );
  expect(source).not.toContain("HashStore");
  const state = torch.load(files["optimizer.safetensors"]);
  expect([await state["0.weight.step"].item(), state["0.weight.exp_avg"].shape]).toEqual([6, [6, 4]]);
  expect(Object.keys(torch.load(files["batches.safetensors"]))).toHaveLength(6);
});

it("passes over an epoch's smaller last batch, and takes gradients that are filled with zeros", async () => {
  const files = await filesOf(
    looping(({ model, optimizer }) => (step) => {
      const size = step % 3 === 2 ? 2 : 4;
      optimizer.zero_grad(false);
      model(torch.randn(size, 4)).sum().div(size).backward();
      optimizer.step();
    }),
  );
  expect(strFromU8(files["train.py"])).toContain(".sum()) / 4");
  expect(Object.keys(torch.load(files["batches.safetensors"]))).toHaveLength(4);
});

it("keeps autocast, and takes the last phase of training", async () => {
  const source = await trainFileOf(() => {
    const model = twoLayers();
    for (const optimizer of [new optim.Adam(model.parameters()), new optim.SGD(model.parameters(), { lr: 0.125 })]) {
      optimizer.zero_grad();
      torch.autocast("cpu", { dtype: torch.bfloat16 }, () => model(torch.randn(4, 4)).float().mean()).backward();
      optimizer.step();
    }
  });
  expect(source).toContain("with torch.autocast(device.type, torch.bfloat16):");
  expect(source).toContain("torch.optim.SGD(model.parameters(), lr=0.125)");
});

it("takes a teacher's call into the step, but not features that were computed once", async () => {
  const source = await trainFileOf(() => {
    const [model, teacher] = [twoLayers(), new nn.Linear(4, 2)];
    const features = torch.no_grad(() => new nn.Bilinear(1, 1, 4)(torch.randn(12, 1), torch.randn(12, 1)));
    const optimizer = new optim.SGD(model.parameters());
    for (let step = 0; step < 3; step++) {
      const x = features.narrow(0, 4 * step, 4);
      optimizer.zero_grad();
      F.mse_loss(
        model(x),
        torch.no_grad(() => teacher(x)),
      ).backward();
      optimizer.step();
    }
  });
  expect(source).toMatch(/with torch.no_grad\(\):\s+\w+ = model.linear\(input_0\)/);
  expect(source).not.toContain("bilinear");
});

it("takes the plan on screen, which is the first unless another is chosen", async () => {
  const script = (): void => {
    twoLayers()(torch.randn(4, 4)).sum().backward();
    for (const size of [2, 4]) {
      const model = fully_shard(twoLayers(), { mesh: distributed.init_device_mesh("cpu", [size]) });
      distributed.plan(model, () => model(torch.randn(4, 4)).sum());
    }
  };
  expect(await trainFileOf(script)).toContain("MESH_SHAPE = (2,)");
  expect(await trainFileOf(script, "Sequential on 4")).toContain("MESH_SHAPE = (4,)");
});

it("keeps the schedule of an optimizer that has not stepped, whose rate is a tensor", async () => {
  const source = await trainFileOf(() => {
    const model = fully_shard(twoLayers(), { mesh });
    const optimizer = new optim.SGD(model.parameters(), { lr: torch.tensor(0.5) });
    new schedulers.LambdaLR(optimizer, (step) => Math.min(step / 4, 1));
    distributed.plan(model, () => model(torch.randn(4, 4)).sum());
  });
  expect(source).toMatch(/SGD\(model.parameters\(\), lr=0.5\)[^]*LambdaLR\(optimizer, lr_lambda=tabulated\(0\)\)/);
});

it("exports without weights a plan that is too large to build", async () => {
  const build = () => fully_shard(new nn.Sequential(new nn.Linear(2 ** 15, 2 ** 15)), { mesh });
  const files = await filesOf(() => distributed.plan(build, (model) => model(torch.ones(2, 2 ** 15)).mean()));
  expect(files).not.toHaveProperty(["model.safetensors"]);
  expect(strFromU8(files["model.py"])).toMatch(/import Path[^]*nn.Linear\(32768, 32768\)/);
});

class Halving extends schedulers.LRScheduler {
  get_lr(): number[] {
    return this.base_lrs.map((rate) => rate / 2 ** this.last_epoch);
  }
}

it.each<[RegExp, Parameters<typeof looping>[0]]>([
  [
    /sets the optimizer's lr by hand/,
    ({ optimizer, backward }) =>
      (step) => (backward(), (optimizer.param_groups[0].lr = 1 / (step + 1)), optimizer.step()),
  ],
  [
    /not computed alike.*mul/,
    ({ optimizer, backward }) =>
      (step) => (backward(step + 2), optimizer.step()),
  ],
  [
    /changes a parameter by hand, with clamp_/,
    ({ model, optimizer, backward }) =>
      () => (backward(), optimizer.step(), torch.no_grad(() => model.parameters()[0].clamp_(-1, 1))),
  ],
  [
    /changes a parameter by hand, with sub_/,
    ({ model, backward }) =>
      () => (
        backward(),
        torch.no_grad(() => model.parameters().forEach((each) => each.sub_(each.grad as torch.Tensor)))
      ),
  ],
  [
    /changes a gradient by hand, with mul_/,
    ({ model, optimizer, backward }) =>
      () => (backward(), model.parameters()[0].grad?.mul_(2), optimizer.step()),
  ],
  [
    /assigns to a parameter's grad/,
    ({ model, optimizer, backward }) =>
      () => {
        backward();
        const [weight] = model.parameters();
        weight.grad = weight.grad?.sign() ?? null;
        optimizer.step();
      },
  ],
  [
    /does not clip the gradients alike/,
    ({ model, optimizer, backward }) =>
      (step) => (backward(), nn.utils.clip_grad_norm_(model.parameters(), step + 1), optimizer.step()),
  ],
  [
    /keeps gradients from one step/,
    ({ model, optimizer }) =>
      () => (model(torch.randn(4, 4)).sum().backward(), optimizer.step()),
  ],
  [
    /backward\(\) is given gradients/,
    ({ model, optimizer }) =>
      () => (optimizer.zero_grad(), model(torch.randn(4, 4)).backward(torch.ones(4, 2)), optimizer.step()),
  ],
  [
    /a batch of 3 does not divide evenly among 2/,
    ({ optimizer, backward }) =>
      () => (backward(1, 3), optimizer.step()),
  ],
  [
    /two optimizers take turns/,
    ({ model, optimizer, backward }) => {
      const second = new optim.SGD(model.parameters().slice(0, 1));
      return () => (backward(), optimizer.step(), second.step());
    },
  ],
  [
    /ReduceLROnPlateau follows a metric/,
    ({ optimizer, backward }) => {
      const scheduler = new schedulers.ReduceLROnPlateau(optimizer);
      return () => (backward(), optimizer.step(), scheduler.step(1));
    },
  ],
  [
    /StepLR is not stepped once in every so many/,
    ({ optimizer, backward }) => {
      const scheduler = new schedulers.StepLR(optimizer, 1);
      return (step) => (backward(), optimizer.step(), step !== 3 && scheduler.step());
    },
  ],
  [
    /no scheduler Halving/,
    ({ optimizer, backward }) => {
      const scheduler = new Halving(optimizer);
      return () => (backward(), optimizer.step(), scheduler.step());
    },
  ],
  [
    /carries a tensor from one step to the next/,
    ({ model, optimizer }) => {
      let state = torch.zeros(4, 2);
      return () => {
        const output = model(torch.randn(4, 4)).add(state);
        state = output.detach();
        optimizer.zero_grad();
        output.sum().backward();
        optimizer.step();
      };
    },
  ],
])("refuses a loop: %s", async (message, setUp) => {
  await expect(filesOf(looping(setUp))).rejects.toThrow(message);
});

it("refuses a GradScaler, plain tensors as weights, and a script without a model", async () => {
  const scaled = (): void => {
    const [model, scaler] = [twoLayers(), new torch.amp.GradScaler("cpu")];
    const optimizer = new optim.SGD(model.parameters());
    scaler.scale(F.mse_loss(model(torch.randn(4, 4)), torch.ones(4, 2))).backward();
    scaler.step(optimizer);
  };
  await expect(filesOf(scaled)).rejects.toThrow(/GradScaler/);
  const plain = (): void => {
    const [frozen, weight] = [twoLayers().requires_grad_(false), torch.ones(2).requires_grad_()];
    const optimizer = new optim.SGD([weight]);
    frozen(torch.randn(4, 4)).mul(weight).sum().backward();
    optimizer.step();
  };
  await expect(filesOf(plain)).rejects.toThrow(/trains no nn.Parameter/);
  await expect(filesOf(() => torch.ones(2))).rejects.toThrow(/nothing to export/);
});
