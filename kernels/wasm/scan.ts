import { ENTRY } from "../../engine/backend/codegen/wasm/abi.ts";
import { cast, combine, identityOf } from "../../engine/backend/codegen/wasm/arithmetic.ts";
import { bindSizes, BodyEmitter } from "../../engine/backend/codegen/wasm/body.ts";
import { integers } from "../../engine/backend/codegen/wasm/builder.ts";
import { subtract } from "../../engine/backend/codegen/wasm/expression.ts";
import { assign, LANES, variableOf } from "../../engine/backend/codegen/wasm/value.ts";
import { rangeOf, rootScope, walk, type Walk } from "../../engine/backend/codegen/wasm/walk.ts";
import { type KernelOfKind, resolveExtent } from "../../engine/ir/kernel.ts";
import { type Loop, SCALAR_TYPES } from "../../engine/ir/loop.ts";
import { type Dispatch, divideWork, padTo, type Planner } from "./template.ts";

const [ELEMENT, RUNNING, STORE] = [0, 1, 2];

export function scanPlanner({ combiner, input, output, buffers }: KernelOfKind<"scan">): Planner {
  const type = SCALAR_TYPES[buffers[input.buffer].dtype];
  // As in PyTorch, float32 sums and products run in float64.
  const runningType = type === "f32" && (combiner === "sum" || combiner === "prod") ? "f64" : type;
  // The template supplies the running value in place of the cast.
  const loop: Loop = {
    axes: input.sizes.map((extent) => ({ extent, role: "parallel" })),
    body: [
      { op: "load", type, buffer: input.buffer, index: input },
      { op: "cast", type: runningType, x: ELEMENT },
      { op: "store", buffer: output.buffer, index: output, x: RUNNING },
    ],
  };
  return (sizes) => {
    const [outer, length, inner] = input.sizes.map((size) => resolveExtent(size, sizes));
    const vector = inner > 1;
    const padding = vector ? LANES : 1;
    const dispatch: Dispatch = {
      ...divideWork(outer * padTo(inner, padding), 10 * length, padding),
      title: "scan",
      variant: String(vector),
      scratchBytes: 0,
      build: ({ module, argumentsOf }) =>
        module.export(ENTRY, integers(3), (f, begin, end) => {
          const args = argumentsOf(f);
          const emitter = new BodyEmitter(f, bindSizes(loop, args), args, () => -1);
          const { extents } = emitter;
          const lines: Walk = { axes: vector ? [0, 2] : [0], extents, vector, padding };
          walk(f, [rootScope(f)], { ...lines, range: rangeOf(f, lines, begin, subtract(end, begin)) }, (scopes) => {
            const running = variableOf(f, identityOf(combiner, runningType), vector);
            walk(f, scopes, { axes: [1], extents }, ([scope]) => {
              assign(f, running, combine(f, combiner, running, cast(f, runningType, emitter.value(scope, ELEMENT))));
              emitter.define(scope, RUNNING, { ...running });
              emitter.stores([scope], [STORE]);
            });
          });
        }),
    };
    return { dispatches: [dispatch] };
  };
}
