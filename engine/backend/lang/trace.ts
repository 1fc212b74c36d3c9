import { ArgumentError } from "../../core/errors.ts";
import { isPlainObject } from "../../core/tree.ts";
import { BlockBuilder } from "../../ir/block-builder.ts";
import type { Ref } from "../../ir/loop.ts";

export const CANNOT_TEST =
  "JavaScript's if, ?:, &&, || and ! cannot test a block: " +
  "write tl.when(condition, () => ...), tl.where, a.and(b), a.or(b) or a.not()";

/** One run of a kernel's body, which records its block program. */
export class Trace {
  readonly builder = new BlockBuilder();
  /** Whether a loop's body is on the first of its two runs, which is only compared with the second. */
  isTrial = false;

  constructor(
    readonly name: string,
    readonly siteNow: () => number,
  ) {}

  /** A body in JavaScript is watched for what that language reads otherwise than its author may mean it. */
  noteCondition?(block: object): void;
  noteUse?(block: object): void;
  /** The result of a plain number, of `to`, or of `div` on integers. */
  noteResult?(kind: "guessed" | "converted" | "quotient", ref: Ref): void;
  /** `blocks` are the scalar parameters. */
  finish?(source: string, blocks: readonly string[]): void;
}

let active: Trace | undefined;

export function runTrace<T>(trace: Trace, body: () => T): T {
  const outer = active;
  active = trace;
  try {
    return body();
  } finally {
    active = outer;
  }
}

export function currentTrace(): Trace {
  if (!active) throw new ArgumentError("Blocks exist only inside the body of a tl.kernel");
  return active;
}

/** What it is given next comes from the line that is running. */
export function currentBuilder(): BlockBuilder {
  const { builder, siteNow } = currentTrace();
  builder.origin = siteNow() || -1;
  return builder;
}

/** Rejects a misuse of the language. The body is running, so the error points at the user's line. */
export function demand(condition: unknown, message: () => string): asserts condition {
  if (!condition) throw new ArgumentError(`${active ? `In kernel ${active.name}: ` : ""}${message()}`);
}

export function describe(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(describe).join(", ")}]`;
  // Blocks and pointers name themselves, since a bundler renames their classes.
  if (Object(value).isKernelValue) return `a ${value}`;
  if (typeof value === "function") return "a function";
  if (isPlainObject(value)) return `{ ${Object.keys(value).join(", ")} }`;
  return typeof value === "object" && value !== null ? `a ${value.constructor?.name ?? "object"}` : String(value);
}

/** An options object with no name but the known ones. */
export function optionsOf<T extends object>(fn: string, options: T | undefined, names: readonly string[]): Partial<T> {
  if (options === undefined) return {};
  const isPlain = typeof options === "object" && options !== null && options.constructor === Object;
  demand(isPlain, () => `${fn} takes options such as { ${names.join(", ")} } last, but got ${describe(options)}`);
  const unknown = Object.keys(options).find((name) => !names.includes(name));
  demand(unknown === undefined, () => `${fn} has no option ${unknown}; it has ${names.join(", ")}`);
  return options;
}
