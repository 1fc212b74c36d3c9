/** Where `torch.distributed` takes over from a DTensor, whose own storage has no elements. */
import type { BackwardRequest } from "../autograd/backward.ts";
import type { BoundCall } from "./bind.ts";
import type { Tensor } from "../tensor/tensor.ts";

export interface Sharding {
  dispatch(call: BoundCall): unknown;
  backward(request: BackwardRequest): (Tensor | null)[];
  /** A plain tensor of all the elements. */
  gather(tensor: Tensor): Tensor;
  /** A Parameter over the same shards. */
  parameter(data: Tensor): Tensor;
}

export let sharding: Sharding;

export function installSharding(installed: Sharding): void {
  sharding = installed;
}

export const isSharded = (tensor: Tensor | null | undefined): boolean => tensor?.storage?.sharded === true;
