/** `torch.distributed`. Its ranks are simulated on one device. */

export * as checkpoint from "./checkpoint.ts";
export * as device_mesh from "./api/device-mesh.ts";
export * as fsdp from "./api/fsdp.ts";
export * as tensor from "./api/tensor.ts";
// PyTorch 2.0's spelling.
export * as _tensor from "./api/tensor.ts";
export { DeviceMesh, init_device_mesh } from "./mesh.ts";
export { type Plan, plan, type PlanOptions } from "./plan.ts";
export type { Backend, ProcessGroup } from "./process-group.ts";
export { type CollectiveOptions, type Rank, ReduceOp, type Work } from "./rank.ts";
export * from "./spawn.ts";
