/** Training scripts, which the export check exports as the playground does, and lets PyTorch continue. */
import * as torch from "../../../engine/index.ts";
import { batches, SHARDINGS, smallGpt } from "../../../engine/torch/distributed/testing/gpt.ts";

const { nn, optim, distributed } = torch;
const [F, schedulers] = [nn.functional, optim.lr_scheduler];
type Tensor = torch.Tensor;
type Module = torch.nn.Module;
type Optimizer = torch.optim.Optimizer;
type Layer = Module & ((x: Tensor) => Tensor);

export interface Script {
  readonly name: string;
  readonly ranks: number;
  /** How many steps it takes before the export. */
  readonly steps: number;
  /** The plan on screen. */
  readonly plan?: string;
  /** Whether train.py is started by itself, and not by the driver that saves the time of importing torch. */
  readonly runsAlone?: boolean;
  /** Starts afresh, and gives the loss of each step. */
  run(steps: number): Promise<number[]>;
}

const mesh = distributed.init_device_mesh("cpu", [2]);
const WRAPPERS = {
  FSDP: <M extends Module>(model: M): M => distributed.fsdp.fully_shard(model, { mesh }),
  DDP: <M extends Module>(model: M): M =>
    new nn.parallel.DistributedDataParallel(model, { device_mesh: mesh }) as unknown as M,
};
type Wrap = typeof WRAPPERS.FSDP;

interface Batch {
  readonly x: Tensor;
  readonly y: Tensor;
  /** Some are ignored, more of them in the first rank's half. */
  readonly labels: Tensor;
}

/** The export holds the batches of the last ten steps, so five of them in turn go on in the same order. */
function data(): Batch[] {
  return Array.from({ length: 5 }, () => ({
    x: torch.randn(8, 4),
    y: torch.randn(8, 3),
    labels: torch.randint(0, 3, [8]).masked_fill(torch.arange(8).lt(3), -100),
  }));
}

const twoLayers = (): Layer => new nn.Sequential(new nn.Linear(4, 7), new nn.Tanh(), new nn.Linear(7, 3));

interface Training {
  readonly optimizer: Optimizer;
  loss(batch: Batch): Tensor;
  /** What comes between the backward pass and the optimizer's step, and after that. */
  clip?(): unknown;
  after?(step: number): unknown;
  readonly accumulation?: number;
}

async function train({ optimizer, accumulation = 1, ...parts }: Training, steps: number): Promise<number[]> {
  const [all, losses] = [data(), [] as number[]];
  for (let step = 0; step < steps; step++) {
    optimizer.zero_grad();
    let total = 0;
    for (let part = 0; part < accumulation; part++) {
      const loss = torch.scope(() => parts.loss(all[(step * accumulation + part) % all.length]));
      loss.backward();
      total += await loss.item();
    }
    parts.clip?.();
    optimizer.step();
    parts.after?.(step);
    losses.push(total);
  }
  return losses;
}

const script = (name: string, setUp: () => Training, rest: Partial<Script> = {}): Script => ({
  name,
  ranks: 2,
  steps: 10,
  run: (steps) => (torch.manual_seed(5), train(setUp(), steps)),
  ...rest,
});

const underBoth = (name: string, setUp: (wrap: Wrap) => Training, rest?: Partial<Script>): Script[] =>
  Object.entries(WRAPPERS).map(([kind, wrap]) => script(`Script: ${name}, ${kind}`, () => setUp(wrap), rest));

function wholeStep(wrap: Wrap): Training {
  const model = wrap(twoLayers());
  const optimizer = new optim.AdamW(model.parameters(), { lr: 0.05 });
  const scheduler = new schedulers.CosineAnnealingLR(optimizer, 10);
  return {
    optimizer,
    loss: ({ x, y }) => model(x).sub(y).square().sum().div(8),
    clip: () => nn.utils.clip_grad_norm_(model.parameters(), 0.5),
    after: () => scheduler.step(),
  };
}

const LOSSES: Record<string, (output: Tensor, batch: Batch, model: Module) => Tensor> = {
  "a sum, a mean and a penalty": (output, { y }, model) =>
    F.mse_loss(output, y, { reduction: "sum" })
      .mul(0.1)
      .add(output.abs().mean())
      .add(model.parameters()[0].square().sum().mul(0.05)),
  "a root, a maximum and a variance": (output, { y }) =>
    F.mse_loss(output, y).sqrt().add(output.max().mul(0.1)).add(output.var(0).sum()),
  "ignored and weighted labels": (output, { labels }) =>
    F.cross_entropy(output, labels).add(
      F.cross_entropy(output, labels, { weight: torch.tensor([0.5, 1, 2]), label_smoothing: 0.1 }),
    ),
  "rolls and flips": (output, { y }) =>
    output
      .roll(1, 1)
      .flip(-1)
      .mul(y)
      .add(output.roll(1, 0).mul(output.flip(0)))
      .mean(),
  "a write in place": (output, { y }) =>
    output.mul(2).scatter_(1, y.argmax(1, true), 1).index_add_(0, y.argmax(1), output.sin()).square().sum().div(24),
  "pairs of examples": (output, { y }) => F.cross_entropy(output.matmul(y.t()), torch.arange(8)),
  "a softmax over the batch": (output, { y }) => output.softmax(0).mul(y).view(24).cumsum(0).mean(),
};

