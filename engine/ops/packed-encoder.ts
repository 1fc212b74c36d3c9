/**
 * An encoder layer on a batch whose tokens are packed at the front of a matrix. The matrix keeps the padded batch's
 * size, so nothing has to be read on the host: the kernels learn on the device where to stop.
 */
import { mathType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import {
  dotLeadingRows,
  full,
  gather,
  iota,
  paddedAttention,
  positions,
  scan,
  scatter,
  sizeValue,
  type Value,
  where,
} from "./prims/index.ts";
import { gelu, relu } from "./activations.ts";
import { defineOp } from "./define.ts";
import { layerNorm } from "./normalization.ts";
import * as p from "./parameters.ts";

/** Picks rows of a matrix; the result has the shape of `rows`, and then the matrix's width. */
const pickRows = (matrix: Value, rows: Value): Value =>
  gather(matrix, [rows.unsqueeze(-1), rows.ndim], [...rows.sizes, matrix.sizes[1]]);

defineOp({
  name: "pack_tokens",
  doc: "Gives the packed rows of a padded batch, and then the layout that the other packed operators take.",
  params: { input: p.tensor, padding: p.rawTensor },
  only: "internal",
  decompose: ({ input, padding }): Value[] => {
    const [batch, length, width] = input.sizes;
    check(
      S.allEqual(padding.sizes, [batch, length]),
      () => `src_key_padding_mask has shape ${S.show(padding.sizes)}, not ${S.show([batch, length])}`,
    );
    const total = S.mul(batch, length);
    const visible = padding.not();
    // As in PyTorch, only padding that follows its sequence is left out. Otherwise every position is computed.
    const isInOrder = visible.eq(positions(padding.sizes, 1).lt(visible.to("int32").sum([1], true))).amin();
    const live = visible.or(isInOrder.not()).reshape([total]);
    const counts = scan(live.to("int32"), 0, "sum");
    const places = where(live, counts.sub(1), -1);
    const spare = sizeValue(total, "int32");
    const sources = scatter(full([S.add(total, 1)], 0, "int32"), [where(live, places, spare)], iota(total)).slice(
      0,
      0,
      total,
    );
    const lengths = live.reshape(padding.sizes).to("int32").sum([1]).maximum(1);
    const rows = pickRows(input.reshape([total, width]), sources);
    return [rows, visible, places.reshape(padding.sizes), sources, lengths, counts.select(0, S.sub(total, 1))];
  },
});

defineOp({
  name: "unpack_tokens",
  doc: "Undoes pack_tokens, with zeros for the padding.",
  params: { rows: p.tensor, layout: p.tensors },
  only: "internal",
  decompose: ({ rows, layout: [, places] }) => where(places.ge(0).unsqueeze(-1), pickRows(rows, places.maximum(0)), 0),
});

defineOp({
  name: "packed_encoder_layer",
  doc: "TransformerEncoderLayer, with its norms last, in inference on packed rows.",
  params: {
    rows: p.tensor,
    layout: p.tensors,
    /** The weight and the bias of the input and output projections, the two linear layers and the two norms. */
    weights: p.tensors,
    heads: p.int,
    activation: p.choice("relu", "gelu"),
    eps1: p.scalar,
    eps2: p.scalar,
  },
  only: "internal",
  decompose: ({ rows, layout: [visible, places, sources, lengths, count], weights, heads, activation, eps1, eps2 }) => {
    const { dtype } = rows;
    const [batch, length] = places.sizes;
    const width = rows.size(1);
    check(
      weights.every((weight) => weight.dtype === dtype) && weights[0].size(1) === width,
      () =>
        `an input of ${dtype} and width ${width} does not fit weights of ${weights[0].dtype} and width ${weights[0].size(1)}`,
    );
    const affine = (x: Value, index: number): Value =>
      dotLeadingRows(x, weights[2 * index].transpose(0, 1), count)
        .add(weights[2 * index + 1])
        .to(dtype);
    const normalize = (x: Value, change: Value, index: number, eps: Value): Value => {
      const [weight, bias] = weights.slice(2 * index);
      return layerNorm({ input: x.to(mathType(dtype)).add(change), normalized_shape: [width], weight, bias, eps }).to(
        dtype,
      );
    };

    const projected = pickRows(affine(rows, 0), places.maximum(0)).reshape([batch, length, 3, heads, width / heads]);
    const [query, key, value] = [0, 1, 2].map((part) => projected.select(2, part).transpose(1, 2));
    const bias = visible.reshape([batch, 1, 1, length]).expand([batch, heads, length, length]);
    const mixed = paddedAttention({ query, key, value, bias }, lengths, Math.sqrt(heads / width));
    const attended = normalize(rows, affine(pickRows(mixed.transpose(1, 2).reshape(rows.sizes), sources), 1), 4, eps1);
    const hidden = affine(attended, 2);
    return normalize(attended, affine(activation === "gelu" ? gelu({ input: hidden }) : relu(hidden), 3), 5, eps2);
  },
});
