export * as debug from "./debug.ts";
export * as parallel from "../tensor-parallel.ts";
export { distribute_tensor } from "../distribute.ts";
export { DTensor } from "../dtensor.ts";
export { DeviceMesh, init_device_mesh } from "../mesh.ts";
export { distribute_module } from "../modules.ts";
export { Partial, Placement, Replicate, Shard } from "../placement.ts";
