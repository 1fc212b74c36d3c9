/** A tensor, a promise and a kernel's block are objects, and so always true. A script that tests one has a fault. */
import * as lang from "../backend/lang/index.ts";
import { CANNOT_TEST } from "../backend/lang/trace.ts";
import { operatorTable, Tensor } from "../host/index.ts";

/** These find something or nothing, so to test their result is fair. */
const LOOKUPS = new Set(["get", "at", "find", "findLast", "pop", "shift"]);

const isOperator = (name: string): boolean =>
  operatorTable().functions.has(name) || (Object.hasOwn(Tensor.prototype, name) && !LOOKUPS.has(name));

/** What is wrong with testing the value that `callee` gave, at once or through a variable. */
export function faultOfCondition(value: unknown, callee: string, isDirect: boolean): string | undefined {
  if (value instanceof Promise && (isOperator(callee) || (isDirect && !LOOKUPS.has(callee))))
    return "A promise is always true as a condition. An await is missing.";
  if (value instanceof Tensor && (isOperator(callee) || (callee === "get" && value.ndim === 0 && value.origin)))
    return "A tensor is always true as a condition. Read its value: await tensor.item().";
  if (value instanceof lang.Block && (callee in lang || callee in lang.Block.prototype)) return CANNOT_TEST;
  return undefined;
}
