/** Shortens the names of members that no user sees, which keeps the library under its size. */
import { readdirSync, readFileSync } from "node:fs";
import { type AnyNode, type Node, parse } from "acorn";
import { full, simple } from "acorn-walk";
import { transform } from "esbuild";
import MagicString from "magic-string";
import type { Plugin } from "vite";

export const nameOf = (node: AnyNode): string | undefined => (node.type === "Identifier" ? node.name : undefined);

const isMethod = (node: AnyNode): boolean => node.type === "Property" && node.value.type === "FunctionExpression";

/** Where a class names each of its members. One that it also names in another way, as in `other.size`, is left out. */
function mentionsIn(body: Node): Map<string | undefined, Node[]> {
  const [own, others] = [new Map<string | undefined, Node[]>(), new Set<string | undefined>()];
  const mention = (name: AnyNode): void => void own.set(nameOf(name), [...(own.get(nameOf(name)) ?? []), name]);
  full(body, (node) => {
    if ((node.type === "MethodDefinition" || node.type === "PropertyDefinition") && !node.computed) mention(node.key);
    else if (node.type === "ObjectPattern" || (node.type === "ObjectExpression" && node.properties.some(isMethod)))
      for (const each of node.properties) others.add(each.type === "Property" ? nameOf(each.key) : undefined);
    else if (node.type === "MemberExpression" && !node.computed)
      if (node.object.type === "ThisExpression") mention(node.property);
      else others.add(nameOf(node.property));
  });
  return new Map([...own].filter(([name]) => !others.has(name)));
}

/**
 * A minifier keeps the names of members, not knowing which are private. Only classes with no base are renamed, so no two
 * names meet in one object. Modules, optimizers and the like keep theirs, as users and state dicts see them.
 */
export const withShortPrivateNames: Plugin = {
  name: "with-short-private-names",
  enforce: "post",
  transform: {
    filter: {
      id: /\/(engine\/(backend|compiler|core|export|host|ir|torch\/(autograd|compile|distributed|func|graph|lang|serialization|tensor))|kernels\/(webgpu|wasm))\/.*\.ts$/,
      code: /\bclass /,
    },
    handler(code, id) {
      const [source, text] = [readFileSync(id, "utf8"), new MagicString(code)];
      simple(parse(code, { ecmaVersion: "latest", sourceType: "module" }), {
        ClassDeclaration({ id: name, superClass, body }) {
          const [typed] =
            new RegExp(`^(?:export )?(?:abstract )?class ${name?.name}\\b[^]*?\\n}`, "m").exec(source) ?? [];
          if (superClass || !typed) return;
          const declared = typed.matchAll(/(?:^ +|\(|, )private (?:readonly |async |get |\*)*(?!constructor\b)(\w+)/gm);
          const mentions = mentionsIn(body);
          [...new Set(Array.from(declared, ([, member]) => member))].forEach((member, at) => {
            for (const { start, end } of mentions.get(member) ?? []) text.overwrite(start, end, `$${at.toString(36)}`);
          });
        },
      });
      return text.toString();
    },
  },
};

const INNER_FILES =
  /(?:^|\/)(?:kernels|engine\/(?:backend\/codegen|compiler|ir|host\/(?:autograd|dispatch|graph|tensor|transforms)))\/.*\.ts$/;

/** The members, of two words or more, that these inner layers declare, and that no other file, string or export spells. */
function innerNames(): Record<string, string> {
  const paths = ["engine", "kernels"].flatMap((folder) =>
    readdirSync(folder, { recursive: true }).map((path) => `${folder}/${path}`.replaceAll("\\", "/")),
  );
  const sources = paths.filter((path) => /\.ts$/.test(path) && !/\.test\.|\/(testing|reference)\//.test(path)).sort();
  const [inner, outer] = [true, false].map((isInner) =>
    sources.flatMap((path) => (INNER_FILES.test(path) === isInner ? readFileSync(path, "utf8") : [])).join("\n"),
  );
  const kept = new Set([...(outer.match(/\w+/g) ?? []), ...(inner.match(/(?<=")\w+(?=")|(?<=export \w+ )\w+/g) ?? [])]);
  const declared = inner.matchAll(
    /^ {2}(?:override |get |static |protected |readonly )*([a-z]+[A-Z]\w*)(?:\??[(:<]| = )/gm,
  );
  const names = new Set(Array.from(declared, ([, name]) => name).filter((name) => !kept.has(name)));
  return Object.fromEntries([...names].map((name, at) => [name, `_${at.toString(36)}`]));
}

export function withShortInnerNames(): Plugin {
  const mangleCache = innerNames();
  const mangleProps = new RegExp(`^(${Object.keys(mangleCache).join("|")})$`);
  return {
    name: "with-short-inner-names",
    enforce: "post",
    transform: {
      filter: { id: INNER_FILES, code: new RegExp(Object.keys(mangleCache).join("|")) },
      handler: async (code) => (await transform(code, { mangleProps, mangleCache })).code,
    },
  };
}
