/** Matches a call's arguments to an operator's parameters. */
import { type DType, isComplex, isDType, isFloat, isInteger } from "../../core/dtype.ts";
import { ArgumentError, check, type ErrorKind, invariant } from "../../core/errors.ts";
import { type Arguments, placeArguments } from "../../core/signature.ts";
import { ScalarSlot, TensorSlot } from "../../ops/call.ts";
import type { OperatorRecord } from "../../ops/define.ts";
import type { Parameter, ParameterKind } from "../../ops/parameters.ts";
import type { BoundCall, Form } from "../tensor/call.ts";
import { parseDeviceName } from "../tensor/devices.ts";
import { Generator } from "../tensor/generator.ts";
import { modes } from "../tensor/modes.ts";
import { describeValue, Tensor } from "../tensor/tensor.ts";

const LISTS = new Set<ParameterKind>(["ints", "sizes", "tensors", "operands"]);
const TAKES_NUMBERS = new Set<ParameterKind>([
  "operand",
  "scalar",
  "int",
  "ints",
  "size",
  "sizes",
  "float",
  "floats",
  "literal",
]);
const TAKES_TENSORS = new Set<ParameterKind>(["tensor", "tensors", "operand"]);
let forms = 0;

export function formOf(record: OperatorRecord, { method = false, inplace = false } = {}): Form {
  const [names, parameters] = [Object.keys(record.params), Object.values(record.params)];
  const self = method && record.self ? names.indexOf(record.self) : 0;
  const others = names.map((_, index) => index).filter((index) => index !== self);
  const positions = names.length > 0 ? [self, ...others] : [];
  const last = positions.findLastIndex((index) => !parameters[index].optional);
  const [list, following] = [parameters[positions[last]]?.kind, parameters[positions[last + 1]]?.kind];
  const isAmbiguous = (list === "tensors" ? TAKES_TENSORS : TAKES_NUMBERS).has(following);
  return {
    id: forms++,
    record,
    inplace,
    names,
    parameters,
    positions,
    spread: LISTS.has(list) && !isAmbiguous ? last : -1,
  };
}

interface Mismatch {
  /** How many parameters had matched. */
  readonly progress: number;
  message(): string;
  readonly readable?: Tensor;
}

/** Arguments that fit no overload. */
export class BindingError extends ArgumentError {
  override kind: ErrorKind = "TypeError";
  /** An integer tensor that stands where numbers belong. The call may be made again with its elements. */
  readable: Tensor | undefined;
}

const EXPECTED: Record<ParameterKind, string> = {
  tensor: "a tensor",
  tensors: "an array of tensors",
  operand: "a tensor or a number",
  operands: "an array of tensors or numbers",
  scalar: "a number",
  int: "a whole number",
  ints: "a whole number or an array of them",
  size: "a whole number",
  sizes: "a whole number or an array of them",
  float: "a number",
  floats: "a number or an array of them",
  bool: "true or false",
  choice: "one of",
  dtype: "a dtype, such as torch.float32",
  literal: "a plain value",
  device: '"cpu", "webgpu" or "mps"',
  generator: "a torch.Generator",
  requiresGrad: "true or false",
};

function expectation({ kind, choices, integral }: Parameter): string {
  if (integral) return "a tensor of integers (make it with { dtype: torch.int64 })";
  return choices ? `one of ${choices.map((choice) => JSON.stringify(choice)).join(", ")}` : EXPECTED[kind];
}

const SCALAR_DTYPES: Readonly<Record<string, DType>> = { boolean: "bool", bigint: "int64", number: "float64" };
const REJECTED = Symbol("rejected");
const ELEMENT_KINDS: Partial<Record<ParameterKind, ParameterKind>> = {
  tensors: "tensor",
  operands: "operand",
  ints: "int",
  sizes: "size",
  floats: "float",
};

const isLiteral = (value: unknown): boolean =>
  Array.isArray(value)
    ? value.every(isLiteral)
    : value === null || ["string", "number", "boolean"].includes(typeof value);
/** A copy, since the template is cached and must not share arrays with the caller. */
const untagged = (value: unknown): unknown =>
  Array.isArray(value) ? value.map(untagged) : typeof value === "bigint" ? Number(value) : value;
