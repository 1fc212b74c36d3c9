/** The commonest checks of a library's arguments. Each message ends with what was given. */
import { check, type ErrorKind } from "../../core/errors.ts";
import { describeValue } from "../../host/index.ts";

export function checkGiven(condition: unknown, wanted: string, given: unknown, kind?: ErrorKind): asserts condition {
  check(condition, () => `${wanted}, but got ${describeValue(given)}`, kind);
}

export const checkChoice = (name: string, given: unknown, choices: readonly unknown[], kind?: ErrorKind): void =>
  checkGiven(choices.includes(given), `${name} must be one of ${choices.map(describeValue).join(", ")}`, given, kind);

export const checkCount = (name: string, given: unknown): void =>
  checkGiven(Number.isInteger(given) && Number(given) > 0, `${name} must be a positive whole number`, given);
