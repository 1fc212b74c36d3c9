import { type ConsoleLevel, LIMITS } from "../../engine/protocol.ts";

export interface ConsoleLine {
  readonly level: ConsoleLevel;
  readonly text: string;
  readonly site: number;
  /** Its line end has not come yet. */
  readonly open: boolean;
}

/** Leaves room for the worker's own word that the limit was reached. */
const MAX_LINES = LIMITS.consoleLines + 2;

export function appendText(lines: ConsoleLine[], { level, text, site }: Omit<ConsoleLine, "open">): void {
  const parts = text.split("\n", MAX_LINES);
  for (const [index, part] of parts.entries()) {
    const open = index === parts.length - 1;
    if ((open && part === "") || lines.length >= MAX_LINES) return;
    const start = lines.at(-1)?.open ? lines.pop() : undefined;
    const whole = (start?.text ?? "") + part;
    const shown = whole.length > LIMITS.consoleLineLength ? `${whole.slice(0, LIMITS.consoleLineLength)}…` : whole;
    lines.push({ level, text: shown, site: start?.site ?? (index === 0 ? site : 0), open });
  }
}
