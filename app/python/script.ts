import type { CallSite, PythonScript } from "../../engine/protocol/index.ts";
import { isAssignment, statementsOf } from "./statements.ts";

/** A class is being made, whose operators only set its weights. */
const CONSTRUCTION = /\b[A-Z]\w*[a-z]\w*\(|\bnn\.[A-Z]\w*\(|\b[A-Z]{2,}\w*\(/;

function sitesOf(file: string, source: string): CallSite[] {
  const sites: CallSite[] = source.split("\n").map((_, index) => ({ file, line: index + 1 }));
  for (const statement of statementsOf(source)) {
    const givesValue = isAssignment(statement) || /^(return|yield)\b/.test(statement.outline);
    if (!givesValue || CONSTRUCTION.test(statement.code)) continue;
    for (let line = statement.first; line <= statement.last; line++) sites[line - 1] = { file, line, hasValue: true };
  }
  return sites;
}

/** Python tells the line of each call itself, so every line is a site. */
export function numberLines(sources: PythonScript["sources"]): Pick<PythonScript, "sites" | "firstSites"> {
  let sites: CallSite[] = [{ file: "", line: 0 }];
  const firstSites: Record<string, number> = {};
  for (const [file, source] of Object.entries(sources)) {
    firstSites[file] = sites.length - 1;
    sites = sites.concat(sitesOf(file, source));
  }
  return { sites, firstSites };
}
