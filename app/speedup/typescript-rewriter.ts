import { insertion, lineEnd, lineStart } from "./edits.ts";
import type { Edit } from "./ladder.ts";
import { Rewriter, type Span } from "./rewriter.ts";
import { type Assignment, offsetOf, partnerOf, type Subject } from "./source-text.ts";

/** What an expression follows, where it is not in brackets of its own. */
const BEFORE_EXPRESSION = /([;{}:?]|=>|(?<![=!<>])=|\b(await|return|else|yield))$/;
const CONDITION = /\b(if|for|while|switch)\s*$/;

/** Where the expression that holds this place starts, with any calls around it. */
function startOf(code: string, at: number): number {
  let place = at;
  for (; place > 0 && !BEFORE_EXPRESSION.test(code.slice(Math.max(0, place - 8), place)); place--) {
    const bracket = ")]".includes(code[place - 1]) ? partnerOf(code, place - 1) : place - 1;
    if (code[bracket] === "(" && CONDITION.test(code.slice(Math.max(0, bracket - 10), bracket))) break;
    // A line with no semicolon ends a statement too.
    if (code[place - 1] === "\n" && /[\w)\]"]\s*$/.test(code.slice(0, place)) && /^\s*\w/.test(code.slice(place)))
      break;
    place = bracket + 1;
  }
  return place + (/^\s*/.exec(code.slice(place))?.[0].length ?? 0);
}

function endOf(code: string, start: number): number {
  let place = start;
  for (; place < code.length && !/[;,)\]}]/.test(code[place]); place++) {
    if ("([{".includes(code[place])) place = partnerOf(code, place);
    else if (code[place] === "\n" && /[\w)\]}"]\s*$/.test(code.slice(start, place)) && /^\s*\w/.test(code.slice(place)))
      break;
  }
  return start + code.slice(start, place).trimEnd().length;
}

export class TypeScriptRewriter extends Rewriter {
  protected readonly ending = ";";

  constructor(subject: Subject) {
    super(subject, "typescript");
  }