const literalKey = (value: unknown): string =>
  Array.isArray(value)
    ? `[${value.map(literalKey).join()}]`
    : typeof value === "string"
      ? JSON.stringify(value)
      : Object.is(value, -0)
        ? "-0"
        : String(value);

function takeTensor(call: BoundCall, parameter: Parameter, value: Tensor): unknown {
  if (parameter.integral && !isInteger(value.dtype)) return REJECTED;
  if (parameter.movable) (call.movable ??= []).push(call.tensors.length);
  if (isComplex(value.dtype)) call.isComplex = true;
  call.key += "t";
  return new TensorSlot(call.tensors.push(value) - 1);
}

/** A graph that has taken this argument at run time goes on doing so for a 1, which computes the same. */
function isExpectedAtRunTime({ form }: BoundCall, parameter: Parameter): boolean {
  const expected = modes().capture?.expected?.();
  const takes = (arg: unknown, at: number): boolean => form.parameters[at] === parameter && arg instanceof ScalarSlot;
  return expected?.record === form.record && expected.args.some(takes);
}

function takeNumber(call: BoundCall, parameter: Parameter, value: unknown): unknown {
  const dtype = SCALAR_DTYPES[typeof value];
  if (!dtype) return REJECTED;
  const number = Number(value);
  // A constant has no dtype, so it would not make floats of integers as Python's 2.0 does.
  const promotes =
    dtype === "float64" && Number.isInteger(number) && call.tensors[0] && !isFloat(call.tensors[0].dtype);
  if (dtype !== "bool" && !promotes && parameter.constants?.includes(number)) {
    call.numbers?.push(null);
    if (number === 1) call.numbers = undefined;
    if (number !== 1 || !isExpectedAtRunTime(call, parameter))
      return ((call.key += Object.is(number, -0) ? "-0" : number), number);
  }
  const isWide = dtype === "int64" && !Number.isSafeInteger(number);
  if (isWide) check(BigInt.asIntN(64, value as bigint) === value, () => `the integer ${value} does not fit in 64 bits`);
  if (dtype === "bool") call.numbers = undefined;
  call.numbers?.push(parameter);
  call.key += dtype[0];
  return new ScalarSlot(call.scalars.push(isWide ? (value as bigint) : number) - 1, dtype);
}

function takeStatic(call: BoundCall, value: unknown, fits: boolean): unknown {
  if (!fits) return REJECTED;
  if (typeof value === "number") call.numbers?.push(null);
  call.key += literalKey(value);
  return value;
}

/** Adds one argument to the call, and gives what stands for it in the template. */
function take(call: BoundCall, parameter: Parameter, kind: ParameterKind, given: unknown): unknown {
  const value = typeof given === "bigint" ? Number(given) : given;
  switch (kind) {
    case "tensor":
      return value instanceof Tensor ? takeTensor(call, parameter, value) : REJECTED;
    case "operand":
    case "scalar":
      if (!(value instanceof Tensor)) return takeNumber(call, parameter, given);
      return kind === "operand" || value.ndim === 0 ? takeTensor(call, parameter, value) : REJECTED;
    case "int":
    case "size":
      return takeStatic(call, value === 0 ? 0 : value, Number.isInteger(value));
    case "float":
      return takeStatic(call, value, typeof value === "number");
    case "bool":
      return takeStatic(call, value, typeof value === "boolean");
    case "choice":
      return takeStatic(call, value, parameter.choices?.includes(value as string) === true);
    case "dtype":
      if (isComplex(value)) call.isComplex = true;
      return takeStatic(call, value, isDType(value) || isComplex(value));
    case "literal":
      return takeStatic(call, untagged(value), isLiteral(untagged(value)));
    case "device":
      call.device = parseDeviceName(value);
      // What this name stands for is known only once the GPU is open.
      if (call.device === "mps") call.numbers = undefined;
      return call.device ? undefined : REJECTED;
    case "generator":
      return value instanceof Generator ? void (call.generator = value) : REJECTED;
    case "requiresGrad":
      return typeof value === "boolean" ? void (call.requiresGrad = value) : REJECTED;
    default:
      return takeList(call, parameter, ELEMENT_KINDS[kind] as ParameterKind, given);
  }
}

