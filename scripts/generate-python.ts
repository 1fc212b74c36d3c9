/** Writes the parts of the Python package that follow from the operators, the layers and the optimizers. */
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import "../engine/torch/built-ins.ts";
import { type Form, operatorTable } from "../engine/host/index.ts";
import type { Parameter, ParameterKind } from "../engine/ops/parameters.ts";
import * as nn from "../engine/torch/nn/index.ts";
import { definitions, FLOATS, type LayerDefinition } from "../engine/torch/nn/layer.ts";
import * as optim from "../engine/torch/optim/index.ts";

const FOLDER = new URL("../engine/python/packages/torch/generated/", import.meta.url);

function write(name: string, lines: readonly string[]): void {
  const text = `# Generated from the TypeScript definitions by \`npm run generate\`.\n${lines.join("\n")}\n`;
  const file = new URL(name, FOLDER);
  if (!existsSync(file) || readFileSync(file, "utf8") !== text) writeFileSync(file, text);
}

function literal(value: unknown, isFloat = false): string {
  if (value === null || value === undefined) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `(${value.map((entry) => `${literal(entry, isFloat)}, `).join("")})`;
  if (typeof value !== "number") return JSON.stringify(value);
  if (!Number.isFinite(value)) return "...";
  return isFloat && Number.isInteger(value) ? `${value}.0` : String(value);
}

const TYPES: Record<ParameterKind, string> = {
  tensor: "Tensor",
  tensors: "Sequence[Tensor]",
  operand: "Tensor | Number",
  operands: "Sequence[Tensor | Number]",
  scalar: "Number | Tensor",
  int: "Int",
  ints: "Ints",
  size: "Int",
  sizes: "Ints",
  float: "Number",
  floats: "Number | Sequence[Number]",
  bool: "Bool",
  choice: "Any",
  dtype: "DType",
  literal: "Any",
  device: "Any",
  generator: "Generator",
  requiresGrad: "Bool",
};

/** The members of a stub may be named `int` or `bool`, so the types go by other names. */
const STUB_HEADER = [
  "# mypy: ignore-errors",
  "import builtins",
  "from collections.abc import Sequence",
  "from typing import Any, overload",
  "from .._link import TensorBase",
  "from .._tensor import Tensor",
  "from .._types import dtype as DType",
  "from ..random import Generator",
  "Int = builtins.int",
  "Bool = builtins.bool",
  "Number = builtins.float",
  "Ints = Int | Sequence[Int]",
];

function resultOf({ record: { returns, readsResult }, inplace }: Form): string {
  if (inplace || (!returns && !readsResult)) return "Tensor";
  return returns ? "Any" : "Bool";
}

function parameterLists(form: Form, isMethod: boolean): string[] {
  const entries = form.positions.map((at): Parameter & { name: string } => ({
    ...form.parameters[at],
    name: form.names[at].replace(/^(from|lambda)$/, "$1_"),
  }));
  const required = entries.findLastIndex(({ optional }) => !optional) + 1;
  const shown = entries.map((entry, at) => {
    if (isMethod && at === 0) return "self";
    const type = `${TYPES[entry.kind]}${entry.optional && entry.default === undefined ? " | None" : ""}`;
    return `${entry.name}: ${type}${at >= required ? ` = ${literal(entry.default)}` : ""}`;
  });
  const takesOut = !isMethod && !form.record.name.startsWith("nn.") && !form.inplace;
  const out = takesOut ? ["out: Any = None"] : [];
  const lists = [[...shown, ...(takesOut ? ["*", ...out] : [])]];
  const { spread } = form;
  if (spread >= Number(isMethod))
    lists.push([...shown.slice(0, spread), `*${entries[spread].name}: Any`, ...shown.slice(spread + 1), ...out]);
  return lists.map((list) => list.join(", "));
}

function stubsOf(name: string, forms: readonly Form[], isMethod: boolean): string[] {
  const overloads = forms.flatMap((form) =>
    parameterLists(form, isMethod).map((list) => [
      `def ${name}(${list}) -> ${resultOf(form)}:`,
      `    r"""${form.record.doc}${form.inplace ? " In place." : ""} """`,
    ]),
  );
  const lines = overloads.flatMap((overload) => (overloads.length > 1 ? ["@overload", ...overload] : overload));
  return isMethod ? lines.map((line) => `    ${line}`) : lines;
}

const parentOf = (path: string): string => path.slice(0, Math.max(path.lastIndexOf("."), 0));
const nameOf = (path: string): string => path.slice(path.lastIndexOf(".") + 1);

