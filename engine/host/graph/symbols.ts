/** Decides which of a segment's integers are symbolic, from the values that they have been seen to take. */
import { type Size, SizeScope } from "../../core/size.ts";
import * as S from "../../core/size.ts";

export interface Symbolization {
  /** Absent where every integer is fixed. */
  readonly scope?: SizeScope;
  /** What stands for each integer. */
  readonly sizes: readonly Size[];
  /** For each symbol, the integer that gives its value. */
  readonly sources: readonly number[];
}

/** An integer's value in each example, the current one last. */
export type Series = readonly number[];

/** Writes a series in terms of the symbols: a multiple of one or of two, one plus a constant, or a sum of two. */
export function express(
  series: Series,
  symbols: readonly { readonly size: Size; readonly series: Series }[],
): Size | undefined {
  const last = series.length - 1;
  const fits = (formula: (example: number) => number): boolean =>
    series.every((value, example) => value === formula(example));
  const pairs = symbols.flatMap((a, index) => symbols.slice(index).map((b) => [a, b] as const));
  const products = pairs.map(([a, b]) => ({
    size: S.mul(a.size, b.size),
    series: a.series.map((value, example) => value * b.series[example]),
  }));
  // With one example, any two numbers would seem related.
  for (const term of last === 0 ? symbols : [...symbols, ...products]) {
    const factor = series[last] / term.series[last];
    if (Number.isInteger(factor) && (last > 0 || factor === 1) && fits((example) => factor * term.series[example]))
      return S.mul(factor, term.size);
  }
  if (last === 0) return undefined;
  for (const term of symbols) {
    const shift = series[last] - term.series[last];
    if (fits((example) => term.series[example] + shift)) return S.add(term.size, shift);
  }
  const sum = pairs.find(([a, b]) => fits((example) => a.series[example] + b.series[example]));
  return sum && S.add(sum[0].size, sum[1].size);
}

/**
 * An integer becomes symbolic once it has changed, or if `forced` marks it. A guess at how two are related is safe:
 * every later call is checked against it, and one that disagrees becomes another example.
 */
export function symbolize(
  integers: readonly number[],
  earlier: readonly (readonly number[])[],
  forced: ReadonlySet<number>,
  arguments_: ReadonlySet<number>,
): Symbolization {
  const scope = new SizeScope();
  const sizes: Size[] = [...integers];
  const symbols: { size: Size; series: Series }[] = [];
  const sources: number[] = [];
  const seriesOf = (position: number): Series => [...earlier.map((example) => example[position]), integers[position]];
  const varies = (position: number): boolean => earlier.some((example) => example[position] !== integers[position]);
  // 0 and 1 change what operators mean, and negative numbers count from the end.
  const candidates = integers.map((_, position) => position).filter((position) => integers[position] >= 2);
  const known = new Map<string, Size>();
  for (const position of candidates
    .filter((at) => varies(at) || forced.has(at))
    .sort((a, b) => integers[a] - integers[b])) {
    const series = seriesOf(position);
    let size = known.get(series.join()) ?? express(series, symbols);
    if (size === undefined) {
      symbols.push({ size: (size = scope.symbol(integers[position])), series });
      sources.push(position);
    }
    known.set(series.join(), (sizes[position] = size));
  }
  // An argument that has always equalled a forced size was most likely read from it.
  for (const position of forced.size > 0 ? candidates : []) {
    if (arguments_.has(position) && typeof sizes[position] === "number")
      sizes[position] = known.get(seriesOf(position).join()) ?? sizes[position];
  }
  return { scope: sources.length > 0 ? scope : undefined, sizes, sources };
}

/** The values of the symbols for these integers, or what rules them out. */
export function match(
  { scope, sizes, sources }: Symbolization,
  integers: readonly number[],
): number[] | { position: number } | { guard: string } {
  const values = sources.map((position) => integers[position]);
  const small = sources.find((position) => integers[position] < 2);
  if (small !== undefined) return { position: small };
  for (let position = 0; position < sizes.length; position++) {
    if (S.evaluate(sizes[position], values) !== integers[position]) return { position };
  }
  const guard = scope?.brokenGuard(values);
  return guard ? { guard } : values;
}