function takeList(call: BoundCall, parameter: Parameter, kind: ParameterKind, value: unknown): unknown {
  if (!Array.isArray(value) && (kind === "tensor" || kind === "operand")) return REJECTED;
  const entries: unknown[] = [];
  call.key += "[";
  for (const entry of Array.isArray(value) ? value : [value]) {
    const taken = entry === null && parameter.sparse ? null : take(call, parameter, kind, entry);
    if (taken === REJECTED) return REJECTED;
    entries.push(taken);
    call.key += " ";
  }
  return entries;
}

function gatherSpread(form: Form, given: readonly unknown[]): readonly unknown[] {
  const { spread } = form;
  const count = given.length;
  if (spread < 0 || count <= spread || Array.isArray(given[spread])) return given;
  const { kind } = form.parameters[form.positions[spread]];
  const belongs = (value: unknown): boolean =>
    value instanceof Tensor
      ? kind === "tensors" || kind === "operands"
      : (typeof value === "number" || typeof value === "bigint") && kind !== "tensors";
  let end = spread;
  while (end < count && belongs(given[end])) end++;
  return end === spread ? given : [...given.slice(0, spread), given.slice(spread, end), ...given.slice(end)];
}

const INTEGER_KINDS = new Set<ParameterKind>(["int", "ints", "size", "sizes"]);

function rejection(form: Form, index: number, value: unknown): Mismatch {
  const parameter = form.parameters[index];
  const tensor = INTEGER_KINDS.has(parameter.kind)
    ? [value].flat().find((entry) => entry instanceof Tensor)
    : undefined;
  return {
    progress: index,
    message: () => `${form.names[index]} must be ${expectation(parameter)}, but got ${describeValue(value)}`,
    readable: tensor && isInteger(tensor.dtype) && tensor.ndim <= 1 ? tensor : undefined,
  };
}

/** NumPy's names, and those that PyTorch's `split` has for a size and for a list of sizes alike. */
const SYNONYMS: Readonly<Record<string, readonly string[]>> = {
  axis: ["dim"],
  keepdims: ["keepdim"],
  split_size: ["split_sizes"],
  split_size_or_sections: ["split_size", "split_sizes"],
};

function bindForm(form: Form, [positional, named]: Arguments): BoundCall | Mismatch {
  const { names, parameters, positions } = form;
  const args = placeArguments(names, [gatherSpread(form, positional), named], positions, SYNONYMS);
  if (typeof args === "string") return { progress: -1, message: () => args };
  const call: BoundCall = {
    form,
    args,
    tensors: [],
    scalars: [],
    key: `${form.id}`,
    inplace: form.inplace,
    isComplex: form.record.complex,
  };
  call.numbers = [];
  for (let index = 0; index < names.length; index++) {
    const [parameter, value] = [parameters[index], args[index]];
    call.key += ",";
    if (value === undefined || value === null) {
      if (!parameter.optional)
        return { progress: index, message: () => `missing ${names[index]}, which must be ${expectation(parameter)}` };
      args[index] = undefined;
      continue;
    }
    args[index] = take(call, parameter, parameter.kind, value);
    if (args[index] === REJECTED) return rejection(form, index, value);
    if (value === true && names[index] === "inplace") call.inplace = true;
  }
  return call;
}

/** Binds to the first overload that the arguments fit. */
export function bindOperator(forms: readonly Form[], args: Arguments): BoundCall {
  let closest: Mismatch | undefined;
  for (const form of forms) {
    const bound = bindForm(form, args);
    if ("form" in bound) return bound;
    if (!closest || (!closest.readable && (bound.readable || bound.progress > closest.progress))) closest = bound;
  }
  invariant(closest, "an operator has no overloads");
  const error = new BindingError(`${forms[0].record.name}${forms[0].inplace ? "_" : ""}: ${closest.message()}`);
  throw Object.assign(error, { readable: closest.progress > 0 ? closest.readable : undefined });
}
