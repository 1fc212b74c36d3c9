/** The first call of its kind, which Python waits for. */
import { isInteger } from "../../core/dtype.ts";
import { decodeElements } from "../../core/host-array.ts";
import type { Arguments } from "../../core/signature.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import {
  asReal,
  BindingError,
  bindOperator,
  type Form,
  operatorNamed,
  operatorTable,
  release,
  retain,
  Tensor,
  UnfinishedCall,
} from "../../host/index.ts";
import { runBound } from "../bridge/templates.ts";
import { Owned } from "../bridge/values.ts";
import { type Context, elementsOf, type Services, waitOn, type Work } from "../bridge/work.ts";
import { holdForTransforms } from "./transforms.ts";

/** Which arguments may differ in the calls that repeat this one, if it is to get a template. */
type Learning = "floats" | "numbers" | null;

/** A method's path starts with a dot. */
const formsAt = (path: string): readonly Form[] =>
  (path.startsWith(".") ? operatorTable().methods.get(path.slice(1)) : operatorTable().functions.get(path)) ??
  operatorNamed(path.replace(/^\./, ""));

function* numbersOf(tensor: Tensor, reason: string): Work<number[]> {
  const elements = yield* elementsOf(tensor, reason);
  return Array.from<number | bigint, number>(decodeElements(elements, tensor.dtype), Number);
}

function* readAndFree(tensor: Tensor, reason: string): Work<number[]> {
  try {
    return yield* numbersOf(tensor, reason);
  } finally {
    release(tensor);
  }
}

/** The arguments with the elements of a tensor that stands where ints belong. */
function* withNumbers(args: Arguments, tensor: Tensor): Work<Arguments> {
  const numbers = (yield* numbersOf(tensor, "a tensor was given for an int")).map(BigInt);
  // The first tensor is the operand, even if it is also given as a size.
  let isOperand = args[0][0] === tensor && leavesOf(args).filter((leaf) => leaf === tensor).length > 1;
  const replace = (leaf: unknown): unknown => {
    if (leaf !== tensor) return leaf;
    if (!isOperand) return numbers.length === 1 ? numbers[0] : numbers;
    isOperand = false;
    return leaf;
  };
  return mapLeaves(args, replace) as Arguments;
}

/** A count that is a tensor, given to an operator that takes no tensors, such as `zeros` or `randint`. */
function sizeAmong(forms: readonly Form[], args: Arguments): Tensor | undefined {
  if (forms.some(({ parameters }) => parameters.some(({ kind }) => /^(tensor|operand)/.test(kind)))) return undefined;
  return leavesOf(args).find(
    (leaf): leaf is Tensor => leaf instanceof Tensor && isInteger(leaf.dtype) && leaf.ndim <= 1,
  );
}

/** Gives the result, its fields' names, which argument each of its tensors is or views, and a template. */
function* call(context: Context, forms: readonly Form[], args: Arguments, given: Tensor[], learns: Learning): Work {
  let bound;
  try {
    bound = bindOperator(forms, args);
  } catch (error) {
    const readable = error instanceof BindingError && (error.readable ?? sizeAmong(forms, args));
    if (!readable) throw error;
    return yield* call(context, forms, yield* withNumbers(args, readable), given, null);
  }
  const { name, readsResult, returns } = bound.form.record;
  let result = runBound(bound);
  const repeats = learns && !readsResult && !(result instanceof UnfinishedCall);
  if (result instanceof UnfinishedCall)
    result = result.resume(yield* readAndFree(result.measure, `the shape of ${name}'s result depends on data`));
  if (readsResult && result instanceof Tensor) {
    const isBool = result.dtype === "bool";
    const [value] = yield* readAndFree(result, `${name} gives its answer to the host`);
    result = isBool ? value !== 0 : value;
  }
  result = yield* waitOn(result);
  const template = repeats ? context.templates.learn(forms, args, result, learns === "numbers") : null;
  const seen = new Set(given);
  const sources = leavesOf(result).flatMap((leaf) => {
    if (!(leaf instanceof Tensor)) return [];
    if (seen.has(leaf)) retain(leaf);
    seen.add(leaf);
    return [[given.indexOf(leaf), given.findIndex((each) => asReal(each).storage === asReal(leaf).storage)]];
  });
  const fields = Array.isArray(returns) && Array.isArray(result) && returns.length === result.length ? returns : null;
  return [new Owned(result), fields, sources, template];
}

export const operatorServices = {
  call(path: string, args: Arguments, learns: Learning) {
    const given = leavesOf(args).filter((leaf) => leaf instanceof Tensor);
    holdForTransforms(given);
    return call(this, formsAt(path), args, given, learns);
  },
  forgetTemplates() {
    this.templates.clear();
  },
  /** Only brings out the errors of what came before. */
  catchUp: () => null,
} satisfies Services;
