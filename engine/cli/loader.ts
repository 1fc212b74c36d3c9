/** Node's hooks for a script of the playground: `brazier` is this copy of the package, and types are stripped. */
import { readFile } from "node:fs/promises";
import type { LoadHook, ResolveHook } from "node:module";
import { transform } from "sucrase";

export const resolve: ResolveHook = async (specifier, context, next) => {
  const [isOurs, entry] = /^brazier(?:\/(\w+))?$/.exec(specifier) ?? [];
  if (isOurs) return next(`./${entry ?? "index"}.js`, { ...context, parentURL: import.meta.url });
  try {
    return await next(specifier, context);
  } catch (error) {
    // As in the playground, "./model" and "./model.js" name model.ts.
    if (!specifier.startsWith(".") || specifier.endsWith(".ts")) throw error;
    return next(`${specifier.replace(/\.js$/, "")}.ts`, context);
  }
};

export const load: LoadHook = async (url, context, next) => {
  if (!/^file:.*\.m?ts$/.test(url)) return next(url, context);
  const text = await readFile(new URL(url), "utf8");
  const { code } = transform(text, { transforms: ["typescript"], disableESTransforms: true, filePath: url });
  return { format: "module", source: code, shortCircuit: true };
};
