import { check } from "../../core/errors.ts";
import type { Module } from "../nn/module.ts";

export const parentOf = (path: string): string => path.slice(0, Math.max(path.lastIndexOf("."), 0));

/** A module's path, and then those of the modules around it, down to the empty one of the model. */
export const lineageOf = (path: string): string[] => (path === "" ? [""] : [path, ...lineageOf(parentOf(path))]);

/** Every module of a model by its path. It refuses a name in `wanted` that is none of them, which would be ignored. */
export function modulesByPath(caller: string, model: Module, wanted: Iterable<string>): Map<string, Module> {
  const modules = new Map(model.named_modules({ remove_duplicate: false }));
  for (const name of wanted) check(modules.has(name), () => `${caller}: the model has no module named "${name}"`);
  return modules;
}
