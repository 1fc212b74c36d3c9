/** Batch norm sweeps a convolution's result twice. The product can find both sums instead, while it holds its results. */
import type { Size } from "../core/size.ts";
import type { BinaryOp, Instruction, Ref } from "../ir/loop.ts";
import { starvesGpu } from "./fusion-profit.ts";
import { pruneBody, type TracedBody } from "./instruction-list.ts";
import { accessesOf, extentOf, type LoopStage, loopStage } from "./stage.ts";

const elementwise = ({ axes, nodes }: LoopStage, body: TracedBody): LoopStage =>
  loopStage(
    axes.map(({ extent }) => ({ extent, role: "parallel" })),
    body,
    nodes,
  );

/** What a reduction stores for each row, and what for each element, such as the deviations that a backward pass will read. */
export function separateRows(stage: LoopStage): [rows: LoopStage, elements: LoopStage] {
  const { axes, body, nodes } = stage;
  const isOfRows = (buffer: number): boolean =>
    accessesOf(body, "store").every(
      (store) => store.buffer !== buffer || axes.every(({ role }, at) => role !== "reduce" || !store.index.strides[at]),
    );
  const rest = pruneBody(stage, (buffer) => !isOfRows(buffer));
  return [
    loopStage(axes, pruneBody(stage, isOfRows), nodes),
    elementwise({ ...stage, nodes: rest.instructionNodes }, rest),
  ];
}

/** A reduction to a mean and its variance, as a loop for a product's epilogue. Rows that fit one kernel are faster there. */
export function asMoments(stage: LoopStage): LoopStage | undefined {
  const { body } = stage;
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
  if (!isVariance || !starvesGpu(stage) || separateRows(stage)[1].body.length > 0) return undefined;
  const [{ index }] = accessesOf(body, "store");
  const moments = body.map((each, ref): Instruction<Size> =>
    each.op === "reduce" ? { op: "moment", type: "f32", order: sums.indexOf(ref) + 1, x, index } : each,
  );
  return elementwise(
    stage,
    pruneBody({ ...stage, body: moments }, () => true),
  );
}
