import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { runStep } from "./steps.ts";

export interface LibraryEntry {
  /** What users import, such as `brazier/models`. */
  readonly specifier: string;
  /** Its bundle in dist/lib, without the extension. */
  readonly file: string;
  readonly source: string;
}

interface Manifest {
  readonly name: string;
  readonly exports: Record<string, string | { readonly types: string; readonly default: string }>;
}

/** The entries of package.json's `exports`. The path of an entry's types mirrors that of its source. */
export function libraryEntries(): LibraryEntry[] {
  const { name, exports } = JSON.parse(readFileSync("package.json", "utf8")) as Manifest;
  return Object.entries(exports).flatMap(([path, target]) => {
    if (typeof target === "string") return [];
    const source = target.types.replace("./dist/lib/types/", "").replace(/\.d\.ts$/, ".ts");
    return { specifier: name + path.slice(1), file: basename(target.default, ".js"), source };
  });
}

/** Writes the entries' declaration files into `folder`, which is relative to the project's root. */
export function emitDeclarations(folder: string): Promise<boolean> {
  const compilerOptions = {
    noEmit: false,
    noCheck: true,
    incremental: false,
    declaration: true,
    emitDeclarationOnly: true,
    rootDir: "..",
    outDir: `../${folder}`,
  };
  const files = libraryEntries().map(({ source }) => `../${source}`);
  const config = `.cache/tsconfig.${basename(folder)}.json`;
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(".cache", { recursive: true });
  writeFileSync(config, JSON.stringify({ extends: "../tsconfig.base.json", compilerOptions, files }));
  return runStep(`node node_modules/typescript/bin/tsc -p ${config}`, true);
}
