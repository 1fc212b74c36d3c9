import { type AnyNode, type CallExpression, type NewExpression, parse, type Program } from "acorn";
import { fullAncestor } from "acorn-walk";
import MagicString from "magic-string";
import { transform } from "sucrase";
import {
  type CallSite,
  HOOKS,
  type Script,
  type ScriptImport,
  type ScriptModule,
  type Site,
} from "../../engine/protocol/index.ts";
import { computedConditions } from "./conditions.ts";
import { escapingValues } from "./escapes.ts";

/** A fault that keeps a script from starting. */
class ScriptError extends Error {
  override name = "SyntaxError";
  readonly site: Site;
  constructor(message: string, site: Site) {
    super(message);
    this.site = site;
  }
}

type Files = Readonly<Record<string, string>>;

/** Marks the place of an import's URL. A source's own are escaped first. */
const GAP = "\0";
const LOOPS = new Set(["ForStatement", "ForInStatement", "ForOfStatement", "WhileStatement", "DoWhileStatement"]);
const lineOf = (node: AnyNode): number => node.loc?.start.line ?? 1;

function parseFile(file: string, source: string): { code: string; tree: Program } {
  try {
    // Sucrase keeps every statement on its line, so stack traces need no source map.
    const { code } = transform(source.replaceAll(GAP, "\\x00"), {
      transforms: ["typescript"],
      disableESTransforms: true,
    });
    return { code, tree: parse(code, { ecmaVersion: "latest", sourceType: "module", locations: true }) };
  } catch (error) {
    const { message, loc } = error as Error & { loc?: { line: number } };
    throw new ScriptError(message.replace(/ \(\d+:\d+\)$/, ""), { file, line: loc?.line ?? 1 });
  }
}

function mayAwait(ancestors: readonly AnyNode[]): boolean {
  const owner = ancestors.findLast((node) => node.type.includes("Function") || node.type === "StaticBlock");
  return owner === undefined || ("async" in owner && owner.async);
}

const BLOCKS = new Set(["Program", "BlockStatement", "SwitchCase"]);

/** Whether it is a statement that runs where it stands, and that another may stand before. */
const isInBlock = ({ type }: AnyNode, ancestors: readonly AnyNode[]): boolean =>
  /(Statement|Declaration)$/.test(type) && type !== "FunctionDeclaration" && BLOCKS.has(ancestors.at(-2)?.type ?? "");

const isChained = ({ callee }: CallExpression): boolean =>
  callee.type === "MemberExpression" &&
  callee.property.type === "Identifier" &&
  ["then", "catch", "finally"].includes(callee.property.name);

/** The last `then`, `catch` or `finally` of a chain, which the run must wait for though the script may not. */
const endsChain = (call: CallExpression, parent: AnyNode | undefined): boolean =>
  isChained(call) && parent?.type !== "MemberExpression" && parent?.type !== "AwaitExpression";

function importedNames(node: AnyNode): string[] {
  if (node.type !== "ImportDeclaration") return [];
  return node.specifiers.flatMap((item) => {
    if (item.type === "ImportDefaultSpecifier") return ["default"];
    return item.type === "ImportSpecifier" && item.imported.type === "Identifier" ? [item.imported.name] : [];
  });
}

function resolve(specifier: string, files: Files, site: Site): string {
  if (/^brazier(\/|$)/.test(specifier)) return specifier;
  if (!specifier.startsWith("./")) {
    throw new ScriptError(`Cannot import "${specifier}": a script imports only brazier and "./" files.`, site);
  }
  const name = specifier.slice(2);
  const found = [name, `${name}.ts`, name.replace(/\.js$/, ".ts")].find((item) => Object.hasOwn(files, item));
  if (found === undefined) throw new ScriptError(`Cannot import "${specifier}": the project has no such file.`, site);
  return found;
}

