const IMPORT = /(\b(?:from|import)\s*\(?\s*["']\.\/)([\w.-]+?)((?:\.[jt]s)?["'])/g;
const PYTHON_IMPORT = /^([ \t]*)(from|import)([ \t]+)([\w.]+)(?=([ \t]+as\b)?)/gm;

const moduleOf = (path: string): string => path.replace(/(\/__init__)?\.py$/, "").replaceAll("/", ".");

/** `import old` becomes `import new as old`, so that the uses of the name still hold. */
function renamePythonImports(source: string, from: string, to: string): string {
  const [old, now] = [moduleOf(from), moduleOf(to)];
  if (!/^(?!\d)[\w.]+$/.test(now)) return source;
  return source.replace(
    PYTHON_IMPORT,
    (whole, indent: string, verb: string, gap: string, name: string, as?: string) => {
      const needsAlias = verb === "import" && !as;
      if (name !== old || (needsAlias && old.includes("."))) return whole;
      return `${indent}${verb}${gap}${now}${needsAlias ? ` as ${old}` : ""}`;
    },
  );
}

/** Points a source's imports of one file at another, each in the spelling that it had. */
export const renameImports = (source: string, from: string, to: string): string =>
  from.endsWith(".py")
    ? renamePythonImports(source, from, to)
    : source.replace(IMPORT, (whole, start: string, stem: string, end: string) =>
        `${stem}.ts` === from ? start + to.slice(0, -3) + end : whole,
      );
