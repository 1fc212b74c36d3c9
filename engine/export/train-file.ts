/** `train.py`: the step, the plan, the optimizer and a loop, for `torchrun`. */
import type * as nn from "../torch/nn/index.ts";
import { clippingLines, NAMED, optimizerLines, stateLoader, type Update } from "./optimizer.ts";
import { importsFor, indent, literal, sourceFile, tuple } from "./python.ts";
import type { SchedulerWriter } from "./schedulers.ts";
import type { Sharding } from "./sharding.ts";

export interface Training {
  readonly model: nn.Module;
  readonly sharding: Sharding | undefined;
  /** The body of `parallelize`. */
  readonly plan: readonly string[];
  readonly update: Update;
  readonly schedulers: SchedulerWriter | undefined;
  readonly hasState: boolean;
  /** The source of `forward_pass`, its parameters, and those of them that have the batch first. */
  readonly step: string;
  readonly inputs: readonly string[];
  readonly batched: readonly string[];
  /** Why a model that is not sharded runs in only one process, if it does. */
  readonly staysWhole: string | undefined;
  /** Lines that give the loss of `output`. */
  readonly loss: readonly string[];
  readonly steps: number;
}

const STEP = `class Step(nn.Module):
    """The loss of a batch. DDP and FSDP wrap this, so that they see each use of a parameter."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, **batch: Tensor) -> Tensor:
        return ranks.plain(loss_of(forward_pass(self.model, **batch)))`;

const BATCHES = `def load_batches(path: Path) -> list[dict[str, Tensor]]:
    """Whole batches, which all ranks read alike. Put your own data here."""
    stored = load_file(path)
    count = len(stored) // len(INPUTS) if INPUTS else 1
    return [{name: stored[f"{i}.{name}"] for name in INPUTS} for i in range(count)]


def own_part(batch: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    return {name: (ranks.own(x) if name in BATCHED else x).to(device) for name, x in batch.items()}`;

const when = (condition: unknown, ...lines: string[]): string[] => (condition ? lines : []);

function startLines({ sharding, staysWhole }: Training): string[] {
  const start = 'dist.init_process_group("nccl" if device.type == "cuda" else "gloo")';
  const share = "ranks.GROUPS[:] = [mesh.get_group(name) for name in DATA_DIMS]";
  const size = 'size = int(os.environ.get("WORLD_SIZE", "0"))';
  if (sharding)
    return [
      size,
      "if size != math.prod(MESH_SHAPE):",
      '    raise SystemExit(f"the mesh {MESH_SHAPE} needs {math.prod(MESH_SHAPE)} ranks: use torchrun")',
      start,
      "mesh = init_device_mesh(device.type, MESH_SHAPE, mesh_dim_names=MESH_DIMS)",
      share,
    ];
  if (staysWhole)
    return [
      size,
      "if size > 1:",
      `    raise SystemExit(${literal(`this model needs one process, since ${staysWhole}`)})`,
    ];
  return [
    size,
    "if size > 1:",
    ...indent([start, "mesh = init_device_mesh(device.type, (size,), mesh_dim_names=DATA_DIMS)", share]),
  ];
}

function loopLines({ model, sharding, update, schedulers }: Training): string[] {
  const isTensorParallel = sharding?.isTensorParallel ?? false;
  const forward = "loss = wrapped(**own_part(next(batches), device))";
  const pass = isTensorParallel
    ? ["with implicit_replication():", ...indent(["with ShardedOperators():", `    ${forward}`, "loss.backward()"])]
    : [forward, "loss.backward()"];
  const accumulates = update.accumulation > 1;
  return [
    "model.zero_grad()",
    ...(accumulates
      ? ["total = 0.0", `for _ in range(${update.accumulation}):`, ...indent([...pass, "total += loss.item()"])]
      : pass),
    ...clippingLines(model, update, isTensorParallel),
    "optimizer.step()",
    ...when(
      schedulers,
      "for scheduler, interval, taken in schedulers:",
      "    if (taken + step + 1) % interval == 0:",
      "        scheduler.step()",
    ),
    "if is_first:",
    `    print(f"step {step}: loss {${accumulates ? "total" : "loss.item()"}:.8g}", flush=True)`,
  ];
}

