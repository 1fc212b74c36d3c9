/** Symbolic integers: polynomials over symbols. Comparing two of them answers from examples and records a guard. */

export type Size = number | SymbolicSize;

type Atom = { readonly text: string; readonly hint: number; readonly least: number } & (
  | { readonly kind: "symbol"; readonly index: number }
  | { readonly kind: "quotient"; readonly dividend: Size; readonly divisor: Size }
);

interface Term {
  readonly coefficient: number;
  /** Sorted by text. */
  readonly atoms: readonly Atom[];
}

/** Interned in its scope, so `===` proves two sizes equal. */
export class SymbolicSize {
  readonly hint: number;

  constructor(
    readonly scope: SizeScope,
    readonly terms: readonly Term[],
    private readonly text: string,
  ) {
    this.hint = sumTerms(terms, (atom) => atom.hint);
  }

  toString(): string {
    return this.text;
  }

  toJSON(): string {
    return this.text;
  }
}

export interface Guard {
  readonly left: Size;
  readonly relation: "==" | "!=" | "<=";
  readonly right: Size;
}

/** The symbols of one compiled graph, and what was assumed about them. */
export class SizeScope {
  readonly guards = new Map<string, Guard>();
  symbolCount = 0;
  private readonly interned = new Map<string, SymbolicSize>();

  /** A size is at least 2, since 0 and 1 change what broadcasting means; an offset or a stride may be 0. */
  symbol(hint: number, least = 2): SymbolicSize {
    const index = this.symbolCount++;
    const atom: Atom = { kind: "symbol", index, hint, least, text: `s${index}` };
    return this.fromTerms([{ coefficient: 1, atoms: [atom] }]) as SymbolicSize;
  }

  fromTerms(terms: readonly Term[]): Size {
    const merged = new Map<string, Term>();
    for (const term of terms) {
      const key = term.atoms.map((atom) => atom.text).join("*");
      merged.set(key, { atoms: term.atoms, coefficient: term.coefficient + (merged.get(key)?.coefficient ?? 0) });
    }
    const entries = [...merged].filter(([, term]) => term.coefficient !== 0).sort(([a], [b]) => (a < b ? 1 : -1));
    if (entries.every(([key]) => key === "")) return entries[0]?.[1].coefficient ?? 0;
    const text = entries
      .map(([key, { coefficient }]) => (key === "" ? coefficient : coefficient === 1 ? key : `${coefficient}*${key}`))
      .join(" + ")
      .replaceAll("+ -", "- ");
    let size = this.interned.get(text);
    if (!size) {
      const sorted = entries.map(([, term]) => term);
      this.interned.set(text, (size = new SymbolicSize(this, sorted, text)));
    }
    return size;
  }

  /** The first guard that these values of the symbols break. */
  brokenGuard(values: readonly number[]): string | undefined {
    for (const [text, { left, relation, right }] of this.guards) {
      const difference = evaluate(right, values) - evaluate(left, values);
      if (relation === "==" ? difference !== 0 : relation === "!=" ? difference === 0 : difference < 0) return text;
    }
    return undefined;
  }
}

function sumTerms(terms: readonly Term[], valueOf: (atom: Atom) => number): number {
  let total = 0;
  for (const { coefficient, atoms } of terms)
    total += atoms.reduce((value, atom) => value * valueOf(atom), coefficient);
  return total;
}

const termsOf = (size: Size): readonly Term[] =>
  typeof size === "number" ? [{ coefficient: size, atoms: [] }] : size.terms;
const scopeOf = (a: Size, b: Size): SizeScope => (typeof a === "number" ? (b as SymbolicSize) : a).scope;

/** The example value. Good for heuristics and messages; a result must never depend on it. */
export const hint = (size: Size): number => (typeof size === "number" ? size : size.hint);

export function evaluate(size: Size, values: readonly number[]): number {
  if (typeof size === "number") return size;
  return sumTerms(size.terms, (atom) =>
    atom.kind === "symbol"
      ? values[atom.index]
      : Math.floor(evaluate(atom.dividend, values) / evaluate(atom.divisor, values)),
  );
}

export function add(a: Size, b: Size): Size {
  if (typeof a === "number" && typeof b === "number") return a + b;
  if (a === 0 || b === 0) return a === 0 ? b : a;
  return scopeOf(a, b).fromTerms([...termsOf(a), ...termsOf(b)]);
}

export function mul(a: Size, b: Size): Size {
  if (a === 0 || b === 0) return 0;
  if (typeof a === "number" && typeof b === "number") return a * b;
  if (a === 1 || b === 1) return a === 1 ? b : a;
  const terms = termsOf(a).flatMap((left) =>
    termsOf(b).map((right) => ({
      coefficient: left.coefficient * right.coefficient,
      atoms: [...left.atoms, ...right.atoms].sort((x, y) => (x.text < y.text ? -1 : 1)),
    })),
  );
  return scopeOf(a, b).fromTerms(terms);
}

