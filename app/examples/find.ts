import type { Language } from "../share/document.ts";
import { type Example, nameOf } from "./index.ts";

/** Vite keeps only the names. */
const IN_PYTHON = Object.keys(import.meta.glob("./*/*.py")).map((path) => path.slice("./".length));

export const loadExamples = async (language: Language): Promise<readonly Example[]> =>
  (await (language === "python" ? import("./python.ts") : import("./all.ts"))).EXAMPLES;

export const findExample = async (name: string): Promise<Example | undefined> =>
  (await loadExamples(name.endsWith(".py") ? "python" : "typescript")).find((example) => nameOf(example) === name);

/** The name of the same example in the other language, if it has one. */
export function twinOf(name: string): string | undefined {
  if (name.endsWith(".py")) return name.slice(0, -".py".length);
  return IN_PYTHON.includes(`${name}.py`) ? `${name}.py` : undefined;
}
