import { cpSync, readFileSync } from "node:fs";
import { type AnyNode, type Expression, type Literal, type Node, parse, type SpreadElement } from "acorn";
import { simple, type SimpleVisitors } from "acorn-walk";
import MagicString from "magic-string";
import { build, type Plugin } from "vite";
import { libraryEntries } from "./library.ts";
import { nameOf, withShortInnerNames, withShortPrivateNames } from "./short-names.ts";

/** The command's own bundles. They share their chunks, and so the engine, with the library's. */
const COMMAND = {
  cli: "engine/cli/main.ts",
  "cli-loader": "engine/cli/loader.ts",
  playground: "engine/worker/playground/index.ts",
};

/** A plugin that cuts the nodes that its visitors choose out of the JavaScript of some files. */
const cutting = (
  name: string,
  filter: { id: RegExp; code: RegExp },
  visitors: SimpleVisitors<(node: Node, rest?: string) => void>,
): Plugin => ({
  name,
  enforce: "post",
  transform: {
    filter,
    handler(code) {
      const text = new MagicString(code);
      const cut = ({ start, end }: Node, rest = ""): void => void text.overwrite(start, end, rest);
      simple(parse(code, { ecmaVersion: "latest", sourceType: "module" }), visitors, undefined, cut);
      return text.toString();
    },
  },
});

const isSentence = (node: AnyNode | undefined): node is AnyNode =>
  (node?.type === "Literal" && /\.$/.test(String(node.value))) ||
  (node?.type === "TemplateLiteral" && /\.$/.test(node.quasis[node.quasis.length - 1].value.raw));