export const sub = (a: Size, b: Size): Size => add(a, mul(b, -1));
export const product = (sizes: readonly Size[]): Size => sizes.reduce(mul, 1);
export const total = (sizes: readonly Size[]): Size => sizes.reduce(add, 0);

function divideTerm(term: Term, divisor: Term): Term | undefined {
  if (term.coefficient % divisor.coefficient !== 0) return undefined;
  const atoms = [...term.atoms];
  for (const atom of divisor.atoms) {
    const position = atoms.findIndex((candidate) => candidate.text === atom.text);
    if (position < 0) return undefined;
    atoms.splice(position, 1);
  }
  return { coefficient: term.coefficient / divisor.coefficient, atoms };
}

/** The quotient, where `b` divides `a` for every value of the symbols. */
export function exactDiv(a: Size, b: Size): Size | undefined {
  if (b === 0) return undefined;
  if (a === 0) return 0;
  if (typeof a === "number" && typeof b === "number") return a % b === 0 ? a / b : undefined;
  const scope = scopeOf(a, b);
  const degree = (term: Term): number => term.atoms.length;
  const leading = termsOf(b).reduce((best, term) => (degree(term) > degree(best) ? term : best));
  let quotient: Size = 0;
  // Long division; it may miss a quotient, but the remainder proves any that it finds.
  for (let rest: Size = a, steps = 0; steps < 16; steps++) {
    const candidates = [...termsOf(rest)].sort((x, y) => degree(y) - degree(x));
    const term = candidates.map((candidate) => divideTerm(candidate, leading)).find((found) => found !== undefined);
    if (!term) return undefined;
    quotient = add(quotient, scope.fromTerms([term]));
    rest = sub(a, mul(quotient, b));
    if (rest === 0) return quotient;
  }
  return undefined;
}

export function floorDiv(a: Size, b: Size): Size {
  if (typeof a === "number" && typeof b === "number") return Math.floor(a / b);
  const exact = exactDiv(a, b);
  if (exact !== undefined) return exact;
  const least = provablyAtMost(0, a) && provablyAtMost(1, b) ? 0 : -Infinity;
  const text = `((${a}) // (${b}))`;
  const atom: Atom = { kind: "quotient", dividend: a, divisor: b, hint: Math.floor(hint(a) / hint(b)), least, text };
  return scopeOf(a, b).fromTerms([{ coefficient: 1, atoms: [atom] }]);
}

export const ceilDiv = (a: Size, b: Size): Size => floorDiv(add(a, sub(b, 1)), b);
export const mod = (a: Size, b: Size): Size => sub(a, mul(floorDiv(a, b), b));

/** Whether `a <= b` for every value of the symbols. False may mean unknown. Records no guard. */
export function provablyAtMost(a: Size, b: Size): boolean {
  const difference = sub(b, a);
  if (typeof difference === "number") return difference >= 0;
  const rises = difference.terms.every(
    ({ coefficient, atoms }) => atoms.length === 0 || (coefficient > 0 && atoms.every((atom) => atom.least >= 0)),
  );
  return rises && sumTerms(difference.terms, (atom) => atom.least) >= 0;
}

function assume(left: Size, relation: Guard["relation"], right: Size): void {
  scopeOf(left, right).guards.set(`${left} ${relation} ${right}`, { left, relation, right });
}

export function equal(a: Size, b: Size): boolean {
  if (a === b) return true;
  if (typeof a === "number" && typeof b === "number") return false;
  if (provablyAtMost(add(a, 1), b) || provablyAtMost(add(b, 1), a)) return false;
  const result = hint(a) === hint(b);
  assume(a, result ? "==" : "!=", b);
  return result;
}

export function atMost(a: Size, b: Size): boolean {
  if (typeof a === "number" && typeof b === "number") return a <= b;
  const result = hint(a) <= hint(b);
  const [left, right] = result ? [a, b] : [add(b, 1), a];
  if (!provablyAtMost(left, right)) assume(left, "<=", right);
  return result;
}

export const less = (a: Size, b: Size): boolean => !atMost(b, a);
export const min = (a: Size, b: Size): Size => (atMost(a, b) ? a : b);
export const max = (a: Size, b: Size): Size => (atMost(a, b) ? b : a);

/** A plain number, at the price of a graph that holds for this value only. */
export function concrete(size: Size): number {
  if (typeof size === "number") return size;
  assume(size, "==", size.hint);
  return size.hint;
}

export const allEqual = (a: readonly Size[], b: readonly Size[]): boolean =>
  a.length === b.length && a.every((size, axis) => equal(size, b[axis]));

/** Like `allEqual`, but only by proof. */
export const identical = (a: readonly Size[], b: readonly Size[]): boolean =>
  a.length === b.length && a.every((size, axis) => size === b[axis]);

/** For messages: `[2, 3]`. */
export const show = (sizes: readonly Size[]): string => `[${sizes.map(hint).join(", ")}]`;
