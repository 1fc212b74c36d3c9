// Monaco ships these modules without declarations.

declare module "monaco-editor/languages/definitions/typescript/typescript" {
  import type { languages } from "monaco-editor/editor";
  export const language: languages.IMonarchLanguage;
}

declare module "monaco-editor/languages/features/typescript/ts.worker" {
  import type TypeScript from "typescript";
  export const ts: { readonly typescript: typeof TypeScript };
  export function initialize(create: (context: unknown, data: unknown) => object): void;
  export class TypeScriptWorker {
    constructor(context: unknown, data: unknown);
    protected readonly _languageService: TypeScript.LanguageService;
    getSemanticDiagnostics(fileName: string): Promise<object[]>;
  }
}
