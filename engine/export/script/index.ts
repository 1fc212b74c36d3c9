/** Exports a script as it stands: finds its model, its loss and its training loop by watching it run. */
import { StateError } from "../../core/errors.ts";
import { DTensor } from "../../torch/distributed/dtensor.ts";
import { FunctionTrace } from "../../torch/graph/record.ts";
import { Module, Parameter } from "../../torch/nn/index.ts";
import { FusedOptimizer } from "../../torch/optim/fused-optimizer.ts";
import { setModes, withModes } from "../../torch/tensor/blocks.ts";
import * as torch from "../../torch/tensor/generated/torch.ts";
import type { Tensor } from "../../torch/tensor/index.ts";
import type { Update } from "../optimizer.ts";
import { type Project, unwrapped, writeProject } from "../project.ts";
import { cannotExport, namer, snakeCase } from "../python.ts";
import { type Pass, tensorsIn } from "./passes.ts";
import { type Planned, Watcher } from "./watcher.ts";

const UNTRAINED: Update = { schedules: [], clippings: [], accumulation: 1 };
/** A model that a plan built from shapes alone is built in earnest if it takes no more. */
const MAX_BUILT_BYTES = 2 ** 29;

const isSharded = (parameters: Iterable<Tensor>): boolean => [...parameters].some((each) => each instanceof DTensor);
const sizeOf = (parameters: Iterable<Tensor>): number => [...parameters].reduce((sum, each) => sum + each.numel(), 0);

/** A sharded model before others, then the largest, then the last. */
function best<T>(candidates: readonly T[], parametersOf: (candidate: T) => Iterable<Tensor>): T | undefined {
  const compare = (a: Iterable<Tensor>, b: Iterable<Tensor>): number =>
    Number(isSharded(a)) - Number(isSharded(b)) || sizeOf(a) - sizeOf(b);
  return candidates.toSorted((a, b) => compare(parametersOf(a), parametersOf(b))).at(-1);
}

/** Equal for models that one function has built. */
const layoutOf = (model: Module): string =>
  unwrapped(model)
    .named_parameters()
    .map(
      ([name, each]) =>
        `${name} ${each.shape} ${each instanceof DTensor ? [each.shards.mesh.key, ...each.shards.placements] : ""}`,
    )
    .join();

/** Holds what a script trains side by side. */
class Model extends Module {}
// A bundler may rename the class.
Object.defineProperty(Model, "name", { value: "Model" });

function rootOf(modules: readonly Module[], parameters: Iterable<Tensor>): Module {
  const all = [...new Set(modules.map(unwrapped))];
  const tops = all.filter((module) => !all.some((other) => other !== module && other.modules().includes(module)));
  const held = new Set<Tensor>(tops.flatMap((module) => module.parameters()));
  const loose = [...new Set(parameters)].filter((each) => each instanceof Parameter && !held.has(each));
  if (tops.length === 1 && loose.length === 0) return tops[0];
  const name = namer();
  return Object.assign(
    new Model(),
    Object.fromEntries(tops.map((module) => [name(snakeCase(module.constructor.name)), module])),
    Object.fromEntries(loose.map((parameter) => [name("weight"), parameter])),
  );
}

function projectOf(passes: readonly Pass[], update: Update, planned: readonly Module[]): Project {
  const pass = passes[passes.length - 1];
  pass.restoreModes();
  const trained = update.optimizer?.param_groups.flatMap(({ params }) => params) ?? [];
  const names = pass.batch.length === 2 ? ["inputs", "targets"] : pass.batch.map((_, at) => `input_${at}`);
  const isSame = ({ batch }: Pass): boolean => batch.every((tensor, at) => tensor === pass.batch[at]);
  const batches = (passes.every(isSame) ? [pass] : passes).map(({ batch }) => [
    Object.fromEntries(
      batch.map((tensor, at) => [names[at], tensor instanceof DTensor ? tensor.full_tensor() : tensor]),
    ),
  ]);
  return {
    model: rootOf([...planned, ...pass.modules], [...pass.parameters, ...trained]),
    args: batches[0],
    step: (batch) => pass.step(tensorsIn(batch)),
    batches,
    update,
  };
}

