/** `train.py`: the step, the plan, the optimizer and a loop, for `torchrun`. */
import type * as nn from "../torch/nn/index.ts";
import * as optim from "../torch/optim/index.ts";
import { cannotExport, Code, importsFor, indent, isLiteral, literal, sourceFile, tuple } from "./python.ts";
import type { Sharding } from "./sharding.ts";

export interface Training {
  readonly model: nn.Module;
  readonly sharding: Sharding | undefined;
  readonly optimizer: optim.Optimizer | undefined;
  /** The source of `forward_pass`, its parameters, and those of them that have the batch first. */
  readonly step: string;
  readonly inputs: readonly string[];
  readonly batched: readonly string[];
  /** Lines that give the loss of `output`, and whether that adds up the examples' losses. */
  readonly loss: readonly string[];
  readonly sums: boolean;
  readonly steps: number;
}

const IGNORED_SETTINGS = ["params", "param_names", "initial_lr", "foreach", "fused", "capturable"];

function optimizerLines({ model, optimizer, sharding }: Training): string[] {
  // Its batched form cannot mix DTensors with plain tensors, or two meshes.
  const extra = sharding?.isTensorParallel ? ["foreach=False"] : [];
  if (!optimizer) return [`return torch.optim.AdamW(${["model.parameters()", ...extra].join(", ")})`];
  const [kind] = Object.entries(optim).find(([, candidate]) => candidate === optimizer.constructor) ?? [];
  if (!kind) throw cannotExport(`PyTorch has no optimizer ${optimizer.constructor.name}`);
  const usual = new (optimizer.constructor as typeof optim.SGD)(optimizer.param_groups[0].params).defaults;
  const settingsOf = (group: object): [string, unknown][] =>
    Object.entries(group).filter(
      ([name, value]) =>
        name in usual &&
        !IGNORED_SETTINGS.includes(name) &&
        isLiteral(value) &&
        (name === "lr" || literal(value) !== literal(Reflect.get(usual, name))),
    );
  const names = new Map<unknown, string>(model.named_parameters().map(([name, parameter]) => [parameter, name]));
  const groups = optimizer.param_groups;
  if (groups.some(({ params }) => params.some((parameter) => !names.has(parameter))))
    throw cannotExport("the optimizer trains a tensor that is no parameter of the model");
  if (
    groups.length === 1 &&
    model.parameters().every((parameter) => !parameter.requires_grad || groups[0].params.includes(parameter))
  )
    return [
      `return torch.optim.${kind}(${["model.parameters()", ...settingsOf(groups[0]).map(([name, value]) => `${name}=${literal(value)}`), ...extra].join(", ")})`,
    ];
  const listed = groups.map((group) => {
    const params = new Code(`named(${group.params.map((parameter) => literal(names.get(parameter))).join(", ")})`);
    return `    ${literal({ params, ...Object.fromEntries(settingsOf(group)) })},`;
  });
  return [
    "def named(*names: str) -> list[nn.Parameter]:",
    "    return [model.get_parameter(name) for name in names]",
    "",
    "groups = [",
    ...listed,
    "]",
    `return torch.optim.${kind}(${["groups", ...extra].join(", ")})`,
  ];
}

const LOAD_BATCHES = `def load_batches(path: Path) -> list[dict[str, Tensor]]:
    """Whole batches, which all ranks read alike. Put your own data here."""
    stored = load_file(path)
    count = len(stored) // len(INPUTS) if INPUTS else 1
    return [{name: stored[f"{i}.{name}"] for name in INPUTS} for i in range(count)]`;

const OWN_PART = `def data_position(mesh: DeviceMesh) -> tuple[int, int]:
    """Which part of each batch this rank has, and how many parts there are."""
    index, parts = 0, 1
    for name in DATA_DIMS:
        index = index * mesh[name].size() + mesh[name].get_local_rank()
        parts *= mesh[name].size()
    return index, parts


def own_part(batch: dict[str, Tensor], index: int, parts: int) -> dict[str, Tensor]:
    if parts > 1 and not BATCHED:
        raise ValueError("this model was exported for one size of input, so it needs one rank")
    if any(len(batch[name]) % parts for name in BATCHED):
        raise ValueError(f"the batch does not divide evenly among {parts} ranks")
    return {name: x.chunk(parts)[index] if name in BATCHED else x for name, x in batch.items()}


def whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor`;

