/** Monaco, with only the languages that we show. */
import * as monaco from "monaco-editor/editor";
import EditorWorker from "monaco-editor/editor/editor.worker?worker";
import "monaco-editor/editor/contrib/suggest/browser/suggestController";
import "monaco-editor/features/register.all";
import "monaco-editor/languages/definitions/cpp/register";
import "monaco-editor/languages/definitions/python/register";
import "monaco-editor/languages/definitions/typescript/register";
import "monaco-editor/languages/definitions/wgsl/register";
import { language as typescriptTokens } from "monaco-editor/languages/definitions/typescript/typescript";
import TypeScriptWorker from "./typescript.worker.ts?worker";

self.MonacoEnvironment = {
  getWorker: (_id, label) => (label === "typescript" ? new TypeScriptWorker() : new EditorWorker()),
};

// An editor may have measured its letters before the font arrived.
document.fonts.addEventListener("loadingdone", () => monaco.editor.remeasureFonts());

// Listings in the block language look like TypeScript, but must not be checked as part of the project.
monaco.languages.register({ id: "block" });
monaco.languages.setMonarchTokensProvider("block", typescriptTokens);

monaco.languages.register({ id: "ir" });
monaco.languages.setMonarchTokensProvider("ir", {
  tokenizer: {
    root: [
      [/(;;|\/\/|#).*/, "comment"],
      [/[$%][\w.]+/, "identifier"],
      [
        /\b(module|func|param|result|local|loop|block|if|then|else|end|for|in|br_if|br|call|store|load)\b(?!\.)/,
        "keyword",
      ],
      [/\b([fiuv]\d+(x\d+)?|b?float\d+|u?int\d+|bool)\b/, "type"],
      [/[a-zA-Z_]\w*/, "identifier"],
      [/-?(0x[\da-f]+|\d[\d.]*(e[-+]?\d+)?)/, "number"],
    ],
  },
});

function defineTheme(name: string, tokens: Record<string, string>, colors: Record<string, string>): void {
  const rules = Object.entries(tokens).map(([token, foreground]) => ({ token, foreground }));
  monaco.editor.defineTheme(`brazier-${name}`, {
    base: name === "dark" ? "vs-dark" : "vs",
    inherit: true,
    rules,
    colors,
  });
}

defineTheme(
  "light",
  {
    comment: "69625d",
    keyword: "a8360a",
    string: "166534",
    number: "1d4ed8",
    type: "0e6672",
    "variable.predefined": "6d28d9",
  },
  {
    "editor.background": "#ffffff",
    "editor.foreground": "#1c1917",
    "editorLineNumber.foreground": "#756e69",
    "editorLineNumber.activeForeground": "#1c1917",
    "editor.lineHighlightBackground": "#00000006",
  },
);
defineTheme(
  "dark",
  {
    comment: "a39d98",
    keyword: "fdab6b",
    string: "9bdba8",
    number: "93c5fd",
    type: "6fd3dc",
    "variable.predefined": "c4b5fd",
  },
  {
    "editor.background": "#1b1918",
    "editor.foreground": "#e7e5e4",
    "editorLineNumber.foreground": "#918a85",
    "editorLineNumber.activeForeground": "#e7e5e4",
    "editor.lineHighlightBackground": "#ffffff08",
  },
);

export const EDITOR_OPTIONS = {
  automaticLayout: true,
  fontFamily: getComputedStyle(document.documentElement).getPropertyValue("--mono"),
  fontSize: 12,
  lineHeight: 18,
  lineNumbersMinChars: 4,
  wordWrap: "on",
  wrappingIndent: "indent",
  wordWrapBreakAfterCharacters: " \t/",
  wordWrapBreakBeforeCharacters: "",
  folding: false,
  minimap: { enabled: false },
  scrollBeyondLastLine: false,
  fixedOverflowWidgets: true,
  padding: { top: 8, bottom: 8 },
  stickyScroll: { enabled: false },
  overviewRulerBorder: false,
  scrollbar: { verticalScrollbarSize: 10, horizontalScrollbarSize: 10, useShadows: false },
  unicodeHighlight: { ambiguousCharacters: false },
  dropIntoEditor: { enabled: false },
  tabSize: 2,
  "bracketPairColorization.enabled": false,
} as const;

export const lineRange = (line: number): monaco.Range => new monaco.Range(line, 1, line, 1);

export const highlight = (line: number): monaco.editor.IModelDeltaDecoration => ({
  range: lineRange(line),
  options: {
    isWholeLine: true,
    className: "linked-line",
    overviewRuler: { color: "#f97316", position: monaco.editor.OverviewRulerLane.Right },
  },
});

export { monaco };
