import { type ConsoleLevel, LIMITS } from "../../engine/protocol/index.ts";

export interface ConsoleLine {
  readonly level: ConsoleLevel;
  readonly text: string;
  readonly site: number;
  /** Its line end has not come yet. */
  readonly open: boolean;
}

export interface Preview extends Omit<ConsoleLine, "open"> {
  readonly id: number;
}

/** Leaves room for the worker's own word that the limit was reached. */
const MAX_LINES = LIMITS.consoleLines + 2;

const COLOUR_CODE = new RegExp(`${String.fromCharCode(27)}\\[[\\d;]{0,20}[mK]`, "g");

/** Text after a carriage return starts the line anew, as a progress counter expects. Colours are dropped. */
const asTerminalShows = (line: string): string =>
  line.slice(line.lastIndexOf("\r", line.length - 2) + 1).replace(COLOUR_CODE, "");

export function appendText(lines: ConsoleLine[], { level, text, site }: Omit<ConsoleLine, "open">): void {
  const parts = text.split("\n", MAX_LINES);
  for (const [index, part] of parts.entries()) {
    const open = index === parts.length - 1;
    if ((open && part === "") || lines.length >= MAX_LINES) return;
    const start = lines.at(-1)?.open ? lines.pop() : undefined;
    const whole = asTerminalShows((start?.text ?? "") + part);
    const shown = whole.length > LIMITS.consoleLineLength ? `${whole.slice(0, LIMITS.consoleLineLength)}…` : whole;
    lines.push({ level, text: shown, site: start?.site ?? (index === 0 ? site : 0), open });
  }
}

export function withPreviews(lines: readonly ConsoleLine[], previews: readonly Preview[]): readonly ConsoleLine[] {
  if (previews.length === 0) return lines;
  const all = [...lines];
  for (const preview of previews) appendText(all, preview);
  return all;
}
