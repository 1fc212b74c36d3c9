import { isSurprise } from "./known-failures.ts";
import type { Outcome } from "./replay.ts";
import { Mismatch } from "./suite.ts";

export function explain({ id, failure }: Outcome, withStack = false): string {
  if (!failure) return `${id}: it passes, so remove it from the known failures`;
  if (failure instanceof Mismatch) return `${id}: ${failure.message}`;
  return `${id}: ${withStack ? failure.stack : String(failure).split("\n")[0]}`;
}

/** One suite's surprises. Unless `verbose`, only the first few with different messages. */
export function reportSuite(outcomes: readonly Outcome[], known: ReadonlySet<string>, verbose: boolean): string[] {
  const surprises = outcomes.filter((outcome) => isSurprise(outcome, known));
  const failed = outcomes.filter(({ failure }) => failure).length;
  const distinct = [...new Map(surprises.map((outcome) => [outcome.failure?.message, outcome])).values()];
  const details = (verbose ? surprises : distinct.slice(0, 3)).map((outcome) => explain(outcome, verbose));
  if (verbose)
    details.push(...outcomes.flatMap(({ id, fallback }) => (fallback ? `${id}: ran eagerly: ${fallback}` : [])));
  if (outcomes.length === 0 || (surprises.length === 0 && !verbose)) return [];
  const heading = `${surprises.length > 0 ? "FAIL" : "ok  "} ${outcomes[0].suite}: ${failed} of ${outcomes.length} fail`;
  return [heading, ...details.map((line) => `       ${line}`)];
}

/** Its last line is always `N passed, N failed`. */
export function reportTotals(outcomes: readonly Outcome[], known: ReadonlySet<string>, compile: boolean): string[] {
  const failed = outcomes.filter(({ failure }) => failure);
  const suitesOf = (some: readonly Outcome[]): string => [...new Set(some.map(({ suite }) => suite))].join(" ");
  const unexpected = failed.filter(({ id }) => !known.has(id));
  const stale = outcomes.filter(({ id, failure }) => !failure && known.has(id));
  const fallbacks = outcomes.filter(({ fallback }) => fallback);
  return [
    unexpected.length > 0 && `Failures in: ${suitesOf(unexpected)}`,
    failed.length > unexpected.length && `${failed.length - unexpected.length} of the failures are known`,
    stale.length > 0 && `${stale.length} known failures now pass: ${stale.map(({ id }) => id).join(" ")}`,
    compile &&
      `${fallbacks.length} fell back to eager mode${fallbacks.length > 0 ? `, in: ${suitesOf(fallbacks)}` : ""}`,
    `${outcomes.length - failed.length} passed, ${failed.length} failed`,
  ].filter((line) => line !== false);
}
