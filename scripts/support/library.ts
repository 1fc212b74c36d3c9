import { readFileSync } from "node:fs";
import { basename } from "node:path";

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
