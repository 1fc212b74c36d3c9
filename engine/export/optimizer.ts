/** What follows the backward pass, as Python: the clipping, and the optimizer with its state. */
import type * as nn from "../torch/nn/index.ts";
import * as optim from "../torch/optim/index.ts";
import { rateOf } from "../torch/optim/rate.ts";
import { isTensor, type Tensor, tensor } from "../torch/tensor/index.ts";
import { cannotExport, Code, isLiteral, literal } from "./python.ts";
import type { Schedule } from "./schedulers.ts";

export interface Clipping {
  readonly limit: number;
  /** Of the norm. Without one, each element is clamped. */
  readonly order?: number;
  /** All of the model's by default. */
  readonly parameters?: readonly Tensor[];
}

export interface Update {
  /** AdamW by default. */
  readonly optimizer?: optim.Optimizer;
  readonly schedules: readonly Schedule[];
  readonly clippings: readonly Clipping[];
  /** How many batches' gradients add up for one step. */
  readonly accumulation: number;
}

const IGNORED_SETTINGS = ["params", "param_names", "initial_lr", "foreach", "fused", "capturable"];

/** Gives the name of each of the model's parameters. `user` is what needs them. */
function namesIn(model: nn.Module, user: string): (parameter: Tensor) => string {
  const names = new Map<Tensor, string>(model.named_parameters().map(([name, parameter]) => [parameter, name]));
  return (parameter) => {
    const name = names.get(parameter);
    if (name !== undefined) return name;
    throw cannotExport(
      `${user} a tensor of shape [${parameter.shape.join(", ")}] that is no parameter of the model: ` +
        "make it an nn.Parameter, and export a module that holds all that is trained",
    );
  };
}

function printParameters(model: nn.Module, parameters: readonly Tensor[], user: string): string {
  const nameOf = namesIn(model, user);
  const names = parameters.map((parameter) => literal(nameOf(parameter)));
  const listed = new Set(parameters);
  const isAll = model.parameters().every((parameter) => !parameter.requires_grad || listed.has(parameter));
  return isAll ? "model.parameters()" : `named(model, ${names.join(", ")})`;
}

export const NAMED = `def named(model: nn.Module, *names: str) -> list[nn.Parameter]:
    return [model.get_parameter(name) for name in names]`;

/** The body of `make_optimizer`. A scheduler gets the rate that it started from. */
export function optimizerLines(
  model: nn.Module,
  { optimizer, schedules }: Update,
  isTensorParallel: boolean,
): string[] {
  // Its batched form cannot mix DTensors with plain tensors, or two meshes.
  const extra = isTensorParallel ? ["foreach=False"] : [];
  if (!optimizer) return [`return torch.optim.AdamW(${["model.parameters()", ...extra].join(", ")})`];
  const [kind] = Object.entries(optim).find(([, candidate]) => candidate === optimizer.constructor) ?? [];
  if (!kind) throw cannotExport(`PyTorch has no optimizer ${optimizer.constructor.name}`);
  const usual = new (optimizer.constructor as typeof optim.SGD)(optimizer.param_groups[0].params).defaults;
  const groups = optimizer.param_groups.map((group) => {
    const lr = rateOf(schedules.length > 0 ? (group.initial_lr ?? group.lr) : group.lr);
    const settings = Object.entries({ ...group, lr }).filter(([name, value]) => {
      if (!(name in usual) || IGNORED_SETTINGS.includes(name)) return false;
      if (!isLiteral(value)) throw cannotExport(`the optimizer's ${name} is no plain number`);
      return name === "lr" || literal(value) !== literal(Reflect.get(usual, name));
    });
    return { params: printParameters(model, group.params, "the optimizer trains"), settings };
  });
  if (groups.length === 1) {
    const [{ params, settings }] = groups;
    const args = [params, ...settings.map(([name, value]) => `${name}=${literal(value)}`), ...extra];
    return [`return torch.optim.${kind}(${args.join(", ")})`];
  }
  // Adagrad reads this one from its own arguments, whatever a group says.
  const shared = groups[0].settings.filter(([name]) => name === "initial_accumulator_value");
  const args = ["groups", ...shared.map(([name, value]) => `${name}=${literal(value)}`), ...extra];
  return [
    "groups = [",
    ...groups.map(
      ({ params, settings }) => `    ${literal({ params: new Code(params), ...Object.fromEntries(settings) })},`,
    ),
    "]",
    `return torch.optim.${kind}(${args.join(", ")})`,
  ];
}

export function clippingLines(model: nn.Module, { clippings }: Update, isTensorParallel: boolean): string[] {
  const module = isTensorParallel ? "" : "nn.utils.";
  return clippings.map(({ limit, order, parameters }) => {
    const args = [printParameters(model, parameters ?? model.parameters(), "the script clips"), literal(limit)];
    if (order !== undefined && order !== 2) args.push(`norm_type=${literal(order)}`);
    return `${module}clip_grad_${order === undefined ? "value" : "norm"}_(${args.join(", ")})`;
  });
}

/** By `parameter.entry`. Counters are tensors too, as in PyTorch. */
export function optimizerState(model: nn.Module, optimizer: optim.Optimizer | undefined): Record<string, Tensor> {
  const nameOf = namesIn(model, "the optimizer trains");
  const entries = [...(optimizer?.state ?? [])].flatMap(([parameter, state]) =>
    Object.entries(state)
      .filter(([entry, value]) => value !== null && !(entry === "step" && optimizer instanceof optim.SGD))
      .map(([entry, value]) => [
        `${nameOf(parameter)}.${entry}`,
        isTensor(value) ? value.detach() : tensor(value, { dtype: "float32", device: "cpu" }),
      ]),
  );
  return Object.fromEntries(entries) as Record<string, Tensor>;
}

export const stateLoader = (isTensorParallel: boolean): string =>
  `def load_optimizer_state(optimizer: torch.optim.Optimizer, model: nn.Module) -> None:
    """Cuts each tensor as its parameter is cut."""
    for key, value in load_file(FOLDER / "optimizer.safetensors").items():
        name, entry = key.rsplit(".", 1)
        parameter = model.get_parameter(name)
        if entry not in ("step", "mu_product"):
            value = ${isTensorParallel ? "sharded_order(model, name, value)" : "value"}.to(parameter.device)
            if isinstance(parameter, DTensor):
                mesh, placements = parameter.device_mesh, parameter.placements
                value = distribute_tensor(value, mesh, placements, src_data_rank=None)
        optimizer.state[parameter][entry] = value`;
