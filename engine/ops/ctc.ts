/** Connectionist temporal classification: the likelihood of a label sequence, over all its alignments in time. */
import { isInteger } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import {
  type Addressing,
  cat,
  defineComposite,
  fullLike,
  gather,
  iota,
  pad,
  requiring,
  scan,
  scatter,
  sizeValue,
  type Value,
  where,
  window,
} from "./prims/index.ts";
import { checkLabels } from "./class-losses.ts";
import { defineOp } from "./define.ts";
import { loss, type Reduction, reduction } from "./loss-reduction.ts";
import * as p from "./parameters.ts";
import { saturated } from "./positions.ts";
import { logsumexp } from "./statistics.ts";
import { either } from "./unary.ts";

// The states of a sample are its labels, with a blank before, between and after them.
// `states` is [batch, states]; the lengths are [batch, 1]; the scores are [time, batch, classes].

/** [batch, states, 3]: each state with the two that follow it in the given direction, the nearest first. */
function withNeighbours(x: Value, direction: 1 | -1, value: number): Value {
  const padded = pad(x, 1, 1 - direction, 1 + direction, { value });
  const steps = [
    [1, 0, 0],
    [0, 1, 1],
  ];
  const triples = window(padded, { sizes: [...x.sizes, 3], starts: [0, 0], steps });
  return direction === 1 ? triples : triples.flip([2]);
}

const emitting = (states: Value): Addressing => [0, 1, states];

/** For each time, the log-probability of all paths from one end to each state, that state's emission included. */
function sweep([scores, states, inputLengths, targetLengths]: readonly Value[], toward: "end" | "start"): Value[] {
  const direction = toward === "start" ? 1 : -1;
  const emissions = gather(scores, emitting(states), [scores.sizes[0], ...states.sizes]);
  // A path may skip a blank only between unequal labels.
  const allowed = iota(3)
    .lt(2)
    .or(withNeighbours(states, direction, -1).ne(states.unsqueeze(2)));
  const origin = iota(states.sizes[1]).eq(targetLengths.mul(toward === "start" ? 2 : 0));
  let paths = either(origin, 0, -Infinity, scores);
  const history: Value[] = [];
  const times = range(scores.size(0));
  for (const time of toward === "start" ? times.toReversed() : times) {
    const arriving = where(allowed, withNeighbours(paths, direction, -Infinity), -Infinity);
    const next = logsumexp([arriving], { dims: [2] })
      .squeeze([2])
      .add(emissions.select(0, time));
    history[time] = paths = where(inputLengths.gt(time), next, paths);
  }
  return history;
}

const negatedLikelihood = defineComposite<{ zeroInfinity: boolean }>({
  name: "ctc",
  forward: (inputs) => {
    const [first] = sweep(inputs, "start");
    return logsumexp([first.slice(1, 0, S.min(2, first.sizes[1]))], { dims: [1] }).neg();
  },
  vjp: ({ inputs, attrs, output, grad }) => {
    const [scores, states, inputLengths] = inputs;
    const stacked = (history: Value[]): Value =>
      cat(
        history.map((paths) => paths.unsqueeze(0)),
        0,
      );
    const both = stacked(sweep(inputs, "end")).add(stacked(sweep(inputs, "start")));
    const through = both.sub(gather(scores, emitting(states), both.sizes)).add(output);
    const shares = scatter(fullLike(scores, 0), emitting(states), where(both.eq(-Infinity), 0, through.exp()), "sum");
    const counts = iota(scores.sizes[0]).reshape([scores.sizes[0], 1, 1]).lt(inputLengths);
    // The first term is PyTorch's: it is no part of the derivative, and cancels in that of log_softmax.
    const slope = where(output.eq(Infinity), attrs.zeroInfinity ? 0 : NaN, scores.exp().sub(shares));
    return [grad.mul(where(counts, slope, 0))];
  },
});

