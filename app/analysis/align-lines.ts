import { append } from "./collections.ts";

/** What a line declares or assigns to. Naga puts `_` or `_1` after a name that ends in a digit or is used again. */
function targetOf(line: string): string | undefined {
  const target = /^\s*(?:(?:[\w:<>]+\s+)+)?([A-Za-z_]\w*)(?:\s*:[^=]+|[[.].*?)?\s[-+*]?=\s/.exec(line);
  return target?.[1].replace(/_\d*$/, "");
}

/**
 * For each line of a translation, the line of its source that it came from, or -1. The translator gives no map, but
 * it keeps names and order, so the nth assignment to a name is the nth in the source.
 */
export function alignLines(source: string, translation: string): number[] {
  const assignments = new Map<string | undefined, number[]>();
  for (const [index, line] of source.split("\n").entries()) append(assignments, targetOf(line), index);
  assignments.delete(undefined);
  return translation.split("\n").map((line) => assignments.get(targetOf(line))?.shift() ?? -1);
}