function writeOperators(): void {
  const { functions, methods } = operatorTable();
  write("methods.py", [
    "from .._calls import operator",
    "from .._link import TensorBase",
    "class OperatorMethods(TensorBase):",
    ...[...methods.keys()].map((name) => `    ${name} = operator(".${name}")`),
  ]);
  write("methods.pyi", [
    ...STUB_HEADER,
    "class OperatorMethods(TensorBase):",
    ...[...methods].flatMap(([name, forms]) => stubsOf(name, forms, true)),
  ]);
  for (const namespace of new Set([...functions.keys()].map(parentOf))) {
    const members = [...functions].filter(([path]) => parentOf(path) === namespace);
    const file = nameOf(namespace) || "functions";
    const all = `__all__ = ${JSON.stringify(members.map(([path]) => nameOf(path)))}`;
    write(`${file}.py`, [
      "from .._calls import operator",
      all,
      ...members.map(([path]) => `${nameOf(path)} = operator("${path}")`),
    ]);
    write(`${file}.pyi`, [
      ...STUB_HEADER,
      all,
      ...members.flatMap(([path, forms]) => stubsOf(nameOf(path), forms, false)),
    ]);
  }
}

/** The parameters of an `__init__`, and the keyword arguments that pass them on. */
function constructorOf(defaults: object): [parameters: string[], passed: string] {
  const parameters = Object.entries(defaults).map(([name, usual]: [string, unknown]) => {
    const isFloat = FLOATS.has(name) || /^(margin|delta|label_smoothing|norm_type|init)$/.test(name);
    const type = typeof usual === "boolean" ? "bool" : "Any";
    return `${name}: ${type}${usual === undefined ? "" : ` = ${literal(usual, isFloat)}`}`;
  });
  return [
    parameters,
    Object.keys(defaults)
      .map((name) => `${name}=${name}, `)
      .join(""),
  ];
}

function definitionOf(Class: unknown): Partial<LayerDefinition> {
  return typeof Class === "function"
    ? { ...definitionOf(Object.getPrototypeOf(Class)), ...definitions.get(Class) }
    : {};
}

/** A layer that is one call of a function is whole. For any other, the package adds the parameters and `forward`. */
function writeLayers(): void {
  const layers = Object.entries(nn).flatMap(([name, Class]) => {
    const { signature, printed, call } = definitionOf(Class);
    if (!signature) return [];
    const names = Object.keys(signature());
    const [parameters, passed] = constructorOf({ ...signature(), device: null, dtype: null });
    const { rank } = Object(Class).prototype as { rank?: number };
    const inputs = name.endsWith("Loss") ? ["input", "target"] : ["input"];
    const addsMembers = Object.getOwnPropertyNames(Object(Class).prototype).length > 1;
    const fn = !addsMembers && call?.inputs.join() === inputs.join() ? call : undefined;
    const settings = names.map((each) => (inputs.length > 1 ? `${each}=self.${each}` : `self.${each}`));
    const forward = fn && [
      `    def forward(self, ${inputs.map((input) => `${input}: Tensor`).join(", ")}) -> Tensor:`,
      `        return F.${fn.name}(${[...inputs, ...settings].join(", ")})`,
    ];
    const lines = [
      `class ${name}(${name.endsWith("Loss") ? "_Loss" : "Layer"}):`,
      `    __module__ = "torch.nn"`,
      `    _printed = "${printed}"`,
      ...(rank ? [`    _rank = ${rank}`] : []),
      `    def __init__(self, ${parameters.join(", ")}) -> None:`,
      `        Layer.__init__(self)`,
      `        self._take_arguments(dict(${passed}))`,
      ...(forward ?? []),
      `${name}._defined_by = ${name}`,
    ];
    return [{ name, lines, isWhole: fn !== undefined }];
  });
  write("layers.py", [
    "# mypy: ignore-errors",
    "from __future__ import annotations",
    "from typing import Any",
    "from .._tensor import Tensor",
    "from ..nn import functional as F",
    "from ..nn.modules.layer import Layer, _Loss",
    `__all__ = ${JSON.stringify(layers.filter(({ isWhole }) => isWhole).map(({ name }) => name))}`,
    ...layers.flatMap(({ lines }) => lines),
  ]);
}

function writeOptimizers(): void {
  const classes = Object.entries(optim).flatMap(([name, Class]) => {
    const algorithm = Object(Object(Class).prototype).algorithm as { signature(): object } | undefined;
    if (!algorithm) return [];
    const [parameters, passed] = constructorOf(algorithm.signature());
    const [common, passedToo] = constructorOf({ maximize: false, foreach: null, capturable: false, fused: null });
    const lines = [
      `class ${name}(BuiltInOptimizer):`,
      `    __module__ = "torch.optim"`,
      `    _rule = "${name}"`,
      `    def __init__(self, params: Any, ${parameters.join(", ")}, *, ${common.join(", ")}, differentiable: bool = False) -> None:`,
      `        BuiltInOptimizer.__init__(self, params, dict(${passed}${passedToo}differentiable=differentiable))`,
    ];
    return [{ name, lines }];
  });
  write("optimizers.py", [
    "from typing import Any",
    "from ..optim.built_in import BuiltInOptimizer",
    `__all__ = ${JSON.stringify(classes.map(({ name }) => name))}`,
    ...classes.flatMap(({ lines }) => lines),
  ]);
}

mkdirSync(FOLDER, { recursive: true });
write("__init__.py", []);
writeOperators();
writeLayers();
writeOptimizers();
