import { axisMasks, dotsOf, type Loop, momentsOf, operandsOf, type Ref, roleMask } from "./loop.ts";

/** The two uses that a product may make of sums over its own depth. Each concerns one of its operands. */
export type OperandReduction =
  /** A norm: the operand is a vector, which is computed from the `sums`. Nothing else uses them. */
  | { readonly use: "norm"; readonly operand: Ref; readonly sums: readonly Ref[] }
  /** A bias's gradient: the one sum adds up the operand itself. Its `stores` need nothing of the product. */
  | { readonly use: "total"; readonly operand: Ref; readonly sums: readonly Ref[]; readonly stores: readonly Ref[] };

/** Undefined if the product has no `reduce`, and null if it has any of another use. */
export function operandReductions<S>(loop: Loop<S>): OperandReduction | null | undefined {
  const { body } = loop;
  const sums = [...body.keys()].filter((ref) => body[ref].op === "reduce");
  if (sums.length === 0) return undefined;
  const dot = body.find((instruction) => instruction.op === "dot");
  const isPlain = body.every((each) => each.op !== "reduce" || (each.combiner === "sum" && each.type === "f32"));
  if (dot?.type !== "f32" || dot.mask !== undefined || !isPlain) return null;
  const [afterSum, afterDot]: boolean[][] = [[], []];
  body.forEach((instruction, ref) => {
    const operands = operandsOf(instruction);
    afterSum[ref] = instruction.op === "reduce" || (instruction.op !== "dot" && operands.some((x) => afterSum[x]));
    afterDot[ref] = instruction.op === "dot" || operands.some((x) => afterDot[x]);
  });
  const stores = [...body.keys()].filter((ref) => body[ref].op === "store" && afterSum[ref]);
  const [masks, reduced] = [axisMasks(loop), roleMask(loop, "reduce")];
  const operand = [dot.x, dot.y].find((ref) => afterSum[ref]);
  if (operand !== undefined) {
    const isVector = !roleMask(loop, "parallel") && !roleMask(loop, operand === dot.x ? "row" : "column");
    const isAlone = body.every((each) => each.op !== "dot" || !afterSum[operand === dot.x ? each.y : each.x]);
    const fits = isVector && isAlone && stores.length === 0 && !sums.some((ref) => masks[ref]);
    return fits ? { use: "norm", operand, sums } : null;
  }
  const [summed] = operandsOf(body[sums[0]]);
  const own = roleMask(loop, "parallel") | roleMask(loop, summed === dot.x ? "row" : "column");
  const isApart = stores.every((ref) => !afterDot[ref] && !(masks[ref] & ~own));
  const fits = sums.length === 1 && [dot.x, dot.y].includes(summed) && masks[summed] === (own | reduced) && isApart;
  return fits && dotsOf(loop).length === 1 ? { use: "total", operand: summed, sums, stores } : null;
}

/**
 * A product's loop, and then that of its operand's total or of its moments, if it has any. Each has only its own stores,
 * and all the numbering.
 */
export function separateSums(loop: Loop): Loop[] {
  const reduction = loop.body.some(({ op }) => op === "dot") && operandReductions(loop);
  const total = reduction && reduction.use === "total" ? reduction : undefined;
  const [moment] = momentsOf(loop);
  if (!total && !moment) return [loop];
  const masks = axisMasks(loop);
  const walked = masks[total?.operand ?? loop.body.indexOf(moment)];
  const isApart = (ref: Ref): boolean => total?.stores.includes(ref) ?? masks[ref] === walked;
  const nothing = { op: "constant", type: "bool", value: 0 } as const;
  const [product, sums] = [false, true].map((apart) =>
    loop.body.map((each, ref) => (each.op === "store" && isApart(ref) !== apart ? nothing : each)),
  );
  const axes = loop.axes.map((axis, at) => (walked & (1 << at) ? axis : { ...axis, extent: 1 }));
  return [
    { ...loop, body: product },
    { axes, body: sums },
  ];
}
