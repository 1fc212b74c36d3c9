/** Losses that are zero once a score leads by a margin. */
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import { along, full, gather, positions, scan, scatter, type Value, where } from "./prims/index.ts";
import { relu } from "./activations.ts";
import { checkClassWeight, checkLabels, labelScore } from "./class-losses.ts";
import { defineOp } from "./define.ts";
import { pairwiseDistance } from "./distances.ts";
import { loss, reduceLoss, reducing } from "./loss-reduction.ts";
import * as p from "./parameters.ts";
import { atLeast } from "./selection.ts";

const hinge = (x: Value): Value => atLeast(x, 0);
const margin = (value: number): p.Parameter<Value, true> => p.withDefault(p.scalar, value);

function checkRanks(...tensors: Value[]): void {
  check(
    tensors.every(({ ndim }) => ndim === tensors[0].ndim),
    () => `expected tensors of one rank, but got shapes ${tensors.map(({ sizes }) => S.show(sizes)).join(", ")}`,
  );
}

defineOp({
  name: "nn.functional.margin_ranking_loss",
  doc: "Asks `input1` to lead `input2` by `margin` where the target is 1, and to trail it where it is -1.",
  params: { input1: p.tensor, input2: p.tensor, target: p.tensor, margin: margin(0), ...reducing },
  ...loss,
  decompose: (args) => {
    checkRanks(args.input1, args.input2, args.target);
    return reduceLoss(hinge(args.margin.sub(args.target.mul(args.input1.sub(args.input2)))), args);
  },
});

defineOp({
  name: "nn.functional.hinge_embedding_loss",
  doc: "Asks distances to be small where the target is 1, and past `margin` where it is -1.",
  params: { input: p.tensor, target: p.tensor, margin: margin(1), ...reducing },
  ...loss,
  decompose: (args) => {
    const { input, target } = args;
    return reduceLoss(where(target.ne(1), hinge(args.margin.sub(input)), 0).add(where(target.ne(-1), input, 0)), args);
  },
});

defineOp({
  name: "nn.functional.cosine_embedding_loss",
  doc: "Asks vectors to point the same way where the target is 1, and for a cosine under `margin` where it is -1.",
  params: { input1: p.tensor, input2: p.tensor, target: p.tensor, margin: margin(0), ...reducing },
  ...loss,
  decompose: (args) => {
    const { input1, input2, target } = args;
    checkRanks(input1, input2);
    check(
      target.ndim <= 1 && input1.ndim === target.ndim + 1,
      () => `inputs of shape ${S.show(input1.sizes)} do not fit a target of shape ${S.show(target.sizes)}`,
    );
    const inner = (a: Value, b: Value): Value => a.mul(b).sum([target.ndim]);
    const lengths = inner(input1, input1).add(1e-12).mul(inner(input2, input2).add(1e-12)).sqrt();
    const cosine = inner(input1, input2).div(lengths);
    return reduceLoss(
      where(target.eq(1), cosine.rsub(1), where(target.eq(-1), hinge(cosine.sub(args.margin)), 0)),
      args,
    );
  },
});

defineOp({
  name: "nn.functional.triplet_margin_loss",
  doc: "Asks the anchor to be nearer to the positive than to the negative, by `margin`.",
  params: {
    anchor: p.tensor,
    positive: p.tensor,
    negative: p.tensor,
    margin: p.withDefault(p.float, 1),
    p: p.withDefault(p.float, 2),
    eps: p.withDefault(p.scalar, 1e-6),
    swap: p.flag(false),
    ...reducing,
  },
  ...loss,
  decompose: (args) => {
    const { anchor, positive, negative } = args;
    checkRanks(anchor, positive, negative);
    check(args.margin > 0, () => `the margin must be positive, but is ${args.margin}`);
    const distance = (x1: Value, x2: Value): Value => pairwiseDistance({ x1, x2, p: args.p, eps: args.eps });
    const away = distance(anchor, negative);
    const nearest = args.swap ? away.minimum(distance(positive, negative)) : away;
    return reduceLoss(hinge(distance(anchor, positive).add(args.margin).sub(nearest)), args);
  },
});

/** The scores as a matrix with a row for each sample. */
function scoreRows(input: Value): Value {
  const classes = input.sizes.at(-1) ?? 1;
  check(
    input.ndim <= 2 && S.less(0, classes),
    () => `expected a vector or a matrix with at least one class, but got shape ${S.show(input.sizes)}`,
  );
  return input.ndim === 2 ? input : input.reshape([1, classes]);
}

defineOp({
  name: "nn.functional.multi_margin_loss",
  doc: "Asks the label's score to lead every other score by `margin`.",
  params: {
    input: p.tensor,
    target: p.rawTensor,
    p: p.withDefault(p.int, 1),
    margin: margin(1),
    weight: p.optional(p.tensor),
    ...reducing,
  },
  ...loss,
  decompose: (args) => {
    const { target, weight } = args;
    const scores = scoreRows(args.input);
    const [rows, classes] = scores.sizes;
    check(args.p === 1 || args.p === 2, () => `p must be 1 or 2, but is ${args.p}`);
    check(
      target.ndim <= 1 && S.equal(target.numel, rows),
      () => `expected ${S.hint(rows)} labels, but got shape ${S.show(target.sizes)}`,
    );
    checkLabels(target);
    checkClassWeight(weight, classes);
    const labels = target.reshape([rows, 1]);
    const shortfall = relu(args.margin.sub(labelScore([scores, labels], { dim: 1 })).add(scores));
    let losses = where(positions(scores.sizes, 1).eq(labels), 0, args.p === 1 ? shortfall : shortfall.square());
    if (weight) losses = losses.mul(gather(weight.detach(), [labels], labels.sizes));
    return reduceLoss(losses.mean([1]).reshape(target.sizes), args);
  },
});

defineOp({
  name: "nn.functional.multilabel_margin_loss",
  doc: "Asks each label's score to lead the scores of all non-labels by 1. A row of labels ends at its first -1.",
  params: { input: p.tensor, target: p.rawTensor, ...reducing },
  ...loss,
  decompose: (args) => {
    const { input, target } = args;
    const scores = scoreRows(input);
    check(
      input.ndim === 2 ? S.allEqual(target.sizes, input.sizes) : target.ndim <= 1 && S.equal(target.numel, input.numel),
      () => `the target's shape ${S.show(target.sizes)} must be the input's, ${S.show(input.sizes)}`,
    );
    checkLabels(target);
    const given = target.reshape(scores.sizes);
    const listed = scan(given.ne(-1).to("int32"), 1, "min");
    const addressing = along(where(listed, given, 0), 1);
    const isLabel = scatter(full(scores.sizes, 0, "int32"), addressing, listed, "sum").gt(0);
    const shortfall = relu(gather(scores, addressing, scores.sizes).rsub(1).unsqueeze(2).add(scores.unsqueeze(1)));
    const counted = listed.to("bool").unsqueeze(2).and(isLabel.not().unsqueeze(1));
    return reduceLoss(where(counted, shortfall, 0).sum([2]).mean([1]).reshape(input.sizes.slice(0, -1)), args);
  },
});
