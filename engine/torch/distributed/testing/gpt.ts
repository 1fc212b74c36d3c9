/** A small GPT, and the ways to shard it that the tests and the export check share. */
import { Gpt } from "../../../bench/gpt.ts";
import * as torch from "../../../index.ts";

const { init_device_mesh, fsdp, tensor } = torch.distributed;
const { ColwiseParallel, RowwiseParallel, parallelize_module } = tensor.parallel;
type Mesh = torch.distributed.DeviceMesh;
type Device = Mesh["device_type"];

const CONFIG = {
  layers: 2,
  heads: 4,
  width: 16,
  block: 6,
  vocabulary: 11,
  bias: true,
  tied: false,
  gelu: "tanh",
} as const;

export function smallGpt(device: Device, change: Partial<ConstructorParameters<typeof Gpt>[0]> = {}): Gpt {
  torch.manual_seed(7);
  return new Gpt({ ...CONFIG, ...change }).to(device);
}

export function batches(device: Device, count: number, size = 4): [torch.Tensor, torch.Tensor][] {
  const generator = new torch.Generator().manual_seed(11);
  return Array.from({ length: count }, () => {
    const tokens = torch.randint(0, CONFIG.vocabulary, [size, CONFIG.block + 1], { generator, device });
    return [tokens.get(":", ":-1").contiguous(), tokens.get(":", "1:").contiguous()];
  });
}

export const tensorParallel = (model: Gpt, mesh: Mesh): Gpt =>
  parallelize_module(model, mesh, {
    "h.*.c_attn": new ColwiseParallel({ split_factor: 3 }),
    "h.*.c_proj": new RowwiseParallel(),
    "h.*.c_fc": new ColwiseParallel(),
    "h.*.c_out": new RowwiseParallel(),
  });

export function fullyShard(model: Gpt, mesh: Mesh): Gpt {
  for (const block of model.h.children()) fsdp.fully_shard(block, { mesh });
  return fsdp.fully_shard(model, { mesh });
}

/** Each on four ranks. */
export const SHARDINGS = {
  "tensor parallelism": (model, device) => tensorParallel(model, init_device_mesh(device, [4])),
  FSDP: (model, device) => fullyShard(model, init_device_mesh(device, [4])),
  "a 2×2 mesh": (model, device) => {
    const mesh = init_device_mesh(device, [2, 2], { mesh_dim_names: ["dp", "tp"] });
    return fullyShard(tensorParallel(model, mesh.get("tp")), mesh.get("dp"));
  },
} satisfies Record<string, (model: Gpt, device: Device) => Gpt>;

export async function train(
  loss: (x: torch.Tensor, y: torch.Tensor) => torch.Tensor,
  optimizer: torch.optim.Optimizer,
  data: readonly [torch.Tensor, torch.Tensor][],
): Promise<number[]> {
  const losses: number[] = [];
  for (const [x, y] of data) {
    const value = loss(x, y);
    optimizer.zero_grad();
    value.backward();
    optimizer.step();
    losses.push(await value.item());
  }
  return losses;
}
