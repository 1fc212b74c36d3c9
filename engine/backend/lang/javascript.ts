import { ArgumentError } from "../../core/errors.ts";
import type { BlockInstruction } from "../../ir/block.ts";
import type { Ref } from "../../ir/loop.ts";
import { findTestedBlock } from "./tested-blocks.ts";
import { CANNOT_TEST, demand, Trace } from "./trace.ts";
import { findCutQuotient, type WholeNumbers } from "./whole-numbers.ts";

const CUTS_FRACTION =
  "div would cut a fraction off, since a plain whole number is an int even if written as 2.0. " +
  "Write x.to(tl.float32).div(y) for floats, or x.idiv(y) for integers";

/** Each error is made at its line, and thrown once the whole body is known. */
export class JavaScriptTrace extends Trace {
  private readonly unusedConditions = new Map<object, ArgumentError>();
  private readonly quotients = new Map<BlockInstruction, ArgumentError>();
  private readonly numbers: WholeNumbers = { guessed: new Set(), shared: new Set(), converted: new Set() };

  /** To JavaScript a block is always true, so a test of one may show only in that the kernel never uses it. */
  override noteCondition(block: object): void {
    const message = `In kernel ${this.name}: a condition is computed and never used. ${CANNOT_TEST}`;
    this.unusedConditions.set(block, new ArgumentError(message));
  }

  override noteUse(block: object): void {
    this.unusedConditions.delete(block);
  }

  override noteResult(kind: "guessed" | "converted" | "quotient", ref: Ref): void {
    const { numbers, builder } = this;
    const instruction = builder.body[ref];
    if (kind === "quotient") {
      this.quotients.set(instruction, new ArgumentError(`In kernel ${this.name}: ${CUTS_FRACTION}`));
      return;
    }
    const isOld = numbers.guessed.has(instruction) || ref !== builder.body.length - 1;
    if (kind === "guessed" && isOld) numbers.shared.add(instruction);
    numbers[kind].add(instruction);
  }

  override finish(source: string, blocks: readonly string[]): void {
    for (const error of this.unusedConditions.values()) throw error;
    const tested = findTestedBlock(source, blocks);
    demand(tested === undefined, () => `${tested} is used as a condition. ${CANNOT_TEST}`);
    const cut = findCutQuotient(this.builder.body, [...this.quotients.keys()], this.numbers);
    if (cut) throw this.quotients.get(cut) as ArgumentError;
  }
}
