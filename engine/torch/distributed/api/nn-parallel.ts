export { DistributedDataParallel } from "../data-parallel.ts";