  recompile(mode?: string): Edit[] {
    const [key, option] = mode ? ["mode", `mode: "${mode}"`] : ["disable", "disable: true"];
    return Object.entries(this.codes).flatMap(([file, code]) =>
      [...code.matchAll(/\btorch\.compile\(/g)].map(({ index, 0: { length } }) => {
        const open = index + length - 1;
        const end = open + code.slice(open, partnerOf(code, open)).replace(/[\s,]+$/, "").length;
        const brace = code[end - 1] === "}" ? partnerOf(code, end - 1) : -1;
        if (brace < 0 || !/,\s*$/.test(code.slice(open, brace))) return insertion(file, end, `, { ${option} }`);
        const given = new RegExp(`\\b${key}\\b(: *("[^"]*"|[\\w.]+))?`).exec(code.slice(brace, end));
        if (!given) return insertion(file, brace + 1, ` ${option},`);
        const start = brace + given.index;
        return { file, start, old: this.subject.files[file].slice(start, start + given[0].length), text: option };
      }),
    );
  }

  attention(backend: string): Edit[] {
    const spans = this.callSpans();
    const line = "const { sdpa_kernel, SDPBackend } = torch.nn.attention;";
    const names = spans.flatMap(({ file, start }) =>
      /\bsdpa_kernel\b/.test(this.codes[file])
        ? []
        : [...this.importTorch(file, start), this.afterImports(file, start, line)],
    );
    return [...names, ...this.within(spans, `sdpa_kernel(SDPBackend.${backend}`)];
  }

  protected assignments(): Assignment[] {
    const pattern =
      /(?<=^[ \t]*)(?:(?:export )?(?:const|let|var) (\w+)(?:: [^=]+)?|(this\.\w+|\w+(?= = [\w.]+\()))\s*=(?![=>])\s*/gm;
    return Object.entries(this.codes).flatMap(([file, code]) =>
      [...code.matchAll(pattern)].map(({ index: start, 0: { length }, 1: declared, 2: assigned }) => {
        const end = endOf(code, start + length);
        return { file, target: declared ?? assigned, value: code.slice(start + length, end), start, end };
      }),
    );
  }

  protected callAt({ file, line }: Subject["calls"][number]): Span | undefined {
    const code = this.codes[file];
    const first = offsetOf(code, line);
    const calls = [...this.codeAt(file, line).matchAll(/[\w.]+\(/g)];
    const names = this.assignments().flatMap(({ target, value }) =>
      /^(new|await|torch\.compile)\b/.test(value) ? [`${target}(`] : [],
    );
    const call =
      calls.find(([name]) => names.includes(name)) ??
      calls.findLast(([name]) => !/\.|^(if|for|while|async)\(/.test(name.replace(/^this\./, ""))) ??
      calls.at(0);
    if (!call) return undefined;
    const at = first + call.index;
    const start = startOf(code, at);
    const whole = code.slice(start, endOf(code, start));
    const isPlain = start + whole.length > at && !/\bawait\b|^\.\.\./.test(whole);
    if (isPlain) return { file, start, end: start + whole.replace(/\s*\.backward\(\)$/, "").length };
    const end = partnerOf(code, at + call[0].length - 1) + 1;
    return /\bawait\b/.test(code.slice(at, end)) ? undefined : { file, start: at, end };
  }

  protected codeAt(file: string, line: number): string {
    const start = offsetOf(this.codes[file], line);
    return this.codes[file].slice(start, lineEnd(this.codes[file], start));
  }

  protected statementAround(file: string, at: number): Span {
    return { file, start: lineStart(this.codes[file], at), end: endOf(this.codes[file], at) };
  }

  protected receiverOf(file: string, dot: number): Span {
    const code = this.codes[file];
    const end = code.slice(0, dot).replace(/\s*\??$/, "").length;
    return { file, start: startOf(code, end), end };
  }

  protected valueOf = ({ file, value, end }: Assignment): Span => ({ file, start: end - value.length, end });

  protected autocast(spans: readonly Span[]): Edit[] {
    const plain = spans.filter(({ file, start, end }) => !/\bawait\b/.test(this.codes[file].slice(start, end)));
    return [
      ...plain.flatMap(({ file, start }) => this.importTorch(file, start)),
      ...this.within(plain, "torch.autocast({ dtype: torch.float16 }"),
    ];
  }

  protected compiling = (model: string, mode?: string): string =>
    `${model}.forward = torch.compile(${model}.forward.bind(${model})${mode ? `, { mode: "${mode}" }` : ""})`;
  protected quantizing = (model: string): string =>
    `torch.ao.quantization.quantize_(${model}, torch.ao.quantization.int8_weight_only())`;
  protected scalerNamed = (name: string): string => `const ${name} = new torch.amp.GradScaler();`;

  protected afterImports(file: string, before: number, line: string): Edit {
    const code = this.codes[file];
    const last = [...code.slice(0, before).matchAll(/^import\b[^"]*"[^"]*"/gm)].at(-1);
    return last
      ? insertion(file, lineEnd(code, last.index + last[0].length), `\n${line}`)
      : insertion(file, 0, `${line}\n`);
  }

  protected importTorch(file: string, before: number): Edit[] {
    const isBound = /\bimport \* as torch\b/.test(this.codes[file]);
    return isBound ? [] : [this.afterImports(file, before, 'import * as torch from "brazier";')];
  }

  /** `call` lacks its last argument, the callback. What lies in another span needs no block of its own. */
  private within(spans: readonly Span[], call: string): Edit[] {
    const holds = (outer: Span, inner: Span): boolean =>
      outer.file === inner.file && outer.start <= inner.start && inner.end <= outer.end;
    return spans
      .filter((span, index) => !spans.some((other, at) => holds(other, span) && (at < index || !holds(span, other))))
      .flatMap(({ file, start, end }) => [
        insertion(file, start, `${call}, () => `),
        // It stands apart from a scaler's bracket at the same place.
        { file, start: end - 1, old: this.subject.files[file][end - 1], text: `${this.subject.files[file][end - 1]})` },
      ]);
  }
}