function mainOf({ sharding, sums, steps }: Training): string {
  const isTensorParallel = sharding?.isTensorParallel;
  const forward = "loss = whole(loss_of(forward_pass(wrapped, **batch)))";
  return `def main() -> None:
    parser = argparse.ArgumentParser(description="Trains the exported model.")
    parser.add_argument("--steps", type=int, default=${steps})
    parser.add_argument("--data", type=Path, default=FOLDER / "batches.safetensors")
    parser.add_argument("--output", type=Path, default=FOLDER / "trained.safetensors")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()

    device = torch.device(options.device)
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    if "RANK" in os.environ:
        dist.init_process_group(backend)
    else:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
${
  sharding
    ? `    if dist.get_world_size() != math.prod(MESH_SHAPE):
        raise SystemExit(f"the mesh {MESH_SHAPE} needs {math.prod(MESH_SHAPE)} ranks: use torchrun")
    mesh = init_device_mesh(device.type, MESH_SHAPE, mesh_dim_names=MESH_DIMS)`
    : "    mesh = init_device_mesh(device.type, (dist.get_world_size(),), mesh_dim_names=DATA_DIMS)"
}
    index, parts = data_position(mesh)
    # Ranks that share their data must also share their dropout masks.
    torch.manual_seed(index)

    model = load_model().to(device)
    wrapped = parallelize(model, mesh)
    optimizer = make_optimizer(model)
    batches = load_batches(options.data)
    for step in range(options.steps):
        own = own_part(batches[step % len(batches)], index, parts)
        batch = {name: x.to(device) for name, x in own.items()}
        optimizer.zero_grad()
${indent(indent(isTensorParallel ? ["with implicit_replication():", "    with ShardedOperators():", `        ${forward}`] : [forward])).join("\n")}
${indent(indent((sums ? ["# The loss is a sum, and the ranks' gradients are averaged.", "loss = loss * parts", "loss.backward()"] : ["loss.backward()"]).map((line) => (isTensorParallel ? `    ${line}` : line)))).join("\n")}
        optimizer.step()
        mean = loss.detach().float() / dist.get_world_size()
        dist.all_reduce(mean)
        if dist.get_rank() == 0:
            print(f"step {step}: loss {mean.item():.8g}", flush=True)

    # Every rank takes part in gathering. The copies undo ties, which safetensors refuses.
    weights = {name: whole(x).to("cpu", copy=True) for name, x in model.state_dict().items()}
    if dist.get_rank() == 0:
${isTensorParallel ? "        weights = original_order(model, weights)\n" : ""}        save_file({name: x.contiguous() for name, x in weights.items()}, options.output)
    dist.destroy_process_group()`;
}

function usageOf({ sharding }: Training): string {
  const ranks = sharding?.shape.reduce((a, b) => a * b) ?? 4;
  const nodes = ranks > 8 && ranks % 8 === 0 ? ranks / 8 : ranks % 2 === 0 ? 2 : ranks;
  const commands = [
    ...(sharding ? [] : ["One process:  python train.py"]),
    `One node:     torchrun --standalone --nproc-per-node ${ranks} train.py`,
    `Many nodes:   torchrun --nnodes ${nodes} --nproc-per-node ${ranks / nodes} --rdzv-backend c10d \\\\`,
    "                  --rdzv-endpoint HOST:29400 train.py",
  ];
  return `"""Trains the model of model.py, and writes trained.safetensors, which Brazier's torch.load reads.\n\n${commands.join("\n")}\n"""`;
}

export function trainFile(training: Training): string {
  const { sharding, step, inputs, batched, loss } = training;
  const strings = (names: readonly string[]): string => tuple(names.map((name) => literal(name)));
  const settings = [
    ...(sharding ? [`MESH_SHAPE = ${literal(sharding.shape)}`, `MESH_DIMS = ${strings(sharding.names)}`] : []),
    "# The dimensions of the mesh that cut the batch, and the inputs that they cut.",
    "# Each rank runs on its own part of their first dimension, which must count separate examples.",
    `DATA_DIMS = ${strings(sharding?.dataDims ?? ["dp"])}`,
    `BATCHED = ${strings(batched)}`,
    `INPUTS = ${strings(inputs)}`,
  ];
  const plan = sharding?.lines ?? [
    "return DistributedDataParallel(model, device_mesh=mesh) if mesh.size() > 1 else model",
  ];
  const blocks = [
    step,
    ["def loss_of(output: Any) -> Tensor:", ...indent(loss)].join("\n"),
    ["def parallelize(model: nn.Module, mesh: DeviceMesh) -> nn.Module:", ...indent(plan)].join("\n"),
    ["def make_optimizer(model: nn.Module) -> torch.optim.Optimizer:", ...indent(optimizerLines(training))].join("\n"),
    LOAD_BATCHES,
    OWN_PART,
    mainOf(training),
    'if __name__ == "__main__":\n    main()',
  ];
  const from = (module: string, ...names: string[]): [string, string][] => names.map((name) => [name, module]);
  const imports = importsFor(blocks.join("\n"), [
    ["argparse"],
    ["math"],
    ["os"],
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
    ...from("torch.distributed.tensor", "DTensor", "Replicate", "Shard"),
    ...from("torch.distributed.tensor.experimental", "implicit_replication"),
    ...from("torch.distributed.tensor.parallel", "ColwiseParallel", "RowwiseParallel", "parallelize_module"),
    ...from("torch.nn.parallel", "DistributedDataParallel"),
    [""],
    ...from("model", "FOLDER", "causal_attention", "load_model", "propagate"),
    ...from("parallel", "Layouts", "PairwiseAttention", "ShardedOperators", "original_order"),
  ]);
  return sourceFile([`${usageOf(training)}\n\n${imports}\n\n${settings.join("\n")}`, ...blocks]);
}
