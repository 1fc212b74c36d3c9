/** From JavaScript's calls to the host's. */
import { canCast, isFloat } from "../../core/dtype.ts";
import { check, invariant } from "../../core/errors.ts";
import { decodeElements } from "../../core/host-array.ts";
import { type Arguments, splitArguments } from "../../core/signature.ts";
import { isPlainObject, leavesOf, mapLeaves } from "../../core/tree.ts";
import {
  BindingError,
  bindOperator,
  type BoundCall,
  type Callback,
  describeValue,
  dispatch,
  type Form,
  type Modes,
  modes,
  moveToScope,
  operatorNamed,
  operatorTable,
  release,
  type Steps,
  Tensor,
  UnfinishedCall,
} from "../../host/index.ts";
import { afterwards, handOut, withModes } from "./blocks.ts";
import { isWhole, recall, remember } from "./known-calls.ts";
import { readElements } from "./reads.ts";
import { asUserCode, builtIn, Scope } from "./scope.ts";
import { dispatchGuessing } from "./whole-numbers.ts";

/** JavaScript cannot tell 2 from 2.0, so a whole number is taken for an int. */
function tag(value: unknown): unknown {
  if (typeof value === "number") return isWhole(value) ? BigInt(value) : value;
  return Array.isArray(value) ? value.map(tag) : value;
}

export function tagArguments([positional, named]: Arguments): Arguments {
  if (!named) return [positional.map(tag)];
  const tagged: Record<string, unknown> = {};
  for (const name in named) tagged[name] = tag(named[name]);
  return [positional.map(tag), tagged];
}

function readAndFree(tensor: Tensor, reason: string): Promise<number[]> {
  const { dtype } = tensor;
  const reading = readElements(tensor, reason, (elements) =>
    Array.from<number | bigint, number>(decodeElements(elements, dtype), Number),
  );
  release(tensor);
  return reading;
}

function retryWithNumbers(forms: readonly Form[], args: readonly unknown[], tensor: Tensor, numbers: unknown): unknown {
  let tensors = 0;
  // The first tensor is the operand, even if it is also given as a size.
  const replace = (leaf: unknown): unknown =>
    leaf instanceof Tensor && (tensors++ > 0 || args[0] !== tensor) && leaf === tensor ? numbers : leaf;
  return callForms(forms, mapLeaves(args, replace) as unknown[]);
}

/** PyTorch's `out`: the result is computed as usual, and copied. */
function callInto(forms: readonly Form[], args: readonly unknown[], named: Record<string, unknown>): unknown {
  const { out, ...options } = named;
  const result = callForms(forms, [...args, options]);
  if (out === null || out === undefined) return result;
  const { name } = forms[0].record;
  const [targets, values] = [[out].flat(), [result].flat()];
  check(
    targets.length === values.length && values.every((value) => value instanceof Tensor),
    () => `${name}: out does not fit a result that is ${describeValue(result)}`,
  );
  values.forEach((value, index) => {
    const target: unknown = targets[index];
    check(
      target instanceof Tensor && target.shape.join() === value.shape.join() && canCast(value.dtype, target.dtype),
      () => `${name}: out must be able to hold ${describeValue(value)}, but is ${describeValue(target)}`,
    );
    check(!value.requires_grad, () => `${name}: out cannot be differentiated, but an argument requires grad`);
  });
  values.forEach((value, index) => (targets[index] as Tensor).copy_(value));
  return out;
}

function bind(forms: readonly Form[], args: readonly unknown[]): BoundCall {
  const given = splitArguments(args);
  const bound = bindOperator(forms, tagArguments(given));
  remember(forms, args, given, bound);
  return bound;
}

/** Calls an operator. Only what needs a value on the host gives a promise. */
export function callForms(forms: readonly Form[], args: readonly unknown[]): unknown {
  let bound = recall(forms, args);
  try {
    bound ??= bind(forms, args);
  } catch (error) {
    if (!(error instanceof BindingError)) throw error;
    const options = args.at(-1);
    if (isPlainObject(options) && "out" in options) return callInto(forms, args.slice(0, -1), options);
    const { readable } = error;
    if (readable) return afterwards(readable.tolist(), (numbers) => retryWithNumbers(forms, args, readable, numbers));
    throw error;
  }
  const first = bound.tensors[0]?.storage.dtype;
  const result = first && isFloat(first) ? dispatch(bound) : dispatchGuessing(bound, splitArguments(args));
  if (result instanceof UnfinishedCall) {
    const reading = readAndFree(result.measure, `the shape of ${result.name}'s result depends on data`);
    return afterwards(reading, (measured) => result.resume(measured));
  }
  const { name, readsResult } = bound.form.record;
  if (!readsResult) return result;
  if (!(result instanceof Tensor)) return handOut(result);
  const isBool = result.dtype === "bool";
  const reading = readAndFree(result, `${name} gives its answer to the host`);
  return handOut(reading.then(([value]) => (isBool ? value !== 0 : value)));
}

/** The operator at a path, as a function of tensors. `T` is its type, which the caller vouches for. */
export function operator<T = (...args: unknown[]) => unknown>(path: string): T {
  let forms: readonly Form[] | undefined;
  const call = (...args: unknown[]): unknown =>
    callForms((forms ??= operatorTable().functions.get(path) ?? operatorNamed(path)), args);
  builtIn(call);
  return Object.defineProperty(call, "name", { value: path.slice(path.lastIndexOf(".") + 1) }) as T;
}

/** The functions of a namespace such as `nn.functional`, beside the namespaces `within` it. */
export function operatorsIn<T>(namespace: string, within: object): T {
  const paths = [...operatorTable().functions.keys()].filter(
    (path) => path.slice(0, Math.max(path.lastIndexOf("."), 0)) === namespace,
  );
  const members = paths.sort().map((path) => [path.slice(path.lastIndexOf(".") + 1), operator(path)]);
  return Object.freeze({ ...within, ...Object.fromEntries(members) }) as T;
}

/** Gives the `count` functions of `torch` itself, one at each call, in the order of their names. */
export function topOperators(count: number): <T>() => T {
  const functions = Object.values(operatorsIn<object>("", {}));
  invariant(functions.length === count, "run npm run generate");
  return () => functions.shift();
}

/** What a user's function returns is the host's to go on with. All else that it makes is the program's. */
function callUser({ callee, args }: Callback, scope: Modes["scope"]): unknown {
  const run = (): unknown => Reflect.apply(callee as () => unknown, undefined, args);
  const { scope: hosts } = modes();
  if (hosts === scope) return asUserCode(args, run);
  const made = withModes({ scope }, () => new Scope());
  let result: unknown;
  try {
    return (result = withModes({ scope: made }, run));
  } finally {
    for (const leaf of leavesOf(result)) if (leaf instanceof Tensor && leaf.scope === made) moveToScope(leaf, hosts);
    made.end(null, false);
  }
}

/** Runs work of the host's to its end, and calls the functions that it asks for. */
export function drive<T>(steps: Steps<T>): T {
  const { scope } = modes();
  for (let step = steps.next(); ;) {
    if (step.done) return step.value;
    let result: unknown;
    try {
      result = callUser(step.value, scope);
    } catch (error) {
      step = steps.throw(error);
      continue;
    }
    step = steps.next(result);
  }
}
