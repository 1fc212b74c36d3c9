import { isHalf, mathType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { constant, dot, type Value, where } from "./prims/index.ts";
import { defineOp } from "./define.ts";
import { diagonalOf } from "./diagonals.ts";
import { parseEquation } from "./einsum-equation.ts";
import * as p from "./parameters.ts";
import { ones, trailing } from "./positions.ts";

interface Term {
  readonly value: Value;
  readonly labels: readonly string[];
}

const arranged = ({ value, labels }: Term, order: readonly string[]): Value =>
  value.permute(order.map((label) => labels.indexOf(label)));

/** A label that appears twice in one operand takes the diagonal. */
function withoutRepeats({ value, labels }: Term): Term {
  const second = labels.findIndex((label, axis) => labels.indexOf(label) < axis);
  if (second < 0) return { value, labels };
  const first = labels.indexOf(labels[second]);
  check(
    S.equal(value.sizes[first], value.sizes[second]),
    () => `"${labels[first]}" is repeated for dimensions of unequal size in shape ${S.show(value.sizes)}`,
  );
  const others = labels.filter((_, axis) => axis !== first && axis !== second);
  return withoutRepeats({ value: diagonalOf(value, 0, first, second), labels: [...others, labels[first]] });
}

function labelSizes(terms: readonly Term[]): Map<string, Size> {
  const sizes = new Map<string, Size>();
  for (const { value, labels } of terms) {
    labels.forEach((label, axis) => {
      const [known, own] = [sizes.get(label) ?? 1, value.sizes[axis]];
      if (S.equal(known, 1)) sizes.set(label, own);
      else {
        const name = label.length === 1 ? `"${label}"` : "the ellipsis";
        check(S.equal(own, 1) || S.equal(own, known), `${name} has both size ${S.hint(known)} and ${S.hint(own)}`);
      }
    });
  }
  return sizes;
}

/** Sums over the dimensions whose labels are not kept. */
function keeping({ value, labels }: Term, isKept: (label: string) => boolean): Term {
  return { value: value.sum(range(value.ndim).filter((axis) => !isKept(labels[axis]))), labels: labels.filter(isKept) };
}

/** `needed` holds the labels of the output and of the other operands. */
function contract(left: Term, right: Term, needed: ReadonlySet<string>): Term {
  const a = keeping(left, (label) => needed.has(label) || right.labels.includes(label));
  const b = keeping(right, (label) => needed.has(label) || left.labels.includes(label));
  const shared = a.labels.filter((label) => b.labels.includes(label));
  const [batch, depth] = [true, false].map((stays) => shared.filter((label) => needed.has(label) === stays));
  const [rows, columns] = [a, b].map(({ labels }) => labels.filter((label) => !shared.includes(label)));
  const [x, y] = [arranged(a, [...batch, ...rows, ...depth]), arranged(b, [...batch, ...depth, ...columns])];
  const labels = [...batch, ...rows, ...columns];
  if (depth.length > 0) return { value: dot(x, y, { batch: batch.length, depth: depth.length }), labels };
  const spread = y.reshape(y.sizes.toSpliced(batch.length, 0, ...ones(rows.length)));
  return { value: trailing(x, columns.length).mul(spread), labels };
}

/** Contracts first the pair whose result is smallest. */
function contractAll(terms: readonly Term[], output: readonly string[], sizes: ReadonlyMap<string, Size>): Term {
  if (terms.length === 1) return keeping(terms[0], (label) => output.includes(label));
  const candidates = terms.flatMap((a, position) =>
    terms.slice(position + 1).map((b) => {
      const others = terms.filter((term) => term !== a && term !== b);
      const needed = new Set([...output, ...others.flatMap((term) => term.labels)]);
      const kept = [...new Set([...a.labels, ...b.labels])].filter((label) => needed.has(label));
      return { a, b, others, needed, cost: S.hint(S.product(kept.map((label) => sizes.get(label) ?? 1))) };
    }),
  );
  const { a, b, others, needed } = candidates.reduce((best, next) => (next.cost < best.cost ? next : best));
  return contractAll([contract(a, b, needed), ...others], output, sizes);
}

defineOp({
  name: "einsum",
  doc: "Multiplies tensors, and sums over the labels that the equation's output leaves out. With neither, it is a view.",
  params: { equation: p.literal<string>("string"), operands: p.tensors },
  promotion: "exact",
  aliasing: "viewOrCopy",
  autocast: "low",
  decompose: ({ equation, operands }) => {
    check(typeof equation === "string", "the equation must be a string");
    const { inputs, output } = parseEquation(
      equation,
      operands.map((x) => x.ndim),
    );
    const given = operands.map((value, position) => withoutRepeats({ value, labels: inputs[position] }));
    if (given.length === 1 && given[0].labels.length === output.length) return arranged(given[0], output);
    const [{ dtype }] = operands;
    const terms = given.map(({ value, labels }) => ({ value: value.to(mathType(dtype)), labels }));
    const sizes = labelSizes(terms);
    // A dimension that is broadcast does not vary, so its operand can do without the label.
    const varying = terms.map((term) =>
      keeping(term, (label) => S.equal(term.value.sizes[term.labels.indexOf(label)], sizes.get(label) ?? 1)),
    );
    const sum = arranged(contractAll(varying, output, sizes), output);
    // A sum over one element would be a view, and PyTorch's is a copy.
    const result = terms.length === 1 ? where(constant(1, "bool"), sum, sum) : sum;
    return isHalf(dtype) ? result.to(dtype) : result;
  },
});
