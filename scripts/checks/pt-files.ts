/** Has PyTorch read files of the "pt" format with `weights_only=True`, and go on training from them. */
import { execFileSync } from "node:child_process";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { DTYPES } from "../../engine/core/dtype.ts";
import * as torch from "../../engine/index.ts";

const FOLDER = ".cache/pt-files";
const { nn, optim } = torch;
const { lr_scheduler } = optim;

type Optimizer = torch.optim.Optimizer;
type Scheduler = torch.optim.lr_scheduler.LRScheduler;

const OPTIMIZERS = Object.entries(optim).filter(([, value]) => Object(value).prototype instanceof optim.Optimizer);
/** With the arguments that follow the optimizer. */
const SCHEDULERS: Record<string, unknown[]> = {
  StepLR: [2, 0.5],
  MultiStepLR: [[2, 4], 0.5],
  ExponentialLR: [0.8],
  LinearLR: [0.5],
  ConstantLR: [0.5],
  PolynomialLR: [8],
  CosineAnnealingLR: [8],
  CosineAnnealingWarmRestarts: [4],
  OneCycleLR: [0.1, 12],
  CyclicLR: [0.01, 0.1, 2, 3],
};

async function write(name: string, value: unknown): Promise<void> {
  writeFileSync(`${FOLDER}/${name}.pt`, await torch.save(value, { format: "pt" }));
}

async function writeValues(): Promise<void> {
  const weight = new nn.Parameter(torch.arange(6).float().view(2, 3));
  await write("values", {
    typed: Object.fromEntries(DTYPES.map((dtype) => [dtype, torch.tensor([0, 1, 100]).to(dtype)])),
    tensors: [weight, weight.detach(), weight.detach().t(), torch.tensor(2.5), torch.zeros(0, 2)],
    plain: [
      null,
      true,
      3,
      -(2 ** 40),
      2n ** 70n,
      -128n * 2n ** 32n,
      0.1,
      -Infinity,
      "modèle 🧀",
      Uint8Array.of(0, 200),
    ],
    keys: [{ 0: "a" }, { 0: torch.ones(1) }, new Map<unknown, number>([[[1, "b"], 2]])],
  });
  const one = torch.ones(70_000);
  await write("many", one.unbind(0));
}

/** Saves after three steps, with the losses of the three that follow. */
async function writeRun(optimizerName: string, schedulerName: string): Promise<void> {
  torch.manual_seed(0);
  const model = new nn.Sequential(new nn.Linear(3, 4), new nn.BatchNorm1d(4), new nn.Tanh(), new nn.Linear(4, 1));
  const [inputs, targets] = [torch.randn(8, 3), torch.randn(8, 1)];
  const settings = {
    lr: 0.02,
    ...(optimizerName === "SGD" && { momentum: 0.9 }),
    ...(optimizerName === "LBFGS" && { max_iter: 2 }),
  };
  const parameters = model.parameters().filter(({ ndim }) => optimizerName !== "Muon" || ndim === 2);
  const optimizer: Optimizer = Reflect.construct(Reflect.get(optim, optimizerName), [parameters, settings]);
  const args = SCHEDULERS[schedulerName];
  const scheduler: Scheduler = Reflect.construct(Reflect.get(lr_scheduler, schedulerName), [optimizer, ...args]);
  const closure = (): torch.Tensor => {
    optimizer.zero_grad();
    const loss = nn.functional.mse_loss(model(inputs), targets);
    loss.backward();
    return loss;
  };
  const train = async (): Promise<number[]> => {
    const losses: number[] = [];
    while (losses.length < 3) {
      const loss = (await optimizer.step(closure)) as torch.Tensor;
      scheduler.step();
      losses.push(Number(await loss.item()));
    }
    return losses;
  };
  await train();
  const name = `run-${optimizerName}-${schedulerName}`;
  const states = { model: model.state_dict(), optimizer: optimizer.state_dict(), scheduler: scheduler.state_dict() };
  await write(name, { ...states, inputs, targets, args });
  writeFileSync(`${FOLDER}/${name}.json`, JSON.stringify(await train()));
}

rmSync(FOLDER, { recursive: true, force: true });
mkdirSync(FOLDER, { recursive: true });
await writeValues();
for (const [name] of OPTIMIZERS) await writeRun(name, "StepLR");
for (const name of Object.keys(SCHEDULERS)) await writeRun("SGD", name);
execFileSync(process.env.BRAZIER_PYTHON || "python3", ["scripts/checks/pt_files.py", FOLDER], { stdio: "inherit" });
