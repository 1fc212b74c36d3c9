/** An example named after a model of the zoo opens with that model's source and its helpers beside it, to edit. */
import type { Example } from "./index.ts";

const sources = import.meta.glob<string>("../../engine/models/zoo/*.ts", {
  query: "?raw",
  import: "default",
  eager: true,
});

const helpers = import.meta.glob<string>("./*.ts", {
  base: "./models/shared",
  query: "?raw",
  import: "default",
  eager: true,
});

export function withModelSource(example: Example): Example {
  const name = `${example.id}.ts`;
  const model = sources[`../../engine/models/zoo/${name}`] as string | undefined;
  if (example.topic !== "models" || !model) return example;
  const editable = model
    .replaceAll('"../../index.ts"', '"brazier"')
    .replace('* as modeling from "../modeling.ts"', '{ modeling } from "brazier/models"');
  const source = example.source.replace(/import \{ (\w+) \} from "brazier\/models"/g, (line, imported: string) =>
    model.includes(`export class ${imported} `) ? `import { ${imported} } from "./${name}"` : line,
  );
  const files = { [name]: editable };
  // A project has no folders.
  const flat = source.replace(/"\.\/shared\/(.*)"/g, (_, helper: string) => {
    files[helper] = helpers[`./${helper}`];
    return `"./${helper}"`;
  });
  return { ...example, source: flat, files };
}
