/** Matches a call's arguments to an operator's parameters. */
import { isDType, isInteger } from "../../core/dtype.ts";
import { type DeviceName, isThenable } from "../../core/modes.ts";
import { isPlainObject } from "../../core/tree.ts";
import { ScalarSlot, TensorSlot } from "../../ops/call.ts";
import { dtypeOfNumber, type OperatorRecord } from "../../ops/define.ts";
import type { Parameter, ParameterKind } from "../../ops/parameters.ts";
import { parseDeviceName } from "../tensor/devices.ts";
import { Generator } from "../tensor/generator.ts";
import { Tensor } from "../tensor/tensor.ts";

/** One way to call a record: as a function or as a method, where the order of the parameters may differ. */
export interface Form {
  readonly id: number;
  readonly record: OperatorRecord;
  readonly inplace: boolean;
  /** In the record's order. */
  readonly names: readonly string[];
  readonly parameters: readonly Parameter[];
  /** For each positional argument, its parameter. */
  readonly positions: readonly number[];
  /** The position of the list that may be given as separate arguments, or -1. */
  readonly spread: number;
}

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

export interface BoundCall {
  readonly form: Form;
  readonly args: unknown[];
  readonly tensors: Tensor[];
  readonly scalars: number[];
  /** Tells calls of the form apart, but for the types of their tensors. */
  key: string;
  inplace: boolean;
  /** The tensors that may follow the others from the CPU. */
  movable?: number[];
  device?: DeviceName;
  generator?: Generator;
  requiresGrad?: boolean;
}

export interface Mismatch {
  /** How many parameters had matched. */
  readonly progress: number;
  message(): string;
  /** An integer tensor that stands where numbers belong. */
  readonly readable?: Tensor;
}

export function describeValue(value: unknown): string {
  if (value instanceof Tensor) return `a ${value.dtype} tensor of shape [${value.shape.join(", ")}]`;
  if (isThenable(value)) return "a promise (missing await?)";
  if (Array.isArray(value))
    return `[${value.slice(0, 6).map(describeValue).join(", ")}${value.length > 6 ? ", …" : ""}]`;
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "function") return "a function";
  if (typeof value !== "object" || value === null) return String(value);
  return isPlainObject(value) ? "an object" : `an instance of ${value.constructor?.name}`;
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
  call.key += "t";
  return new TensorSlot(call.tensors.push(value) - 1);
}

function takeNumber(call: BoundCall, parameter: Parameter, value: unknown): unknown {
  if (typeof value !== "number" && typeof value !== "boolean") return REJECTED;
  if (typeof value === "number" && parameter.constants?.includes(value)) {
    call.key += value;
    return value;
  }
  const dtype = dtypeOfNumber(value);
  call.key += dtype[0];
  return new ScalarSlot(call.scalars.push(Number(value)) - 1, dtype);
}

function takeStatic(call: BoundCall, value: unknown, fits: boolean): unknown {
  if (!fits) return REJECTED;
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
      if (!(value instanceof Tensor)) return takeNumber(call, parameter, value);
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
      return takeStatic(call, value, isDType(value));
    case "literal":
      return takeStatic(call, Array.isArray(value) ? structuredCloneLiteral(value) : value, isLiteral(value));
    case "device":
      call.device = parseDeviceName(value);
      return call.device ? undefined : REJECTED;
    case "generator":
      return value instanceof Generator ? void (call.generator = value) : REJECTED;
    case "requiresGrad":
      return typeof value === "boolean" ? void (call.requiresGrad = value) : REJECTED;
    default:
      return takeList(call, parameter, ELEMENT_KINDS[kind] as ParameterKind, value);
  }
}

/** The template is cached, so it must not share arrays with the caller. */
const structuredCloneLiteral = (value: unknown): unknown =>
  Array.isArray(value) ? value.map(structuredCloneLiteral) : value;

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

function gatherSpread(form: Form, given: readonly unknown[], count: number): readonly unknown[] {
  const { spread } = form;
  if (spread < 0 || count <= spread || Array.isArray(given[spread])) return given;
  const { kind } = form.parameters[form.positions[spread]];
  const belongs = (value: unknown): boolean =>
    value instanceof Tensor
      ? kind === "tensors" || kind === "operands"
      : typeof value === "number" && kind !== "tensors";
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

const NUMPY_NAMES: Readonly<Record<string, string>> = { axis: "dim", keepdims: "keepdim" };

export function bindArguments(form: Form, passed: readonly unknown[]): BoundCall | Mismatch {
  const { names, parameters, positions } = form;
  const last = passed[passed.length - 1];
  const options = isPlainObject(last) ? last : undefined;
  const given = gatherSpread(form, passed, passed.length - (options ? 1 : 0));
  const count = given.length - (options ? 1 : 0);
  if (count > positions.length) {
    return {
      progress: -1,
      message: () => `takes at most ${positions.length} arguments (${names.join(", ")}), but got ${count}`,
    };
  }
  const args = new Array<unknown>(names.length).fill(undefined);
  for (let position = 0; position < count; position++) args[positions[position]] = given[position];
  for (const name in options) {
    const index = names.indexOf(names.includes(name) ? name : NUMPY_NAMES[name]);
    if (index < 0)
      return { progress: -1, message: () => `unknown argument "${name}"; the parameters are ${names.join(", ")}` };
    if (args[index] !== undefined)
      return { progress: -1, message: () => `${name} was given both by position and by name` };
    args[index] = options[name];
  }

  const call: BoundCall = { form, args, tensors: [], scalars: [], key: `${form.id}`, inplace: form.inplace };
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
