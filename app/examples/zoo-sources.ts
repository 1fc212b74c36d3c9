/** The zoo's files, as a project holds them. */
type Files = Readonly<Record<string, string>>;

const sources = import.meta.glob<string>("./*.ts", {
  base: "../../engine/models/zoo",
  query: "?raw",
  import: "default",
  eager: true,
});

/** With the files of the zoo that it imports. */
export function editable(name: string): Record<string, string> {
  const text = sources[`./${name}`]
    .replaceAll('"../../index.ts"', '"brazier"')
    .replace('* as modeling from "../modeling.ts"', '{ modeling } from "brazier/models"');
  const imported = [...text.matchAll(/from "\.\/(.*)"/g)].flatMap(([, other]) => Object.entries(editable(other)));
  return { [name]: text, ...Object.fromEntries(imported) };
}

/** The files of a project that are still the zoo's own, with all that they import. */
export const uneditedAmong = (files: Files): string[] =>
  Object.keys(files).filter(
    (name) => `./${name}` in sources && Object.entries(editable(name)).every(([each, text]) => files[each] === text),
  );
