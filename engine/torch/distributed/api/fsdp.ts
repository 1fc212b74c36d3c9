export { fully_shard, FullyShardedDataParallel } from "../data-parallel.ts";
