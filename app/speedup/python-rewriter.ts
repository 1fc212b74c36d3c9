import { groupBy } from "../analysis/collections.ts";
import { type Statement, statementsOf } from "../python/statements.ts";
import { insertion, lineEnd, lineStart } from "./edits.ts";
import type { Edit } from "./ladder.ts";
import { Rewriter, type Span } from "./rewriter.ts";
import { type Assignment, partnerOf, type Subject } from "./source-text.ts";

const HEADER = /^(async|class|def|elif|else|except|finally|for|if|match|try|while|with)\b/;

export class PythonRewriter extends Rewriter {
  protected readonly ending = "";
  private readonly statements: Readonly<Record<string, readonly Statement[]>>;

  constructor(subject: Subject) {
    super(subject, "python");
    this.statements = Object.fromEntries(
      Object.entries(subject.files).map(([file, text]) => [file, statementsOf(text)]),
    );
  }

  recompile(mode?: string): Edit[] {
    const [key, argument] = mode ? ["mode", `mode="${mode}"`] : ["disable", "disable=True"];
    return Object.entries(this.codes).flatMap(([file, code]) =>
      [...code.matchAll(/\btorch\.compile\b|\w\.compile(?=\((\)|mode|fullgraph|dynamic|backend))/g)].map((found) => {
        const open = found.index + found[0].length;
        if (code[open] !== "(") return insertion(file, open, `(${argument})`);
        const inside = code.slice(open, partnerOf(code, open)).trimEnd();
        const given = new RegExp(`\\b${key} *= *("[^"]*"|[\\w.]+)`).exec(inside);
        if (!given)
          return insertion(
            file,
            open + inside.length,
            { "(": "", ",": " " }[inside.slice(-1)]?.concat(argument) ?? `, ${argument}`,
          );
        const start = open + given.index;
        return { file, start, old: this.subject.files[file].slice(start, start + given[0].length), text: argument };
      }),
    );
  }

  attention(backend: string): Edit[] {
    const spans = this.callSpans();
    const line = "from torch.nn.attention import SDPBackend, sdpa_kernel";
    return [
      ...spans.flatMap(({ file, start }) =>
        this.codes[file].includes(line) ? [] : [this.afterImports(file, start, line)],
      ),
      ...this.within(spans, `sdpa_kernel(SDPBackend.${backend})`),
    ];
  }

  /** For a script that never asks for a GPU. */
  onGpu(): Edit[] {
    const { entry } = this.subject;
    const first = this.statements[entry].find(({ code }) => !/^(import\b|from\b|""\s*$)/.test(code))?.start ?? Infinity;
    return [...this.importTorch(entry, first), this.afterImports(entry, first, 'torch.set_default_device("cuda")')];
  }

  /** For a script that takes a GPU for granted. */
  onCpu(): Edit[] {
    return Object.entries(this.subject.files).flatMap(([file, source]) =>
      [...source.matchAll(/(["'])cuda(:0)?\1|\.cuda\(\)/g)]
        .filter(({ index }) => this.codes[file][index] !== " " && !/is_available/.test(this.codeAround(file, index)))
        .map(({ index, 0: old, 1: quote }) => ({
          file,
          start: index,
          old,
          text: quote ? `${quote}cpu${quote}` : ".cpu()",
        })),
    );
  }

  protected assignments(): Assignment[] {
    return Object.entries(this.statements).flatMap(([file, statements]) =>
      statements.flatMap(({ start, end }) => {
        const found = /^([\w.]+)(?: *:[^=]+)? *=(?!=)\s*([^]*)/.exec(this.codes[file].slice(start, end));
        return found && !HEADER.test(found[0]) ? [{ file, target: found[1], value: found[2], start, end }] : [];
      }),
    );
  }

  protected callAt({ file, line }: Subject["calls"][number]): Span | undefined {
    const statement = this.statements[file].findLast(({ first }) => first <= line);
    return statement && !HEADER.test(statement.outline)
      ? { file, start: statement.start, end: statement.end }
      : undefined;
  }

  protected codeAt(file: string, line: number): string {
    return this.statements[file].findLast(({ first }) => first <= line)?.code ?? "";
  }

  protected statementAround(file: string, at: number): Span {
    const { start, end } = this.statements[file].findLast((statement) => statement.start <= at) ?? {
      start: at,
      end: at,
    };
    return { file, start, end };
  }

  protected receiverOf(file: string, dot: number): Span {
    const { start } = this.statementAround(file, dot);
    // The last of several statements on a line.
    const skipped = /^.*;\s*/.exec(this.codes[file].slice(start, dot))?.[0].length ?? 0;
    return { file, start: start + skipped, end: dot };
  }

  protected valueOf = (assignment: Assignment): Span => assignment;

  protected autocast(spans: readonly Span[]): Edit[] {
    return [
      ...spans.flatMap(({ file, start }) => this.importTorch(file, start)),
      ...this.within(spans, 'torch.autocast("cuda", dtype=torch.float16)'),
    ];
  }

  protected compiling = (model: string, mode?: string): string => `${model}.compile(${mode ? `mode="${mode}"` : ""})`;
  protected quantizing = (model: string): string =>
    `torch.ao.quantization.quantize_dynamic(${model}, dtype=torch.qint8, inplace=True)`;
  protected scalerNamed = (name: string): string => `${name} = torch.amp.GradScaler()`;

  protected afterImports(file: string, before: number, line: string): Edit {
    const last = this.statements[file].findLast(
      ({ code, indented, start }) => !indented && start < before && /^(import|from)\b/.test(code),
    );
    return last ? insertion(file, lineEnd(this.codes[file], last.end), `\n${line}`) : insertion(file, 0, `${line}\n`);
  }

  protected importTorch(file: string, before: number): Edit[] {
    const isBound = /^import (.*, *)?torch(?![\w.]* +as\b)\b/m.test(this.codes[file].slice(0, before));
    return isBound ? [] : [this.afterImports(file, before, "import torch")];
  }

  private codeAround(file: string, at: number): string {
    const { start, end } = this.statementAround(file, at);
    return this.codes[file].slice(start, end);
  }

  /** Statements that follow one another share a block. */
  private within(spans: readonly Span[], manager: string): Edit[] {
    return [...groupBy(spans, ({ file }) => file)].flatMap(([file, own]) => {
      const code = this.codes[file];
      const unit = /^( +|\t)(?=\S)/m.exec(code.slice(code.search(/:\s*\n/)))?.[0] ?? "    ";
      const sorted = [...new Map(own.map((span) => [span.start, span])).values()].sort((a, b) => a.start - b.start);
      return sorted.flatMap(({ start, end }, index) => {
        const [first, indent, before] = [lineStart(code, start), this.indentAt(file, start), sorted[index - 1]];
        const follows = before && !code.slice(before.end, start).trim() && this.indentAt(file, before.start) === indent;
        const starts = [first, ...[...code.slice(first, end).matchAll(/\n/g)].map(({ index: at }) => first + at + 1)];
        return starts.map((at) =>
          insertion(file, at, at === first && !follows ? `${indent}with ${manager}:\n${unit}` : unit),
        );
      });
    });
  }
}
