/** The primitives that put a `score_mod` and a `mask_mod` into the attention templates. */
import { isFloat, mathType } from "../../core/dtype.ts";
import { StateError } from "../../core/errors.ts";
import * as S from "../../core/size.ts";
import type { Size } from "../../core/size.ts";
import { copyFormula, dependsOn, type Formula, SCORE_ARGUMENTS } from "../../ir/formula.ts";
import type { AttentionProblem, Operand } from "../../ir/kernel.ts";
import { SCALAR_TYPES, type ScalarType } from "../../ir/loop.ts";
import { bindAll, cat, definePrimitive, full, type Lowering, type Value } from "../prims/index.ts";
import { derivativeOf, FormulaBuilder } from "./derivative.ts";
import { formulas, sinksOf } from "./formula.ts";

export interface Flex {
  readonly scale: number;
  readonly scoreMod: number;
  readonly mask: { readonly mod: number; readonly blockSizes: readonly [queries: number, keys: number] } | null;
}

const { score: SCORE, query: QUERY, key: KEY, visible: VISIBLE, gradient: GRADIENT } = SCORE_ARGUMENTS;

/** The inputs after the operands: what the score's function has captured, the mask's, its two tables, and the numbers. */
function partsOf(rest: readonly Value[], { scoreMod, mask }: Flex): Record<"captured" | "tables" | "numbers", Value[]> {
  const count = formulas[scoreMod].captured.length + (mask ? formulas[mask.mod].captured.length : 0);
  const end = count + (mask ? 2 : 0);
  return { captured: rest.slice(0, count), tables: rest.slice(count, end), numbers: rest.slice(end) };
}

/** An index is checked only where the score is visible. The template's own scale is a float32, so a float64's is in here. */
function scoreFormula({ scoreMod, scale }: Flex, type: ScalarType): Formula {
  const [formula, builder] = [formulas[scoreMod], new FormulaBuilder()];
  const varies = dependsOn(formula, [SCORE, QUERY, KEY]);
  const refs = copyFormula(formula, (each, ref) => {
    if (each.op === "bound" && varies[ref])
      return builder.emit({ ...each, mask: builder.both(builder.argument(VISIBLE, "bool"), each.mask) });
    const copy = builder.emit(each);
    const isScaled = each.op === "argument" && each.position === SCORE && type === "f64";
    return isScaled ? builder.binary("mul", copy, builder.constant(scale, type)) : copy;
  });
  return { results: [builder.cast(refs[formula.results[0]], type)], body: builder.body };
}

/** Its arguments, tensors and numbers come after the score's. */
function maskFormula(maskMod: number, scoreMod: number): Formula {
  const [formula, builder, { captured, scalars }] = [formulas[maskMod], new FormulaBuilder(), formulas[scoreMod]];
  const refs = copyFormula(formula, (each) => {
    if (each.op === "argument") return builder.argument(each.position + 1, each.type);
    if (each.op === "scalar") return builder.emit({ ...each, slot: each.slot + scalars.length });
    return builder.emit(each.op === "load" ? { ...each, buffer: each.buffer + captured.length } : each);
  });
  return { results: [builder.cast(refs[formula.results[0]], "bool")], body: builder.body };
}

type Common = Pick<AttentionProblem<Size>, "causal" | "scale" | "keyBlocks"> &
  Required<Pick<AttentionProblem<Size>, "flex" | "captured">>;

function commonOf(lowering: Lowering, rest: readonly Value[], attrs: Flex, type: ScalarType): Common {
  const { scoreMod, mask } = attrs;
  const { captured, tables, numbers } = partsOf(rest, attrs);
  // The formulas name them by their slots, so they come first.
  for (const number of numbers) lowering.scalar(number);
  return {
    causal: false,
    scale: lowering.scalar(type === "f64" ? 1 : attrs.scale),
    captured: captured.map((tensor) => lowering.flatOperand(tensor)),
    keyBlocks: mask ? lowering.operand(tables[0]) : undefined,
    flex: {
      score: scoreFormula(attrs, type),
      mask: mask ? { formula: maskFormula(mask.mod, scoreMod), blockSizes: mask.blockSizes } : undefined,
    },
  };
}

/** Two operands that lie side by side along the last axis. */
function halvesOf(whole: Operand<Size>, width: Size): Operand<Size>[] {
  const { sizes, strides, offset } = whole;
  return [
    { ...whole, sizes: sizes.with(3, width) },
    { ...whole, sizes: sizes.with(3, S.sub(sizes[3], width)), offset: S.add(offset, S.mul(width, strides[3])) },
  ];
}

