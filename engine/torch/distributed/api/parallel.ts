export {
  ColwiseParallel,
  PairwiseParallel,
  parallelize_module,
  ParallelStyle,
  RowwiseParallel,
  SequenceParallel,
} from "../tensor-parallel.ts";
