import { findTestedBlock } from "./tested-blocks.ts";
import { CANNOT_TEST, demand, type Trace } from "./trace.ts";
import { checkQuotients } from "./whole-numbers.ts";

/** Rejects what JavaScript reads otherwise than a kernel's author may mean it. `blocks` are the scalar parameters. */
export function checkJavaScript(trace: Trace, source: string, blocks: readonly string[]): void {
  const tested = findTestedBlock(source, blocks);
  demand(tested === undefined, () => `${tested} is used as a condition. ${CANNOT_TEST}`);
  checkQuotients(trace);
}
