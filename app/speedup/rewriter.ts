/** The changes that make a script's variants, as far as both languages make them alike. */
import { unique } from "../analysis/collections.ts";
import type { Language } from "../share/document.ts";
import { insertion, lineEnd, lineStart } from "./edits.ts";
import type { Edit } from "./ladder.ts";
import { type Assignment, makersOf, mask, offsetOf, optimizerSteps, type Subject } from "./source-text.ts";

/** A part of a file. */
export interface Span {
  readonly file: string;
  readonly start: number;
  readonly end: number;
}

/** Each change is empty where the script has no place for it. */
export abstract class Rewriter {
  /** The sources, masked. */
  protected readonly codes: Readonly<Record<string, string>>;
  /** What ends a statement. */
  protected abstract readonly ending: string;

  constructor(
    protected readonly subject: Subject,
    language: Language,
  ) {
    this.codes = Object.fromEntries(Object.entries(subject.files).map(([file, text]) => [file, mask(text, language)]));
  }

  /** Gives each `torch.compile` that the script has already this mode, or with none turns it off. */
  abstract recompile(mode?: string): Edit[];
  abstract attention(backend: string): Edit[];

  protected abstract assignments(): Assignment[];
  /** What a block around a model's call must hold: a statement, or an expression. */
  protected abstract callAt(call: Subject["calls"][number]): Span | undefined;
  /** The code of the statement at a line. */
  protected abstract codeAt(file: string, line: number): string;
  /** What is before the `.backward(` at this place. */
  protected abstract receiverOf(file: string, dot: number): Span;
  protected abstract autocast(spans: readonly Span[]): Edit[];
  protected abstract compiling(model: string, mode?: string): string;
  protected abstract quantizing(model: string): string;
  protected abstract scalerNamed(name: string): string;
  /** A line after the imports that come before this place. */
  protected abstract afterImports(file: string, before: number, line: string): Edit;
  protected abstract importTorch(file: string, before: number): Edit[];

  /** Compiles the step's models in place, so that all else that the script does with them still holds. */
  compile(mode?: string): Edit[] {
    return this.models().flatMap((model) => this.after(model, this.compiling(model.target, mode)));
  }

  int8(): Edit[] {
    return this.models().flatMap((model) => {
      // The weights must be loaded, and on their device.
      const name = model.target.replaceAll(".", "\\.");
      const setups = this.codes[model.file].matchAll(
        new RegExp(`(?<![\\w.])${name}\\.(load_state_dict|to|cuda)\\(`, "g"),
      );
      const last = [...setups].findLast(({ index }) => index > model.end);
      return this.after(last ? this.statementAround(model.file, last.index) : model, this.quantizing(model.target));
    });
  }

  float16(): Edit[] {
    const calls = this.callSpans();
    if (calls.length === 0) return [];
    const losses = this.subject.backwards.map(({ file, line }) => {
      const start = offsetOf(this.codes[file], line);
      const dot = this.codes[file].slice(start, lineEnd(this.codes[file], start)).indexOf(".backward(");
      return dot < 0 ? undefined : this.receiverOf(file, start + dot);
    });
    if (losses.length === 0) return this.autocast(calls);
    const found = losses.filter((loss) => loss !== undefined);
    const scaling = found.length === losses.length ? this.scaling(found) : [];
    if (scaling.length === 0) return [];
    const blocks = this.autocast([...calls, ...found.flatMap((loss) => this.computing(loss))]);
    // A block may lie in `scale(…)`, and a `with` before it.
    const isOpening = ({ text }: Edit): boolean => text.endsWith(".scale(") && this.ending !== "";
    return [...scaling.filter(isOpening), ...blocks, ...scaling.filter((edit) => !isOpening(edit))];
  }

  protected callSpans(): Span[] {
    const spans = this.subject.calls.map((call) => this.callAt(call));
    return spans.every((span) => span !== undefined) ? spans : [];
  }

  protected abstract statementAround(file: string, at: number): Span;
  /** What a block must hold of an assignment. */
  protected abstract valueOf(assignment: Assignment): Span;

  protected indentAt(file: string, at: number): string {
    const source = this.subject.files[file];
    return /^[ \t]*/.exec(source.slice(lineStart(source, at)))?.[0] ?? "";
  }

  protected lineAfter({ file, start, end }: Span, line: string): Edit {
    return insertion(
      file,
      lineEnd(this.subject.files[file], end),
      `\n${this.indentAt(file, start)}${line}${this.ending}`,
    );
  }

  private after(span: Span, line: string): Edit[] {
    return [...(line.includes("torch.") ? this.importTorch(span.file, span.start) : []), this.lineAfter(span, line)];
  }

  private models(): Assignment[] {
    const { calls, entry } = this.subject;
    const assignments = this.assignments();
    return unique(calls.flatMap((call) => makersOf(call, this.codeAt(call.file, call.line), entry, assignments)));
  }

  /** The last assignment to a loss that is just a name. */
  private computing({ file, start, end }: Span): Span[] {
    const name = this.codes[file].slice(start, end);
    const made = this.assignments().findLast((item) => item.file === file && item.target === name && item.end <= start);
    return made?.value.includes("(") ? [this.valueOf(made)] : [];
  }

  /** Puts a GradScaler around each backward pass, and around the optimizer's step that follows it. */
  private scaling(losses: readonly Span[]): Edit[] {
    const [{ file }] = losses;
    const code = this.codes[file];
    if (losses.some((loss) => loss.file !== file) || /GradScaler/.test(code)) return [];
    const scaler = /\bscaler\b/.test(code) ? "grad_scaler" : "scaler";
    const all = optimizerSteps(code, this.assignments());
    const following = losses.map(({ end }) => all.find(({ index }) => index > end));
    if (following.some((step) => !step)) return [];
    const steps = unique(following as RegExpExecArray[]);
    const first = Math.min(...losses.map(({ start }) => start));
    const last = steps.reduce((a, b) => (a.index > b.index ? a : b));
    const unscalings = steps.flatMap((step) => {
      const since = Math.max(...losses.map(({ end }) => (end < step.index ? end : 0)));
      const reader = /clip_grad|\.grad\b/.exec(code.slice(since, step.index));
      if (!reader) return [];
      // It goes where the step is taken, which may be less often than the backward pass.
      const indent = this.indentAt(file, step.index);
      let at = lineStart(code, since + reader.index);
      while (at > since && this.indentAt(file, at) !== indent) at = lineStart(code, at - 1);
      return [insertion(file, at, `${indent}${scaler}.unscale_(${step[1]})${this.ending}\n`)];
    });
    return [
      ...this.importTorch(file, first),
      this.afterImports(file, first, this.scalerNamed(scaler)),
      ...losses.flatMap(({ start, end }) => [insertion(file, start, `${scaler}.scale(`), insertion(file, end, ")")]),
      ...unscalings,
      ...steps.map(({ index, 0: old, 1: name }) => ({ file, start: index, old, text: `${scaler}.step(${name})` })),
      this.lineAfter({ file, start: last.index, end: last.index }, `${scaler}.update()`),
    ];
  }
}
