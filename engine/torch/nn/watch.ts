import { BOOKS, Module } from "./module.ts";

/** Gives a quick test of whether a field, a hook or a class's `forward` of these modules has changed since now. */
export function watchModules(modules: readonly Module[]): () => boolean {
  // Containers put the fields in their own order, in a list that is made anew each time.
  const lists = modules.map((module) => Module.prototype.fieldEntries.call(module));
  const books = modules.map((module) => module[BOOKS]);
  const hooks = books.map((own) => own.hooks.count);
  const classes = [...new Set(modules.map((module) => Object.getPrototypeOf(module) as Module))];
  const forwards = classes.map(({ forward }) => forward);
  return () =>
    books.some((own, index) => own.fields !== lists[index] || own.hooks.count !== hooks[index]) ||
    classes.some(({ forward }, index) => forward !== forwards[index]);
}
