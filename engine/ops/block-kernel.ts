import { runBlockProgram } from "./prims/index.ts";
import { mutate } from "./context.ts";
import { defineOp } from "./define.ts";
import * as p from "./parameters.ts";

defineOp({
  name: "_block_kernel",
  doc: "Launches a kernel of the kernel language, which writes some of its tensors in place.",
  only: "internal",
  params: { tensors: p.tensors, program: p.int, grid: p.sizes, sizes: p.sizes, scalars: p.operands },
  decompose({ tensors, scalars, ...launch }) {
    for (const [target, value] of runBlockProgram(launch, tensors, scalars)) mutate(target, value, { tracked: false });
    return null;
  },
});
