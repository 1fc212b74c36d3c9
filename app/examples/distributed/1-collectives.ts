// Collectives and DTensors
//
// Four simulated ranks exchange tensors by hand, and then a DTensor
// does it for them. All ranks share your one device, so this shows
// what moves where, and is no faster.
import * as torch from "brazier";

const dist = torch.distributed;
const { distribute_tensor, Replicate, Shard, debug } = dist.tensor;

// spawn runs the function once for each rank, and hands it a handle.
await dist.spawn(
  async (self) => {
    const x = torch.tensor([self.rank + 1]);
    await self.all_reduce(x);
    console.log(`rank ${self.rank} has the sum ${await x.item()}`);
  },
  { nprocs: 4 },
);

// A call that has no partner is an error, and not a hang.
await dist
  .spawn((self) => (self.rank > 0 ? self.barrier() : undefined), {
    nprocs: 3,
  })
  .catch((error: Error) => console.log(error.message));

// A DTensor is one tensor whose rows, here, lie on different ranks.
const mesh = dist.init_device_mesh(torch.get_default_device(), [2]);
const whole = torch.arange(6).float().view(3, 2);
const rows = distribute_tensor(whole, mesh, [new Shard(0)]);
console.log("rank 0:", rows.to_local(0));
console.log("rank 1:", rows.to_local(1));

// Each rank sums its own rows. Adding those up waits until it is needed.
const total = rows.sum() as torch.distributed.tensor.DTensor;
console.log(`${total.placements}`, await total.add(5).item());

const mode = new debug.CommDebugMode();
mode.run(() => rows.redistribute(mesh, [new Replicate()]));
console.log(mode.get_comm_counts());
