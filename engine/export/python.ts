/** Small pieces of Python's syntax. */
import { StateError } from "../core/errors.ts";
import { isPlainObject } from "../core/tree.ts";

export const cannotExport = (reason: string): StateError =>
  new StateError(`the model cannot be exported to PyTorch: ${reason}`);

const KEYWORDS = new Set(
  `False None True and as assert async await break class continue def del elif else except finally for from global if
  import in is lambda nonlocal not or pass raise return try while with yield`.split(/\s+/),
);
/** What the generated code needs, and what a linter would not have shadowed. */
const TAKEN =
  "self model torch nn F Tensor math layer l I O _ abs all any bool float getattr input int max min pow range round slice sum type".split(
    " ",
  );

export const isIdentifier = (name: string): boolean => /^[a-z_]\w*$/i.test(name) && !KEYWORDS.has(name);

export const snakeCase = (name: string): string => name.replace(/(?<=[a-z])(?=[A-Z])/g, "_").toLowerCase();

/** Hands out identifiers that differ from each other. */
export function namer(taken: Iterable<string> = [], separator = "_"): (hint: string) => string {
  const used = new Set([...KEYWORDS, ...TAKEN, ...taken]);
  return (hint) => {
    const base = hint.replace(/\W/g, "_").replace(/^(?=\d|$)/, "_");
    let name = base;
    for (let count = TAKEN.includes(base) ? 1 : 2; used.has(name); count++) name = `${base}${separator}${count}`;
    used.add(name);
    return name;
  };
}

/** Source text, which `literal` passes through. */
export class Code {
  constructor(readonly text: string) {}
}

export const tuple = (items: readonly string[]): string => `(${items.join(", ")}${items.length === 1 ? "," : ""})`;

/** `other` prints what is no plain value. */
export function literal(value: unknown, other: (leaf: unknown) => string | undefined = () => undefined): string {
  if (value instanceof Code) return value.text;
  if (value === null || value === undefined) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "number")
    return Number.isFinite(value)
      ? Object.is(value, -0)
        ? "-0.0"
        : String(value)
      : `float("${String(value).toLowerCase().replace("inity", "")}")`;
  if (Array.isArray(value)) return tuple(value.map((item) => literal(item, other)));
  if (isPlainObject(value))
    return `{${Object.entries(value)
      .map(([key, item]) => `${JSON.stringify(key)}: ${literal(item, other)}`)
      .join(", ")}}`;
  const text = other(value);
  if (text === undefined)
    throw cannotExport(`a ${(value as object).constructor?.name ?? "value"} has no form in Python`);
  return text;
}

export const isLiteral = (value: unknown): boolean =>
  Array.isArray(value)
    ? value.every(isLiteral)
    : value === null || ["boolean", "number", "string"].includes(typeof value);

export const indent = (lines: readonly string[]): string[] => lines.map((line) => line && `    ${line}`);

const WIDTH = 100;

/** Breaks a long line inside its longest pair of brackets: after the opening one, and then after each comma. */
export function wrap(line: string): string[] {
  if (line.length <= WIDTH || line.includes('"""') || line.trimStart().startsWith("#")) return [line];
  const bare = line.replace(/"(\\.|[^"\\])*"/g, (text) => "_".repeat(text.length));
  let [depth, open, commas, best] = [0, 0, [] as number[], { open: 0, close: 0, commas: [] as number[] }];
  [...bare].forEach((character, at) => {
    if ("([{".includes(character) && depth++ === 0) [open, commas] = [at, []];
    else if (character === "," && depth === 1) commas.push(at);
    else if (")]}".includes(character) && --depth === 0 && at - open > best.close - best.open)
      best = { open, close: at, commas };
  });
  if (best.close - best.open < 16) return [line];
  const margin = " ".repeat(line.length - line.trimStart().length);
  const inside = line.slice(best.open + 1, best.close);
  const edges = [best.open, ...best.commas, best.close];
  const items = edges
    .slice(1)
    .map((end, at) => line.slice(edges[at] + 1, end).trim())
    .filter((item) => item !== "");
  const body =
    margin.length + 4 + inside.length <= WIDTH || items.length < 2 ? [inside] : items.map((item) => `${item},`);
  return [
    line.slice(0, best.open + 1),
    ...body.flatMap((item) => wrap(`${margin}    ${item}`)),
    margin + line.slice(best.close),
  ];
}

export const sourceFile = (blocks: readonly string[]): string =>
  `${blocks.join("\n\n\n").split("\n").flatMap(wrap).join("\n")}\n`;

/** The imports that `source` uses, from `[name, statement]` in their order. An empty name parts the sections. */
export function importsFor(source: string, candidates: readonly (readonly [name: string, from?: string])[]): string {
  const code = source.replace(/"""[^]*?"""|"(\\.|[^"\\\n])*"|#.*/g, "");
  const lines: string[] = [];
  for (const [entry, from] of candidates) {
    const name = entry.split(" ").at(-1);
    if (entry === "") lines.push("");
    else if (!new RegExp(`(?<![\\w.])${name}\\b`).test(code)) continue;
    else if (!from) lines.push(`import ${entry}`);
    else if (lines.at(-1)?.startsWith(`from ${from} import`)) lines.push(`${lines.pop()}, ${entry}`);
    else lines.push(`from ${from} import ${entry}`);
  }
  const fit = (line: string): string =>
    line.length <= 88
      ? line
      : line.replace(
          /import (.*)/,
          (_, names: string) =>
            `import (\n${names
              .split(", ")
              .map((each) => `    ${each},\n`)
              .join("")})`,
        );
  return lines
    .map(fit)
    .join("\n")
    .replace(/\n{3,}/g, "\n\n")
    .trim();
}