function mainOf(training: Training): string {
  const { sharding, schedulers, hasState, staysWhole } = training;
  const left = schedulers?.stepsLeft ?? Infinity;
  const wrapping = sharding
    ? "parallelize(model, mesh)"
    : staysWhole
      ? "Step(model)"
      : "parallelize(model, mesh) if size > 1 else Step(model)";
  const body = [
    'parser = argparse.ArgumentParser(description="Trains the exported model.")',
    `parser.add_argument("--steps", type=int, default=${Math.min(training.steps, left || Infinity)})`,
    'parser.add_argument("--data", type=Path, default=FOLDER / "batches.safetensors")',
    'parser.add_argument("--output", type=Path, default=FOLDER / "trained.safetensors")',
    'parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")',
    ...when(
      hasState || schedulers,
      'parser.add_argument("--restart", action="store_true", help="start the optimizer and its schedule anew")',
    ),
    "options = parser.parse_args()",
    ...when(
      left < Infinity,
      `if options.steps > ${left} and not options.restart:`,
      `    raise SystemExit("OneCycleLR has ${left} steps left: pass --restart for another cycle")`,
    ),
    "",
    "device = torch.device(options.device)",
    'if device.type == "cuda":',
    '    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))',
    "    torch.cuda.set_device(device)",
    ...startLines(training),
    'is_first = os.environ.get("RANK", "0") == "0"',
    "",
    "torch.manual_seed(0)",
    "model = load_model().to(device)",
    `wrapped = ${wrapping}`,
    "# Ranks that share their data must also share their dropout masks.",
    "torch.manual_seed(ranks.index())",
    "optimizer = make_optimizer(model)",
    ...when(hasState, "if not options.restart:", "    load_optimizer_state(optimizer, model)"),
    ...when(schedulers, "schedulers = make_schedulers(optimizer, resume=not options.restart)"),
    "batches = itertools.cycle(load_batches(options.data))",
    "for step in range(options.steps):",
    ...indent(loopLines(training)),
    "",
    "# Every rank takes part in gathering. The copies undo ties, which safetensors refuses.",
    'weights = {name: ranks.plain(x).to("cpu", copy=True) for name, x in model.state_dict().items()}',
    "if is_first:",
    ...when(sharding?.isTensorParallel, "    weights = original_order(model, weights)"),
    "    save_file({name: x.contiguous() for name, x in weights.items()}, options.output)",
    "ranks.GROUPS.clear()",
    "if dist.is_initialized():",
    "    dist.destroy_process_group()",
  ];
  return ["def main() -> None:", ...indent(body)].join("\n");
}

function usageOf({ sharding, staysWhole }: Training): string {
  const ranks = sharding?.shape.reduce((a, b) => a * b) ?? 4;
  const nodes = ranks > 8 && ranks % 8 === 0 ? ranks / 8 : ranks % 2 === 0 ? 2 : ranks;
  const commands = [
    ...when(!sharding, "One process:  python train.py"),
    ...when(
      !staysWhole,
      `One node:     torchrun --standalone --nproc-per-node ${ranks} train.py`,
      `Many nodes:   torchrun --nnodes ${nodes} --nproc-per-node ${ranks / nodes} --rdzv-backend c10d \\\\`,
      "                  --rdzv-endpoint HOST:29400 train.py",
    ),
  ];
  return `"""Trains the model of model.py, and writes trained.safetensors, which Brazier's torch.load reads.\n\n${commands.join("\n")}\n"""`;
}

const from = (module: string, ...names: string[]): [string, string][] => names.map((name) => [name, module]);

const IMPORTS: Parameters<typeof importsFor>[1] = [
  ["argparse"],
  ["itertools"],
  ["json"],
  ["math"],
  ["os"],
  ["Callable", "collections.abc"],
  ["Path", "pathlib"],
  ["Any", "typing"],
  [""],
  ["torch"],
  ["torch.distributed as dist"],
  ["torch.nn.functional as F"],
  ...from("safetensors.torch", "load_file", "save_file"),
  ...from("torch", "Tensor", "nn"),
  ...from("torch.distributed.device_mesh", "DeviceMesh", "init_device_mesh"),
  ...from("torch.distributed.fsdp", "fully_shard"),
  ...from("torch.distributed.tensor", "DTensor", "Replicate", "Shard", "distribute_tensor"),
  ...from("torch.distributed.tensor.experimental", "implicit_replication"),
  ...from("torch.distributed.tensor.parallel", "ColwiseParallel", "RowwiseParallel", "parallelize_module"),
  ...from("torch.nn.parallel", "DistributedDataParallel"),
  ...from("torch.optim", "lr_scheduler"),
  [""],
  ["ranks"],
  ...from("model", "FOLDER", "causal_attention", "load_model", "propagate"),
  ...from("parallel", "Layouts", "PairwiseAttention", "ShardedOperators", "clip_grad_norm_", "clip_grad_value_"),
  ...from("parallel", "original_order", "sharded_order"),
];

export function trainFile(training: Training): string {
  const { model, sharding, update, step, inputs, batched, loss } = training;
  const isTensorParallel = sharding?.isTensorParallel ?? false;
  const strings = (names: readonly string[]): string => tuple(names.map((name) => literal(name)));
  const settings = [
    ...(sharding ? [`MESH_SHAPE = ${literal(sharding.shape)}`, `MESH_DIMS = ${strings(sharding.names)}`] : []),
    "# The dimensions of the mesh that cut the batch, and the inputs whose first dimension they cut.",
    `DATA_DIMS = ${strings(sharding?.dataDims ?? ["dp"])}`,
    `BATCHED = ${strings(batched)}`,
    `INPUTS = ${strings(inputs)}`,
  ];
  const define = (head: string, lines: readonly string[]): string => [head, ...indent(lines)].join("\n");
  const main = mainOf(training);
  const optimizer = define(
    "def make_optimizer(model: nn.Module) -> torch.optim.Optimizer:",
    optimizerLines(model, update, isTensorParallel),
  );
  const blocks = [
    step,
    define("def loss_of(output: Any) -> Tensor:", loss),
    STEP,
    ...when(
      !training.staysWhole,
      define("def parallelize(model: nn.Module, mesh: DeviceMesh) -> nn.Module:", training.plan),
    ),
    ...when((optimizer + main).includes("named(model"), NAMED),
    optimizer,
    ...when(training.hasState, stateLoader(isTensorParallel)),
    ...(training.schedulers?.definitions() ?? []),
    BATCHES,
    main,
    'if __name__ == "__main__":\n    main()',
  ];
  return sourceFile([
    `${usageOf(training)}\n\n${importsFor(blocks.join("\n"), IMPORTS)}\n\n${settings.join("\n")}`,
    ...blocks,
  ]);
}