/** An operator's description goes into its declaration and the manual. Nothing reads it at run time. */
const withoutDescriptions = cutting(
  "without-descriptions",
  { id: /\/engine\/(ops|torch|host)\//, code: /\bdefine[A-Z]|\bdoc:/ },
  {
    ObjectExpression({ properties }, cut) {
      const at = properties.findIndex((each) => each.type === "Property" && nameOf(each.key) === "doc");
      if (at >= 0) cut({ ...properties[at], end: properties[at + 1]?.start ?? properties[at].end });
    },
    // A row of a table of operators: its name, and then its description.
    ArrayExpression({ elements: [first, second] }, cut) {
      if (
        first?.type === "Literal" &&
        second &&
        isSentence(second) &&
        /^[A-Z`]/.test(String((second as Literal).value))
      )
        cut(second, '""');
    },
    CallExpression({ callee, arguments: [, second] }, cut) {
      if (nameOf(callee)?.startsWith("define") && isSentence(second)) cut(second, '""');
    },
  },
);

/** A minifier does not look into strings, and the built-in WGSL functions are one. */
const withoutShaderComments = cutting(
  "without-shader-comments",
  { id: /\/codegen\/gpu\/wgsl-(library|int64)\.ts$/, code: /\bfn / },
  {
    TemplateLiteral({ quasis }, cut) {
      const comments = /\n *\/\/.*/g;
      for (const text of quasis) if (text.value.raw.match(comments)) cut(text, text.value.raw.replace(comments, ""));
    },
  },
);

/** They check the engine's own generators, for its tests. In use, the device's compiler refuses a malformed shader. */
const withoutVerifiers = cutting(
  "without-verifiers",
  { id: /\/(codegen\/gpu|compiler)\//, code: /\bverify\w+\(/ },
  { CallExpression: (call, cut) => /^verify[A-Z]/.test(nameOf(call.callee) ?? "") && cut(call) },
);

/** The field that a statement such as `this.size = size` sets. */
function fieldSetBy(statement: AnyNode): string | undefined {
  const assignment = statement.type === "ExpressionStatement" ? statement.expression : undefined;
  if (assignment?.type !== "AssignmentExpression" || assignment.left.type !== "MemberExpression") return undefined;
  const { object, property, computed } = assignment.left;
  return object.type === "ThisExpression" && !computed ? nameOf(property) : undefined;
}

/** Declaring a field that the constructor sets adds nothing, unless a base class watches its fields, as `Module` does. */
const withoutDeclarations = (id: RegExp, evenDerived = false): Plugin =>
  cutting(
    "without-declarations",
    { id, code: /\bconstructor\(/ },
    {
      Class({ superClass, body: { body: members } }, cut) {
        const constructor = members.find((each) => each.type === "MethodDefinition" && each.kind === "constructor");
        if ((superClass && !evenDerived) || constructor?.type !== "MethodDefinition") return;
        const assigned = constructor.value.body.body.flatMap((statement) => fieldSetBy(statement) ?? []);
        for (const member of members)
          if (member.type === "PropertyDefinition" && !member.value && assigned.includes(nameOf(member.key) ?? ""))
            cut(member);
      },
    },
  );

const isPlain = (value: Expression | SpreadElement | null): value is Expression =>
  !!value && !/Spread|Function|Class/.test(value.type);

/** A minifier leaves `const [a, b] = [1, 2]` as it is, and inlines neither. An unnamed function would gain a name. */
const withoutPairing = cutting(
  "without-pairing",
  { id: /\/(engine|kernels)\/.*\.ts$/, code: /\] = \[/ },
  {
    VariableDeclarator(node, cut) {
      const { id, init } = node;
      if (id.type !== "ArrayPattern" || init?.type !== "ArrayExpression") return;
      const [names, values] = [id.elements.map((name) => name && nameOf(name)), init.elements];
      if (names.length !== values.length || !names.every(Boolean) || !values.every(isPlain)) return;
      values.forEach(({ start: end }, at) =>
        cut({ ...node, start: values[at - 1]?.end ?? node.start, end }, `${at > 0 ? "), " : ""}${names[at]} = (`),
      );
      cut({ ...node, start: values[values.length - 1].end }, ")");
    },
  },
);

/** Modules, optimizers and errors print the names of their classes, and the bundler renames one of two that are equal. */
const withClassNames: Plugin = {
  name: "with-class-names",
  renderChunk(code) {
    const [, renamed] = /\b([A-Z]\w*)\$\d+(?: = class)? extends\b/.exec(code) ?? [];
    if (renamed) this.error(`Two classes are called ${renamed}. Rename one.`);
  },
};

/** Writes the entries of package.json's `exports`, the command and the Python packages into a folder. */
export async function bundleLibrary(outDir: string): Promise<void> {
  const { dependencies, peerDependencies } = JSON.parse(readFileSync("package.json", "utf8")) as Record<string, object>;
  const packages = Object.keys({ ...dependencies, ...peerDependencies });
  const entry = { ...Object.fromEntries(libraryEntries().map(({ file, source }) => [file, source])), ...COMMAND };
  await build({
    configFile: false,
    publicDir: false,
    plugins: [
      withoutDescriptions,
      withoutShaderComments,
      withoutVerifiers,
      withoutDeclarations(/\/engine\//),
      withoutDeclarations(/\/(engine\/(backend\/(codegen|runtime)|host|torch\/(data|distributions))|kernels)\//, true),
      withoutPairing,
      withShortPrivateNames,
      withShortInnerNames(),
      withClassNames,
    ],
    logLevel: "warn",
    build: {
      outDir,
      target: "es2022",
      minify: false,
      lib: { entry, formats: ["es"] },
      rolldownOptions: {
        checks: { pluginTimings: false },
        // Such as an import that a plugin has left undefined.
        onwarn({ message }) {
          throw new Error(message);
        },
        optimization: { inlineConst: { mode: "all", pass: 3 } },
        external: (id) => id.startsWith("node:") || packages.some((name) => id === name || id.startsWith(`${name}/`)),
        output: {
          entryFileNames: "[name].js",
          chunkFileNames: "chunks/[name]-[hash].js",
          // In one chunk, modules that are alike stay neighbours, and compress better.
          codeSplitting: {
            groups: [{ name: "engine", test: /\/(kernels|engine\/(backend|compiler|host|ops|torch))\// }],
          },
        },
      },
    },
  });
  const filter = (path: string): boolean => !path.endsWith("__pycache__");
  cpSync("engine/python/packages", `${outDir}/python`, { recursive: true, filter });
}
