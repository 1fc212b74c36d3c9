const IMPORT = /(\b(?:from|import)\s*\(?\s*["']\.\/)([\w.-]+?)((?:\.[jt]s)?["'])/g;

/** Points a source's imports of one file at another, each in the spelling that it had. */
export const renameImports = (source: string, from: string, to: string): string =>
  source.replace(IMPORT, (whole, start: string, stem: string, end: string) =>
    `${stem}.ts` === from ? start + to.slice(0, -3) + end : whole,
  );
