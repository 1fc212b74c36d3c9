/** An example that says "The model's source is in NAME.ts" opens with that file of the zoo beside it. */
import type { Example } from "./index.ts";
import { editable } from "./zoo-sources.ts";

export function withModelSource(example: Example): Example {
  const name = /The model's source is in (\w+\.ts)/.exec(example.source)?.[1];
  if (!name) return example;
  const files = editable(name);
  const source = example.source.replace(/import \{ (\w+) \} from "brazier\/models"/g, (line, imported: string) =>
    files[name].includes(`export class ${imported} `) ? `import { ${imported} } from "./${name}"` : line,
  );
  return { ...example, source, files: { ...files, ...example.files } };
}