/** Its loss is inside, divides by the batch size, and leaves a layer unused. */
class Normalized extends nn.Module {
  first = new nn.Sequential(new nn.Linear(4, 6, { bias: false }), new nn.BatchNorm1d(6), new nn.ReLU(true));
  rnn = new nn.GRU(2, 3, { batch_first: true });
  unused = new nn.Linear(2, 2);
  criterion = new nn.CrossEntropyLoss();

  override forward(x: Tensor, y: Tensor, labels: Tensor): Tensor {
    const size = x.size(0);
    const output = this.rnn(this.first(x).view(size, 3, 2))[0].get(":", -1);
    const weights = torch.arange(size).add(1).div(size).unsqueeze(1).mul(torch.ones(size, 3));
    return output.sub(y).square().mul(weights).sum().div(size).add(this.criterion(output, labels));
  }
}

const OPTIMIZERS: Record<string, (parameters: Tensor[]) => [Optimizer, (step: number) => unknown]> = {
  "SGD and OneCycleLR"(parameters) {
    const optimizer = new optim.SGD(parameters, { lr: 0.1, momentum: 0.9, dampening: 0.1 });
    const scheduler = new schedulers.OneCycleLR(optimizer, 0.3, { total_steps: 25 });
    return [optimizer, () => scheduler.step()];
  },
  "Adam and a warm-up by LambdaLR"(parameters) {
    const groups = [{ params: parameters.slice(0, 2), lr: 0.01 }, { params: parameters.slice(2) }];
    const optimizer = new optim.Adam(groups, { lr: 0.05, amsgrad: true });
    const scheduler = new schedulers.LambdaLR(optimizer, (step) => Math.min((step + 1) / 14, 14 / (step + 1)));
    return [optimizer, () => scheduler.step()];
  },
  "NAdam and StepLR every third step"(parameters) {
    const optimizer = new optim.NAdam(parameters, { lr: 0.05 });
    const scheduler = new schedulers.StepLR(optimizer, 2, 0.5);
    return [optimizer, (step) => step % 3 === 2 && scheduler.step()];
  },
  "RAdam and SequentialLR"(parameters) {
    const optimizer = new optim.RAdam(parameters, { lr: 0.1 });
    const parts = [
      new schedulers.LinearLR(optimizer, 0.1, 1, 6),
      new schedulers.PolynomialLR(optimizer, 12, 2),
      new schedulers.CosineAnnealingWarmRestarts(optimizer, 2, 2),
    ];
    const scheduler = new schedulers.SequentialLR(optimizer, parts, [6, 13]);
    return [optimizer, () => scheduler.step()];
  },
  "RMSprop and CyclicLR"(parameters) {
    const optimizer = new optim.RMSprop(parameters, { momentum: 0.5, centered: true });
    const scheduler = new schedulers.CyclicLR(optimizer, 0.001, 0.01, 3, { scale_fn: (cycle) => 1 / cycle });
    return [optimizer, () => scheduler.step()];
  },
  "Adagrad and ChainedScheduler"(parameters) {
    const optimizer = new optim.Adagrad(parameters, { lr: 0.2, lr_decay: 0.01 });
    const parts = [new schedulers.ConstantLR(optimizer, 0.5, 12), new schedulers.MultiStepLR(optimizer, [4, 15], 0.5)];
    const scheduler = new schedulers.ChainedScheduler(parts);
    return [optimizer, () => scheduler.step()];
  },
  "Adamax and two schedulers"(parameters) {
    const optimizer = new optim.Adamax(parameters, { lr: 0.05 });
    const both = [
      new schedulers.ExponentialLR(optimizer, 0.9),
      new schedulers.MultiplicativeLR(optimizer, (epoch) => 1 + 1 / epoch),
    ];
    return [optimizer, () => both.forEach((scheduler) => scheduler.step())];
  },
  Adadelta: (parameters) => [new optim.Adadelta(parameters, { lr: 5 }), () => undefined],
};

