/** The operators of flex_attention and of its block masks. */
import * as tl from "../../backend/lang/index.ts";
import { isFloat, mathType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import * as S from "../../core/size.ts";
import { nextPowerOfTwo } from "../../ir/block.ts";
import { DTYPE_OF_TYPE } from "../../ir/loop.ts";
import { defineOp } from "../define.ts";
import * as p from "../parameters.ts";
import { bindAll, full, positions, scan, where } from "../prims/index.ts";
import { type Flex, flexPrimitive } from "./flex-kernels.ts";
import { apply, formulas, numbersFor } from "./formula.ts";
import { blank, launchTemplate } from "./launch.ts";

const THREADS = 128;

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

    const { captured } = formulas[scoreMod];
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
    check(width > 0 && value.size(3) > 0, () => `the shapes ${shown()} have a width of 0`);
    if (query.isEmpty || key.isEmpty) {
      // The results still depend on the inputs.
      const zeros = query
        .slice(3, 0, 0)
        .sum([3], true)
        .add(key.slice(3, 0, 0).sum([0, 1, 2, 3]))
        .add(value.slice(3, 0, 0).sum([0, 1, 2, 3]));
      return [
        zeros.expand(query.sizes.with(3, value.sizes[3])),
        full(query.sizes.slice(0, 3), -Infinity, mathType(query.dtype)),
      ];
    }
    const attrs: Flex = {
      scale: scale ?? width ** -0.5,
      scoreMod,
      mask: maskMod >= 0 ? { mod: maskMod, blockSizes: [mask_sizes[2], mask_sizes[3]] } : null,
    };
    const types = [...formulas[scoreMod].scalars, ...(formulas[maskMod]?.scalars ?? [])];
    const inputs = [
      query,
      ...[key, value].map((each) => each.expand(each.sizes.with(0, batch))),
      ...tensors.slice(0, captured.length),
      ...ofMask,
      ...tables.map((table) => table.expand([batch, heads, ...table.sizes.slice(2)])),
      ...types.map((type, at) => numbers[at].to(DTYPE_OF_TYPE[type])),
    ];
    return bindAll(flexPrimitive, inputs, attrs);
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
            const [isShown] = apply(formulas[mask_mod], indices, { captured, scalars });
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
  doc: "From the states of a mask's blocks, the table that a kernel walks: each block's entry names the next that is not hidden.",
  params: { states: p.tensor },
  only: "internal",
  decompose({ states }) {
    const entries = where(states.eq(0), 2 * states.size(3), positions(states.sizes, 3).mul(2).add(states).sub(1));
    return scan(entries.flip([3]), 3, "min").flip([3]);
  },
});
