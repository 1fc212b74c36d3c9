/** Splits Python into its logical lines. It never fails: what is not Python is Python's to refuse. */

export interface Statement {
  /** Its first and last line, from 1. */
  readonly first: number;
  readonly last: number;
  /** Where it starts and ends in the source, less its indentation and a comment after it. */
  readonly start: number;
  readonly end: number;
  readonly indented: boolean;
  /** With empty strings, and with no comments. Its lines are the source's. */
  readonly code: string;
  /** The same, less all that is inside brackets. */
  readonly outline: string;
}

const TOKEN =
  /#.*|("""|''')(?:\\[^]|[^\\])*?(?:\1|$)|(["'])(?:\\[^]|[^\\\n])*?(?:\2|(?=\n)|$)|\\\r?\n|[ \t\r]+|\w+|[^]/g;

export function statementsOf(source: string): Statement[] {
  const statements: Statement[] = [];
  let open: { -readonly [K in keyof Statement]: Statement[K] } | undefined;
  let line = 1;
  let depth = 0;
  for (const { 0: token, 1: long, 2: short, index } of source.matchAll(TOKEN)) {
    const breaks = "\n".repeat(token.split("\n").length - 1);
    const isBlank = /^(\s|#|\\\r?\n)/.test(token);
    if (token === "\n" && depth === 0) open = undefined;
    else if (!open && !isBlank) {
      const indented = /[ \t]/.test(source[index - 1] ?? "");
      statements.push((open = { first: line, last: line, start: index, end: index, indented, code: "", outline: "" }));
    }
    line += breaks.length;
    if (!open) continue;
    if (")]}".includes(token)) depth = Math.max(0, depth - 1);
    const text = (long ?? short) ? `""` : isBlank ? " " : token;
    open.code += text + breaks;
    if (depth === 0) open.outline += text;
    if ("([{".includes(token)) depth++;
    if (!isBlank) Object.assign(open, { last: line, end: index + token.length });
  }
  return statements;
}

const KEYWORD =
  /^(assert|async|await|break|case|class|continue|def|del|elif|else|except|finally|for|from|global|if|import|match|nonlocal|pass|raise|return|try|while|with|yield)\b(?!\.|\s*=[^=])|^@/;

export const isAssignment = ({ outline }: Statement): boolean =>
  !KEYWORD.test(outline) && /(?<![=!<>])=(?!=)|<<=|>>=/.test(outline);

export const isExpression = (statement: Statement): boolean =>
  !KEYWORD.test(statement.outline) && !isAssignment(statement) && !statement.outline.includes(";");
