import { isExpression, statementsOf } from "./statements.ts";

type Files = Readonly<Record<string, string>>;

const USUAL_NAMES = ["main.py", "train.py", "run.py"];

function imports(source: string, file: string): boolean {
  const name = file.slice(file.lastIndexOf("/") + 1, -3);
  return statementsOf(source).some(({ code }) => /^(import|from)\b/.test(code) && code.split(/\W+/).includes(name));
}

/** It does something when run, unlike a file of definitions or of settings. */
const isProgram = (source: string): boolean =>
  statementsOf(source).some(
    (statement) =>
      !statement.indented &&
      (/^(for|while|with)\b|^if __name__/.test(statement.outline) ||
        (isExpression(statement) && statement.outline.includes("("))),
  );

/** The file that the user most likely wants to run, once `added` have joined the project. */
export function chooseEntry(files: Files, added: readonly string[], current?: string): string {
  const isImported = (name: string): boolean =>
    Object.entries(files).some(([other, source]) => other !== name && imports(source, name));
  const isRunnable = (name: string): boolean => isProgram(files[name]) && !isImported(name);
  if (current !== undefined && isRunnable(current)) return current;
  const rank = (name: string): number =>
    (USUAL_NAMES.includes(name) ? USUAL_NAMES.indexOf(name) : USUAL_NAMES.length) + name.split("/").length;
  const candidates = added.toSorted((a, b) => rank(a) - rank(b));
  return candidates.find(isRunnable) ?? current ?? candidates[0];
}
