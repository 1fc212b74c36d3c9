export interface LineMap {
  /** A line of the text that ran, in the text as it is now; undefined if it was edited. */
  forward(line: number): number | undefined;
  backward(line: number): number | undefined;
}

/** Follows the lines above and below an edit, so that marks stay true while the user types. */
export function mapLines(before: string, after: string): LineMap {
  const [old, now] = [before.split(/\r?\n/), after.split(/\r?\n/)];
  const shorter = Math.min(old.length, now.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === now[head]) head++;
  while (tail < shorter - head && old.at(-1 - tail) === now.at(-1 - tail)) tail++;
  const between = (from: string[], to: string[]) => (line: number) => {
    if (line < 1 || line > from.length) return undefined;
    if (line <= head) return line;
    if (line > from.length - tail) return line + to.length - from.length;
    // Between two edits, a line is still known by its text if that occurs once.
    const index = to.indexOf(from[line - 1]);
    return index >= 0 && index === to.lastIndexOf(from[line - 1]) ? index + 1 : undefined;
  };
  return { forward: between(old, now), backward: between(now, old) };
}
