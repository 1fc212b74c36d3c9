import fc from "fast-check";
import { describe, expect, it } from "vitest";
import * as torch from "../index.ts";
import { expectClose } from "../testing/index.ts";

const SIZES: Record<string, number> = { a: 2, b: 3, c: 1, D: 2, e: 4 };
const shapeOf = (labels: readonly string[]): number[] => labels.map((label) => SIZES[label]);
const countOf = (labels: readonly string[]): number => shapeOf(labels).reduce((product, size) => product * size, 1);
const elementOf = (operand: number, position: number): number => ((position * 7 + operand * 3) % 5) - 2;

/** The definition: a sum over every value of every label. */
function bySummation(terms: readonly string[][], output: readonly string[]): number[] {
  const labels = [...new Set(terms.flat())];
  const result = new Array<number>(countOf(output)).fill(0);
  for (let point = 0; point < countOf(labels); point++) {
    const at = (label: string): number =>
      Math.floor(point / countOf(labels.slice(0, labels.indexOf(label)))) % SIZES[label];
    const positionIn = (term: readonly string[]): number =>
      term.reduce((sum, label) => sum * SIZES[label] + at(label), 0);
    result[positionIn(output)] += terms.reduce(
      (product, term, operand) => product * elementOf(operand, positionIn(term)),
      1,
    );
  }
  return result;
}

describe("einsum", () => {
  it("agrees with its definition on random equations", async () => {
    const term = fc.array(fc.constantFrom(...Object.keys(SIZES)), { maxLength: 3 });
    const equations = fc
      .array(term, { minLength: 1, maxLength: 4 })
      .chain((terms) => fc.tuple(fc.constant(terms), fc.option(fc.shuffledSubarray([...new Set(terms.flat())]))));
    const property = fc.asyncProperty(equations, async ([terms, given]) => {
      const all = terms.flat();
      const output = given ?? all.filter((label) => all.indexOf(label) === all.lastIndexOf(label)).sort();
      const operands = terms.map((labels, operand) =>
        torch.tensor(Array.from({ length: countOf(labels) }, (_, i) => elementOf(operand, i))).view(shapeOf(labels)),
      );
      const equation = terms.map((labels) => labels.join("")).join(", ") + (given ? ` -> ${given.join("")}` : "");
      const result = torch.einsum(equation, ...operands);
      expect(result.shape).toEqual(shapeOf(output));
      await expectClose(result, bySummation(terms, output));
    });
    await fc.assert(property, { seed: 1, numRuns: 80 });
  });

  it("computes or refuses any string, and never fails otherwise", () => {
    const text = fc.string({ unit: fc.constantFrom(..."iijk,,. ->1é", "...", "->"), maxLength: 7 });
    const shapes = fc.array(fc.array(fc.integer({ min: 0, max: 2 }), { maxLength: 2 }), { minLength: 1, maxLength: 2 });
    let computed = 0;
    const property = fc.property(text, shapes, (equation, sizes) => {
      try {
        torch.einsum(
          equation,
          sizes.map((size) => torch.ones(size)),
        );
        computed++;
      } catch (error) {
        expect(error).toBeInstanceOf(torch.ArgumentError);
      }
    });
    fc.assert(property, { seed: 2, numRuns: 2500 });
    expect(computed).toBeGreaterThan(30);
  });
});

it.each(["float32", "float16", "int64"])("gives a view of a %s operand that it only rearranges", async (dtype) => {
  const matrix = torch.ones(2, 2, { dtype });
  torch.einsum("ii->i", matrix).add_(4);
  torch.einsum("...j->j...", matrix).select(0, 1).mul_(2);
  torch.einsum("ij->j", matrix.narrow(0, 0, 1)).zero_();
  expect(await matrix.tolist()).toEqual([
    [5, 2],
    [1, 10],
  ]);
});
