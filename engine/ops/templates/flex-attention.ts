/** Flash attention as block programs, with the user's `score_mod` and `mask_mod` inside them. */
import * as tl from "../../backend/lang/index.ts";
import { isFloat, mathType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import * as S from "../../core/size.ts";
import { nextPowerOfTwo } from "../../ir/block.ts";
import { defineOp } from "../define.ts";
import * as p from "../parameters.ts";
import { argsort, bindAll, cat, definePrimitive, full, gather, along, pad, type Value } from "../prims/index.ts";
import { type FlexShape, forEachTile, Rows, type Side, THREADS, tileSize } from "./flex-tiles.ts";
import { Applied, formulas, numbersFor } from "./formula.ts";
import { asFinal, blank, launchTemplate } from "./launch.ts";

/** The primitive's inputs: query, key, value and the scale; the two tables of a mask; what each function has captured. */
function partsOf(
  inputs: readonly Value[],
  { maskBatch, scoreMod, maskMod }: FlexShape,
): Record<"tables" | "ofScores" | "scoreNumbers" | "ofMask" | "maskNumbers", Value[]> {
  const rest = inputs.slice(4);
  const [scores, mask] = [formulas[scoreMod], formulas[maskMod]];
  const [tables, ofScores, scoreNumbers, ofMask, maskNumbers] = [
    maskBatch ? 2 : 0,
    scores.captured.length,
    scores.scalars.length,
    mask?.captured.length ?? 0,
    mask?.scalars.length ?? 0,
  ].map((count) => rest.splice(0, count));
  return { tables, ofScores, scoreNumbers, ofMask, maskNumbers };
}

const startOf = (pointer: tl.Pointer, matrix: tl.Block, count: number): tl.Pointer => pointer.add(matrix.mul(count));

function forward(inputs: readonly Value[], shape: FlexShape): Value[] {
  const [query, key, value, scale] = inputs;
  const { tables, ofScores, ofMask, ...numbers } = partsOf(inputs, shape);
  const [[batch, heads, queries, width], keys, valueWidth, math] = [
    query.shape,
    key.size(2),
    value.size(3),
    mathType(query.dtype),
  ];
  const widest = Math.max(width, valueWidth);
  const rows = tileSize(shape, 0, true, widest);
  const results = [blank([batch, heads, queries, valueWidth], query.dtype), blank([batch, heads, queries], math)];
  return launchTemplate({
    name: "flex_attention",
    key: [shape, width, valueWidth],
    tensors: { operand: [query, key, value], table: tables.slice(0, 1), ofScores, ofMask, result: results },
    scalars: { scale: [scale], ...numbers },
    grid: [Math.ceil(queries / rows), batch * heads],
    threads: THREADS,
    body({ operand: [q, k, v], table: [table], result: [out, logSumExp], ...captured }, given) {
      const [matrix, shared] = [tl.program_id(1), tl.program_id(1).div(shape.group)];
      const own = new Rows(tl.program_id(0).mul(rows), rows, queries);
      const scaled = own.load(startOf(q, matrix, queries * width), width).mul(given.scale[0]);
      const [peak, total] = [-Infinity, 0].map((start) => tl.variable(tl.full([rows], start, math)));
      const sums = tl.variable(tl.zeros([rows, nextPowerOfTwo(valueWidth)], math));
      const forScores = { captured: captured.ofScores, scalars: given.scoreNumbers };
      const forMask = { captured: captured.ofMask, scalars: given.maskNumbers };
      forEachTile({ shape, side: 0, own, width: widest, table, forScores, forMask }, ({ other, modify }) => {
        const { scores } = modify(tl.dot(scaled, tl.trans(other.load(startOf(k, shared, keys * width), width))));
        const highest = tl.maximum(peak, tl.max(scores, 1));
        // A row that has seen nothing yet must not subtract -inf from itself.
        const shift = tl.where(highest.eq(-Infinity), 0, highest);
        const [weights, decay] = [tl.exp(scores.sub(shift.unsqueeze(1))), tl.exp(peak.sub(shift))];
        total.set(total.mul(decay).add(tl.sum(weights, 1)));
        sums.set(
          tl.dot(weights, other.load(startOf(v, shared, keys * valueWidth), valueWidth), sums.mul(decay.unsqueeze(1))),
        );
        peak.set(highest);
      });
      own.store(
        startOf(out, matrix, queries * valueWidth),
        valueWidth,
        sums.div(tl.where(total.eq(0), 1, total).unsqueeze(1)),
      );
      tl.store(startOf(logSumExp, matrix, queries).add(own.positions), peak.add(tl.log(total)), { mask: own.mask });
    },
  }).result;
}

interface Backward {
  readonly inputs: readonly Value[];
  readonly shape: FlexShape;
  /** A GPU has few bindings, so the query lies beside the output's gradient, the key beside the value, and lse beside delta. */
  readonly packed: readonly Value[];
  readonly wanted: readonly boolean[];
}

/** Along the queries it gives their gradient, and then those of what `score_mod` has captured. Along the keys, theirs beside the values'. */
function gradientsAlong(side: Side, { inputs, shape, packed, wanted }: Backward): Value[] {
  const [query, , value, scale] = inputs;
  const { tables, ofScores, ofMask, ...numbers } = partsOf(inputs, shape);
  const [[batch, heads, , width], valueWidth, math, { lengths }] = [
    query.shape,
    value.size(3),
    mathType(query.dtype),
    shape,
  ];
  const [widest, pitch] = [Math.max(width, valueWidth), width + valueWidth];
  // The keys' kernel has two accumulators.
  const rows = tileSize(shape, side, true, widest * (1 + side));
  const sinks =
    side === 0
      ? ofScores.filter((_, at) => wanted[at]).map(({ sizes, dtype }) => full(sizes, 0, mathType(dtype)).add(0))
      : [];
  const { result, sink } = launchTemplate({
    name: `flex_attention_backward_${side === 0 ? "queries" : "keys"}`,
    key: [shape, width, valueWidth, side === 0 && wanted],
    tensors: {
      packed,
      table: tables.slice(side, side + 1),
      ofScores,
      ofMask,
      sink: sinks,
      result: [blank([batch, heads, lengths[side], side === 0 ? width : pitch], math)],
    },
    scalars: { scale: [scale], ...numbers },
    grid: [Math.ceil(lengths[side] / rows), batch * heads],
    threads: THREADS,
    body({ packed: [ofQueries, ofKeys, statistics], table: [table], result: [out], ...captured }, given) {
      const matrix = tl.program_id(1);
      const bases = [
        startOf(ofQueries, matrix, lengths[0] * pitch),
        startOf(ofKeys, matrix.div(shape.group), lengths[1] * pitch),
      ];
      const pairOf = (some: Rows, base: tl.Pointer): tl.Block[] => [
        some.load(base, width, pitch),
        some.load(base.add(width), valueWidth, pitch),
      ];
      const statisticsOf = ({ positions, mask }: Rows): tl.Block[] =>
        [0, 1].map((at) =>
          tl
            .load(startOf(statistics, matrix, 2 * lengths[0]).add(positions.add(at * lengths[0])), { mask })
            .unsqueeze(1 - side),
        );
      const own = new Rows(tl.program_id(0).mul(rows), rows, lengths[side]);
      const [ownPair, ownStatistics] = [pairOf(own, bases[side]), side === 0 ? statisticsOf(own) : undefined];
      const sums = [width, valueWidth]
        .slice(0, 1 + side)
        .map((each) => tl.variable(tl.zeros([rows, nextPowerOfTwo(each)], math)));
      const forScores = { captured: captured.ofScores, scalars: given.scoreNumbers };
      const forMask = { captured: captured.ofMask, scalars: given.maskNumbers };
      forEachTile({ shape, side, own, width: widest, table, forScores, forMask }, ({ other, modify }) => {
        const [otherPair, [logSumExp, delta]] = [pairOf(other, bases[1 - side]), ownStatistics ?? statisticsOf(other)];
        const { scores, isVisible, applied } = modify(tl.dot(ownPair[0], tl.trans(otherPair[0])).mul(given.scale[0]));
        const weights = tl.exp(scores.sub(tl.where(logSumExp.eq(-Infinity), 0, logSumExp)));
        const ofModified = weights.mul(tl.dot(ownPair[1], tl.trans(otherPair[1])).sub(delta));
        let next = 0;
        const [ofProducts] = applied.backward(
          [ofModified],
          wanted.map((isWanted) => (isWanted ? captured.sink[next++] : undefined)),
        );
        if (ofProducts)
          sums[0].set(tl.dot(isVisible ? tl.where(isVisible, ofProducts, 0) : ofProducts, otherPair[0], sums[0]));
        sums[1]?.set(tl.dot(weights, otherPair[1], sums[1]));
      });
      const outPitch = side === 0 ? width : pitch;
      const base = startOf(out, matrix, lengths[side] * outPitch);
      own.store(base, width, sums[0].mul(given.scale[0]), outPitch);
      if (sums[1]) own.store(base.add(width), valueWidth, sums[1].get(), outPitch);
    },
  });
  return [...result, ...sink];
}

const flexPrimitive = definePrimitive<FlexShape>({
  name: "flex_attention",
  infer: ([query, , value]) => [
    { dtype: query.dtype, sizes: query.sizes.with(3, value.sizes[3]) },
    { dtype: mathType(query.dtype), sizes: query.sizes.slice(0, 3) },
  ],
  decompose: forward,
  vjp({ inputs, attrs: shape, outputs: [output, logSumExp], grads: [, gradLog], grad, needs }) {
    const [query, key, value] = inputs.map((input) => input.detach());
    const { tables, ofScores } = partsOf(inputs, shape);
    const [first, math] = [4 + tables.length, logSumExp.dtype];
    const wanted = ofScores.map(({ dtype }, at) => needs[first + at] && isFloat(dtype));
    const delta = output
      .to(math)
      .mul(grad.to(math))
      .sum([3])
      .sub(gradLog ?? 0);
    const packed = [cat([query, grad], 3), cat([key, value], 3), cat([logSumExp, delta], 2)].map((each) =>
      each.detach(),
    );
    const backward = { inputs: inputs.map((input) => input.detach()), shape, packed, wanted };
    const [gradQuery, ...sinks] = gradientsAlong(0, backward);
    const [ofKeys] = gradientsAlong(1, backward);
    const summed = ofKeys.reshape([key.size(0), key.size(1), shape.group, ...ofKeys.sizes.slice(2)]).sum([2]);
    const own = [gradQuery, summed.slice(3, 0, key.size(3)), summed.slice(3, key.size(3), value.size(3)), ...sinks];
    const finals = asFinal("flex_attention", own, [grad, ...inputs.filter((_, at) => needs[at])]);
    return inputs.map((_, at) => (at < 3 || wanted[at - first] ? (finals.shift() as Value) : null));
  },
});

defineOp({
  name: "_flex_attention",
  doc: "Attention whose scores pass through a traced function, over the blocks that a mask leaves.",
  params: {
    query: p.tensor,
    key: p.tensor,
    value: p.tensor,
    scale: p.optional(p.float),
    enable_gqa: p.bool,
    score_mod: p.int,
    /** What `score_mod` has captured, then the mask's tables, and then what `mask_mod` has captured. */
    tensors: { ...p.tensors, raw: true },
    numbers: { ...p.operands, raw: true },
    mask_mod: p.int,
    /** The lengths that the mask was made for, and the sizes of its blocks. */
    mask_sizes: p.literal<number[]>("number[]"),
  },
  only: "internal",
  autocast: "low",
  decompose({
    query,
    key,
    value,
    scale,
    enable_gqa,
    score_mod: scoreMod,
    tensors,
    numbers,
    mask_mod: maskMod,
    mask_sizes,
  }) {
    const shown = (): string => [query, key, value].map(({ sizes }) => S.show(sizes)).join(", ");
    check(
      [query, key, value].every(({ ndim }) => ndim === 4),
      () => `query, key and value must have 4 dimensions, but have the shapes ${shown()}`,
    );
    check(
      isFloat(query.dtype) && key.dtype === query.dtype && value.dtype === query.dtype,
      "query, key and value must have one floating point dtype",
    );
    const [[batch, heads, queries, width], [keyBatch, keyHeads, keys]] = [query.shape, key.shape];
    const fits =
      key.size(3) === width &&
      S.allEqual(key.sizes.slice(0, 3), value.sizes.slice(0, 3)) &&
      [1, batch].includes(keyBatch);
    check(fits, () => `the shapes ${shown()} do not fit [B, H, L, E], [B, H, S, E] and [B, H, S, Ev]`);
    check(
      keyHeads === heads || (enable_gqa && heads % keyHeads === 0),
      `${heads} query heads need as many key heads, or enable_gqa and a divisor, not ${keyHeads}`,
    );

    const { captured, scalars } = formulas[scoreMod];
    const [tables, ofMask] = [tensors.slice(captured.length, captured.length + 2), tensors.slice(captured.length + 2)];
    const [maskBatch, maskHeads] = tables[0]?.shape ?? [];
    if (maskMod >= 0) {
      check(
        mask_sizes[0] === queries && mask_sizes[1] === keys,
        `the block mask was made for the lengths ${mask_sizes[0]} and ${mask_sizes[1]}, not ${queries} and ${keys}`,
      );
      check(
        [1, batch].includes(maskBatch) && [1, heads].includes(maskHeads),
        `the block mask is for a batch of ${maskBatch} and ${maskHeads} heads, not ${batch} and ${heads}`,
      );
    }
    const shape: FlexShape = {
      heads,
      group: heads / keyHeads,
      lengths: [queries, keys],
      blockSizes: maskMod >= 0 ? [mask_sizes[2], mask_sizes[3]] : [queries, keys],
      maskBatch: maskMod >= 0 ? [maskBatch, maskHeads] : null,
      scoreMod,
      maskMod,
    };
    const factor = full([], scale ?? width ** -0.5, mathType(query.dtype));
    const [ownKey, ownValue] = [key, value].map((each) => each.expand(each.sizes.with(0, batch)));
    const forScores = [...tensors.slice(0, captured.length), ...numbersFor(scoreMod, numbers.slice(0, scalars.length))];
    const forMask = [...ofMask, ...numbersFor(maskMod, numbers.slice(scalars.length))];
    return bindAll(flexPrimitive, [query, ownKey, ownValue, factor, ...tables, ...forScores, ...forMask], shape);
  },
});

defineOp({
  name: "_block_states",
  doc: "For each block of a mask: 0 if a traced function hides all of it, 2 if nothing of it, and else 1.",
  params: {
    mask_mod: p.int,
    sizes: p.literal<number[]>("number[]"),
    tensors: p.tensors,
    numbers: p.operands,
    device: p.device,
  },
  only: "internal",
  decompose({ mask_mod, sizes, tensors, numbers }) {
    const [batch, heads, ...rest] = sizes;
    check(
      sizes.every((size) => Number.isInteger(size) && size > 0),
      `the sizes must be positive whole numbers, but are ${sizes.join(", ")}`,
    );
    const [lengths, blockSizes] = [rest.slice(0, 2), rest.slice(2)];
    const blocks = lengths.map((length, side) => Math.ceil(length / blockSizes[side]));
    return launchTemplate({
      name: "block_mask",
      key: [mask_mod, sizes],
      tensors: { captured: tensors, result: [blank([batch, heads, ...blocks], "int32")] },
      scalars: { scalars: numbersFor(mask_mod, numbers) },
      grid: [blocks[1], blocks[0], batch * heads],
      threads: THREADS,
      body({ captured, result: [out] }, { scalars }) {
        const [column, row, matrix] = [tl.program_id(0), tl.program_id(1), tl.program_id(2)];
        const tiles = blockSizes.map((size) => Math.min(32, nextPowerOfTwo(size)));
        const starts = [row.mul(blockSizes[0]), column.mul(blockSizes[1])];
        const ends = starts.map((start, side) => tl.minimum(start.add(blockSizes[side]), lengths[side]));
        const counts = tl.variable(tl.zeros(tiles, "int32"));
        for (const top of tl.range(starts[0], ends[0], tiles[0])) {
          for (const left of tl.range(starts[1], ends[1], tiles[1])) {
            const places = [top, left].map((first, side) => first.add(tl.arange(0, tiles[side])).unsqueeze(1 - side));
            const indices = [
              matrix.div(heads),
              matrix.rem(heads),
              ...places.map((at, side) => tl.minimum(at, lengths[side] - 1)),
            ];
            const [isShown] = new Applied(formulas[mask_mod], indices, { captured, scalars }).results;
            counts.set(counts.add(isShown.to("bool").and(places[0].lt(ends[0])).and(places[1].lt(ends[1]))));
          }
        }
        // As in PyTorch, a block that reaches past the end is never full.
        const count = tl.sum(counts.get());
        tl.store(
          out.add(matrix.mul(blocks[0]).add(row).mul(blocks[1]).add(column)),
          count.gt(0).add(count.eq(blockSizes[0] * blockSizes[1])),
        );
      },
    }).result[0];
  },
});

defineOp({
  name: "_block_table",
  doc: "From the states of a mask's blocks, the table that a kernel walks. Each row has a spare entry, which it may fetch ahead.",
  params: { states: p.tensor },
  only: "internal",
  decompose({ states }) {
    const order = argsort(states.eq(0).to("int32"), 3);
    const entries = order
      .to("int32")
      .mul(2)
      .add(gather(states, along(order, 3), states.sizes).eq(2).to("int32"));
    return cat([states.ne(0).to("int32").sum([3], true), pad(entries, 3, 0, 1)], 3);
  },
});
