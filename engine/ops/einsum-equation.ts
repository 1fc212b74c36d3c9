import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";

/** A label for each dimension. Those that an ellipsis covers are `.0`, `.1`, …, counted from the last. */
export interface Equation {
  readonly inputs: readonly (readonly string[])[];
  readonly output: readonly string[];
}

const ELLIPSIS = "...";

function parseTerm(term: string, owner: string): string[] {
  const tokens = term.match(/\.\.\.|[^ ]/gu) ?? [];
  for (const token of tokens) {
    check(token === ELLIPSIS || /^[a-zA-Z]$/.test(token), `${owner} has "${token}", which is no letter or ellipsis`);
  }
  check(tokens.filter((token) => token === ELLIPSIS).length <= 1, `${owner} has more than one ellipsis`);
  return tokens;
}

const fillEllipsis = (tokens: readonly string[], count: number): string[] =>
  tokens.flatMap((token) => (token === ELLIPSIS ? range(count).map((position) => `.${count - 1 - position}`) : token));

export function parseEquation(equation: string, ranks: readonly number[]): Equation {
  const [left, right, ...extra] = equation.split("->") as (string | undefined)[];
  check(extra.length === 0, `"${equation}" has more than one arrow`);
  const terms = (left ?? "").split(",").map((term, position) => parseTerm(term, `operand ${position}`));
  check(terms.length === ranks.length, `"${equation}" names ${terms.length} operands, but got ${ranks.length}`);
  const spans = terms.map((tokens, position) => {
    const span = ranks[position] - tokens.filter((token) => token !== ELLIPSIS).length;
    check(
      tokens.includes(ELLIPSIS) ? span >= 0 : span === 0,
      `"${tokens.join("")}" does not fit operand ${position}, which has ${ranks[position]} dimensions`,
    );
    return span;
  });
  const letters = terms.flat().filter((token) => token !== ELLIPSIS);
  const isSingle = (letter: string, among: readonly string[]): boolean =>
    among.indexOf(letter) === among.lastIndexOf(letter);
  const output =
    right === undefined
      ? [ELLIPSIS, ...letters.filter((letter) => isSingle(letter, letters)).sort()]
      : parseTerm(right, "the output");
  for (const token of output) {
    check(token === ELLIPSIS || letters.includes(token), `the output has "${token}", which no operand has`);
    check(isSingle(token, output), `the output has "${token}" more than once`);
  }
  return {
    inputs: terms.map((tokens, position) => fillEllipsis(tokens, spans[position])),
    output: fillEllipsis(output, Math.max(...spans)),
  };
}
