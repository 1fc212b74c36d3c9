import * as torch from "../../engine/index.ts";
import { construct, lookup } from "./lookup.ts";
import type { ModelFolder } from "./model-folder.ts";
import type { Case, Settings } from "./suite.ts";

type Options = Record<string, unknown>;

interface SchedulerRecord {
  readonly class: string;
  readonly args: Options;
  readonly factors?: number[];
  readonly metrics?: number[];
  readonly schedulers?: SchedulerRecord[];
}

interface Run {
  readonly optimizer: { readonly class: string; readonly args: Options };
  readonly groups?: { readonly params: string[] }[];
  readonly clip_grad_norm_?: Options;
  readonly scheduler?: SchedulerRecord;
}

export interface OptimizersDescription {
  readonly steps: number;
  readonly parameters: string[];
  readonly runs: Record<string, Run>;
}

interface Stepper {
  step(...metrics: number[]): unknown;
}
type Optimizer = Stepper & { readonly param_groups: { readonly lr: number }[] };

function makeScheduler({ class: name, args, factors, schedulers }: SchedulerRecord, optimizer: Optimizer): Stepper {
  return construct(`optim.lr_scheduler.${name}`, optimizer, {
    ...args,
    ...(factors && { lr_lambda: (epoch: number) => factors[epoch] }),
    ...(schedulers && { schedulers: schedulers.map((inner) => makeScheduler(inner, optimizer)) }),
  });
}

async function replay(folder: ModelFolder<OptimizersDescription>, name: string, { compile }: Settings): Promise<void> {
  const { steps, parameters: names, runs } = folder.description;
  const run = runs[name];
  const inputs = folder.load("case.safetensors");
  const parameters = Object.fromEntries(
    names.map((key) => [key, construct<torch.Tensor>("nn.Parameter", inputs[`input.param.${key}`])]),
  );
  const groups = (run.groups ?? [{ params: names }]).map((group) => ({
    ...group,
    params: group.params.map((key) => parameters[key]),
  }));
  const optimizer = construct<Optimizer>(`optim.${run.optimizer.class}`, groups, run.optimizer.args);
  const scheduler = run.scheduler && makeScheduler(run.scheduler, optimizer);
  const update = (): unknown => {
    const norm =
      run.clip_grad_norm_ && lookup("nn.utils.clip_grad_norm_")(Object.values(parameters), run.clip_grad_norm_);
    optimizer.step();
    return norm;
  };
  const step = compile ? torch.compile(update) : update;

  const history: Record<string, torch.Tensor[]> = {};
  const note = (key: string, value: torch.Tensor): unknown => (history[key] ??= []).push(value.detach().clone());
  for (let i = 0; i < steps; i++) {
    note("lr", torch.tensor(optimizer.param_groups[0].lr));
    for (const key of names) parameters[key].grad = inputs[`input.grad.${key}`].select(0, i).clone();
    const norm = step();
    if (run.clip_grad_norm_) note("total_norm", norm as torch.Tensor);
    scheduler?.step(...(run.scheduler?.metrics?.slice(i, i + 1) ?? []));
    for (const key of names) note(`param.${key}`, parameters[key]);
  }
  for (const [key, rows] of Object.entries(history)) await folder.compare(`output.${name}.${key}`, torch.stack(rows));
}

export const optimizerCases = (folder: ModelFolder<OptimizersDescription>): Case[] =>
  Object.keys(folder.description.runs).map((name) => ({
    id: `${folder.name}/${name}`,
    run: (settings) => replay(folder, name, settings),
  }));