function lengthColumn(name: string, given: Value | Value[], batch: S.Size): Value {
  const parts = Array.isArray(given) ? given : [given];
  check(parts.length > 0 && parts.every(({ dtype }) => isInteger(dtype)), `${name} must hold integers`);
  const column = cat(
    parts.map((part) => saturated(part).reshape([part.numel, 1])),
    0,
  );
  check(S.equal(column.sizes[0], batch), () => `expected ${S.hint(batch)} ${name}, but got ${S.hint(column.numel)}`);
  return column;
}

const within = (lengths: Value, ends: Value, limit: S.Size): Value =>
  requiring(lengths, lengths.ge(0).and(ends.le(sizeValue(limit, "int32"))), "lengths");

interface Arguments {
  readonly log_probs: Value;
  readonly targets: Value;
  readonly input_lengths: Value | Value[];
  readonly target_lengths: Value | Value[];
  readonly blank: number;
  readonly reduction: Reduction;
  readonly zero_infinity: boolean;
}

function ctcLoss({ log_probs, targets, blank, zero_infinity: zeroInfinity, ...args }: Arguments): Value {
  check(
    (log_probs.ndim === 2 || log_probs.ndim === 3) && !log_probs.isEmpty,
    () => `log_probs must be [time, batch, classes] or [time, classes], but has shape ${S.show(log_probs.sizes)}`,
  );
  const scores = log_probs.ndim === 2 ? log_probs.unsqueeze(1) : log_probs;
  const [time, batch, classes] = scores.sizes;
  check(blank >= 0 && S.less(blank, classes), () => `blank is ${blank}, but there are ${S.hint(classes)} classes`);
  checkLabels(targets);
  const padded = targets.ndim === 2;
  check(
    padded ? S.equal(targets.sizes[0], batch) : targets.ndim === 1,
    () => `targets must be one row for each sample, or all of them joined, but has shape ${S.show(targets.sizes)}`,
  );
  const givenInputs = lengthColumn("input_lengths", args.input_lengths, batch);
  const givenTargets = lengthColumn("target_lengths", args.target_lengths, batch);
  const room = targets.sizes[targets.ndim - 1];
  const ends = padded ? givenTargets : scan(givenTargets, 0, "sum");
  const [inputLengths, targetLengths] = [within(givenInputs, givenInputs, time), within(givenTargets, ends, room)];

  // A target that is longer than the input has no alignment, and so needs no states.
  const state = iota(S.add(S.mul(S.min(room, time), 2), 1));
  const isLabel = state.and(1).eq(1).and(state.shr(1).lt(targetLengths));
  const place = where(isLabel, state.shr(1).add(ends.sub(targetLengths)), 0);
  const labels = targets.isEmpty ? place : saturated(gather(targets, padded ? [0, place] : [place], place.sizes));
  let losses = negatedLikelihood([scores, where(isLabel, labels, blank), inputLengths, targetLengths], {
    zeroInfinity,
  });
  if (zeroInfinity) losses = where(losses.eq(Infinity), 0, losses);
  if (args.reduction === "none") return losses.reshape(log_probs.sizes.slice(1, -1));
  return args.reduction === "sum" ? losses.sum() : losses.div(targetLengths.maximum(1)).mean();
}

const lengthList = { ...p.operands, raw: true };
for (const [inputLengths, targetLengths] of [
  [p.rawTensor, p.rawTensor],
  [lengthList, lengthList],
  [p.rawTensor, lengthList],
  [lengthList, p.rawTensor],
] as p.Parameter<Value | Value[], false>[][]) {
  defineOp({
    name: "nn.functional.ctc_loss",
    doc: "The negated log-likelihood of label sequences, summed over their alignments with the input.",
    params: {
      log_probs: p.tensor,
      targets: p.rawTensor,
      input_lengths: inputLengths,
      target_lengths: targetLengths,
      blank: p.withDefault(p.int, 0),
      reduction,
      zero_infinity: p.flag(false),
    },
    ...loss,
    promotion: "floatOnly",
    decompose: ctcLoss,
  });
}
