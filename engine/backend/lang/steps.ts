/** A kernel that another language has traced, as a list of calls of this one. */
import type { DType } from "../../core/dtype.ts";
import { ArgumentError } from "../../core/errors.ts";
import { position } from "../../core/events.ts";
import { mapLeaves } from "../../core/tree.ts";
import { Block, boolRef, integerRef } from "./block.ts";
import { loopOpener } from "./control.ts";
import { type BodyArguments, Definition, type ParameterKind, type Signature } from "./definition.ts";
import * as language from "./index.ts";
import { currentBuilder } from "./trace.ts";

/**
 * A function of the language, or after a dot a method of the first argument. Among the arguments, "%7" is the result of
 * the step whose number is 7, or the parameter of that name.
 */
export type Step = readonly [result: number, site: number, name: string, ...args: unknown[]];
export type Parameter = readonly [ref: string, name: string, kind: ParameterKind];

/** What a list of steps needs beside the language's own functions, which take callbacks or JavaScript's numbers. */
const EXTRAS: Readonly<Record<string, (...args: never[]) => unknown>> = {
  constant: (text: string, dtype: DType) => language.full([], dtype === "int64" ? BigInt(text) : Number(text), dtype),
  offset: (x: Block) => new Block(integerRef("an offset", x)),
  for: (...bounds: Block[]) => loopOpener(bounds)(),
  if: (condition: Block) => currentBuilder().openIf(boolRef("a condition", condition)),
  else: () => currentBuilder().openElse(),
  end: () => currentBuilder().close(),
  part: (parts: Block[], at: number) => parts[at],
  // A text comes as its letters, so that it is never taken for the name of a result.
  print: (text: string[], ...values: Block[]) => language.device_print(text.join(""), ...values),
  assert: (text: string[], condition: Block) => language.device_assert(condition, text.join("")),
};

function replay(steps: readonly Step[], results: Map<unknown, unknown>): void {
  for (const [result, site, name, ...given] of steps) {
    const args = mapLeaves(given, (arg) => results.get(arg) ?? arg) as never[];
    const owner = (name[0] === "." ? args.shift() : name in EXTRAS ? EXTRAS : language) as Record<
      string,
      (...args: never[]) => unknown
    >;
    position.site = site;
    try {
      results.set(`%${result}`, owner[name.replace(".", "")](...args));
    } catch (error) {
      throw error instanceof ArgumentError ? Object.assign(error, { site }) : error;
    }
  }
}

/** An error of one of the steps has its `site`. */
export function definitionOfSteps(name: string, parameters: readonly Parameter[], steps: readonly Step[]): Definition {
  const signature = Object.fromEntries(parameters.map(([, each, kind]) => [each, kind]));
  const body = (args: BodyArguments<Signature>): void =>
    replay(steps, new Map(parameters.map(([ref, each]) => [ref, args[each]])));
  return new Definition(name, signature, body, "Python");
}
