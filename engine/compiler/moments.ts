/** Batch norm sweeps a convolution's result twice. The product can find both sums instead, while it holds its results. */
import type { Size } from "../core/size.ts";
import type { BinaryOp, Instruction, Ref } from "../ir/loop.ts";
import { starvesGpu } from "./fusion-profit.ts";
import { pruneBody } from "./instruction-list.ts";
import { accessesOf, extentOf, type LoopStage, loopStage } from "./stage.ts";

/** A reduction to a mean and its variance, as a loop for a product's epilogue. Rows that fit one kernel are faster there. */
export function asMoments(stage: LoopStage): LoopStage | undefined {
  const { axes, body } = stage;
  const operands = (ref: Ref | undefined, fn: BinaryOp | "sum"): Ref[] => {
    const each = body[ref ?? -1];
    if (each?.op === "reduce" && each.combiner === fn && each.type === "f32") return [each.x];
    return each?.op === "binary" && each.fn === fn ? [each.x, each.y] : [];
  };
  const numberAt = (ref: Ref): Size | undefined => {
    const each = body[ref];
    if (each?.op === "cast") return numberAt(each.x);
    if (each?.op === "index" && each.index.strides.every((stride) => stride === 0)) return each.index.offset;
    return each?.op === "constant" ? each.value : undefined;
  };
  const sums = [...body.keys()].filter((ref) => body[ref].op === "reduce");
  const [x] = operands(sums[0], "sum");
  const [deviation, again] = operands(operands(sums[1], "sum")[0], "mul");
  const [term, mean] = operands(deviation, "sub");
  const [total, count] = operands(mean, "div");
  const isMean = total === sums[0] && numberAt(count) === extentOf(stage, "reduce");
  const isVariance = sums.length === 2 && isMean && term === x && again === deviation;
  const indices = accessesOf(body, "store").map(({ index }) => index);
  const areOfRows = indices.every(({ strides }) =>
    axes.every(({ role }, at) => role !== "reduce" || strides[at] === 0),
  );
  if (!isVariance || !areOfRows || !starvesGpu(stage)) return undefined;
  const moments = body.map((each, ref): Instruction<Size> =>
    each.op === "reduce" ? { op: "moment", type: "f32", order: sums.indexOf(ref) + 1, x, index: indices[0] } : each,
  );
  return loopStage(
    axes.map(({ extent }) => ({ extent, role: "parallel" })),
    pruneBody({ ...stage, body: moments }, () => true),
    stage.nodes,
  );
}
