import type { Features } from "../../engine/backend/codegen/wasm/builder.ts";
import type { KernelOfKind } from "../../engine/ir/kernel.ts";
import { type Loop, mapInstruction, type Ref } from "../../engine/ir/loop.ts";
import { planBlocked } from "./blocked-product.ts";
import { type LoopPlanner, loopPlanner } from "./loops.ts";
import { planPackedVectorProduct } from "./packed-vector-product.ts";
import type { Dot } from "./panels.ts";
import { analyseProduct, SizedProduct } from "./product.ts";
import type { Schedule, Planner } from "./template.ts";
import { planVectorProduct } from "./vector-product.ts";
import { planWinograd } from "./winograd.ts";

/** The same loop with its `dot` spelt as a product and a sum. */
function asReduction({ axes, body }: Loop, dot: Ref): Loop {
  const { type, x, y } = body[dot] as Dot;
  const moved = body.map((instruction) =>
    mapInstruction(
      instruction,
      (ref) => (ref < dot ? ref : ref + 1),
      (index) => index,
    ),
  );
  moved.splice(dot, 1, { op: "binary", type, fn: "mul", x, y }, { op: "reduce", type, combiner: "sum", x: dot });
  return {
    axes: axes.map(({ extent, role }) => ({ extent, role: role === "reduce" ? role : "parallel" })),
    body: moved,
  };
}

/** Packing does not pay for a vector or for tiny matrices, and int64 has no vectors: those run as reductions. */
export function matmulPlanner(kernel: KernelOfKind<"matmul">, { byteDot }: Features): Planner {
  const product = analyseProduct(kernel);
  const { loop, dot, format, sides, depthAxes } = product;
  let planReduction: LoopPlanner | undefined;

  function planTuned(sized: SizedProduct, threads: number): Schedule | undefined {
    const [rows, columns, depth] = [sides[0].axes, sides[1].axes, depthAxes].map((axes) => sized.length(axes));
    if (!format || depth < 3 || rows * columns * depth < 256) return undefined;
    if (Math.min(rows, columns) < 3) return planVectorProduct(sized, format, threads);
    return planWinograd(sized, format, threads) ?? planBlocked(sized, format, threads, byteDot !== undefined);
  }

  return (sizes, threads) => {
    const sized = new SizedProduct(product, sizes);
    const tuned = planPackedVectorProduct(sized, sizes) ?? planTuned(sized, threads);
    if (tuned) return tuned;
    planReduction ??= loopPlanner(asReduction(loop, dot), "matmul as a reduction", (ref) =>
      ref > dot ? ref - 1 : ref,
    );
    return { dispatches: [planReduction(sizes)] };
  };
}