function instrument(file: string, files: Files, sites: CallSite[]): ScriptModule {
  const { code, tree } = parseFile(file, files[file]);
  const text = new MagicString(code);
  const imports: (ScriptImport & { start: number })[] = [];
  const ids = new Map<number, number>();
  const withCalls = new Set<AnyNode>();
  const [escaping, conditions] = [escapingValues(tree), computedConditions(tree)];

  const siteAt = (line: number): number => {
    if (!ids.has(line)) ids.set(line, sites.push({ file, line }) - 1);
    return ids.get(line) ?? 0;
  };
  // The walk meets children first, so each wrapper goes around what is there already.
  const wrap = (node: AnyNode, before: string, after: string): void => {
    text.prependRight(node.start, before).appendLeft(node.end, after);
  };
  const markCall = (node: CallExpression | NewExpression, ancestors: readonly AnyNode[]): void => {
    for (const parent of ancestors) withCalls.add(parent);
    const site = siteAt(node.callee.loc?.end.line ?? lineOf(node));
    const isUsed = ancestors.at(-2)?.type !== "ExpressionStatement";
    if (node.type === "NewExpression") sites[site] = { ...sites[site], hasValue: false };
    else if (isUsed) sites[site] = { hasValue: true, ...sites[site] };
    const last = node.arguments.at(-1);
    if (last) wrap(last.type === "SpreadElement" ? last.argument : last, `${HOOKS}.at(${site},(`, "))");
    else if (/\(\s*\)$/.test(code.slice(node.callee.end, node.end))) {
      text.appendLeft(node.end - 1, `...${HOOKS}.at(${site},[])`);
    }
  };

  fullAncestor(tree, (node, _state, ancestors) => {
    // Blocks such as no_grad follow the script into callbacks, and across its awaits.
    for (const callback of node.type === "CallExpression" && isChained(node) ? node.arguments : [])
      if (callback.type !== "SpreadElement") wrap(callback, `${HOOKS}.bound((`, "))");
    if (node.type === "CallExpression" || node.type === "NewExpression") markCall(node, ancestors);
    if (node.type === "CallExpression" && endsChain(node, ancestors.at(-2))) wrap(node, ` ${HOOKS}.chained(`, ")");
    if (node.type === "AwaitExpression") wrap(node.argument, ` ${HOOKS}.keep((`, "))");
    if (node.type === "ThrowStatement") wrap(node.argument, ` ${HOOKS}.thrown(${siteAt(lineOf(node))},(`, "))");
    if (node.type === "ForOfStatement" && node.await) wrap(node.right, ` ${HOOKS}.keepEach((`, "))");
    if (node.type === "YieldExpression" && node.delegate && node.argument && mayAwait(ancestors))
      wrap(node.argument, ` ${HOOKS}.keepEach((`, "))");
    if (escaping.has(node)) wrap(node, ` ${HOOKS}.held((`, "))");
    const condition = conditions.get(node);
    if (condition)
      wrap(node, ` ${HOOKS}.tested(${siteAt(lineOf(node))},(`, `),"${condition.callee}",${condition.isDirect})`);
    if (LOOPS.has(node.type) && "body" in node) {
      const test = withCalls.has(node) ? "due" : "holdsUpOutput";
      const givesWay = mayAwait(ancestors) ? `if(${HOOKS}.${test}())await ${HOOKS}.turn()` : `${HOOKS}.spin()`;
      wrap(node.body as AnyNode, `{${givesWay};`, "}");
    }
    // A call may never return, and a GPU answers only between tasks. So what was logged is shown first, as in PyTorch.
    // Charts are not waited for where a statement may run again.
    if (withCalls.has(node) && isInBlock(node, ancestors) && mayAwait(ancestors)) {
      const mayRepeat = ancestors.slice(0, -1).some(({ type }) => LOOPS.has(type) || type.includes("Function"));
      wrap(node, `if(${HOOKS}.${mayRepeat ? "hasUnreadLines" : "isHeldUp"}())await ${HOOKS}.caughtUp();`, "");
    }
    // A library module that calls the script's own, as Sequential does, goes on under its caller's line.
    if (node.type === "MethodDefinition" && node.key.type === "Identifier" && node.key.name === "forward") {
      wrap(node.value.body, `{const ${HOOKS}Site=${HOOKS}.site();try`, `finally{${HOOKS}.at(${HOOKS}Site)}}`);
    }
    if ("source" in node && node.source?.type === "Literal" && typeof node.source.value === "string") {
      const line = lineOf(node);
      const specifier = resolve(node.source.value, files, { file, line });
      imports.push({ specifier, names: importedNames(node), line, start: node.source.start });
      text.update(node.source.start, node.source.end, GAP);
    }
  });

  return {
    name: file,
    pieces: text.toString().split(GAP),
    imports: imports.sort((a, b) => a.start - b.start).map(({ start, ...rest }) => rest),
  };
}

/** Turns the entry, the `others` and the files that they import into JavaScript that tells the engine which line is running. */
export function buildScript(files: Files, entry: string, others: readonly string[] = []): Script {
  const sites: CallSite[] = [{ file: "", line: 0 }];
  const modules: ScriptModule[] = [];
  const visit = (file: string, path: readonly string[]): void => {
    if (modules.some((module) => module.name === file)) return;
    const module = instrument(file, files, sites);
    for (const { specifier, line } of module.imports) {
      if (path.includes(specifier)) {
        const cycle = [...path.slice(path.indexOf(specifier)), specifier].join(" → ");
        throw new ScriptError(`Files cannot import each other in a circle: ${cycle}.`, { file, line });
      }
      if (Object.hasOwn(files, specifier)) visit(specifier, [...path, specifier]);
    }
    modules.push(module);
  };
  for (const file of [...others, entry]) visit(file, [file]);
  return { modules, sites };
}