interface Backward extends Flex {
  /** Which of the captured tensors get a gradient. The last input is then zeros for those. */
  readonly wanted: readonly boolean[];
  /** Whether the fifth input is the gradient of the log-sum-exp. */
  readonly hasGradLog: boolean;
}

/** A GPU has few bindings, so the query lies beside the output's gradient, and the key beside the value, as do their gradients. */
const backwardPrimitive = definePrimitive<Backward>({
  name: "flex_attention_backward",
  reads: "memory",
  infer: ([ofQueries, ofKeys, output, ...rest], { wanted }) => [
    { dtype: output.dtype, sizes: output.sizes.with(3, S.sub(ofQueries.sizes[3], output.sizes[3])) },
    { dtype: output.dtype, sizes: ofKeys.sizes.with(1, output.sizes[1]) },
    ...(wanted.includes(true) ? rest.slice(-1) : []),
  ],
  vjp() {
    throw new StateError("flex_attention has no second derivative, and no forward mode");
  },
  lower(lowering, { inputs, attrs, outputs }) {
    const rest = [...inputs];
    const operands = rest.splice(0, attrs.hasGradLog ? 5 : 4).map((input) => lowering.operand(input));
    const [ofQueries, ofKeys, output, logSumExp, gradLogSumExp] = operands;
    const sink = outputs.slice(2).map((sums) => lowering.flatOperand(sums, rest.pop()));
    const [type, width] = [SCALAR_TYPES[inputs[3].dtype], outputs[0].sizes[3]];
    const [{ captured, tables }, common] = [partsOf(rest, attrs), commonOf(lowering, rest, attrs, type)];
    const { sinks } = sinksOf(captured, attrs.wanted, captured.length);
    const gradient = derivativeOf(common.flex.score, { type, firstGradient: GRADIENT, wanted: [SCORE], sinks });
    const [[query, gradOutput], [key, value], [gradKey, gradValue]] = [
      ofQueries,
      ofKeys,
      lowering.operand(outputs[1]),
    ].map((whole) => halvesOf(whole, width));
    lowering.template({
      kind: "attention_backward",
      ...{ query, key, value, output, logSumExp, gradOutput, gradLogSumExp, gradKey, gradValue },
      ...common,
      gradQuery: lowering.operand(outputs[0]),
      queryBlocks: attrs.mask ? lowering.operand(tables[1]) : undefined,
      captured: [...common.captured, ...sink],
      flex: { ...common.flex, gradient },
    });
  },
});

/** Its inputs are the query, the key, the value and the rest of `partsOf`. No size may be 0. */
export const flexPrimitive = definePrimitive<Flex>({
  name: "flex_attention",
  reads: "memory",
  infer: ([query, , value]) => [
    { dtype: query.dtype, sizes: query.sizes.with(3, value.sizes[3]) },
    { dtype: mathType(query.dtype), sizes: query.sizes.slice(0, 3) },
  ],
  lower(lowering, { inputs, attrs, outputs }) {
    const [query, key, value] = inputs.slice(0, 3).map((input) => lowering.operand(input));
    const [output, logSumExp] = [lowering.operand(outputs[0], query), lowering.operand(outputs[1])];
    const common = commonOf(lowering, inputs.slice(3), attrs, SCALAR_TYPES[outputs[1].dtype]);
    lowering.template({ kind: "attention", query, key, value, output, logSumExp, ...common });
  },
  vjp({ inputs: [query, key, value, ...rest], attrs, outputs, grads, grad, needs }) {
    const captured = rest.slice(0, formulas[attrs.scoreMod].captured.length);
    const wanted = captured.map(({ dtype }, at) => needs[3 + at] && isFloat(dtype));
    const [math, [batch, groups, keys, width]] = [outputs[1].dtype, key.sizes];
    const { count, split } = sinksOf(captured, wanted, 0);
    const operands = [cat([query, grad], 3), cat([key, value], 3), ...outputs, ...(grads[1] ? [grads[1]] : [])];
    const given = [...operands, ...rest, ...(wanted.includes(true) ? [full([count], 0, math)] : [])];
    const hasGradLog = grads[1] !== null;
    const [gradQuery, ofKeys, sums] = bindAll(backwardPrimitive, given, { ...attrs, wanted, hasGradLog });
    const grouped = [batch, groups, S.floorDiv(query.sizes[1], groups), keys, ofKeys.sizes[3]];
    const summed = S.equal(grouped[2], 1) ? ofKeys : ofKeys.to(math).reshape(grouped).sum([2]);
    const ofCaptured = split(sums);
    return [
      gradQuery,
      summed.slice(3, 0, width),
      summed.slice(3, width, value.sizes[3]),
      ...rest.map((_, at) => (wanted[at] ? (ofCaptured.shift() as Value) : null)),
    ];
  },
});
