/** The TypeScript signatures of an operator. */
import type { Form } from "../engine/host/index.ts";
import type { Parameter, ParameterKind } from "../engine/ops/parameters.ts";
import { splitParameters } from "../engine/torch/nn/operator-parameters.ts";

const NUMBERS = "number | readonly number[]";
const TYPES: Record<ParameterKind, string> = {
  tensor: "Tensor",
  tensors: "readonly Tensor[]",
  operand: "Tensor | number | bigint | boolean",
  operands: "readonly (Tensor | number)[]",
  scalar: "number | bigint | boolean | Tensor",
  int: "number",
  ints: NUMBERS,
  size: "number",
  sizes: NUMBERS,
  float: "number",
  floats: NUMBERS,
  bool: "boolean",
  choice: "string",
  dtype: "DType",
  literal: "unknown",
  device: "DeviceLike",
  generator: "Generator",
  requiresGrad: "boolean",
};

function typeOf({ kind, choices, type, sparse, optional }: Parameter): string {
  const base = choices?.map((choice) => JSON.stringify(choice)).join(" | ") ?? type ?? TYPES[kind];
  return `${sparse ? "readonly (Tensor | null)[]" : base}${optional ? " | null" : ""}`;
}

export function resultTypeOf({ record: { returns, measure, readsResult }, inplace }: Form): string {
  if (inplace) return "Tensor";
  const tuple = (fields: readonly string[]): string =>
    `[${fields.map((field) => `${field}: Tensor`).join(", ")}] & { ${fields.map((field) => `${field}: Tensor`).join("; ")} }`;
  const type = typeof returns === "object" ? tuple(returns) : (returns ?? (readsResult ? "boolean" : "Tensor"));
  return (measure || readsResult) && !type.includes("Promise") ? `Promise<${type}>` : type;
}

const RESERVED = new Set(["var", "default", "function", "new", "in"]);
const identifierOf = (name: string): string => (RESERVED.has(name) ? `${name}_` : name);

/** What a layer that calls the operator takes in `forward`, and the signature of its constructor. */
export function layerTypeOf(form: Form): string {
  const { inputs, settings } = splitParameters(form);
  const heldAs = (setting: Parameter): string =>
    typeOf({
      ...setting,
      kind: setting.kind === "scalar" ? "float" : setting.kind,
      optional: setting.optional && setting.default === undefined,
    });
  const tensors = inputs.map((input) => `${identifierOf(input.name)}: ${typeOf(input)}`);
  const taken = settings.map((each) => `${identifierOf(each.name)}${each.optional ? "?" : ""}: ${heldAs(each)}`);
  const held = settings.map((each) => `${each.name}: ${heldAs(each)}`);
  return `{ inputs: [${tensors.join(", ")}]; signature: (${taken.join(", ")}) => { ${held.join("; ")} } }`;
}

/** All by position first, since editors show the first overload; then each way to end in an options object. */
export function overloadsOf(form: Form, method: boolean): string[] {
  const { sizedBy } = form.record;
  if (sizedBy) {
    const record = { ...form.record, sizedBy: undefined };
    const parameters = form.parameters.map((each, at) =>
      form.names[at] === sizedBy ? { ...each, optional: false } : each,
    );
    return [
      { ...form, parameters, record: { ...record, measure: undefined } },
      { ...form, record },
    ].flatMap((each) => overloadsOf(each, method));
  }
  const skipped = method ? 1 : 0;
  const entries = form.positions
    .slice(skipped)
    .map((index) => ({ name: form.names[index], ...form.parameters[index] }));
  type Entry = (typeof entries)[number];
  const required = entries.findLastIndex(({ optional }) => !optional) + 1;
  const positional = (entry: Entry, optional: boolean): string =>
    `${identifierOf(entry.name)}${optional ? "?" : ""}: ${typeOf(entry)}`;
  const named = (rest: readonly Entry[]): string =>
    `options: { ${rest.map((entry) => `${entry.name}${entry.optional ? "?" : ""}: ${typeOf(entry)}`).join("; ")} }`;
  const leading = (count: number): string[] => entries.slice(0, count).map((entry) => positional(entry, false));

  const lists = [entries.map((entry, position) => positional(entry, position >= required))];
  if (!method && !form.inplace && !form.record.name.startsWith("nn.") && resultTypeOf(form) === "Tensor") {
    const out = { name: "out", kind: "tensor", optional: false } as const;
    lists.push([...leading(required), named([...entries.slice(required), out])]);
  }
  for (let count = Math.min(required, 1 - skipped); count < entries.length; count++)
    lists.push([...leading(count), named(entries.slice(count))]);
  const spread = form.spread - skipped;
  if (spread >= 0) {
    const { name, kind } = entries[spread];
    const element = kind === "tensors" ? "Tensor" : kind === "operands" ? "(Tensor | number)" : "number";
    const rest = entries.slice(spread + 1);
    lists.push([...leading(spread), `...${name}: ${element}[]`]);
    if (rest.length > 0) lists.push([...leading(spread), `...args: [...${name}: ${element}[], ${named(rest)}]`]);
  }
  return lists.map((list) => `(${list.join(", ")}): ${resultTypeOf(form)}`);
}