/** It trains an unsharded model first, and plans another before its own. */
function amongOthers(): Training {
  const [other, model] = [twoLayers(), WRAPPERS.FSDP(twoLayers())];
  other(torch.randn(8, 4)).sum().backward();
  distributed.plan(WRAPPERS.DDP(twoLayers()), (each) => each(torch.randn(8, 4)).sum(), { name: "another" });
  distributed.plan(model, () => model(torch.randn(8, 4)).sum(), { name: "on screen" });
  return { optimizer: new optim.SGD(model.parameters(), { lr: 0.1 }), loss: ({ x, y }) => F.l1_loss(model(x), y) };
}

/** Without steps it only plans. With them it trains as `train.py` does by default. */
const onlyPlans = (kind: string, wrap: Wrap, builds: boolean): Script => ({
  name: `Script: only a plan, ${kind}`,
  ranks: 2,
  steps: 0,
  async run(steps) {
    const build = (): Layer => (torch.manual_seed(5), wrap(twoLayers()));
    const loss = (model: Layer): Tensor =>
      F.mse_loss(model(torch.arange(32).float().view(8, 4).sin()), torch.ones(8, 3));
    if (steps === 0) return (distributed.plan(builds ? build : build(), loss), []);
    const model = build();
    return train({ optimizer: new optim.AdamW(model.parameters()), loss: () => loss(model) }, steps);
  },
});

function gptOnMesh(): Training {
  const model = SHARDINGS["a 2×2 mesh"](smallGpt("cpu"), "cpu");
  const optimizer = new optim.AdamW(model.parameters(), { lr: 0.01, eps: 1e-4 });
  const [[x, y]] = batches("cpu", 1);
  return {
    optimizer,
    loss: () => model(x, y),
    clip: () => (
      nn.utils.clip_grad_value_(model.parameters(), 0.05),
      nn.utils.clip_grad_norm_(model.parameters(), 0.3)
    ),
  };
}

export const SCRIPTS: Script[] = [
  ...underBoth("the whole step", wholeStep, { runsAlone: true }),
  script("Script: the whole step, in one process", () => wholeStep((model) => model), { ranks: 1, runsAlone: true }),
  script("Script: the whole step, unsharded", () => wholeStep((model) => model)),
  ...Object.entries(LOSSES).flatMap(([name, loss]) =>
    underBoth(name, (wrap) => {
      const model = wrap(twoLayers());
      const optimizer = new optim.SGD(model.parameters(), { lr: 0.1, momentum: 0.5 });
      return { optimizer, loss: (batch) => loss(model(batch.x), batch, model) };
    }),
  ),
  ...underBoth("batch norm and a loss inside", (wrap) => {
    const model = wrap(new Normalized());
    return {
      optimizer: new optim.SGD(model.parameters(), { lr: 0.1 }),
      loss: ({ x, y, labels }) => model(x, y, labels),
    };
  }),
  ...underBoth("two modules", (wrap) => {
    const [encoder, decoder] = [wrap(twoLayers()), wrap(new nn.Linear(3, 4))];
    const gain = new nn.Parameter(torch.ones(4));
    return {
      optimizer: new optim.Adam([...encoder.parameters(), ...decoder.parameters(), gain], { lr: 0.03 }),
      loss: ({ x }) => F.mse_loss(decoder(encoder(x).relu()).mul(gain), x).add(decoder.parameters()[0].abs().mean()),
      clip: () => nn.utils.clip_grad_norm_(encoder.parameters(), 0.02, "inf"),
    };
  }),
  ...underBoth("accumulated gradients", (wrap) => {
    const model = wrap(twoLayers());
    const loss = torch.compile((x: Tensor, y: Tensor) => F.smooth_l1_loss(model(x), y).div(2));
    return {
      optimizer: new optim.SGD(model.parameters(), { lr: 0.5 }),
      loss: ({ x, y }) => loss(x, y),
      clip: () => nn.utils.clip_grad_value_(model.parameters(), 0.05),
      accumulation: 2,
    };
  }),
  ...Object.entries(OPTIMIZERS).map(([name, make]) =>
    script(`Script: ${name}`, () => {
      const model = WRAPPERS.FSDP(twoLayers());
      const [optimizer, after] = make(model.parameters());
      return { optimizer, after, loss: ({ x, y }) => F.mse_loss(model(x), y) };
    }),
  ),
  script("Script: the plan on screen", amongOthers, { plan: "on screen" }),
  onlyPlans("FSDP", WRAPPERS.FSDP, false),
  onlyPlans("DDP, from a builder", WRAPPERS.DDP, true),
  script("Script: a GPT on a 2×2 mesh", gptOnMesh, { ranks: 4, steps: 3 }),
];
