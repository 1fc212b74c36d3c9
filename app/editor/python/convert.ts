/** The language server's answers, as Monaco takes them. */
import * as lsp from "vscode-languageserver-protocol/browser";
import { monaco } from "../monaco.ts";

export const toRange = ({ start, end }: lsp.Range): monaco.Range =>
  new monaco.Range(start.line + 1, start.character + 1, end.line + 1, end.character + 1);

/** A docstring may be a stranger's, and an image in it would make the page ask their host for it. */
export function toMarkdown(content: string | lsp.MarkupContent | undefined): monaco.IMarkdownString | undefined {
  const value = typeof content === "string" ? content : content?.value;
  return value ? { value: value.replaceAll("![", "!\u200b[") } : undefined;
}

const { CompletionItemKind } = monaco.languages;
/** Both have the same names, for other numbers. */
const KINDS = new Map<unknown, monaco.languages.CompletionItemKind>(
  Object.entries(lsp.CompletionItemKind).map(([name, kind]) => [kind, Reflect.get(CompletionItemKind, name)]),
);

export function toSuggestion(item: lsp.CompletionItem, word: monaco.IRange): monaco.languages.CompletionItem {
  const { label, sortText, filterText, detail, textEdit } = item;
  return {
    label,
    sortText,
    filterText,
    detail,
    kind: KINDS.get(item.kind) ?? CompletionItemKind.Text,
    insertText: textEdit?.newText ?? item.insertText ?? label,
    range: textEdit && "range" in textEdit ? toRange(textEdit.range) : word,
  };
}

export const toSignatureHelp = (help: lsp.SignatureHelp): monaco.languages.SignatureHelp => ({
  activeSignature: help.activeSignature ?? 0,
  activeParameter: help.activeParameter ?? 0,
  signatures: help.signatures.map(({ label, documentation, parameters = [], activeParameter }) => ({
    label,
    documentation: toMarkdown(documentation),
    activeParameter: activeParameter ?? undefined,
    parameters: parameters.map((item) => ({ label: item.label, documentation: toMarkdown(item.documentation) })),
  })),
});

export const toMarkers = (diagnostics: readonly lsp.Diagnostic[]): monaco.editor.IMarkerData[] =>
  diagnostics
    .filter(({ severity = lsp.DiagnosticSeverity.Error }) => severity <= lsp.DiagnosticSeverity.Warning)
    .map(({ range, message, severity }) => ({
      ...toRange(range),
      message: typeof message === "string" ? message : message.value,
      severity:
        severity === lsp.DiagnosticSeverity.Warning ? monaco.MarkerSeverity.Warning : monaco.MarkerSeverity.Error,
    }));
