/** The text of docs/operators.md, from the operator records. */
import { type Form, operatorTable } from "../engine/host/index.ts";
import type { Parameter } from "../engine/ops/parameters.ts";

const INTRODUCTION = `# Operators

Generated from \`engine/ops\` by \`npm run docs:operators\`. Each operator runs on every device, eager and compiled.
Names, parameters and defaults are PyTorch's; [pytorch.md](pytorch.md) has the calling convention.

| Mark | Meaning |
| --- | --- |
| \`name?\` | An optional parameter whose default is \`null\` |
| function, method | \`torch.name(x, …)\`, \`x.name(…)\` |
| in place | Also \`name_\`, which overwrites its first tensor |
| **promise** | Returns a promise, because the answer or its shape has to be read from the device |
| **promise for some arguments** | Only where the shape depends on data: \`one_hot\` with no class count, \`where\` with one argument, or sizes given as tensors |
`;

function describeParameter([name, parameter]: [string, Parameter]): string {
  if (!parameter.optional) return name;
  const value = parameter.default ?? null;
  return value === null ? `${name}?` : `${name}=${typeof value === "number" ? value : JSON.stringify(value)}`;
}

function promiseMark(forms: readonly Form[]): string | false {
  const reads = ({ record }: Form): boolean => record.measure !== undefined || record.readsResult === true;
  if (forms.every((form) => reads(form) && !form.record.sizedBy)) return "**promise**";
  return forms.some(reads) && "**promise for some arguments**";
}

export function operatorPage(): string {
  const { functions, methods, all } = operatorTable();
  const sections = new Map<string, string[]>();
  for (const [path, every] of [...all].sort(([a], [b]) => (a < b ? -1 : 1))) {
    const forms = every.filter(({ record }) => record.only !== "internal");
    if (!forms.some(({ record }) => record.name === path)) continue;
    const dot = path.lastIndexOf(".");
    const unique = (texts: readonly string[]): string[] => [...new Set(texts)];
    const calls = forms.map(
      ({ record }) => `\`${path.slice(dot + 1)}(${Object.entries(record.params).map(describeParameter).join(", ")})\``,
    );
    const aliases = unique(forms.flatMap(({ record }) => (record.name === path ? (record.aliases ?? []) : [])));
    const marks = [
      functions.has(path) && "function",
      methods.has(path) && "method",
      all.has(`${path}_`) && "in place",
      promiseMark(forms),
    ];
    const also = aliases.length > 0 ? [`Also ${aliases.map((alias) => `\`${alias}\``).join(", ")}.`] : [];
    const cells = [
      unique(calls).join("<br>"),
      marks.filter(Boolean).join(", "),
      [...unique(forms.map(({ record }) => record.doc)), ...also].join(" "),
    ];
    const title = dot < 0 ? "torch" : `torch.${path.slice(0, dot)}`;
    sections.set(title, [
      ...(sections.get(title) ?? []),
      `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`,
    ]);
  }
  const tables = [...sections.keys()]
    .sort()
    .map(
      (title) =>
        `## ${title}\n\n| Operator | Forms | Does |\n| --- | --- | --- |\n${sections.get(title)?.join("\n")}\n`,
    );
  return [INTRODUCTION, ...tables].join("\n");
}