/** The training that `pass` belongs to. */
function trainedProject({ loops, faults }: Watcher, pass: Pass, planned: readonly Module[]): Project {
  const all = loops.filter((loop) => loop.trains(pass.parameters));
  const [loop, before] = all.filter(({ stepped }) => stepped >= 0).sort((a, b) => b.stepped - a.stepped);
  if (loop) {
    if (before && before.stepped > loop.began)
      throw cannotExport("two optimizers take turns in training it: use one, with a group for each module");
    const { passes, update } = loop.finish();
    return projectOf(passes, update, planned);
  }
  const optimizer = all.at(-1)?.optimizer;
  if (optimizer && !(optimizer instanceof FusedOptimizer))
    throw cannotExport(`PyTorch has no optimizer ${optimizer.constructor.name}`);
  if (faults.has(pass)) throw cannotExport(faults.get(pass) as string);
  return projectOf([pass], all.at(-1)?.unstarted() ?? UNTRAINED, planned);
}

/** For a model that was only planned. Its step is recorded, and only the batch is computed. */
function plannedProject(watcher: Watcher, { model: shapes, build, step, asThen }: Planned): Project {
  const bytes = shapes.parameters().reduce((sum, each) => sum + each.numel() * each.element_size(), 0);
  const lacksWeights = build !== undefined && bytes > MAX_BUILT_BYTES;
  const model = build && !lacksWeights ? asThen(build) : shapes;
  const follow = (): Pass | undefined => {
    const results = tensorsIn(step(model));
    const loss = results.find(({ ndim }) => ndim === 0) ?? results.at(0);
    return loss && watcher.log.passOf(loss);
  };
  watcher.followsShapes = true;
  const trace = new FunctionTrace(lacksWeights, "the plan's step cannot be exported to PyTorch");
  const pass = asThen(() => withModes({ observer: watcher, grad: true }, () => trace.run("plan", follow)));
  if (!pass) throw cannotExport("the plan's step returns nothing that the model has computed");
  const own = new Set<Tensor>(model.parameters());
  const update = watcher.loops.findLast((loop) => loop.trains(own))?.unstarted() ?? UNTRAINED;
  const batch = lacksWeights
    ? pass.batch.map(({ shape, dtype, device }) => torch.zeros(shape, { dtype, device }))
    : pass.batch;
  return { ...projectOf([{ ...pass, batch }], update, [model]), lacksWeights };
}

function choose(watcher: Watcher, name: string | undefined): Project {
  const passes = [...watcher.passes.values()].sort((a, b) => a.order - b.order);
  const plan = watcher.plans.get(name ?? "") ?? [...watcher.plans.values()].at(0);
  if (plan) {
    const isPlanned = ({ modules, parameters }: Pass): boolean =>
      plan.build
        ? modules.some((module) => layoutOf(module) === layoutOf(plan.model))
        : plan.model.parameters().some((parameter) => parameters.has(parameter));
    const pass = passes.findLast(isPlanned);
    return pass ? trainedProject(watcher, pass, plan.build ? [] : [plan.model]) : plannedProject(watcher, plan);
  }
  const stepping = watcher.loops.filter(({ stepped }) => stepped >= 0);
  const trained = passes.filter(({ parameters }) => stepping.some((loop) => loop.trains(parameters)));
  if (stepping.length > 0 && trained.length === 0)
    throw cannotExport(
      "its optimizer trains no nn.Parameter that a backward() has reached, but plain tensors or other gradients",
    );
  const pass = best(trained.length > 0 ? trained : passes, ({ parameters }) => parameters);
  if (pass) return trainedProject(watcher, pass, []);
  const called = [...watcher.firstCalls].filter(([module]) => module.parameters().length > 0);
  const [model, args] = best(called, ([module]) => module.parameters()) ?? [];
  if (!model || !args)
    throw new StateError(
      "The script neither called nor planned an nn.Module that has parameters, so there is nothing to export",
    );
  return { model, args, batches: [args], update: UNTRAINED };
}

/** Runs the whole script, so that the weights are the trained ones. `plan` names one of its plans; by default the first. */
export async function exportScript(
  execute: () => Promise<void>,
  plan?: string,
): Promise<{ name: string; bytes: Uint8Array<ArrayBuffer> }> {
  const watcher = new Watcher();
  setModes({ observer: watcher });
  try {
    await execute();
  } finally {
    setModes({ observer: undefined });
  }
  const project = choose(watcher, plan);
  return { name: unwrapped(project.model).constructor.name, bytes: await writeProject(project) };
}
