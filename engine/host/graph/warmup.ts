/** Builds a graph's kernels before they are needed. */
import type { Program } from "../../compiler/program.ts";
import { denseGeometry } from "../../core/geometry.ts";
import { evaluate } from "../../core/size.ts";
import type { Value } from "../../ops/prims/index.ts";
import { type BoundPlan, type Invocation, prepare } from "../dispatch/executor.ts";
import { type Located, Storage } from "../tensor/storage.ts";
import type { Variant } from "./variant.ts";

export interface PreparedHalf {
  readonly program: Program;
  readonly bound: BoundPlan;
}

/** The forward plan, and the backward plan that training will most likely ask for: from the losses if there are any. */
export function prepareHalves(
  { program, gradient }: Variant,
  inputs: readonly Located[],
  invocation: Invocation,
): PreparedHalf[] {
  const forward = gradient?.halves.forward ?? program;
  const bound = prepare(forward, inputs, invocation);
  if (!gradient) return [{ program: forward, bound }];

  const standIn = (
    { dtype, sizes }: Value,
    geometry = denseGeometry(sizes.map((size) => evaluate(size, invocation.symbols))),
  ): Located => ({
    storage: new Storage(invocation.device, dtype),
    geometry,
    offset: 0,
  });
  const saved = gradient.halves.saved.map(({ from, index }) =>
    from === "input" ? inputs[index] : standIn(forward.graph.outputs[index], bound.outputs[index]?.geometry),
  );
  const seeded = gradient.seeded.map((index) => program.graph.outputs[index]);
  const hasLoss = seeded.some(({ ndim }) => ndim === 0);
  const arrived = seeded.map(({ ndim }) => !hasLoss || ndim === 0);
  const backward = gradient.backward(arrived).program;
  const cotangents = seeded.filter((_, index) => arrived[index]).map((output) => standIn(output));
  return [
    { program: forward, bound },
    { program: backward, bound: prepare(backward, [...saved, ...cotangents], invocation) },
  ];
}
