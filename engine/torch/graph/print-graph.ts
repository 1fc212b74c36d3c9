/** Prints a public graph as the TypeScript that it stands for. */
import { isPlainObject } from "../../core/tree.ts";
import { operatorTable } from "../../host/index.ts";
import { printType } from "../../ir/graph.ts";
import { type Argument, type CallNode, type Graph, RuntimeNumber } from "./graph.ts";

export function printValue(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(printValue).join(", ")}]`;
  if (isPlainObject(value))
    return `{ ${Object.entries(value)
      .map(([name, entry]) => `${/^[a-z_]\w*$/i.test(name) ? name : JSON.stringify(name)}: ${printValue(entry)}`)
      .join(", ")} }`;
  if (value instanceof RuntimeNumber) return printValue(value.isBoolean ? value.example !== 0 : value.example);
  if (typeof value === "bigint") return `${value}n`;
  return typeof value === "string" ? JSON.stringify(value) : Object.is(value, -0) ? "-0" : String(value);
}

/** Those that can go by position, and the others with their names. */
export function splitArguments({ target, args }: CallNode): [leading: Argument[], named: [string, Argument][]] {
  const given = Object.keys(args);
  const forms = operatorTable().all.get(target);
  const names = forms?.find((form) => given.every((name) => form.names.includes(name)))?.names ?? [];
  const gap = names.findIndex((name) => !(name in args) || name === "device");
  const leading = gap < 0 ? names : names.slice(0, gap);
  return [leading.map((name) => args[name]), Object.entries(args).filter(([name]) => !leading.includes(name))];
}

function printCall(node: CallNode): string {
  const { target, grad } = node;
  const { functions, methods } = operatorTable();
  const [leading, named] = splitArguments(node);
  const list = [...leading, ...(named.length > 0 ? [Object.fromEntries(named)] : [])].map(printValue);
  const call = functions.has(target)
    ? `torch.${target}(${list.join(", ")})`
    : methods.has(target) || target === "copy_"
      ? `${list[0]}.${target}(${list.slice(1).join(", ")})`
      : `torch.compiler.operator(${JSON.stringify(target)})(${list.join(", ")})`;
  return grad === undefined ? call : `torch.${grad ? "enable_grad" : "no_grad"}(() => ${call})`;
}

export function printCode({ nodes, output }: Graph): string {
  const parameters = nodes.filter((node) => node.op === "placeholder").map(({ name }) => `${name}: torch.Tensor`);
  const lines = nodes.map((node) => {
    const types = node.types.map(printType).join(", ");
    if (node.op === "placeholder") return `// ${node.name}: ${types}`;
    return `const ${node.name} = ${node.op === "get_attr" ? `state[${JSON.stringify(node.target)}]` : printCall(node)}; // ${types}`;
  });
  return [
    `function forward(${parameters.join(", ")}) {`,
    ...[...lines, `return ${printValue(output)};`].map((line) => `  ${line}`),
    "}",
  ].join("\n");
}
