/** Writes the typed functions and methods that follow from the operator records. */
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { type Form, operatorTable } from "../engine/host/index.ts";
import { layerTypeOf, overloadsOf } from "./operator-types.ts";

const FOLDER = new URL("../engine/torch/tensor/generated/", import.meta.url);
const HEADER = `// Generated from engine/ops by \`npm run generate\`.
import type { DType } from "../../../core/dtype.ts";
import type { DeviceLike, Generator, Tensor } from "../../../host/index.ts";
`;

/** Leaves an unchanged file alone, so that watchers and incremental builds stay quiet. */
function write(name: string, lines: readonly string[]): void {
  const [file, text] = [new URL(`${name}.ts`, FOLDER), `${HEADER}${lines.join("\n")}\n`];
  if (!existsSync(file) || readFileSync(file, "utf8") !== text) writeFileSync(file, text);
}

const declarations = (forms: readonly Form[], name: string, method: boolean): string[] => {
  const lines = forms.flatMap((form) =>
    overloadsOf(form, method).map(
      (overload) => `  /** ${form.record.doc}${form.inplace ? " In place." : ""} */\n  ${name}${overload};`,
    ),
  );
  // A function that is passed on, as in `vmap(torch.dot)`, is taken to have its last overload.
  return method || lines.length === 1 ? lines : [...lines, lines[0]];
};

const parentOf = (path: string): string => path.slice(0, Math.max(path.lastIndexOf("."), 0));
const nameOf = (path: string): string => path.slice(path.lastIndexOf(".") + 1);

const { functions, methods } = operatorTable();
mkdirSync(FOLDER, { recursive: true });
write("methods", [
  "export interface OperatorMethods {",
  ...[...methods].flatMap(([name, forms]) => declarations(forms, name, true)),
  "}",
]);

const namespaces = new Set([...functions.keys()].map(parentOf));
for (const namespace of namespaces) namespaces.add(parentOf(namespace));
for (const namespace of namespaces) {
  // torch.nn is written by hand, and exports its `functional` itself.
  if (namespace === "nn") continue;
  const children = [...namespaces].filter((child) => child !== "" && child !== "nn" && parentOf(child) === namespace);
  const members = [...functions].filter(([path]) => parentOf(path) === namespace);
  if (namespace === "") {
    // They are taken from the table in its order, which spares a bundle one spelling of each name.
    members.sort(([a], [b]) => (a < b ? -1 : 1));
    write("torch", [
      'import { topOperators } from "../index.ts";',
      `const next = topOperators(${members.length});`,
      ...children.map((child) => `export { ${child} } from "./${child}.ts";`),
      ...members.flatMap(([name, forms]) => {
        const local = name === "var" ? "variance" : name;
        return [
          `/** ${forms[0].record.doc} */`,
          `const ${local}: {`,
          ...declarations(forms, "", false),
          "} = next();",
          `export { ${local} as ${name} };`,
        ];
      }),
    ]);
    continue;
  }
  // An object that is filled from the table costs a bundle far less than a module, which spells each name twice more.
  write(namespace, [
    'import { operatorsIn } from "../index.ts";',
    ...children.map((child) => `import { ${nameOf(child)} } from "./${child}.ts";`),
    `export const ${nameOf(namespace)}: {`,
    ...children.map((child) => `readonly ${nameOf(child)}: typeof ${nameOf(child)};`),
    ...members.flatMap(([path, forms]) => [
      `/** ${forms[0].record.doc} */`,
      `readonly ${nameOf(path)}: {`,
      ...declarations(forms, "", false),
      "};",
    ]),
    `} = operatorsIn("${namespace}", { ${children.map(nameOf).join(", ")} });`,
  ]);
}

const functional = [...functions].filter(([path]) => parentOf(path) === "nn.functional" && !path.endsWith("_"));
write("layers", [
  "export interface LayerOperators {",
  ...functional.map(([path, [form]]) => `  ${nameOf(path)}: ${layerTypeOf(form)};`),
  "}",
]);

// It imports the layers, which need the files above.
await import("./generate-python.ts");
