import type { Outcome } from "./replay.ts";

export interface KnownFailure {
  readonly id: string;
  /** All of them must hold for the entry to apply: a device, `eager` or `compiled`. */
  readonly conditions: readonly string[];
  readonly cause: string;
}

/** Each line is `ID [CONDITION ...] CAUSE`, where the bracket is optional. A line that starts with `#` is a comment. */
export function parseKnownFailures(text: string): KnownFailure[] {
  return text.split("\n").flatMap((line) => {
    const match = /^([^\s#]\S*)\s*(?:\[(.*?)\])?\s*(.*)$/.exec(line.trim());
    return match
      ? [{ id: match[1], conditions: match[2]?.split(/[\s,]+/).filter(Boolean) ?? [], cause: match[3] }]
      : [];
  });
}

/** The ids that are expected to fail in a run. An entry for `webgpu` covers its other names. */
export function knownIds(entries: readonly KnownFailure[], device: string, compile: boolean): Set<string> {
  const facts = [device, device === "cpu" ? "cpu" : "webgpu", compile ? "compiled" : "eager"];
  return new Set(
    entries.filter(({ conditions }) => conditions.every((word) => facts.includes(word))).map(({ id }) => id),
  );
}

/** A failure that is not listed, or a listed case that passes: the list may only shrink. */
export const isSurprise = ({ id, failure }: Outcome, known: ReadonlySet<string>): boolean =>
  Boolean(failure) !== known.has(id);
