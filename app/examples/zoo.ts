/** An example that says "The model's source is in NAME.ts" opens with that file of the zoo beside it. */
import type { Example } from "./index.ts";

const sources = import.meta.glob<string>("./*.ts", {
  base: "../../engine/models/zoo",
  query: "?raw",
  import: "default",
  eager: true,
});

/** With the files of the zoo that it imports. */
function editable(name: string): Record<string, string> {
  const text = sources[`./${name}`]
    .replaceAll('"../../index.ts"', '"brazier"')
    .replace('* as modeling from "../modeling.ts"', '{ modeling } from "brazier/models"');
  const imported = [...text.matchAll(/from "\.\/(.*)"/g)].flatMap(([, other]) => Object.entries(editable(other)));
  return { [name]: text, ...Object.fromEntries(imported) };
}

export function withModelSource(example: Example): Example {
  const name = /The model's source is in (\w+\.ts)/.exec(example.source)?.[1];
  if (!name) return example;
  const files = editable(name);
  const source = example.source.replace(/import \{ (\w+) \} from "brazier\/models"/g, (line, imported: string) =>
    files[name].includes(`export class ${imported} `) ? `import { ${imported} } from "./${name}"` : line,
  );
  return { ...example, source, files: { ...files, ...example.files } };
}
